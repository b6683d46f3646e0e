"""What the app commands need of a cluster. `kube_client` does it with a kubeconfig, and `api_client` over HTTP."""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from reconciler.explain.apps import AppWatch
from reconciler.explain.log_query import LogQuery
from reconciler.explain.results import Emit, Events, Explanation, History, Preview, Tree
from reconciler.model.application import AppKey, Application
from reconciler.web.rest.acting import Request


@dataclass(frozen=True)
class LocalOptions:
    """How to inspect an app from this machine."""

    control_namespace: str = ""
    allow_exec: bool = False
    plugins: Path | None = None


class AppInspector(Protocol):
    async def tree(self, app: Application) -> Tree: ...

    async def events(self, app: Application) -> Events: ...

    async def history(self, app: Application) -> History: ...

    async def why(self, app: Application) -> Explanation: ...

    async def logs(self, app: Application, query: LogQuery, emit: Emit) -> None: ...

    async def diff(
        self, app: Application, *, revision: str = "", local: Path | None = None, children: bool = True
    ) -> Preview: ...


class AppClient(Protocol):
    """An empty namespace stands for all. Every failure is a LockstepError, and a missing right an ApiError with 403."""

    async def read(self, key: AppKey) -> Application: ...

    def list(self, namespace: str, labels: str) -> AsyncIterator[Application]: ...

    def watch(self, namespace: str, *, labels: str = "", name: str = "") -> AbstractAsyncContextManager[AppWatch]: ...

    def inspect(self, app: Application, options: LocalOptions) -> AbstractAsyncContextManager[AppInspector]: ...

    async def act(self, key: AppKey, request: Request) -> Application:
        """Returns the app as written."""

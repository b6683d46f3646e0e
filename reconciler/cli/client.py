"""What the app commands need of a cluster. `kube_client` does it with a kubeconfig, and `api_client` over HTTP."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from reconciler.explain.apps import AppWatch
from reconciler.explain.log_query import LogQuery
from reconciler.explain.results import Emit, Events, Explanation, History, Preview, SetSummary, Tree
from reconciler.model.application import AppKey, Application
from reconciler.model.application_set import ApplicationSet
from reconciler.web.rest.acting import Request, SetRequest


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

    async def set_tree(self, appset: ApplicationSet) -> Tree: ...

    async def set_why(self, appset: ApplicationSet) -> Explanation: ...

    async def set_diff(self, appset: ApplicationSet, *, revision: str = "", local: Path | None = None) -> Preview: ...


class AppClient(Protocol):
    """An empty namespace stands for all. Every failure is a LockstepError, and a missing right an ApiError with 403."""

    async def read(self, key: AppKey) -> Application: ...

    def list(self, namespace: str, labels: str) -> AsyncIterator[Application]: ...

    def watch(self, namespace: str, *, labels: str = "", name: str = "") -> AbstractAsyncContextManager[AppWatch]: ...

    def inspect(
        self, app: Application | ApplicationSet, options: LocalOptions
    ) -> AbstractAsyncContextManager[AppInspector]: ...

    async def act(self, key: AppKey, request: Request) -> Application:
        """Returns the app as written."""

    async def read_set(self, key: AppKey) -> ApplicationSet:
        """By its `command_key`."""

    async def list_sets(self, namespace: str) -> Sequence[SetSummary]:
        """None where the cluster lacks the CRD, or the user the right."""

    async def act_on_set(self, key: AppKey, request: SetRequest) -> None: ...

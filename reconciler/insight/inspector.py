"""Answers questions about an app from its status and from direct reads."""

from collections.abc import Callable
from pathlib import Path
from typing import Self

from reconciler.control.health_judge import HealthJudge
from reconciler.control.settings import Settings
from reconciler.insight.results import Events, Explanation, Preview, Tree
from reconciler.kube.client import KubeClient
from reconciler.model.application import Application
from reconciler.sources.renderer import Renderer


class Inspector:
    """One serves any number of apps and concurrent calls. Only `diff` raises (LockstepError): the rest add notes."""

    def __init__(
        self,
        client: KubeClient,
        control_namespace: str,
        *,
        settings: Callable[[], Settings] | None = None,
        renderer: Renderer | None = None,
        judge: HealthJudge | None = None,
    ) -> None:
        self._client = client

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        pass

    async def tree(self, app: Application) -> Tree:
        raise NotImplementedError

    async def events(self, app: Application) -> Events:
        raise NotImplementedError

    async def why(self, app: Application) -> Explanation:
        raise NotImplementedError

    async def diff(self, app: Application, *, revision: str = "", local: Path | None = None) -> Preview:
        raise NotImplementedError

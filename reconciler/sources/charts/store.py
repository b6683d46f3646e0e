"""The one way in to chart repositories and OCI registries."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Self

from reconciler.model.objects import Obj
from reconciler.model.render import RenderRequest
from reconciler.sources.credentials import Credentials


class ChartStore:
    def __init__(self, folder: Path, credentials: Callable[[], Credentials]) -> None:
        self._folder = folder
        self._credentials = credentials

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        return None

    async def resolve(self, source: Obj, project: str, not_before: float) -> str:
        raise NotImplementedError

    def open(
        self, source: Obj, project: str, revision: str, fresh: bool = False
    ) -> AbstractAsyncContextManager[tuple[Path, str]]:
        raise NotImplementedError

    async def build_dependencies(self, chart_dir: Path, root: Path, request: RenderRequest) -> None:
        raise NotImplementedError

    async def download(self, url: str, request: RenderRequest) -> bytes:
        raise NotImplementedError

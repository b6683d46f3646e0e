"""Writes files from Git into a folder, off the event loop and within a budget."""

import os
from collections.abc import Iterable
from pathlib import Path

from anyio import to_thread

from reconciler.model.errors import RenderError
from reconciler.sources.git.clone import EXECUTABLE, SYMLINK

_BATCH_BYTES = 4 << 20


class Export:
    def __init__(self, root: Path, budget: int) -> None:
        self._root = root
        self._budget = budget
        self._total = self._written = 0
        self._files: list[tuple[str, str, bytes]] = []
        self._symlinks: list[tuple[str, str, bytes]] = []

    async def add(self, path: str, mode: str, content: bytes) -> None:
        self._total += len(content)
        if self._total > self._budget:
            raise RenderError(f"the files that this source reads are over the limit of {self._budget:,} bytes")
        (self._symlinks if mode == SYMLINK else self._files).append((path, mode, content))
        if self._total - self._written > _BATCH_BYTES:
            await to_thread.run_sync(self._write, (), self._files)
            self._files, self._written = [], self._total

    async def finish(self, folders: Iterable[str]) -> None:
        """Symlinks come last, so that nothing is ever written through one."""
        await to_thread.run_sync(self._write, {"", *folders}, self._files + self._symlinks)

    def _write(self, folders: Iterable[str], files: list[tuple[str, str, bytes]]) -> None:
        path = ""
        try:
            for path in {*folders, *(file[0].rpartition("/")[0] for file in files)}:
                (self._root / path).mkdir(parents=True, exist_ok=True)
            for path, mode, content in files:
                _write_file(self._root / path, mode, content)
        except (OSError, ValueError) as error:
            raise RenderError(f"cannot export {path or '.'}: {getattr(error, 'strerror', error)}") from None


def _write_file(path: Path, mode: str, content: bytes) -> None:
    if mode == SYMLINK:
        path.symlink_to(os.fsdecode(content))
        return
    permissions = 0o755 if mode == EXECUTABLE else 0o644
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, permissions)) as file:
        file.write(content)

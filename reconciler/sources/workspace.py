"""The renderer's folders on disk: clones, charts, and a scratch folder for each run of a tool.

A process locks its workspace, so two that share a volume never change each other's clones.
"""

import fcntl
import itertools
import os
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio import to_thread

from reconciler.model.errors import LockstepError, RenderError


class Workspace:
    """A folder that one process has to itself. Clones outlive the process; scratch folders do not."""

    def __init__(self, root: Path) -> None:
        self.clones = root / "git"
        self.charts = root / "charts"
        self.scratches = root / "scratch"

    @asynccontextmanager
    async def scratch(self) -> AsyncIterator[Path]:
        try:
            self.scratches.mkdir(mode=0o700, parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(dir=self.scratches))
        except OSError as error:
            raise RenderError(f"cannot make a scratch folder in {self.scratches}: {error.strerror}") from None
        try:
            yield folder
        finally:
            await remove(folder)

    async def discard(self, folder: Path) -> None:
        """Takes the folder away in one step, so that nobody finds half of it."""
        async with self.scratch() as trash:
            with suppress(FileNotFoundError):
                folder.rename(trash / "discarded")


@asynccontextmanager
async def claim_workspace(work_dir: Path) -> AsyncIterator[Workspace]:
    """Locks the first free numbered folder, so that processes given the same `work_dir` leave each other alone."""
    with ExitStack() as held:
        try:
            workspace = Workspace(_lock_free_folder(work_dir.resolve(), held))
        except OSError as error:
            raise LockstepError(f"cannot use {work_dir} as the work folder: {error.strerror}") from None
        await remove(workspace.scratches)
        yield workspace


def _lock_free_folder(work_dir: Path, held: ExitStack) -> Path:
    numbers = itertools.count()
    while True:
        folder = work_dir / str(next(numbers))
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with suppress(BlockingIOError):
            fcntl.flock(held.enter_context((folder / "lock").open("w")), fcntl.LOCK_EX | fcntl.LOCK_NB)
            return folder


async def remove(*folders: Path) -> None:
    with anyio.CancelScope(shield=True):
        for folder in folders:
            await to_thread.run_sync(_remove, folder)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # a tool left read-only folders
        for parent, names, _ in os.walk(folder):
            for child in (Path(parent, name) for name in names):
                with suppress(OSError):
                    if not child.is_symlink():
                        child.chmod(0o700)
        shutil.rmtree(folder, ignore_errors=True)


def disk_usage(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += Path(parent, name).lstat().st_blocks * 512
    return total

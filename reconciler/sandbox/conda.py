"""Installs packages from conda-forge, showing progress."""

import shutil
from pathlib import Path

import rattler
from anyio import to_thread
from rattler.install import InstallerReporter
from rich.console import Console
from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TimeElapsedColumn

from reconciler.sandbox.errors import SandboxError

CHANNEL = "conda-forge"
# kubernetes-server depends on it, but the sandbox runs neither the real kubelet nor kube-proxy.
_UNUSED = {"kubernetes-node"}


class _DownloadBar(InstallerReporter):
    def __init__(self, progress: Progress, total: int) -> None:
        self._progress = progress
        self._task = progress.add_task("", total=total)
        self._received: dict[int, int] = {}

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._received[download_idx] = progress
        self._progress.update(self._task, completed=sum(self._received.values()))


async def install(pins: tuple[str, ...], prefix: Path, *, with_dependencies: bool = True) -> None:
    console = Console(stderr=True)
    console.print(f"Installing the sandbox's programs from {CHANNEL} into {prefix}", markup=False, soft_wrap=True)
    downloads = prefix / ".downloads"
    columns = TextColumn("Downloading"), BarColumn(), DownloadColumn(), TimeElapsedColumn()
    try:
        records = await _resolve(pins, downloads / "index", with_dependencies=with_dependencies)
        total = sum(record.size or 0 for record in records)
        with Progress(*columns, console=console) as progress:
            bar = _DownloadBar(progress, total)  # type: ignore[abstract]  # the other callbacks default to nothing
            await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False, reporter=bar)
    except Exception as error:  # rattler's errors share no base class
        raise SandboxError(" ".join(str(error).split())) from error
    await to_thread.run_sync(shutil.rmtree, downloads)


async def _resolve(
    pins: tuple[str, ...], index_cache: Path, *, with_dependencies: bool
) -> list[rattler.RepoDataRecord]:
    records = await rattler.solve(
        [CHANNEL],
        pins,
        gateway=rattler.Gateway(cache_dir=index_cache),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    unpinned = {record.name.normalized for record in records} - {pin.split()[0] for pin in pins}
    if unpinned and with_dependencies:
        raise SandboxError(f"no version is pinned for {', '.join(sorted(unpinned))}")
    return [record for record in records if record.name.normalized not in _UNUSED | unpinned]

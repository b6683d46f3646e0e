"""The programs that the sandbox runs: pinned, and installed into the user's cache folder on first use."""

import fcntl
import hashlib
import os
import platform
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, fields
from pathlib import Path

import anyio
from anyio import to_thread

from reconciler.sandbox.errors import SandboxError

PINS = (
    "etcd ==3.4.16",
    "kubernetes-client ==1.34.3",
    "kubernetes-helm ==4.2.0",
    "kubernetes-server ==1.34.3",
    "kustomize ==5.8.1",
    "redis-server ==8.8.0",
    # What those depend on.
    "_openmp_mutex ==4.5 *_gnu",
    "ca-certificates ==2026.10.18",
    "kubernetes-node ==1.34.3",
    "libgcc ==16.2.0",
    "libgomp ==16.2.0",
    "libjemalloc ==5.3.1",
    "libstdcxx ==16.2.0",
    "openssl ==3.6.5",
)
_REMEDY = "To use programs of your own, pass --bin-dir or set LOCKSTEP_BIN_DIR"


@dataclass(frozen=True)
class Binaries:
    etcd: Path
    kube_apiserver: Path
    kube_controller_manager: Path
    kubectl: Path
    helm: Path
    kustomize: Path
    redis_server: Path

    @property
    def folder(self) -> Path:
        return self.kubectl.parent

    @classmethod
    def in_folder(cls, folder: Path) -> "Binaries":
        paths = [folder.absolute() / field.name.replace("_", "-") for field in fields(cls)]
        if missing := [path.name for path in paths if not (path.is_file() and os.access(path, os.X_OK))]:
            raise SandboxError(f"{folder} lacks programs that the sandbox needs: {', '.join(missing)}")
        return cls(*paths)


async def ensure_binaries(bin_dir: Path | None = None) -> Binaries:
    """The programs in `bin_dir`, or else the pinned ones."""
    if bin_dir is not None:
        return Binaries.in_folder(bin_dir)
    if platform.system() != "Linux":
        raise SandboxError(f"the pinned programs are for Linux, not {platform.system()}. {_REMEDY}")
    return Binaries.in_folder(await ensure_installed(PINS, cache_folder()))


def cache_folder() -> Path:
    configured = Path(os.environ.get("XDG_CACHE_HOME", ""))
    return (configured if configured.is_absolute() else Path.home() / ".cache") / "lockstep"


async def ensure_installed(pins: tuple[str, ...], cache: Path) -> Path:
    """Installs `pins` unless that is done, and returns the folder of their programs."""
    digest = hashlib.sha256(repr((pins, platform.machine())).encode()).hexdigest()[:12]
    prefix = cache / f"tools-{digest}"
    complete = prefix / ".complete"  # written last: without it, the folder is what an interrupted install left
    if not complete.exists():
        try:
            from reconciler.sandbox.conda import install  # heavy, needed only once, and left out of the image

            async with _exclusive(cache / "tools.lock"):
                if not complete.exists():
                    await to_thread.run_sync(shutil.rmtree, prefix, True)
                    await install(pins, prefix)
                    complete.touch()
        except (ImportError, OSError, SandboxError) as error:
            raise SandboxError(f"cannot install the sandbox's programs into {cache}: {error}. {_REMEDY}") from error
    return prefix / "bin"


@asynccontextmanager
async def _exclusive(path: Path) -> AsyncIterator[None]:
    """Keeps other processes out. The kernel drops the lock when its holder dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                await anyio.sleep(0.1)
        yield

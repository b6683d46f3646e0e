import subprocess

import anyio
import pytest

from reconciler.sandbox import conda
from reconciler.sandbox.binaries import cache_folder, ensure_binaries, ensure_installed
from reconciler.sandbox.errors import SandboxError

PINS = ("tool ==1",)


class Installer:
    """Stands in for the download, and stops halfway until it may finish."""

    def __init__(self):
        self.runs = 0
        self.halfway = anyio.Event()
        self.may_finish = anyio.Event()

    async def __call__(self, pins, prefix):
        self.runs += 1
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin" / f"run-{self.runs}").touch()
        self.halfway.set()
        await self.may_finish.wait()


@pytest.fixture
async def installer(monkeypatch):
    monkeypatch.setattr(conda, "install", Installer())
    return conda.install


async def test_concurrent_first_uses_install_once(installer, tmp_path):
    async with anyio.create_task_group() as tasks:
        for _ in range(3):
            tasks.start_soon(ensure_installed, PINS, tmp_path)
        await installer.halfway.wait()
        installer.may_finish.set()
    assert installer.runs == 1


async def test_what_an_interrupted_install_left_is_replaced(installer, tmp_path):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(ensure_installed, PINS, tmp_path)
        await installer.halfway.wait()
        tasks.cancel_scope.cancel()
    installer.may_finish.set()

    folder = await ensure_installed(PINS, tmp_path)
    assert [path.name for path in folder.iterdir()] == ["run-2"]


async def test_other_pins_get_another_folder(installer, tmp_path):
    installer.may_finish.set()
    assert await ensure_installed(PINS, tmp_path) != await ensure_installed(("tool ==2",), tmp_path)


async def test_an_unusable_cache_folder_is_named_with_the_way_out(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SandboxError, match=r"cannot install .*file/cache.*--bin-dir"):
        await ensure_installed(PINS, tmp_path / "file" / "cache")


async def test_own_programs_are_used_and_missing_ones_are_named(binaries, tmp_path):
    for program in vars(binaries).values():
        (tmp_path / program.name).symlink_to(program)
    own = await ensure_binaries(tmp_path)
    assert subprocess.run([own.kustomize, "version"], capture_output=True).returncode == 0

    own.etcd.unlink()
    own.helm.unlink()
    with pytest.raises(SandboxError, match=r"needs: etcd, helm$"):
        await ensure_binaries(tmp_path)


def test_the_cache_folder_follows_xdg(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "xdg"))
    assert cache_folder() == tmp_path / "xdg/lockstep"
    monkeypatch.setenv("XDG_CACHE_HOME", "")
    assert cache_folder() == tmp_path / ".cache/lockstep"

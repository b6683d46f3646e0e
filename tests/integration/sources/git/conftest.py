import uuid

import anyio
import pytest

from tests.support.engine import config_map, open_renderer
from tests.support.gitservers import HttpsGit


@pytest.fixture(autouse=True)
def _stay_on_loopback(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
async def renderer(tmp_path):
    (tmp_path / "plugins").mkdir(exist_ok=True)
    async with open_renderer(tmp_path / "work", plugins=tmp_path / "plugins") as running:
        yield running


@pytest.fixture
def new_repo(git_server):
    def create(files):
        repo = git_server.create(f"repo-{uuid.uuid4().hex[:8]}")
        repo.commit(files)
        return repo

    return create


@pytest.fixture
def repo(new_repo):
    """Its folder `app` holds the ConfigMap `first`."""
    return new_repo({"app/map.yaml": config_map("first")})


@pytest.fixture
async def https(tmp_path, git_server):
    async with HttpsGit(tmp_path, git_server).serve() as server:
        yield server


@pytest.fixture
def plugin(tmp_path):
    """Installs a shell script as a plugin, and returns the field of a source that selects it."""

    def install(script, name="script", discover=""):
        folder = tmp_path / "plugins" / name
        folder.mkdir(parents=True)
        (folder / "run.sh").write_text(script)
        (folder / "plugin.yaml").write_text(
            f"apiVersion: argoproj.io/v1alpha1\nkind: ConfigManagementPlugin\nmetadata: {{name: {name}}}\n"
            f"spec:\n  preserveFileMode: true\n  generate: {{command: [sh, {folder}/run.sh]}}\n  {discover}\n"
        )
        return {"name": name}

    return install


@pytest.fixture
def started(monkeypatch):
    """The arguments of every process that is started from now on."""
    commands, open_process = [], anyio.open_process

    async def recording(command, **settings):
        commands.append([str(argument) for argument in command])
        return await open_process(command, **settings)

    monkeypatch.setattr(anyio, "open_process", recording)
    return commands

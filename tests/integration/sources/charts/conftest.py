import shutil
from contextlib import ExitStack

import pytest

from reconciler.sandbox.certificates import Authority
from reconciler.sandbox.processes import LOOPBACK, Workspace
from reconciler.sources.charts.store import ChartStore
from reconciler.sources.credentials import Credentials
from tests.support.chartservers import Helm, Registry, WebServer, chart_files


@pytest.fixture(scope="session")
def helm(binaries, tmp_path_factory):
    return Helm(binaries.helm, tmp_path_factory.mktemp("helm"))


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"), "charts")


@pytest.fixture(scope="session")
def published(helm, tmp_path_factory):
    """A repository's folder, which no test changes."""
    folder = tmp_path_factory.mktemp("published")
    versions = ("1.0.0", "1.2.0", "1.10.0+build.7", "2.0.0", "2.1.0-rc.1")
    helm.publish(folder, *(chart_files("web", version) for version in versions), chart_files("db", "v0.3.0"))
    return folder


@pytest.fixture
def serve(published, tmp_path):
    """Starts a server. All of a test's servers share its own copy of the repository."""
    folder = shutil.copytree(published, tmp_path / "served")
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(WebServer(folder, **options).running())


@pytest.fixture(scope="session")
def registry(helm, published, authority):
    if not Registry.program():
        pytest.skip("docker-registry is not installed; on Debian: apt-get install docker-registry")
    with Workspace() as workspace, WebServer(workspace.folder / "none", authority=authority).running() as tokens:
        registry = Registry(workspace, tokens, authority)
        for archive in published.glob("web-*.tgz"):
            helm("push", "--plain-http", archive, f"oci://{registry.open}/charts")
        helm("push", "--plain-http", published / "web-1.0.0.tgz", f"oci://{registry.open}/public")
        yield registry


@pytest.fixture
def settings(authority):
    """The credentials in force. `.use(*secrets)` replaces them, and trusts the tests' CA unless told not to."""

    class Settings:
        def use(self, *secrets, trust=True):
            certs = {LOOPBACK: authority.certificate.read_text()} if trust else {}
            self.credentials = Credentials.from_secrets(secrets, tls_certs=certs)

        def __call__(self):
            return self.credentials

    holder = Settings()
    holder.use()
    return holder


@pytest.fixture
async def store(settings, tmp_path):
    async with ChartStore(tmp_path / "store", settings) as store:
        yield store


@pytest.fixture
def pull(store):
    """Resolves and opens a source, and returns its revision and its files' texts."""

    async def pull(url, target, chart="web", project="default", fresh=False, not_before=float("inf"), **more):
        source = {"repoURL": url, "chart": chart, "targetRevision": target, **more}
        revision = await store.resolve(source, project, not_before)
        async with store.open(source, project, revision, fresh) as (folder, _):
            files = [path for path in folder.rglob("*") if path.is_file()]
            return revision, {str(path.relative_to(folder)): path.read_text() for path in files}

    return pull

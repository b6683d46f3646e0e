import pytest

from reconciler.generators.access import Access
from reconciler.generators.http import Http
from reconciler.settings import Settings
from tests.support.providers import FORGES, Gitea, GitHub, GitLab


@pytest.fixture
async def access():
    """With no cluster."""
    async with Http() as http:
        yield Access(Settings(), None, "argocd", "argocd", "previews", go=True, uncached=False, http=http)


@pytest.fixture
def cluster_access(access, kube, namespace):
    return Access(Settings(), kube.client, namespace, namespace, "previews", go=True, uncached=False, http=access.http)


@pytest.fixture(params=FORGES, ids=lambda forge: forge.kind)
async def forge(request):
    async with request.param().serve() as server:
        yield server


@pytest.fixture
async def github():
    async with GitHub().serve() as server:
        yield server


@pytest.fixture
async def gitlab():
    async with GitLab().serve() as server:
        yield server


@pytest.fixture
async def gitea():
    async with Gitea().serve() as server:
        yield server

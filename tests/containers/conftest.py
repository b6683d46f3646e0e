"""The image, and a kind cluster that runs it. Everything goes by the `docker` and `kind` on the PATH."""

import shutil
import uuid
from types import SimpleNamespace

import pytest

from reconciler.sandbox.kubectl import Kubectl
from tests.support.containers import ROOT, run


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.timeout(1200))  # the first to need an image builds it


def _build(target, tag):
    if missing := [name for name in ("docker", "kind") if not shutil.which(name)]:
        pytest.fail(f"these tests need {' and '.join(missing)}", pytrace=False)
    run("docker", "build", "--file=deploy/Dockerfile", f"--target={target}", f"--tag={tag}", ".", cwd=ROOT)
    return tag


@pytest.fixture(scope="session")
def image():
    return _build("service", "lockstep-test:first")


@pytest.fixture(scope="session")
def stack_image():
    return _build("stack", "lockstep-stack")


@pytest.fixture(scope="session")
def kind(binaries, tmp_path_factory):
    """A cluster with a kubeconfig of its own, so that the user's is neither read nor changed."""
    folder, name = tmp_path_factory.mktemp("kind"), f"lockstep-test-{uuid.uuid4().hex[:6]}"
    kubeconfig = folder / "kubeconfig"
    which = f"--name={name}", f"--kubeconfig={kubeconfig}"
    try:
        run("kind", "create", "cluster", *which, "--wait=5m")
        kubectl = Kubectl(binaries.kubectl, kubeconfig, f"--cache-dir={folder / 'cache'}")
        yield SimpleNamespace(name=name, kubeconfig=kubeconfig, kubectl=kubectl.run)
    finally:
        run("kind", "delete", "cluster", *which)

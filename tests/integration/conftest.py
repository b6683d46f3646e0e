import pytest

from tests.support.applying import Applier


@pytest.fixture
def applier(kube, namespace):
    return Applier(kube, namespace)

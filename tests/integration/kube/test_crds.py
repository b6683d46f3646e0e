import subprocess
import sys

import pytest
import yaml

from reconciler.kube.crds import manifests
from reconciler.kube.errors import ApiError

SPEC = {"project": "default", "destination": {"namespace": "shop"}, "source": {"repoURL": "https://example.com/a.git"}}


def application(**fields):
    return {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {"name": "a"},
        "spec": SPEC,
    } | fields


async def test_the_command_prints_what_kubectl_can_apply(kube):
    printed = subprocess.check_output([sys.executable, "-m", "reconciler.cli", "crds"], text=True)
    assert list(yaml.safe_load_all(printed)) == manifests()
    assert (await kube.kubectl("apply", "--dry-run=server", "--output=name", "-f", "-", stdin=printed)).split() == [
        f"customresourcedefinition.apiextensions.k8s.io/{plural}.argoproj.io"
        for plural in ("applications", "applicationsets", "appprojects")
    ]


async def test_one_write_sets_the_status_and_kubectl_shows_it(kube, namespace):
    status = {"sync": {"status": "Synced", "revision": "abc123"}, "health": {"status": "Healthy"}}
    await kube.create(application(status=status), namespace)
    row = (await kube.kubectl("get", "app", "-n", namespace, "-o", "wide", "--no-headers")).split()
    assert {"a", "Synced", "Healthy", "default", "abc123"} <= set(row)


async def test_free_form_values_are_kept_and_unknown_status_is_dropped(kube, namespace):
    source = SPEC["source"] | {
        "helm": {"valuesObject": {"any": [{"thing": 1.5}]}},
        "kustomize": {"replicas": [{"name": "a", "count": 1}, {"name": "b", "count": "2"}]},
    }
    saved = await kube.create(application(spec=SPEC | {"source": source}, status={"ours": 1}), namespace)
    assert (saved["spec"]["source"], saved["status"]) == (source, {})


@pytest.mark.parametrize(
    ("status", "field"),
    [
        ({"sync": {}}, "status.sync.status"),
        ({"reconciledAt": "yesterday"}, "status.reconciledAt"),
        ({"history": [{"id": 0}]}, r"status.history\[0\].deployedAt"),
        ({"operationState": {"operation": {}, "phase": "Running"}}, "status.operationState.startedAt"),
    ],
)
async def test_a_status_that_argo_cds_crd_refuses_is_refused(kube, status, field):
    with pytest.raises(ApiError, match=field):
        await kube.create(application(status=status), "default")

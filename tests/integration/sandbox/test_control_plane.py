import json

import pytest

from reconciler.kube.client import KubeClient
from reconciler.kube.config import load_connection
from reconciler.kube.errors import ApiError
from reconciler.sandbox.cluster import Sandbox
from reconciler.sandbox.errors import SandboxError
from tests.support.kube import connect
from tests.support.waiting import eventually
from tests.support.workloads import pod

WIDGETS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "widgets.example.com"},
    "spec": {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [
            {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": {"type": "object"}}}
        ],
    },
}


async def test_it_is_ready_for_applications(kube):
    assert await kube.get("Namespace", "argocd")
    assert (await kube.resource("Application")).api_version == "argoproj.io/v1alpha1"


async def test_kubectl_may_end_without_reading_its_input(kube):
    assert "Client Version" in await kube.kubectl("version", "--client", stdin="more than a pipe holds" * 100_000)


async def test_a_service_account_has_only_the_rights_it_is_given(kube, namespace):
    kubeconfig = await kube.kubeconfig_for("reader", namespace)
    await kube.kubectl("-n", namespace, "create", "role", "read", "--verb=list", "--resource=pods")
    await kube.kubectl(
        "-n", namespace, "create", "rolebinding", "read", "--role=read", f"--serviceaccount={namespace}:reader"
    )

    async with KubeClient(load_connection(kubeconfig)) as client:

        async def may_list(plural):
            try:
                return bool(await client.json("GET", f"/api/v1/namespaces/{namespace}/{plural}"))
            except ApiError as error:
                assert error.status == 403
                return False

        await eventually(lambda: may_list("pods"))
        assert not await may_list("secrets")


async def test_its_authority_issues_client_certificates(sandbox, tmp_path):
    pair = sandbox.api_server.authority.issue("ada", group="team")
    user = {"client-certificate": str(pair.certificate), "client-key": str(pair.key)}
    kubeconfig = sandbox.api_server.write_kubeconfig(tmp_path / "kubeconfig", user=user)
    review = json.loads(await sandbox.kubectl("auth", "whoami", "-o", "json", kubeconfig=kubeconfig))
    assert review["status"]["userInfo"]["username"] == "ada"
    assert "team" in review["status"]["userInfo"]["groups"]


def test_a_missing_crd_file_is_named(binaries, tmp_path):
    with pytest.raises(SandboxError, match=r"no such CRD file: .*typo\.yaml"):
        Sandbox(binaries, crd_files=[tmp_path / "typo.yaml"])


@pytest.mark.slow
async def test_a_sandbox_with_other_crds_survives_a_freeze_a_compaction_and_restarts(binaries, tmp_path):
    """One test, since each sandbox takes seconds to start."""
    (tmp_path / "widgets.json").write_text(json.dumps(WIDGETS))
    async with Sandbox(binaries, crd_files=[tmp_path]) as sandbox, connect(sandbox) as kube:
        assert [crd["spec"]["group"] for crd in await kube.list("CustomResourceDefinition")] == ["example.com"]
        widget = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}}
        old_version = (await kube.create(widget, "argocd"))["metadata"]["resourceVersion"]

        sandbox.controller_manager.pause()
        await kube.delete("Widget", "a", "argocd", propagation="Foreground")
        await sandbox.etcd.compact()
        await sandbox.api_server.stop()
        await sandbox.etcd.restart()
        await sandbox.api_server.start()

        assert (await kube.get("Widget", "a", "argocd"))["metadata"]["finalizers"] == ["foregroundDeletion"]
        with pytest.raises(ApiError) as expired:
            exactly = {"resourceVersion": old_version, "resourceVersionMatch": "Exact"}
            await kube.client.json("GET", "/apis/example.com/v1/widgets", params=exactly)
        assert expired.value.status == 410

        sandbox.controller_manager.resume()
        await kube.create(pod("web"), "argocd")
        await eventually(lambda: kube.list("Pod", "argocd", fields="status.phase=Running"))

        async def collected():
            assert await kube.list("Widget") == []

        await eventually(collected)
    assert not sandbox.folder.exists()

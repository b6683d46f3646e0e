"""The parts of the demo that a run which passes does not prove. CI plays the whole of it from a wheel."""

import io
import sys

import pytest

from reconciler.kube.client import KubeClient
from reconciler.kube.config import load_connection
from reconciler.kube.errors import ApiError
from reconciler.sandbox import samples
from reconciler.sandbox.demo.narrator import Narrator
from reconciler.sandbox.demo.observer import Observer, Rollout
from reconciler.sandbox.demo.run import failure_report, visitor_token
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.processes import Component, Workspace
from tests.support.waiting import eventually


def pod(name, phase, labels):
    return {"metadata": {"name": name, "labels": labels}, "status": {"phase": phase}}


OLD = pod("web-old", "Running", {"app": "web"})
SMOKE_TEST = {"job-name": "smoke-test"}


def test_a_rollout_tells_each_step_once():
    earlier_hook = pod("smoke-test-1", "Succeeded", SMOKE_TEST)
    rollout = Rollout([OLD, earlier_hook])
    events = [
        ("DELETED", earlier_hook),
        ("MODIFIED", pod("migrate-2", "Succeeded", {"job-name": "migrate"})),
        ("ADDED", pod("web-new", "Pending", {"app": "web"})),
        *[("MODIFIED", pod("web-new", "Running", {"app": "web"}))] * 2,
        ("MODIFIED", OLD),
        ("DELETED", OLD),
        ("MODIFIED", pod("smoke-test-2", "Running", SMOKE_TEST)),
    ]
    told = [news for event in events if (news := rollout.tell(*event))]
    assert told == ["PreSync Job migrate succeeded", "New Pod web-new is running", "Old Pod web-old is gone"]
    assert not rollout.finished

    rollout.tell("MODIFIED", pod("smoke-test-2", "Succeeded", SMOKE_TEST))
    assert rollout.finished


def test_a_post_sync_hook_beside_an_old_pod_fails_the_demo():
    with pytest.raises(SandboxError, match="old Pods still ran: web-old"):
        Rollout([OLD]).tell("ADDED", pod("smoke-test-2", "Pending", SMOKE_TEST))


async def test_an_apps_error_ends_the_wait_and_is_reported_with_the_end_of_the_log(kube, namespace):
    broken = samples.applications("http://127.0.0.1/none.git")[0] | {
        "metadata": {"name": namespace, "annotations": {"argocd.argoproj.io/skip-reconcile": "true"}},
        "status": {"conditions": [{"type": "ComparisonError", "message": "helm crashed"}]},
    }
    await kube.create(broken, "argocd")
    with pytest.raises(SandboxError) as failure:
        await Observer(kube.client).until(namespace, "sync", lambda _: False)
    await kube.delete("Application", namespace, "argocd")

    with Workspace() as workspace:
        controller = Component(workspace, "lockstep", [], None)
        controller.log.write_text("".join(f"line {number}\n" for number in range(100)))
        report = failure_report(ExceptionGroup("", [ExceptionGroup("", [failure.value])]), controller)
    assert report.startswith(f"the demo failed: {namespace} did not sync: helm crashed\n")
    assert report.endswith("line 99") and "line 1\n" not in report


async def test_the_visitor_may_read_objects_and_change_only_applications(sandbox, tmp_path):
    kubeconfig = sandbox.api_server.write_kubeconfig(tmp_path / "config", user={"token": await visitor_token(sandbox)})
    async with KubeClient(load_connection(kubeconfig)) as client:

        async def passes_rbac(method, path):
            try:
                await client.request(method, path, body=None if method == "GET" else {})
            except ApiError as error:
                return error.status not in (401, 403)
            return True

        await eventually(lambda: passes_rbac("GET", "/api/v1/namespaces/shop/pods"))
        assert await passes_rbac("PUT", "/apis/argoproj.io/v1alpha1/namespaces/argocd/applications/absent")
        assert not await passes_rbac("PUT", "/apis/apps/v1/namespaces/shop/deployments/absent")


@pytest.mark.parametrize(("no_color", "styled"), [("", True), ("1", False)])
def test_a_terminal_gets_styles_unless_no_color_is_set(monkeypatch, no_color, styled):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(sys, "stdout", terminal := Terminal())
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    Narrator().heading("Title")
    assert ("\x1b" in terminal.getvalue()) == styled

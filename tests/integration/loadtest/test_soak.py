import json

import pytest

from reconciler.loadtest.proxy.rules import Request
from reconciler.loadtest.soak.audit import Audit, Fault
from reconciler.loadtest.soak.fleet import MOVING, SoakApp
from reconciler.loadtest.soak.run import Plan, soak
from reconciler.loadtest.soak.vitals import trends
from reconciler.model.annotations import HOOK_STAMP
from reconciler.sandbox.manifests import with_metadata

A_SYNC = [("pre", 0), ("first", 2), ("web", 2), ("second", 4), ("post", 5)]


def faults_in(*steps):
    """A step is an object's name and a time. From 100 s on, the app is at version 1."""
    app = SoakApp(0, [0, 100])
    audit = Audit([app])
    for name, at in steps:
        if name.startswith("delete "):
            method, body, name = "DELETE", {}, name.removeprefix("delete ")
        else:
            version = SoakApp(0, [0] if at < 100 or name.startswith("old ") else [0, 100])
            attempt = f"attempt-{version.version}-{name.startswith('again ')}"
            name = name.split()[-1]
            (obj,) = [each for each in version.objects() if each["metadata"]["name"] == name]
            method = "POST" if name in ("pre", "post") else "PATCH"
            body = with_metadata(obj, "annotations", {HOOK_STAMP: attempt})
        path = f"/api/v1/namespaces/{app.name}/things/{name}"
        audit.take(Request(method, path, {}, json.dumps(body).encode(), {}, status=201, arrived=at))
    return [fault for fault, _ in audit.found]


@pytest.mark.parametrize(
    ("then", "found"),
    [
        ([("delete pre", 100), ("delete only-0", 101), *((name, at + 100) for name, at in A_SYNC)], []),
        ([("delete steady", 6)], [Fault.WRONG_DELETION]),
        ([("delete only-0", 99)], [Fault.WRONG_DELETION]),
        ([("delete only-1", 101)], [Fault.WRONG_DELETION]),
        ([("first", 100)], [Fault.EARLY_WAVE]),
        ([("pre", 100), ("first", 100.5)], [Fault.EARLY_WAVE]),
        ([("pre", 100), ("first", 102), ("web", 102), ("second", 102.5)], [Fault.EARLY_WAVE]),
        ([("post", 6)], [Fault.DOUBLED_HOOK]),
        ([("pre", 100), ("again pre", 101)], [Fault.DOUBLED_HOOK]),
        ([("again pre", 7)], []),
        ([("pre", 100), ("first", 102), ("old first", 103)], [Fault.STALE_WRITE]),
    ],
)
def test_the_audit_finds_each_fault(then, found):
    assert faults_in(*A_SYNC, *then) == found


@pytest.mark.parametrize("path", [f"{MOVING}/configmaps/{MOVING}", "argocd/applications/soak-2"])
def test_neither_the_object_that_moves_nor_an_app_may_ever_be_deleted(path):
    audit = Audit([])
    audit.take(Request("DELETE", f"/api/v1/namespaces/{path}", {}, b"{}", {}))
    assert [fault for fault, _ in audit.found] == [Fault.WRONG_DELETION]


def test_steady_growth_is_not_flat_and_a_warm_up_is():
    samples = [(min(60 + 10 * n, 90), 30 + 10 * n, 25, 1) for n in range(12)]
    assert [trend.is_flat for trend in trends(samples)] == [True, False, True, True]


@pytest.mark.timeout(900)
@pytest.mark.slow
async def test_a_short_soak_finds_nothing(binaries):
    report = await soak(binaries, Plan(apps=10, seconds=12, replicas=2, seed=1, interval=1, restores=False), print)
    assert (report.found, report.crashes) == ([], []), report.text()
    assert report.done["prunes checked"] > 0
    assert report.done["replicas killed"] > 0

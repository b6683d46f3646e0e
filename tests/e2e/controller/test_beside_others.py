"""The whole controller, beside others that write to its objects."""

import itertools
from contextlib import suppress
from functools import partial

import anyio

from reconciler.kube.errors import ApiError
from tests.support.controller import config_map
from tests.support.deleting import child_app, vanished
from tests.support.waiting import eventually
from tests.support.workloads import workload


async def test_nulls_reach_a_child_apps_helm_values(world):
    child = child_app(world, "child", automated=None, cascading=False)
    child["spec"]["source"]["helm"] = {"valuesObject": {"limits": {"cpu": None}}, "releaseName": None}
    app = await world.app({"root/child.yaml": child}, source={"path": "root"}, options=["ServerSideApply=true"])
    await app.until(lambda status: status["sync"]["status"] == "Synced")
    live = await world.kube.get("Application", child["metadata"]["name"], world.home)
    assert live["spec"]["source"]["helm"] == {"valuesObject": {"limits": {"cpu": None}}}


async def test_a_commit_that_swaps_replicas_for_an_autoscaler_scales_nothing_down(world):
    web = workload("Deployment", "web", replicas=2)
    app = await world.app({"all.yaml": web})
    await app.synced()
    del web["spec"]["replicas"]
    web["metadata"]["labels"] = {"scaled": "yes"}
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}
    scaler = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}}
    scaler["spec"] = {"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 9}
    await app.finished(await app.push({"all.yaml": [web, scaler]}))
    live = await world.get("Deployment", "web")
    assert (live["spec"]["replicas"], live["metadata"]["labels"]["scaled"]) == (2, "yes")


async def test_with_no_last_applied_record_a_commit_drops_gits_keys_and_keeps_those_of_others(world):
    def service(**selector):
        spec = {"selector": selector, "ports": [{"port": 80}]}
        return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec}

    app = await world.app({"a.yaml": service(app="web", tier="old")}, automated={"prune": True})
    await app.synced()
    no_record = {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": None}}
    await world.kube.patch(
        "Service", "web", world.namespace, {"metadata": no_record, "spec": {"selector": {"hash": "1"}}}
    )
    await app.synced(await app.push({"a.yaml": service(app="web")}))
    assert (await world.get("Service", "web"))["spec"]["selector"] == {"app": "web", "hash": "1"}


async def test_objects_that_others_never_leave_at_rest_are_updated_and_pruned(world):
    def objects(port, *more):
        spec = {"selector": {"app": "web"}, "ports": [{"name": "a", "port": port}]}
        return [{"apiVersion": "v1", "kind": "Service", "metadata": {"name": "busy"}, "spec": spec}, *more]

    app = await world.app({"all.yaml": objects(80, config_map("busy"))})
    await app.synced()
    await world.kube.patch("Service", "busy", world.namespace, {"spec": {"selector": {"hash": "1"}}})

    async def annotate_first(kind):
        """Between any read of the controller and its next request."""
        hold = partial(world.proxy.hold, path=f"{world.namespace}/{kind.lower()}s/busy$", count=1)
        held = hold()
        for number in itertools.count():
            await held.wait()
            with suppress(ApiError):
                await world.kube.patch(kind, "busy", world.namespace, {"metadata": {"annotations": {"n": str(number)}}})
            held, last = hold(), held
            last.release()

    async with anyio.create_task_group() as tasks:
        for kind in ("Service", "ConfigMap"):
            tasks.start_soon(annotate_first, kind)
        await app.push({"all.yaml": objects(81)})
        await vanished(world, config_map("busy"))

        async def updated():
            spec = (await world.get("Service", "busy"))["spec"]
            assert ([each["port"] for each in spec["ports"]], spec["selector"]) == ([81], {"app": "web", "hash": "1"})

        await eventually(updated)
        tasks.cancel_scope.cancel()
    assert world.writes("configmaps/busy", method="DELETE")[0].status == 409


async def test_a_field_that_is_ignored_for_its_manager_stays_that_managers_through_many_syncs(world):
    def version(number):
        return config_map("a") | {"data": {"value": str(number), "injected": "placeholder"}}

    rule = {"kind": "ConfigMap", "managedFieldsManagers": ["injector"]}
    app = await world.app({"a.yaml": version(0)}, options=["RespectIgnoreDifferences=true"], ignoreDifferences=[rule])
    await app.synced()
    await world.kube.patch("ConfigMap", "a", world.namespace, {"data": {"injected": "real"}}, manager="injector")
    for number in (1, 2, 3):
        await app.synced(await app.push({"a.yaml": version(number)}))
    assert (await world.get("ConfigMap", "a"))["data"] == {"value": "3", "injected": "real"}

"""The controller gets over the loss of what it depends on, and one broken part slows no other."""

import json

from reconciler.kube.config import load_connection
from tests.support.controller import config_map, open_world
from tests.support.syncing import definition, hook, present, steer_pods, widget, widget_kind
from tests.support.waiting import eventually
from tests.support.workloads import workload


async def heals(world, name="a"):
    await world.kube.delete("ConfigMap", name, world.namespace)
    await present(world, "ConfigMap", name)


async def test_a_broken_control_plane_harms_only_what_needs_the_broken_part(own_world):
    """Four cases in one, since each needs a control plane of its own."""
    world = own_world
    await api_server_restarts(world)
    await conversion_webhook_is_down(world)
    await api_service_has_no_backend(world)
    assert not world.writes(method="DELETE")
    await etcd_is_restored(world)


async def etcd_is_restored(world):
    app = await world.app(
        {"restore/all.yaml": [config_map("e"), config_map("f")]}, name="e", source={"path": "restore"}
    )
    await app.synced()
    kept, backup = await world.get("ConfigMap", "f"), await world.kube.sandbox.back_up()
    newer = await app.push({"restore/all.yaml": [config_map("e", "2"), config_map("f"), config_map("g")]})
    await app.synced(newer)
    for number in range(200):  # further than the control plane gets by itself after the restore
        await world.kube.patch("ConfigMap", "f", world.namespace, {"metadata": {"labels": {"n": str(number)}}})
    await world.kube.sandbox.restore(backup)
    await present(world, "ConfigMap", "g")
    await app.synced(newer)
    assert (await world.get("ConfigMap", "e"))["data"] == {"value": "2"}
    assert (await world.get("ConfigMap", "f"))["metadata"]["uid"] == kept["metadata"]["uid"]
    await heals(world, "g")
    assert not world.writes("configmaps", method="DELETE")


async def api_server_restarts(world):
    files = {"restart/all.yaml": [hook("migrate", outcome="run"), config_map("a"), workload("Deployment", "web")]}
    app = await world.app(files, source={"path": "restart"})
    await app.waiting_for("PreSync hook")
    await world.kube.sandbox.api_server.restart()
    await steer_pods(world, "migrate", outcome="succeed")
    await app.synced()
    await heals(world)
    assert len(world.writes("jobs", method="POST")) == 1


async def conversion_webhook_is_down(world):
    crd = definition()
    (first,) = crd["spec"]["versions"]
    await world.kube.create(crd)
    user = await world.app(
        {"user/all.yaml": [widget(crd, "thing"), config_map("b")]}, name="user", source={"path": "user"}
    )
    await user.synced()
    hook_config = {"conversionReviewVersions": ["v1"], "clientConfig": {"url": "https://127.0.0.1:1/convert"}}
    broken = {
        "versions": [first, first | {"name": "v2", "storage": False}],
        "conversion": {"strategy": "Webhook", "webhook": hook_config},
    }
    name = crd["metadata"]["name"]
    await world.kube.patch("CustomResourceDefinition", name, "", {"spec": broken})

    async def is_reported():
        await world.pass_time(11, user)
        return (await user.status())["sync"]["status"] == "Unknown"

    await eventually(is_reported)
    await user.condition("ComparisonError", "Widget")
    await heals(world, "b")
    await (await world.app({"free/c.yaml": config_map("c")}, name="free", source={"path": "free"})).synced()

    mended = {"versions": [first], "conversion": {"strategy": "None", "webhook": None}}
    await world.kube.patch("CustomResourceDefinition", name, "", {"spec": mended})
    await user.synced()
    assert await world.get(widget_kind(crd), "thing")


async def api_service_has_no_backend(world):
    group = "dark.example.com"
    spec = {"group": group, "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 1}
    spec["service"] = {"namespace": world.namespace, "name": "none"}
    head = {"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": f"v1.{group}"}}
    await world.kube.create(head | {"spec": spec})
    await eventually(lambda: all(group in each.discovery.failed_groups for each in world.controller.manager.clusters))

    dark = {"apiVersion": f"{group}/v1", "kind": "Thing", "metadata": {"name": "dark"}}
    app = await world.app({"dark/all.yaml": [dark, config_map("d")]}, name="dark", source={"path": "dark"})
    await app.condition("ComparisonError", f"{group} does not answer")
    await present(world, "ConfigMap", "d")
    status = await app.until(lambda status: status["sync"]["status"] == "Unknown")
    assert {entry["name"]: entry["status"] for entry in status["resources"]} == {"dark": "Unknown", "d": "Synced"}


async def test_what_an_expired_watch_missed_is_found_by_the_relist(world):
    app = await world.app({"a.yaml": config_map("a")})
    await app.synced()
    with world.proxy.hold_events() as held:
        await world.kube.delete("ConfigMap", "a", world.namespace)
        await app.patch({"spec": {"revisionHistoryLimit": 3}})
        await held.wait()
        await world.proxy.expire_watches(path="/configmaps$").wait()
        await world.proxy.expire_watches(path="/applications$").wait()
    await present(world, "ConfigMap", "a")
    await app.synced()


async def test_throttling_and_lost_status_writes_cost_no_retry(world):
    world.proxy.fail(503, method="PATCH", path=f"/namespaces/{world.namespace}/", count=2)
    world.proxy.fail(429, headers={"Retry-After": "0"}, method="PUT", path="/applications/", count=2)
    world.proxy.lose_reply(method="PUT", path="/applications/", count=2)
    app = await world.app({"all.yaml": [config_map("note", hook="PreSync"), config_map("a")]})
    status = await app.synced()
    assert "retryCount" not in status["operationState"]
    assert len(status["history"]) == len(world.writes("configmaps", method="POST")) == 1


async def test_redis_is_shared_across_restarts_and_its_outage_costs_only_renders(
    kube, git_repo, fault_proxy, redis_server
):
    async with open_world(kube, git_repo, fault_proxy, redis_url=redis_server.url) as world:
        app = await world.app({"all.yaml": [config_map("a"), config_map("b")]})
        await app.synced()
        await world.controller.restart()
        await app.refresh()
        service = world.controller.manager
        assert service.renderer.stats.renders == 0
        assert service.manifests.stats.hits >= 1

        await redis_server.stop()
        await app.synced(await app.push({"all.yaml": [config_map("a", "2")]}))
        assert await world.names("ConfigMap") == {"a"}
        await redis_server.start()

        async def stores_again():
            await app.refresh("hard")
            return service.manifests.stats.stored

        await eventually(stores_again)


async def test_with_git_down_an_operation_goes_on_or_is_terminated(kube, own_git_server, fault_proxy):
    async with open_world(kube, own_git_server.create("apps"), fault_proxy) as world:
        files = {f"{name}/all.yaml": [hook(name, outcome="run"), config_map(name)] for name in ("one", "two")}
        going = await world.app(files, source={"path": "one"})
        ending = await world.app(name="ending", source={"path": "two"})
        await going.waiting_for("PreSync hook")
        await ending.waiting_for("PreSync hook")
        await own_git_server.stop()
        assert (await going.refresh())["sync"]["status"] == "Unknown"
        await steer_pods(world, "one", outcome="succeed")
        assert (await going.finished())["phase"] == "Succeeded"

        await world.controller.restart()
        await ending.waiting_for("the repository")
        await ending.terminate()
        assert (await ending.finished())["message"] == "Operation terminated"
        await own_git_server.start()
        await going.synced()


async def test_a_repository_that_hangs_delays_no_other(world, own_git_server):
    hanging = own_git_server.create("hanging")
    hanging.commit({"a.yaml": config_map("a")})
    own_git_server.pause()
    stuck = [await world.app(name=f"stuck-{n}", source={"repoURL": hanging.url}, automated=None) for n in range(20)]
    await (await world.app({"b.yaml": config_map("b")})).synced()
    assert await stuck[0].status() == {}
    own_git_server.resume()
    await stuck[-1].until(lambda status: status["sync"]["status"] == "OutOfSync")


async def test_where_rbac_allows_only_some_namespaces_those_are_watched(world):
    await world.controller.stop()
    kubeconfig = await world.kube.kubeconfig_for("controller", world.home, url=world.proxy.url)
    for namespace in (world.home, world.namespace):
        subject = f"--serviceaccount={world.home}:controller"
        await world.kube.kubectl(
            "create", "rolebinding", "all", "--clusterrole=cluster-admin", subject, "-n", namespace
        )
    await world.controller.start(connection=load_connection(kubeconfig))
    app = await world.app({"all.yaml": [hook("migrate"), config_map("a"), workload("Deployment", "web")]})
    await app.synced()
    await heals(world)


async def test_a_chart_that_tests_capabilities_is_rendered_again_when_the_crd_arrives(world, binaries):
    crd = definition()
    thing = widget(crd, "thing")
    template = '{{ if .Capabilities.APIVersions.Has "' + thing["apiVersion"] + '" }}' + json.dumps(thing) + "{{ end }}"
    chart = {"apiVersion": "v2", "name": "optional", "version": "1.0.0"}
    app = await world.app({"Chart.yaml": chart, "templates/a.yaml": config_map("a"), "templates/thing.yaml": template})
    assert (await app.synced())["sourceType"] == "Helm"
    await world.kube.create(crd)
    await present(world, widget_kind(crd), "thing")

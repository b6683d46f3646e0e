"""AppProjects, as the running controller enforces them."""

from reconciler.controllers.application.orphans import RELIST_AFTER
from reconciler.model.application import IN_CLUSTER_SERVER
from tests.support.argocd import grant, set_project, tracked
from tests.support.controller import ARGO, config_map
from tests.support.waiting import eventually
from tests.support.workloads import workload

FILES = {"a.yaml": config_map("a")}


async def test_an_app_waits_until_its_project_exists_and_permits_its_repository_and_destination(world):
    app = await world.app(FILES, project="shop")
    await app.condition("InvalidSpecError", "the project shop does not exist")
    await set_project(world, "shop", sourceRepos=["https://git.example.com/*"])
    await app.condition("InvalidSpecError", "sourceRepos")
    await set_project(world, "shop", destinations=[{"server": "*", "namespace": f"!{world.namespace}"}])
    await app.condition("InvalidSpecError", "destinations")
    await set_project(world, "shop", permitOnlyProjectScopedClusters=True)
    await app.condition("InvalidSpecError", "permitOnlyProjectScopedClusters")
    assert not world.writes()
    await set_project(world, "shop")
    assert "conditions" not in await app.synced()


async def test_one_forbidden_object_fails_a_sync_before_any_write_and_the_stock_project_forbids_none(before):
    world = before
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": world.home}}
    elsewhere = config_map("b") | {"metadata": {"name": "b", "namespace": world.home}}
    app = await world.app({"all.yaml": [config_map("a"), role, elsewhere]}, automated=None)
    rules = {
        "clusterResourceWhitelist": [],
        "clusterResourceBlacklist": [{"group": "*", "kind": "ClusterRole"}],
        "namespaceResourceWhitelist": [{"group": "apps", "kind": "*"}],
        "namespaceResourceBlacklist": [{"group": "", "kind": "ConfigMap"}],
        "destinations": [{"server": IN_CLUSTER_SERVER, "namespace": world.namespace}],
        "signatureKeys": [{"keyID": "4AEE18F83AFDEB23"}],
    }
    await world.controller.start()

    def project():
        return world.controller.manager.settings.projects["default"]

    for name, value in rules.items():
        last = await eventually(lambda: world.controller.manager.settings and project())
        await set_project(world, **{name: value})
        await eventually(lambda last=last: project() != last)
        state = await app.sync()
        assert state["phase"] in ("Failed", "Error")
        assert name in state["message"]
    assert not world.proxy.writes(path="/(configmaps|clusterroles)")

    await world.kube.delete("AppProject", "default", world.home)
    await eventually(lambda: not project().unenforceable)
    assert (await app.sync())["phase"] == "Succeeded"
    assert await world.kube.get("ClusterRole", world.home)


async def test_an_app_in_another_namespace_needs_the_setting_and_its_projects_leave(world):
    team = await world.kube.create_namespace(f"team-{world.home}")
    model = await (
        await world.app(FILES, automated=None, metadata={"annotations": {ARGO + "skip-reconcile": "true"}})
    ).get()
    spec = model["spec"] | {"syncPolicy": {"automated": {}}}
    await world.kube.create(model | {"metadata": {"name": "shop", "namespace": team}, "spec": spec})

    async def status():
        return (await world.kube.get("Application", "shop", team))["status"]

    async def refused():
        assert "sourceNamespaces" in (await status())["conditions"][0]["message"]

    async def synced():
        assert (await status())["sync"]["status"] == "Synced"

    await world.configure({"application.namespaces": f"other, {team[:-1]}*"}, "argocd-cmd-params-cm")
    await eventually(refused)
    assert not world.writes()
    await set_project(world, sourceNamespaces=[team])
    await eventually(synced)
    tracking_id = (await world.get("ConfigMap", "a"))["metadata"]["annotations"][ARGO + "tracking-id"]
    assert tracking_id.startswith(f"{team}_shop:")
    assert (await status())["controllerNamespace"] == world.home


async def test_a_sync_has_only_the_rights_of_the_projects_service_account(before):
    world = before
    await world.configure({"application.sync.impersonation.enabled": "true"})
    await grant(world.kube, "deployer", world.namespace, ["*"], resources=["configmaps"])
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}}
    app = await world.app({"all.yaml": [config_map("a"), secret]}, automated=None)
    await world.controller.start()
    assert "destinationServiceAccounts" in (await app.sync())["message"]
    assert not world.writes()

    rule = {"server": "*", "namespace": "*", "defaultServiceAccount": "deployer"}
    await set_project(world, destinationServiceAccounts=[rule])
    await eventually(lambda: world.controller.manager.settings.projects["default"].spec.destination_service_accounts)
    state, user = await app.sync(), f"system:serviceaccount:{world.namespace}:deployer"
    assert state["phase"] == "Failed"
    assert user in state["message"]
    assert not await world.names("Secret")

    world.repo.commit({"all.yaml": [config_map("a")]})
    assert (await app.sync())["phase"] == "Succeeded"
    assert {write.headers.get("Impersonate-User") for write in world.writes()} == {user}


async def test_a_global_projects_window_holds_syncs_back_until_it_is_lifted(before):
    world = before
    window = {"kind": "deny", "schedule": "* * * * *", "duration": "1h", "applications": ["*"]}
    await world.configure({"globalProjects": "- {projectName: all, labelSelector: {matchLabels: {tier: prod}}}"})
    await set_project(world, "all", syncWindows=[window])
    await set_project(world, labels={"tier": "prod"})
    app = await world.app(FILES)
    await world.controller.start()
    status = await app.refresh()
    assert status["sync"]["status"] == "OutOfSync"
    assert "operationState" not in status

    await app.request_sync()
    await app.waiting_for("sync window")
    assert not world.writes()
    await set_project(world, "all", syncWindows=[window | {"manualSync": True}])
    await app.synced()

    revision = await app.push({"a.yaml": config_map("a", "2")})
    assert (await app.refresh())["sync"]["status"] == "OutOfSync"
    await set_project(world, "all")
    await app.synced(revision)


async def test_objects_that_belong_to_no_app_are_warned_of(before):
    world = before
    await set_project(world, orphanedResources={"warn": True, "ignore": [{"kind": "ConfigMap", "name": "known-*"}]})
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}}
    service["spec"] = {"selector": {"app": "web"}, "ports": [{"port": 80}]}
    files = {"one/all.yaml": [workload("Deployment", "web"), service], "two/b.yaml": config_map("b")}
    one = await world.app(files, name="one", source={"path": "one"})
    two = await world.app(name="two", source={"path": "two"})
    for obj in (config_map("stray"), config_map("known-1"), tracked(config_map("left"), "deleted", world.namespace)):
        await world.kube.create(obj, world.namespace)
    await world.controller.start()
    names = f"ConfigMap {world.namespace}/left, ConfigMap {world.namespace}/stray"
    for app in (one, two):
        await app.synced()
        assert await app.condition("OrphanedResourceWarning") == f"Application has 2 orphaned resources: {names}"
    assert len(world.proxy.requests(path=f"/namespaces/{world.namespace}/limitranges")) == 1

    await world.kube.delete("ConfigMap", "left", world.namespace)
    await world.pass_time(RELIST_AFTER, one)
    await two.condition("OrphanedResourceWarning", "has 1 orphaned")
    await world.kube.delete("ConfigMap", "stray", world.namespace)
    await two.refresh()
    await one.until(lambda status: "conditions" not in status)

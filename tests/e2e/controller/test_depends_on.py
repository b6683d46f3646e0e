"""`lockstep/depends-on` orders the automated syncs and the deletions of apps."""

from tests.support.controller import CASCADE, config_map
from tests.support.deleting import annotate_approval, child_app, deleted, existing, intact, vanished, with_metadata
from tests.support.syncing import steer_pods
from tests.support.workloads import workload

WARNING = "DependencyWarning"


async def app_named(world, name, *needs, **options):
    names = ", ".join(each if "/" in each else f"{each}-{world.home[-8:]}" for each in needs)
    metadata = {"annotations": {"lockstep/depends-on": names}, "finalizers": [CASCADE]}
    return await world.app(name=name, source={"path": name}, metadata=metadata, **options)


async def test_an_app_waits_for_the_chain_below_it_at_its_own_commit(world):
    world.repo.commit(
        {
            "db/all.yaml": workload("Deployment", "db"),
            "api/all.yaml": config_map("api"),
            "web/all.yaml": config_map("web"),
        }
    )
    web = await app_named(world, "web", "api")
    await web.condition(WARNING, "which does not exist")
    api, db = await app_named(world, "api", "db"), await app_named(world, "db")
    assert not (await web.synced()).get("conditions")

    # Only the last app hears of the commit, so the others still look Synced and Healthy.
    slow = workload("Deployment", "db", image="db:2", outcome="never-ready")
    commit = await web.push(
        {"db/all.yaml": slow, "api/all.yaml": config_map("api", "2"), "web/all.yaml": config_map("web", "2")}
    )
    await web.condition(WARNING, f"waits for {api.name}, which waits for {db.name}, which is Progressing")
    assert [(await world.get("ConfigMap", name))["data"]["value"] for name in ("api", "web")] == ["1", "1"]
    await steer_pods(world, "db", outcome="run")
    await web.synced(commit)
    written = [each.path.rpartition("/")[2] for each in world.writes("configmaps/")]
    assert written[-2:] == ["api", "web"]


async def test_a_cycle_is_a_condition_and_a_manual_sync_goes_ahead(world):
    world.repo.commit({"a/all.yaml": config_map("a"), "b/all.yaml": config_map("b")})
    first, second = await app_named(world, "a", "b"), await app_named(world, "b", "a")
    await first.condition(WARNING, f"cycle: {first.name} → {second.name} → {first.name}")
    await second.condition(WARNING, "cycle")
    assert not await world.names("ConfigMap")
    assert (await first.sync())["phase"] == "Succeeded"
    for each in (first, second):
        await each.delete()
    await deleted(first)
    await deleted(second)


async def test_an_app_goes_after_those_that_depend_on_it(world):
    world.repo.commit({f"{name}/all.yaml": config_map(name) for name in ("db", "cache", "web")})
    db, cache, web = [await app_named(world, *each) for each in (["db"], ["cache"], ["web", "db", "cache"])]
    await web.synced()
    objects = await existing(world, config_map("db"), config_map("cache"))
    for each in (db, cache):
        await each.delete()
        await each.until(lambda status: f"depend on it to go: {web.name}" in status["health"]["message"])
    await intact(world, *objects)
    await annotate_approval(cache)
    await deleted(cache)
    await web.delete()
    await vanished(world, *objects)
    assert [each.path.rpartition("/")[2] for each in world.writes(method="DELETE")] == ["cache", "web", "db"]


async def test_nothing_is_told_of_an_app_in_a_namespace_that_the_project_may_not_use(world):
    world.repo.commit({"web/all.yaml": config_map("web")})
    await world.configure({"application.namespaces": world.namespace}, "argocd-cmd-params-cm")
    spec = {"project": "default", "destination": {}}
    secret = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": "there"}, "spec": spec}
    await world.kube.create(secret, world.namespace)
    web = await app_named(world, "web", f"{world.namespace}/there", f"{world.namespace}/absent")
    await web.condition(WARNING, "Auto-sync waits")
    said = [each["message"] for each in (await web.status())["conditions"]]
    assert len({each.replace("there", "absent") for each in said}) == 2
    assert "may not use" in said[0]


async def test_an_app_in_the_middle_that_a_commit_leaves_alone_lets_nothing_past(world):
    files = {f"{name}/all.yaml": config_map(name) for name in ("api", "web")}
    world.repo.commit(files | {"db/all.yaml": workload("Deployment", "db")})
    db, api, web = [await app_named(world, *each) for each in (["db"], ["api", "db"], ["web", "api"])]
    await web.synced()
    slow = workload("Deployment", "db", image="db:2", outcome="never-ready")
    commit = await web.push({"db/all.yaml": slow, "web/all.yaml": config_map("web", "2")})
    await web.condition(WARNING, f"waits for {api.name}, which depends on {db.name}, which is Progressing")
    assert (await world.get("ConfigMap", "web"))["data"] == {"value": "1"}
    await steer_pods(world, "db", outcome="run")
    await web.synced(commit)


async def test_a_parent_does_not_wait_for_the_children_that_only_its_deletion_takes(world):
    child = with_metadata(child_app(world, "web"), annotations={"lockstep/depends-on": f"root-{world.home[-8:]}"})
    world.repo.commit({"root/all.yaml": child, "web/all.yaml": config_map("web")})
    root = await app_named(world, "root")
    objects = await existing(world, config_map("web"))
    await root.synced()
    await root.delete()
    await deleted(root)
    await vanished(world, *objects)

"""RollingSync: each step once, in order, and at a commit that the earlier steps have had."""

from tests.support.controller import CASCADE, config_map
from tests.support.deleting import deleted, vanished
from tests.support.sets import app_writes, create_set, elements, folders
from tests.support.syncing import steer_pods
from tests.support.waiting import eventually
from tests.support.workloads import workload

LABELS = {"labels": {"stage": "{{name}}"}}


def strategy(*steps, max_update=None, **more):
    selections = [{"matchExpressions": [{"key": "stage", "operator": "In", "values": each}]} for each in steps]
    selections[-1] |= {"maxUpdate": max_update} if max_update else {}
    return {"type": "RollingSync", "rollingSync": {"steps": selections}, **more}


def phases(status):
    return {each["application"][:-9]: (each["step"], each["status"]) for each in status["applicationStatus"]}


async def test_a_later_step_waits_for_an_earlier_one_even_if_it_hears_of_the_commit_first(set_world):
    world = set_world
    world.repo.commit(
        {
            "apps/dev/all.yaml": workload("Deployment", "dev"),
            "apps/prod/all.yaml": [config_map("prod"), config_map("old")],
        }
    )
    fleet = await create_set(world, elements("dev", "prod"), metadata=LABELS, strategy=strategy(["dev"], ["prod"]))
    await fleet.deployed("dev", "prod")
    dev, prod = fleet.app("dev"), fleet.app("prod")
    assert (await dev.get())["spec"]["syncPolicy"]["automated"]["enabled"] is False

    slow = workload("Deployment", "dev", image="web:2", outcome="never-ready")
    commit = await prod.push({"apps/dev/all.yaml": slow, "apps/prod/all.yaml": config_map("prod", "2")})
    await dev.finished(commit)
    await fleet.until(lambda status: phases(status) == {"dev": ("1", "Progressing"), "prod": ("2", "Waiting")})
    assert "Step 1 of 2 waits for dev" in await fleet.condition("RolloutProgressing")
    await world.controller.restart()
    await fleet.refresh()
    assert (await world.get("ConfigMap", "prod"))["data"] == {"value": "1"}

    await steer_pods(world, "dev", outcome="run")
    await prod.synced(commit)
    await vanished(world, config_map("old"))
    await fleet.condition("RolloutProgressing", "Every step is done")
    assert [len((await each.status())["history"]) for each in (dev, prod)] == [2, 2]


async def test_a_failed_sync_is_not_repeated_and_max_update_holds_back_the_rest_of_its_step(set_world):
    world = set_world
    world.repo.commit({"apps/a/all.yaml": config_map("not_valid"), "apps/b/all.yaml": config_map("b")})
    policy = {"syncPolicy": {"retry": {"limit": 0}}}
    rolling = strategy(["a", "b"], max_update="10%")
    fleet = await create_set(world, elements("a", "b"), metadata=LABELS, strategy=rolling, app=policy)
    await fleet.has("a", "b")
    failed = await fleet.app("a").finished()
    await fleet.condition("RolloutProgressing", "it failed its last sync")
    await fleet.refresh()
    assert (await fleet.app("a").status())["operationState"] == failed
    assert "operationState" not in await fleet.app("b").status()

    await fleet.app("a").push({"apps/a/all.yaml": config_map("a")})
    await fleet.deployed("a", "b")


async def test_a_deleted_set_takes_its_apps_in_reverse_order(set_world):
    world = set_world
    world.repo.commit({f"apps/{name}/all.yaml": config_map(name) for name in ("dev", "prod")})
    rolling = strategy(["dev"], ["prod"], deletionOrder="Reverse")
    fleet = await create_set(world, elements("dev", "prod"), metadata=LABELS, strategy=rolling)
    await fleet.deployed("dev", "prod")
    assert (await fleet.get())["metadata"]["finalizers"] == [CASCADE]
    with world.proxy.hold(method="DELETE", path="/configmaps/prod$") as slow:
        await fleet.delete()
        await slow.wait()
        assert set(await fleet.apps()) == {"dev"}
    await deleted(fleet)
    await eventually(lambda: len(app_writes(world, "DELETE")) == 2)
    await vanished(world, config_map("dev"), config_map("prod"))


async def test_a_rollback_by_hand_lasts_until_the_next_commit(set_world):
    world = set_world
    good = world.repo.commit(folders("dev"))
    fleet = await create_set(world, elements("dev"), metadata=LABELS, strategy=strategy(["dev"]))
    [stored], dev = await fleet.deployed("dev"), fleet.app("dev")
    await dev.synced(await dev.push(folders("dev", value="2")))
    await dev.request_sync(revision=good, source=stored["spec"]["source"], syncStrategy={"apply": {}})
    await fleet.condition("RolloutProgressing", "it was rolled back")
    await fleet.refresh()
    assert (await dev.finished())["syncResult"]["revision"] == good
    await dev.synced(await dev.push(folders("dev", value="3")))


async def test_a_stuck_sync_gives_way_to_a_fix(set_world):
    world, later = set_world, config_map("later", sync_wave=1)
    world.repo.commit({"apps/dev/all.yaml": [workload("Deployment", "dev", outcome="never-ready"), later]})
    fleet = await create_set(world, elements("dev"), metadata=LABELS, strategy=strategy(["dev"]))
    await fleet.has("dev")
    dev = fleet.app("dev")
    await dev.waiting_for("Deployment")
    await world.pass_time(301, dev)
    await dev.condition("LongWaitWarning")
    await fleet.refresh()
    assert (await dev.status())["operationState"]["phase"] == "Running"
    await dev.synced(await dev.push({"apps/dev/all.yaml": [workload("Deployment", "dev", image="web:2"), later]}))

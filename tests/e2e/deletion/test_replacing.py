"""A hook or a recreate deletes an object only if that is the app's own, has finished, and holds no data."""

import json

from tests.support.controller import config_map
from tests.support.deleting import (
    answer,
    claim,
    codes,
    existing,
    held,
    intact,
    maps,
    no_hold,
    owner_of,
    provision,
    read,
)
from tests.support.syncing import hook, steer_pods
from tests.support.waiting import eventually

FORCED = "Force=true,ServerSideApply=true"


async def test_a_hook_or_a_forced_object_with_the_name_of_another_apps_object_is_refused(world):
    other = await world.app({"other/all.yaml": maps("x"), "mine/README": ""}, name="other", source={"path": "other"})
    app = await world.app(source={"path": "mine"}, automated=None)
    await other.synced()
    theirs = await world.get("ConfigMap", "x")
    for intruder in (
        config_map("x", "2", hook="PreSync"),
        config_map("x", "2", hook="PostSync", hook_delete_policy="HookSucceeded"),
        config_map("x", "2", sync_options="Force=true,Replace=true"),
    ):
        await app.push({"mine/all.yaml": intruder})
        state = await app.sync()
        assert (state["phase"], other.name in state["message"]) == ("Failed", True), state
        assert await world.get("ConfigMap", "x") == theirs

    # Here only the API server's refusal shows that it would have to be recreated.
    await world.kube.patch("ConfigMap", "x", world.namespace, {"immutable": True})
    await app.push({"mine/all.yaml": config_map("x", "2", sync_options=FORCED)})
    assert (await app.sync())["phase"] == "Failed"
    await intact(world, theirs)
    assert await owner_of(world, theirs) == other.name


async def test_a_forced_change_to_a_claim_is_held_until_it_is_undone_or_approved(world):
    first, changed = claim("data", sync_options=FORCED), claim("data", "ReadWriteMany", sync_options=FORCED)
    app = await world.app({"a.yaml": config_map("a"), "data.yaml": first})
    await app.synced()
    [before] = await existing(world, first)

    await app.push({"a.yaml": config_map("a", "2"), "data.yaml": changed})
    entry = (await held(app, "data"))["data"]
    assert (entry["cause"], codes(entry)) == ("Recreate", {"Data"})
    assert (await world.get("ConfigMap", "a"))["data"] == {"value": "2"}
    await app.synced(await app.push({"data.yaml": first}))
    await no_hold(app)
    await intact(world, before)

    revision = await app.push({"data.yaml": changed})
    await held(app, "data")
    await intact(world, before)
    await answer(app)
    await app.synced(revision)
    assert (await read(world, changed))["spec"]["accessModes"] == ["ReadWriteMany"]


async def test_a_hook_does_not_destroy_a_claim_that_it_did_not_create(world):
    await provision(world, "data")
    before = await world.kube.create(claim("data", sync_options="Delete=false"), world.namespace)
    scratch = claim("data", hook="PreSync", hook_delete_policy="BeforeHookCreation,HookSucceeded")
    app = await world.app({"all.yaml": [config_map("a"), scratch]}, automated=None)
    await app.sync()
    await intact(world, before)


async def test_a_migration_finishes_though_its_application_is_replaced(world, tmp_path):
    app = await world.app({"all.yaml": [config_map("a"), hook("migrate", outcome="run")]})
    await app.waiting_for("migrate")
    [running] = await existing(world, hook("migrate"))
    found = await app.get()
    manifest = {name: found[name] for name in ("apiVersion", "kind", "spec")}
    (tmp_path / "app.json").write_text(json.dumps(manifest | {"metadata": {"name": app.name}}))
    await world.kube.kubectl("replace", "-n", world.home, "-f", str(tmp_path / "app.json"))
    await app.waiting_for("migrate")
    await world.pass_time(600, app)  # longer than a hook may take to be deleted
    await app.refresh()
    await app.waiting_for("migrate")
    await intact(world, running)

    await steer_pods(world, "migrate", outcome="succeed")

    async def went_on():
        job = await read(world, running)
        return await world.get("ConfigMap", "a") or job["metadata"]["uid"] != running["metadata"]["uid"]

    await eventually(went_on)


async def test_a_failed_sync_does_not_delete_a_hook_claim_of_an_earlier_sync(world):
    helm = {"helm.sh/hook": "pre-install", "helm.sh/hook-delete-policy": "hook-failed"}
    volume = claim("data")
    volume["metadata"]["annotations"] |= helm | {"helm.sh/resource-policy": "keep"}
    volume["spec"] |= {"storageClassName": ""}
    await provision(world, "data")
    app = await world.app({"all.yaml": [volume, config_map("a")]}, syncPolicy={"retry": {"limit": 0}})
    await app.synced()
    [data] = await existing(world, volume)
    world.clock.offset += 5  # times of creation have whole seconds
    failing = {"all.yaml": [volume, config_map("a", "2"), hook("smoke", "PostSync", outcome="fail")]}
    assert (await app.finished(await app.push(failing)))["phase"] == "Failed"
    await intact(world, data)

from tests.support.controller import config_map
from tests.support.deleting import (
    claim,
    held,
    vanished,
)


async def test_wait_passes_a_commit_that_leaves_a_held_app_as_it_is(world, cli):
    app = await world.app({"app/all.yaml": [config_map("a"), claim("data")]}, source={"path": "app"})
    await app.synced()
    await app.push({"app/all.yaml": config_map("a")})
    await held(app, "data")
    revision = await app.push({"other/a.yaml": config_map("b")})
    await cli("wait", app, "--health", "--operation", "--revision", revision)


async def test_wait_does_not_take_the_sync_of_an_answer_for_that_of_a_commit(world, cli):
    app = await world.app({"all.yaml": [config_map("a"), claim("data")]}, automated=None)
    await app.sync()
    await app.push({"all.yaml": config_map("a")})
    await app.sync(prune=True)
    await held(app, "data")
    revision = await app.push({"all.yaml": config_map("a", "2")})
    await cli("approve", app)
    await vanished(world, claim("data"))
    await app.finished()
    assert (await world.get("ConfigMap", "a"))["data"]["value"] == "1"
    await cli("wait", app, "--health", "--operation", "--revision", revision, "--timeout", "1", code=3)


async def test_diff_foresees_the_hold_of_a_recreate(world, cli):
    app = await world.app({"all.yaml": claim("data", sync_options="Force=true")})
    await app.synced()
    changed = {"all.yaml": claim("data", "ReadWriteMany", sync_options="Force=true")}
    world.repo.commit(changed, branch="next")
    preview = (await cli("diff", app, "--revision", "next", "-o", "json", code=1)).json
    await app.push(changed)
    await held(app, "data")
    assert preview["holds"], [each["note"] for each in preview["objects"]]

from tests.support.controller import config_map
from tests.support.deleting import claim, existing, held, intact, vanished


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


async def test_sync_ends_at_once_when_a_doubt_about_the_render_stops_it(world, cli):
    app = await world.app({"a.yaml": config_map("a"), "README.md": "Docs"}, automated=None)
    await app.sync()
    [doubted] = await existing(world, config_map("a"))
    await app.push({"a.yaml": None})
    run = await cli("sync", app, "--prune", "--timeout", "60", code=1)  # a timeout would be 3
    assert "The sync is held, because" in run.err
    assert f"`lockstep approve {app.name} -n {world.home}`" in run.err
    await intact(world, doubted)

    await cli("approve", app)
    await vanished(world, doubted)


async def test_sync_follows_the_waves_before_a_prune_that_needs_confirming_and_then_ends(world, cli):
    marked = config_map("marked", sync_options="Prune=confirm")
    app = await world.app({"a.yaml": config_map("a", sync_wave=-1), "marked.yaml": marked}, automated=None)
    await app.sync()
    [marked] = await existing(world, marked)
    await app.push({"a.yaml": config_map("a", "2", sync_wave=-1), "marked.yaml": None})
    assert "waits for your answer" in (await cli("sync", app, "--prune", "--timeout", "60", code=1)).err
    assert (await world.get("ConfigMap", "a"))["data"]["value"] == "2"
    await intact(world, marked)


async def test_sync_succeeds_beside_a_held_deletion_and_says_so_last(world, cli):
    app = await world.app({"all.yaml": [config_map("a"), claim("data")]}, automated=None)
    await app.sync()
    [data] = await existing(world, claim("data"))
    await app.push({"all.yaml": config_map("a", "2")})
    for flags in (["--prune"], []):
        *_, done, last = (await cli("sync", app, *flags)).out.splitlines()
        assert done.startswith("Done in")
        assert last.startswith("Held: The sync succeeded, apart from what is held. A deletion is held, because")
    await intact(world, data)

    await app.push({"all.yaml": [config_map("a", "2"), claim("data")]})
    assert "Held" not in (await cli("sync", app, "--prune")).out

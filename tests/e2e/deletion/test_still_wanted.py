"""Nothing is pruned that this app or another wants, whose replacement is refused, or that Git did not remove."""

from tests.support.argocd import synced_by_argocd
from tests.support.controller import App, annotated, config_map, open_world
from tests.support.deleting import (
    child_app,
    claim,
    codes,
    existing,
    held,
    held_in,
    helm_kept,
    intact,
    is_idle,
    maps,
    no_hold,
    owner_of,
    read,
    vanished,
)
from tests.support.syncing import FlakyPlugin, hook, namespace, placed, results, steer_pods
from tests.support.waiting import eventually

NO_RETRY = {"retry": {"limit": 0}}


def node_port(name, port=None):
    ports = [{"port": 80} | ({"nodePort": port} if port else {})]
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name},
        "spec": {"type": "NodePort", "ports": ports},
    }


def port_of(service):
    return service["spec"]["ports"][0]["nodePort"]


async def test_a_misspelt_namespace_deletes_nothing(world):
    objects = [*maps("abcdefghijk"), claim("data")]
    app = await world.app({"all.yaml": objects}, syncPolicy=NO_RETRY)
    await app.synced()
    before = await existing(world, *objects)

    state = await app.finished(await app.push({"all.yaml": [placed(each, "defualt") for each in objects]}))
    assert state["phase"] == "Failed"
    await intact(world, *before)

    # The same slip in the Application, where each creation comes a wave after the prune that it replaces.
    await app.patch({"spec": {"destination": {"namespace": "defualt"}}})
    state = await app.finished(await app.push({"all.yaml": [annotated(each, sync_wave=1) for each in objects]}))
    assert state["phase"] == "Failed"
    await intact(world, *before)

    await app.patch({"spec": {"destination": {"namespace": world.namespace}}})
    await app.synced(await app.push({"all.yaml": objects}))
    await no_hold(app)
    await intact(world, *before)


async def test_a_renamed_service_takes_over_its_node_port(world):
    app = await world.app({"all.yaml": node_port("old")}, syncPolicy=NO_RETRY)
    await app.synced()
    port = port_of(await world.get("Service", "old"))
    state = await app.finished(await app.push({"all.yaml": node_port("new", port)}))
    assert (state["phase"], await world.names("Service")) == ("Succeeded", {"new"}), state["message"]


async def test_a_renamed_service_takes_over_its_node_port_though_a_later_wave_brings_a_namespace(world):
    own = f"{world.namespace}-own"
    retry = {"limit": 3, "backoff": {"duration": "1s", "factor": 1}}
    app = await world.app({"all.yaml": node_port("old")}, syncPolicy={"retry": retry})
    await app.synced()
    port = port_of(await world.get("Service", "old"))
    later = [annotated(each, sync_wave=1) for each in (namespace(own), placed(config_map("a"), own))]
    state = await app.finished(await app.push({"all.yaml": [node_port("new", port), *later]}))
    assert (state["phase"], await world.names("Service")) == ("Succeeded", {"new"}), state["message"]


async def test_a_service_stays_if_its_replacement_asks_for_a_node_port_that_another_has(world):
    taken = port_of(await world.kube.create(node_port("stranger"), world.namespace))
    app = await world.app({"all.yaml": node_port("old")}, syncPolicy=NO_RETRY)
    await app.synced()
    serving = await world.get("Service", "old")
    assert (await app.finished(await app.push({"all.yaml": node_port("new", taken)})))["phase"] == "Failed"
    await intact(world, serving)


async def test_an_object_stays_if_a_webhook_refuses_its_replacement_by_a_name_that_begins_alike(world):
    app = await world.app({"all.yaml": config_map("web")}, syncPolicy=NO_RETRY)
    await app.synced()
    serving = await world.get("ConfigMap", "web")
    refusal = f'admission webhook "policy" denied the request: ConfigMap/{world.namespace}/web-v2 lacks a label'
    for method in ("POST", "PATCH"):
        world.proxy.fail(400, method=method, path=f"{world.namespace}/configmaps(/web-v2)?$", message=refusal)
    assert (await app.finished(await app.push({"all.yaml": config_map("web-v2")})))["phase"] == "Failed"
    await intact(world, serving)


async def test_a_change_of_mind_during_the_pre_sync_hook_stops_the_prune(world):
    app = await world.app({"a.yaml": config_map("a"), "more.yaml": maps(["marked", "reverted"])})
    await app.synced()
    before = await existing(world, *maps(["marked", "reverted"]))

    async def remove_them(name):
        await app.push({"more.yaml": None, "hook.yaml": hook(name, outcome="run")})
        await app.waiting_for(name)

    await remove_them("first")
    await world.kube.patch("ConfigMap", "marked", world.namespace, helm_kept(config_map("marked")))
    world.repo.commit({"more.yaml": config_map("reverted"), "hook.yaml": None})  # nothing tells the controller
    await steer_pods(world, "first", outcome="succeed")
    assert (await app.finished())["phase"] == "Succeeded"
    await intact(world, *before)

    await remove_them("second")
    await app.patch({"spec": {"syncPolicy": {"automated": {"prune": False}}}})
    await steer_pods(world, "second", outcome="succeed")
    assert (await app.finished())["phase"] == "Succeeded"
    await intact(world, *before)


async def test_one_commit_moves_objects_to_an_app_with_a_slow_hook_and_to_a_new_one(world):
    to_slow, to_new = [claim("one"), config_map("one")], [claim("two"), config_map("two")]
    files = {
        "root/apps.yaml": [child_app(world, "giver"), child_app(world, "slow")],
        "giver/all.yaml": [config_map("a"), *to_slow, *to_new],
        "slow/all.yaml": config_map("b"),
    }
    root = await world.app(files, source={"path": "root"})
    giver, slow, new = (App(world, child_app(world, name)["metadata"]["name"]) for name in ("giver", "slow", "new"))
    before = await existing(world, *to_slow, *to_new)
    for app in (root, giver, slow):
        await app.synced()

    moved = {
        "root/new.yaml": child_app(world, "new"),
        "giver/all.yaml": config_map("a"),
        "slow/more.yaml": [*to_slow, config_map("c"), hook("migrate", outcome="run")],
        "new/all.yaml": to_new,
    }
    revision = await giver.push(moved)  # the giver is the first to notice
    await giver.synced(revision)
    await intact(world, *before)
    assert [await owner_of(world, each) for each in before] == [slow.name] * 2 + [new.name] * 2

    await root.refresh()
    await slow.refresh()
    await steer_pods(world, "migrate", outcome="succeed")
    await slow.synced(revision)
    await eventually(new.get)
    await new.synced(revision)
    await intact(world, *before)


async def test_an_object_that_two_apps_have_passes_to_the_one_that_keeps_it(world):
    files = {"a/all.yaml": maps(["a", "shared"]), "b/all.yaml": maps("b")}
    first = await world.app(files, source={"path": "a"})
    second = await world.app(name="second", source={"path": "b"}, automated={"prune": True})
    await first.synced()
    await second.synced()
    shared = await world.get("ConfigMap", "shared")
    await second.finished(await second.push({"b/all.yaml": maps(["b", "shared"])}))

    async def is_healed():
        return await owner_of(world, shared) == first.name

    await eventually(is_healed)
    revision = await first.push({"a/all.yaml": maps("a")})
    await first.synced(revision)
    await intact(world, shared)
    assert await owner_of(world, shared) == second.name
    await second.refresh()
    await second.synced(revision)


async def test_a_mark_stops_a_prune_whether_it_is_live_or_only_in_git(world):
    marked = [helm_kept(claim("data")), helm_kept(config_map("kept"))]
    app = await world.app({"all.yaml": [*maps(["a", "late", "plain"]), *marked]}, automated=None)
    await app.sync()
    before = await existing(world, *marked, config_map("late"))
    await app.push({"all.yaml": [*maps(["a", "plain"]), config_map("late", sync_options="Prune=false"), *marked]})
    await app.push({"all.yaml": maps("a")})
    state = await app.sync(prune=True)
    assert (state["phase"], results(state)["Sync", "data"]["status"]) == ("Succeeded", "PruneSkipped")
    assert codes((await held(app, "late"))["late"]) == {"Marked"}
    await intact(world, *before)
    await vanished(world, config_map("plain"))


async def test_a_plugin_that_prints_half_on_every_second_run_deletes_nothing(kube, git_repo, fault_proxy, tmp_path):
    plugin = FlakyPlugin(tmp_path)
    async with open_world(kube, git_repo, fault_proxy, plugins=tmp_path) as world:
        files = {"app/one.yaml": maps("abcd"), "app/two.yaml": maps("efgh")}
        app = await world.app(files, source=plugin.source | {"path": "app"})
        await app.synced()
        before = await existing(world, *maps("abcdefgh"))

        async def settled(revision):
            def holds_or_is_whole(status):
                is_whole = len(status["resources"]) == 8 and status["sync"]["status"] == "Synced" and is_idle(status)
                return status["sync"]["revision"] == revision and (held_in(status) or is_whole)

            await app.until(lambda status: holds_or_is_whole(status) or world.writes(method="DELETE"))
            await intact(world, *before)

        plugin.play(*["one.yaml", "*.yaml"] * 30)
        await settled(await app.push({"app/README.md": "Docs"}))

        # Here every render of the new commit is partial, and every render of the old one is whole.
        for turn in tmp_path.glob("turn-*"):
            turn.unlink(missing_ok=True)
        await app.refresh("hard")
        await app.synced()
        revision = world.repo.commit({"README.md": "Outside the plugin's folder"})
        plugin.play(*["one.yaml"] * 60, revision=revision)
        await app.refresh()
        assert codes((await held(app, *"efgh", idle=False))["e"]) == {"PluginUnchanged"}
        await intact(world, *before)


async def test_an_object_stays_if_it_moves_to_an_app_whose_render_turns_empty(kube, git_repo, fault_proxy, tmp_path):
    plugin = FlakyPlugin(tmp_path)
    async with open_world(kube, git_repo, fault_proxy, plugins=tmp_path) as world:
        giver = await world.app({"a/all.yaml": maps(["a", "moving"]), "b/all.yaml": maps("b")}, source={"path": "a"})
        taker = await world.app(name="taker", source=plugin.source | {"path": "b"})
        await giver.synced()
        await taker.synced()
        moving = await world.get("ConfigMap", "moving")

        revision = world.repo.commit({"a/all.yaml": maps("a"), "b/all.yaml": maps(["b", "moving"])})
        plugin.play(*["none.yaml"] * 60, revision=revision)
        await giver.refresh()
        await giver.until(lambda status: held_in(status) or world.writes(method="DELETE"))
        await intact(world, moving)

        for turn in tmp_path.glob("turn-*"):
            turn.unlink(missing_ok=True)
        await taker.refresh()
        await taker.synced(revision)
        await giver.synced(revision)
        await intact(world, moving)


async def test_a_neighbour_is_not_rendered_again_for_a_commit_that_leaves_it_alone(world):
    files = {f"{name}/all.yaml": maps([name, f"{name}-old"]) for name in "abc"}
    apps = [await world.app(files if name == "a" else None, name=name, source={"path": name}) for name in "abc"]
    for app in apps:
        await app.synced()
    renderer, fresh_renders = world.controller.manager.renderer, []
    render = renderer.render

    async def counted(request, revisions, **how):
        fresh_renders.extend([request.app_name] * how.get("fresh", False))
        return await render(request, revisions, **how)

    renderer.render = counted
    world.repo.commit({"c/all.yaml": maps(["c", "c-old", "c-new"])})
    for name, app in zip("ab", apps, strict=False):
        await app.synced(await app.push({f"{name}/all.yaml": maps(name)}))
    assert fresh_renders.count(apps[2].name) == 1


async def test_a_later_poll_corrects_a_partial_render_that_only_adds(kube, git_repo, fault_proxy, tmp_path):
    plugin = FlakyPlugin(tmp_path)
    async with open_world(kube, git_repo, fault_proxy, plugins=tmp_path) as world:
        app = await world.app({"a.yaml": config_map("a")}, source=plugin.source, automated={"prune": True})
        await app.synced()
        plugin.limit_to("a.yaml b.yaml")
        await app.synced(await app.push({"b.yaml": config_map("b"), "c.yaml": config_map("c")}))
        assert await read(world, config_map("c")) is None
        plugin.limit_to("*.yaml")
        await world.configure({"timeout.reconciliation": "1s", "timeout.reconciliation.jitter": "0s"})
        await existing(world, config_map("c"))


async def test_an_app_that_arrives_with_more_than_it_renders_is_held(kube, git_repo, fault_proxy):
    async with open_world(kube, git_repo, fault_proxy, start=False) as world:
        app = await synced_by_argocd(world, maps("abcdefgh"))
        before = await existing(world, *maps("abcdefgh"))
        await app.patch({"status": None})
        world.repo.commit({"app/all.yaml": maps("abcd")})
        await world.controller.start()
        assert codes((await held(app, *"efgh", idle=False))["e"]) == {"NoBaseline"}
        await world.controller.restart()
        await app.push({"app/all.yaml": maps("abcd", "2")})
        await held(app, *"efgh", idle=False)
        await intact(world, *before)

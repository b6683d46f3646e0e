"""Living with a hold: what still ships, what an answer covers, and when the hold ends."""

from structlog.testing import capture_logs

from tests.support.controller import config_map
from tests.support.deleting import (
    annotate_approval,
    answer,
    claim,
    codes,
    existing,
    held,
    held_in,
    intact,
    maps,
    no_hold,
    owner_of,
    takes,
    vanished,
)
from tests.support.syncing import namespace, placed, results
from tests.support.waiting import eventually


async def value_of(world, name):
    return (await world.get("ConfigMap", name))["data"]["value"]


async def test_held_data_lets_later_commits_through_and_each_answer_is_recorded(world):
    claims = [claim(name) for name in ("approved", "kept", "undecided")]
    app = await world.app({"all.yaml": maps("abcd"), "claims.yaml": claims})
    await app.synced()
    approved, kept, undecided = await existing(world, *claims)

    with capture_logs() as logs:
        state = await app.finished(await app.push({"all.yaml": maps("abcd", "2"), "claims.yaml": None}))
        assert (state["phase"], results(state)["Sync", "kept"]["status"]) == ("Succeeded", "PruneSkipped")
        assert await value_of(world, "a") == "2"
        assert (await app.finished(await app.push({"all.yaml": maps("abc", "3")})))["phase"] == "Succeeded"
        assert (await world.names("ConfigMap"), await value_of(world, "a")) == (set("abc"), "3")
        await held(app, "approved", "kept", "undecided")
        assert (await app.status())["sync"]["status"] == "OutOfSync"
        await intact(world, approved, kept, undecided)

        await answer(app, "approved", user="ada")
        await vanished(world, approved)
        await held(app, "kept", "undecided")
        await answer(app, "kept", action="Keep", user="bob")

        async def is_released():
            return await owner_of(world, kept) == ""

        await eventually(is_released)
        await held(app, "undecided")
        await intact(world, kept, undecided)

    expected = {
        "DeletionHeld": ["/approved", "/kept", "/undecided"],
        "DeletionApproved": ["ada", "/approved"],
        "ObjectsKept": ["bob", "/kept"],
    }

    async def one_event_each():
        for reason, words in expected.items():
            events = await world.kube.list("Event", world.home, fields=f"reason={reason}")
            assert [all(word in each["message"] for word in words) for each in events] == [True], (reason, events)

    await eventually(one_event_each)
    for words in expected.values():
        assert any(all(word in str(line) for word in words) for line in logs), words


async def test_a_revert_ends_the_hold_of_a_manual_app_and_voids_its_approval(world):
    app = await world.app({"all.yaml": maps("abcdefghij")}, automated=None)
    await app.sync()
    before = await existing(world, *maps("abcdefghij"))

    async def hold_nine():
        await app.push({"all.yaml": maps("a")})
        await app.sync(prune=True)
        await held(app, *"bcdefghij")

    await hold_nine()
    revision = await app.push({"all.yaml": maps("abcdefghij")})
    await no_hold(app)
    await annotate_approval(app)
    await app.refresh()
    await app.synced(revision)
    await intact(world, *before)

    await hold_nine()
    revision = world.repo.commit({"all.yaml": maps("abcdefghij")})  # of which nothing tells the controller
    await answer(app)
    await no_hold(app)
    await app.synced(revision)
    await intact(world, *before)

    await app.push({"all.yaml": "# nothing"})
    await app.request_sync(prune=True)
    await held(app, *"abcdefghij", idle=False)
    await app.synced(await app.push({"all.yaml": maps("abcdefghij")}))
    await no_hold(app)
    await intact(world, *before)


async def test_an_approval_outlives_the_annotation_that_gave_it_and_a_restart(world):
    app = await world.app({"a.yaml": config_map("a"), "data.yaml": claim("data")})
    await app.synced()
    await app.push({"data.yaml": None})
    await held(app, "data")
    with world.proxy.fail(503, method="DELETE", path="/persistentvolumeclaims/") as refused:
        await annotate_approval(app)
        await refused.wait()
        await world.controller.stop()
    await app.patch({"metadata": {"annotations": None}})  # as an ApplicationSet controller does
    await world.controller.start()
    await vanished(world, claim("data"))
    await app.synced()


async def test_answers_for_some_objects_of_an_empty_render_leave_the_others_held(world):
    app = await world.app({"all.yaml": maps("abcd")})
    await app.synced()
    a, b, c, d = await existing(world, *maps("abcd"))
    await app.push({"all.yaml": "# nothing"})
    await held(app, *"abcd", idle=False)
    await answer(app, "a")
    await vanished(world, a)
    await held(app, *"bcd", idle=False)
    await answer(app, "b", action="Keep")

    async def is_released():
        return await owner_of(world, b) == ""

    await eventually(is_released)
    await app.refresh()
    await held(app, *"cd", idle=False)
    await intact(world, b, c, d)

    await app.synced(await app.push({"all.yaml": maps("cd")}))
    await no_hold(app)
    await intact(world, b, c, d)


async def test_the_wave_of_a_renamed_object_waits_for_its_confirmation(world):
    app = await world.app({"all.yaml": [config_map("a"), config_map("old", sync_options="Prune=confirm")]})
    await app.synced()
    old = await world.get("ConfigMap", "old")
    revision = await app.push({"all.yaml": [config_map("a"), config_map("new", sync_options="Prune=confirm")]})
    await app.waiting_for("approval")
    assert codes((await held(app, "old", idle=False))["old"]) == {"Confirm"}
    await app.refresh()
    assert await world.names("ConfigMap") == {"a", "old"}
    await intact(world, old)
    await annotate_approval(app)
    await app.synced(revision)
    assert await world.names("ConfigMap") == {"a", "new"}


async def test_one_approval_covers_the_holds_of_two_commits(world):
    app = await world.app({"all.yaml": [*maps("acdefgh"), claim("b")]})
    await app.synced()
    before = await existing(world, *maps("cdefgh"), claim("b"))
    await app.push({"all.yaml": [*maps("a"), claim("b")]})
    await held(app, *"cdefgh")
    await app.push({"all.yaml": maps("a")})
    await held(app, *"bcdefgh")
    await answer(app)
    await vanished(world, *before)


async def test_a_prune_can_be_approved_after_a_move_from_a_repository_that_is_gone(world, own_git_server):
    old = own_git_server.create("old")
    old.commit({"all.yaml": maps("abc")})
    app = await world.app(source={"repoURL": old.url})
    await app.synced()
    world.repo.commit({"all.yaml": maps("ab", "2")})
    await own_git_server.stop()
    await world.controller.restart()  # so that it has no clone
    await app.patch({"spec": {"source": {"repoURL": world.repo.url}}})
    assert codes((await held(app, "c", idle=False))["c"]) == {"BaselineFails"}
    await answer(app)
    await vanished(world, config_map("c"))


async def test_a_hold_for_a_mark_in_git_ends_once_the_live_object_is_marked(world):
    app = await world.app({"all.yaml": maps(["a", "late"])}, automated=None)
    await app.sync()
    marked = config_map("late", sync_options="Prune=false")
    await app.push({"all.yaml": [config_map("a"), marked]})
    await app.push({"all.yaml": maps("a")})
    await app.sync(prune=True)
    await held(app, "late")
    await world.kube.patch("ConfigMap", "late", world.namespace, marked)
    await app.until(lambda status: not held_in(status) and "PruneHeldWarning" not in str(status["conditions"]))


async def test_a_claim_is_guarded_again_once_its_opt_out_has_been_removed(world):
    files = {"a.yaml": maps(["a", "leftover"]), "data.yaml": claim("data", sync_options="PruneGuard=false")}
    app = await world.app(files, automated={"selfHeal": True})
    await app.synced()
    await app.push({"a.yaml": maps("a")})
    await app.finished(await app.push({"data.yaml": claim("data")}))
    [data] = await existing(world, claim("data"))
    assert "argocd.argoproj.io/sync-options" not in data["metadata"]["annotations"]
    await app.push({"data.yaml": None})
    await app.sync(prune=True)
    await intact(world, data)


async def test_the_hold_of_a_rollback_ends_when_auto_sync_is_on_again(world):
    app = await world.app({"a.yaml": config_map("a")}, automated=None)
    first = (await app.sync())["syncResult"]["revision"]
    await app.push({"data.yaml": claim("data")})
    await app.sync()
    [data] = await existing(world, claim("data"))
    await app.sync(prune=True, revision=first)
    await held(app, "data")
    await app.patch({"spec": {"syncPolicy": {"automated": {"prune": True, "selfHeal": True}}}})
    await app.synced(await app.push({"README.md": "Docs"}))
    await no_hold(app)
    await intact(world, data)


async def test_a_kept_claim_is_not_taken_by_its_approved_namespace(world):
    own = f"{world.namespace}-own"
    inside = [namespace(own), placed(claim("data"), own)]
    app = await world.app({"a.yaml": maps("ab"), "own.yaml": inside})
    await app.synced()
    before = await existing(world, *inside)
    await app.push({"own.yaml": None})
    await held(app, own, "data")
    await world.controller.stop()
    await answer(app, "data", action="Keep")
    await answer(app, own)
    await world.controller.start()
    assert "Data" in takes((await held(app, own))[own])["data"]
    await intact(world, *before)

"""Bad input becomes a condition on its app. Nothing is deleted, and other apps go on."""

import pytest
from structlog.testing import capture_logs

from reconciler.controllers.application import reconciler
from reconciler.sandbox.git import Symlink
from tests.support.controller import annotated, config_map
from tests.support.syncing import definition, results, widget
from tests.support.waiting import eventually

GOOD = {"app/a.yaml": config_map("a"), "app/b.yaml": config_map("b")}
BROKEN_YAML = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: b\n data: [\n"
ALIAS_BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


async def test_a_broken_commit_is_a_condition_and_mending_it_is_enough(world):
    app = await world.app(GOOD | {"other/c.yaml": config_map("c")}, source={"path": "app"})
    other = await world.app(name="other", source={"path": "other"})
    await app.synced()
    cases = [
        ({"app/b.yaml": BROKEN_YAML}, "app/b.yaml:5"),
        ({"app/b.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: b}\n" + ALIAS_BOMB}, "app/b.yaml:"),
        ({"app/b.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {generateName: b}\n"}, "only a hook may"),
        ({"app": None}, "path"),
        ({"app/b.yaml": Symlink("../../outside")}, "app/b.yaml"),
    ]
    for files, text in cases:
        await app.push(files if "app" in files else GOOD | files)
        status = await app.status()
        assert status["sync"]["status"] == "Unknown"
        assert [each["type"] for each in status["conditions"]] == ["ComparisonError"]
        assert text in status["conditions"][0]["message"]
    await app.push({"app/b.yaml": BROKEN_YAML})
    await other.synced(await other.push({"other/c.yaml": config_map("c", "2")}))

    assert "conditions" not in await app.synced(await app.push(GOOD))
    assert not world.writes(method="DELETE")


@pytest.mark.parametrize(
    ("change", "kind", "text"),
    [
        ({"source": {"targetRevision": "nope"}}, "ComparisonError", "nope"),
        ({"source": {"targetRevision": "--upload-pack=x"}}, "Error", "--upload-pack=x"),
        ({"source": {"repoURL": "http://127.0.0.1:1/none.git"}}, "ComparisonError", "127.0.0.1:1"),
        ({"project": "nope"}, "InvalidSpecError", "project nope does not exist"),
        ({"destination": {"name": "both"}}, "InvalidSpecError", "not both"),
        ({"destination": {"server": None, "name": "nope"}}, "InvalidSpecError", "nope"),
        ({"destination": {"namespace": None}}, "InvalidSpecError", "has no namespace"),
        ({"source": None}, "InvalidSpecError", "repoURL"),
        ({"syncPolicy": {"retry": {"backoff": {"duration": "soon"}}}}, "InvalidSpecError", "'soon'"),
    ],
)
async def test_a_bad_spec_is_a_condition_and_fails_a_sync(world, change, kind, text):
    app = await world.app(GOOD, source={"path": "app"})
    await app.synced()
    await app.patch({"spec": change})
    status = await app.refresh()
    assert status["sync"]["status"] == "Unknown"
    assert status["conditions"][0]["type"].endswith(kind)
    assert text in status["conditions"][0]["message"]

    state = await app.sync(prune=True)
    assert state["phase"] == "Error"
    assert text in state["message"]
    assert await world.names("ConfigMap") == {"a", "b"}


async def test_an_unknown_kind_is_named_with_its_file_and_nothing_is_written(world):
    app = await world.app(GOOD, source={"path": "app"}, syncPolicy={"retry": {"limit": 0}})
    await app.synced()
    world.proxy.clear()
    await app.push({"app/a.yaml": config_map("a", "2"), "app/b.yaml": config_map("b") | {"kind": "ConfgMap"}})
    assert "does not serve ConfgMap" in await app.condition("ComparisonError", "app/b.yaml:1")
    await app.condition("SyncError", "does not serve ConfgMap")
    assert not world.writes()


async def test_an_invalid_object_in_a_late_wave_stops_the_sync_before_its_first_write(world):
    invalid = config_map("late", sync_wave=5) | {"dta": {}}
    app = await world.app({"all.yaml": [config_map("early"), invalid]}, automated=None)
    state = await app.sync()
    assert state["phase"] == "Failed"
    assert "dta" in results(state)["Sync", "late"]["message"]
    assert not world.writes()

    assert (await app.sync(syncOptions=["Validate=false"]))["phase"] == "Succeeded"
    await app.synced()


async def test_bad_annotations_warn_by_name_and_never_make_a_prune_more_likely(world):
    objects = [config_map("a"), config_map("wavy", sync_wave="soon"), config_map("typo", sync_options="Prune=flase")]
    app = await world.app({"all.yaml": [*objects, config_map("hooked")]}, options=["CreateNamspace=true"])
    await app.synced()
    assert "'soon'" in await app.condition("InvalidSettingWarning", "wavy")
    assert "'Prune=flase'" in await app.condition("InvalidSettingWarning", "typo")
    await app.condition("InvalidSettingWarning", "did you mean CreateNamespace=")

    await app.finished(
        await app.push({"all.yaml": [config_map("a", "2"), annotated(config_map("hooked"), hook="PreSinc")]})
    )
    assert "'PreSinc'" in await app.condition("InvalidSettingWarning", "hooked")
    assert await world.names("ConfigMap") == {"a", "typo", "hooked"}


async def test_a_malformed_operation_ends_in_an_error(world):
    app = await world.app(GOOD, source={"path": "app"}, automated=None)
    await app.patch({"operation": {"initiatedBy": {"username": "test"}}})
    state = await app.finished()
    assert (state["phase"], "no `sync`" in state["message"]) == ("Error", True)
    assert "operation" not in await app.get()


async def test_a_refused_secret_shows_none_of_its_values(world):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "data": {"key": "hunter2-not-base64!"}}
    app = await world.app({"secret.yaml": secret}, automated=None)
    assert (await app.sync())["phase"] == "Failed"
    assert "hunter2" not in str(await app.get())


async def test_a_refusal_to_delete_a_secret_shows_none_of_its_values(world):
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"key": "hunter2"}}
    app = await world.app({"secret.yaml": secret, "a.yaml": config_map("a")})
    await app.synced()
    world.proxy.fail(403, message="denied: hunter2 (aHVudGVyMg==) is in use", method="DELETE", path="/secrets/s$")
    await app.push({"secret.yaml": None})
    assert "denied: ******** (********) is in use" in (await app.waiting_for("is in use"))["message"]


async def test_self_heal_leaves_alone_what_a_misspelt_ignore_rule_covers(world):
    key = "resource.customizations.ignoreDifferences.ConfigMap"
    await world.configure({key: "jsonPointer: [/data]"})
    app = await world.app({"a.yaml": config_map("a")})
    await app.synced()
    await world.kube.patch("ConfigMap", "a", world.namespace, {"data": {"value": "edited"}})
    await app.condition("ComparisonError", f"{key}: jsonPointer is not a known field")
    await world.configure({key: "jsonPointers: [/data]"})
    assert "conditions" not in await app.synced()
    assert (await world.kube.get("ConfigMap", "a", world.namespace))["data"] == {"value": "edited"}


async def test_a_typo_in_the_destination_is_not_taken_for_a_move(world):
    app = await world.app(GOOD, source={"path": "app"})
    await app.synced()
    server = (await app.get())["spec"]["destination"]["server"]
    await app.patch({"spec": {"destination": {"server": f"{server}x"}}})
    await app.condition("InvalidSpecError")
    await app.patch({"spec": {"destination": {"server": server}}})
    assert "conditions" not in await app.refresh()


async def set_deep(world, resource, name, namespace, *path):
    deep = "".join(f'{{"{step}":' for step in (*path, *["a"] * 1200)) + "1" + "}" * (len(path) + 1200)
    await world.kube.client.request(
        "PATCH", resource.path(namespace, name), body=deep.encode(), content_type="application/merge-patch+json"
    )


async def test_an_object_that_is_nested_too_deeply_fails_alone(world):
    crd = definition()
    await world.kube.create(crd)
    files = {"a/a.yaml": config_map("a"), "b/b.yaml": config_map("b"), "c/c.yaml": [widget(crd, "c"), config_map("c")]}
    world.repo.commit(files)
    deep, sound, user = [await world.app(name=name, source={"path": name}) for name in "abc"]
    for app in (deep, sound, user):
        await app.synced()
    applications = await world.kube.resource("Application")
    await set_deep(world, applications, deep.name, world.home, "spec", "source", "helm", "valuesObject")
    await set_deep(
        world, await world.kube.resource("Widget", widget(crd, "c")["apiVersion"]), "c", world.namespace, "spec"
    )

    async def stored():
        return await world.kube.client.request("GET", applications.path(world.home, deep.name))

    async def is_reported():
        assert b"cannot be read: it is nested deeper than the limit of 200 levels" in await stored()

    await eventually(is_reported)
    await user.condition("ComparisonError", "nested deeper")
    await world.controller.restart()
    await sound.synced(await sound.push({"b/b.yaml": config_map("renamed")}))
    assert await world.names("ConfigMap") == {"a", "renamed", "c"}
    assert (await stored()).count(b'{"a":') == 1200

    await world.kube.client.request(
        "PATCH",
        applications.path(world.home, deep.name),
        body={"spec": {"source": {"helm": None}}},
        content_type="application/merge-patch+json",
    )
    assert "conditions" not in await deep.synced()
    await world.kube.delete("CustomResourceDefinition", crd["metadata"]["name"])


async def test_a_pass_that_crashes_is_a_condition_until_one_does_not(world, monkeypatch):
    app = await world.app({"a.yaml": config_map("a")})
    await app.synced()
    with monkeypatch.context() as broken, capture_logs() as logged:
        broken.setattr(reconciler, "refresh", None)
        await world.pass_time(1, app)
        await app.condition("UnknownError", "internal error (TypeError)")
        assert (await app.status())["sync"]["status"] == "Unknown"
        broken.undo()
        assert "conditions" not in await app.synced()
    assert "refresh crashed" in [each["event"] for each in logged]

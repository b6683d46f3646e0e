import base64
import json

import pytest

from reconciler.explain.apps import read_app
from reconciler.explain.inspector import Inspector
from reconciler.model.application import AppKey
from tests.support.controller import annotated, config_map
from tests.support.syncing import hook
from tests.support.waiting import eventually
from tests.support.workloads import workload


def secret(password, **more):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"pw": password}} | more


def actions_of(preview):
    return {each["ref"]["name"]: each["action"] for each in preview["objects"]}


async def test_diff_previews_a_revision_and_writes_nothing(world, cli):
    kept = config_map("kept", sync_options="Prune=false")
    app = await world.app({"all.yaml": [config_map("same"), config_map("old"), kept, workload("Deployment", "web")]})
    await app.synced()
    assert (await cli("diff", app)).out == ""
    generated = hook("", "PostSync")
    generated["metadata"] = {"generateName": "check-", "annotations": generated["metadata"]["annotations"]}
    changed = [config_map("same"), config_map("new"), workload("Deployment", "web", image="web:2"), generated]
    revision = world.repo.commit({"all.yaml": changed}, branch="next")

    preview = (await cli("diff", app, "--revision", "next", "-o", "json", code=1)).json
    assert actions_of(preview) == {"new": "create", "old": "prune", "web": "update", "kept": "keep"}
    assert (preview["revisions"], preview["unchanged"], preview["holds"]) == ([revision], 1, [])
    [change] = next(each["changes"] for each in preview["objects"] if each["action"] == "update")
    assert list(change.values()) == ["spec.template.spec.containers[name=main].image", '"web:1"', '"web:2"', "", ""]
    shown = (await cli("diff", app, "--revision", "next", code=1)).out
    assert "\n-      - image: web:1\n+      - image: web:2\n" in shown
    assert f"PostSync wave 0: Job {world.namespace}/check-*" in shown
    assert await world.names("ConfigMap") == {"same", "old", "kept"}
    assert (await world.get("Deployment", "web"))["metadata"]["generation"] == 1
    assert "no-such-branch" in (await cli("diff", app, "--revision", "no-such-branch", code=2)).err


async def test_diff_takes_a_checkout_or_the_sources_folder_and_leaves_out_ignored_fields(world, cli, tmp_path):
    ignored = [{"kind": "ConfigMap", "jsonPointers": ["/data/mine"]}]
    original = config_map("a") | {"data": {"value": "1", "mine": "git"}}
    app = await world.app({"shop/a.yaml": original}, source={"path": "shop"}, ignoreDifferences=ignored)
    await app.synced()
    await world.kube.patch("ConfigMap", "a", world.namespace, {"data": {"mine": "cluster"}})
    checkout = tmp_path / "checkout"
    world.repo.clone(checkout)
    await cli("diff", app, "--local", str(checkout))
    (checkout / "shop/a.yaml").write_text(json.dumps(original | {"data": {"value": "2", "mine": "git"}}))
    for folder in (checkout, checkout / "shop"):
        lines = (await cli("diff", app, "--local", str(folder), code=1)).out.splitlines()
        assert [line for line in lines if line.startswith(("+", "-"))] == ['-  value: "1"', '+  value: "2"']
    assert "does not exist" in (await cli("diff", app, "--local", str(tmp_path / "no"), code=2)).err


async def test_diff_foresees_the_holds_of_the_prune_guard(world, cli):
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": world.namespace}}
    app = await world.app({"all.yaml": [namespace, *(config_map(f"c{number}") for number in range(6))]})
    await app.synced()
    world.repo.commit({"all.yaml": config_map("c0")}, branch="next")
    preview = (await cli("diff", app, "--revision", "next", "-o", "json", code=1)).json
    assert [each["held"] for each in preview["objects"]] == [True] * 6
    world.repo.commit({"all.yaml": config_map("c0")})
    await app.refresh()
    assert len(preview["holds"]) == 3
    assert "; and ".join(preview["holds"]) in await app.condition("PruneHeldWarning")


async def test_diff_foresees_the_hold_for_a_mark_that_was_pushed_and_not_polled(world, cli, tmp_path):
    first = world.repo.commit({"a.yaml": config_map("a")})
    app = await world.app({"old.yaml": config_map("old")})
    await app.synced()
    await world.controller.stop()
    world.repo.commit({"old.yaml": config_map("old", sync_options="Prune=false")})
    world.repo.clone(checkout := tmp_path / "checkout")
    (checkout / "old.yaml").unlink()
    for target in (("--local", str(checkout)), ("--revision", first)):
        preview = (await cli("diff", app, *target, "-o", "json", code=1)).json
        assert [(each["ref"]["name"], each["held"]) for each in preview["objects"]] == [("old", True)]


async def test_diff_fails_where_the_sync_would(world, cli):
    frozen = config_map("frozen") | {"immutable": True}
    forced = annotated(config_map("forced") | {"immutable": True}, sync_options="Force=true")
    app = await world.app({"all.yaml": [frozen, forced]})
    await app.synced()
    unknown = {"apiVersion": "example.com/v1", "kind": "Unheard", "metadata": {"name": "x"}}
    world.repo.commit(
        {"all.yaml": [unknown, *(each | {"data": {"value": "2"}} for each in (frozen, forced))]}, branch="next"
    )
    preview = (await cli("diff", app, "--revision", "next", "-o", "json", code=2)).json
    found = {each["ref"]["name"]: each for each in preview["objects"]}
    assert "immutable" in found["frozen"]["problem"]
    assert "does not serve Unheard" in found["x"]["problem"]
    assert (found["forced"]["problem"], found["forced"]["note"][:20]) == ("", "it would be deleted ")


async def test_no_command_shows_a_secrets_values(world, cli):
    values = ("first-password", "typed-password", "third-password", "ancient-password")
    app = await world.app({"db.yaml": secret(values[0])}, automated={})
    await app.synced()
    copy = {"tool/original": json.dumps(secret(values[3])), "note": f"it was {values[1]}"}
    await world.kube.patch("Secret", "db", world.namespace, secret(values[1]) | {"metadata": {"annotations": copy}})
    await app.until(lambda status: status["sync"]["status"] == "OutOfSync")
    misplaced = {"stringdata": {"pw": values[2]}, "metadata": {"name": "db", "stringData": {"pw": values[2]}}}
    world.repo.commit({"db.yaml": [secret("x", **misplaced), secret(values[2], apiVersion="core/v1")]}, branch="bad")
    world.repo.commit({"db.yaml": config_map("a")}, branch="gone")
    runs = [
        await cli("diff", app, code=1),
        await cli("diff", app, "-o", "markdown", "--revision", "gone", code=1),
        await cli("diff", app, "-o", "json", "--revision", "bad", code=2),
        await cli("why", app, "-o", "json"),
        await cli("get", app, "-o", "yaml"),
    ]
    assert "-  pw: '******** (before)'\n+  pw: '******** (after)'" in runs[0].out
    everything = "".join(run.out + run.err for run in runs)
    for value in values:
        assert value not in everything
        assert base64.b64encode(value.encode()).decode() not in everything


async def test_a_reader_gets_an_estimate_with_their_own_git_configuration(world, cli, monkeypatch):
    app = await world.app({"a.yaml": config_map("a")}, automated=None)
    await app.sync()
    await world.controller.stop()
    world.repo.commit({"a.yaml": config_map("a", "2")})
    private = f"{world.repo.url}-private"  # only the user's Git knows the way there
    await app.patch({"spec": {"source": {"repoURL": private}}})
    reader = await cli.with_rights(home=(["get"], ["applications"]), namespace=(["get"], ["configmaps"]))
    assert "preview a checkout with --local" in (await reader("diff", app, code=2)).err
    for name, value in {"COUNT": "1", "KEY_0": f"url.{world.repo.url}.insteadOf", "VALUE_0": private}.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    run = await reader("diff", app, code=1)
    assert '+  value: "2"' in run.out
    assert "You may not read argocd-cm" in run.err
    assert "these are estimated" in run.err


async def test_a_remote_destination_is_read_through_its_secret_which_starts_no_program_unasked(world, cli, tmp_path):
    await world.controller.stop()
    await world.kube.create(config_map("a", "live"), world.namespace)
    connection = world.kube.client.connection
    await cli.with_rights(namespace=(["get", "patch"], ["configmaps"]))
    path = f"/api/v1/namespaces/{world.home}/serviceaccounts/user/token"
    status = (await world.kube.client.json("POST", path, body={"spec": {}}))["status"]
    version, ran = "client.authentication.k8s.io/v1", tmp_path / "ran"
    credential = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    program = {"apiVersion": version, "command": "sh", "args": ["-c", f"touch {ran}; echo '{credential}'"]}
    tls = {"caData": base64.b64encode(connection.tls.authority).decode()}
    data = {"name": "far", "server": connection.server}
    data["config"] = json.dumps({"tlsClientConfig": tls, "execProviderConfig": program})
    metadata = {"name": "far", "labels": {"argocd.argoproj.io/secret-type": "cluster"}}
    await world.kube.create(
        {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": data}, world.home
    )
    app = await world.app({"a.yaml": config_map("a")}, destination={"name": "far", "namespace": world.namespace})
    assert "takes --allow-exec" in (await cli("diff", app, code=2)).err
    assert not ran.exists()
    assert "-  value: live" in (await cli("diff", app, "--allow-exec", code=1)).out


@pytest.mark.parametrize("rights", ["the controller's", "the user's"])
async def test_what_the_project_forbids_stays_invisible(world, rights):
    kube, service = world.kube, world.controller.manager
    await kube.create(config_map("private", "classified"), world.namespace)
    spec = {
        "sourceRepos": ["*"],
        "destinations": [{"server": "*", "namespace": world.namespace}],
        "namespaceResourceBlacklist": [{"group": "", "kind": kind} for kind in ("ConfigMap", "Pod")],
    }
    project = {"apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": {"name": "team"}, "spec": spec}
    await kube.create(project, world.home)
    await eventually(lambda: service.settings is not None and "team" in service.settings.projects)
    handle = await world.app({"web.yaml": workload("Deployment", "web")}, project="team")
    await handle.synced()
    world.repo.commit({"private.yaml": config_map("private")}, branch="next")
    app = await read_app(kube.client, AppKey(world.home, handle.name))
    listed = {"kind": "ConfigMap", "namespace": world.namespace, "name": "private"}
    app = app.with_status(resources=[*app.listed_resources, listed])

    shared = {"settings": lambda: service.settings, "renderer": service.renderer, "health": service.health}
    async with Inspector(kube.client, world.home, **shared if rights == "the controller's" else {}) as inspector:
        [deployment] = (await inspector.tree(app)).nodes
        assert [(child.ref.kind, child.children) for child in deployment.children] == [("ReplicaSet", ())]
        preview = await inspector.diff(app, revision="next")
    assert preview.objects == ()
    assert "namespaceResourceBlacklist" in preview.errors[0]
    assert "classified" not in repr(preview)


async def test_a_checkout_stands_for_every_source_and_shows_which_one_it_empties(world, cli, tmp_path):
    chart = {"apiVersion": "v2", "name": "chart", "version": "1.0.0"}
    files = {
        "chart/Chart.yaml": chart,
        "chart/templates/a.yaml": json.dumps(config_map("a", "{{ .Values.size }}")),
        "values.yaml": "size: small",
        "extra/b.yaml": config_map("b"),
    }
    here = {"repoURL": world.repo.url, "targetRevision": "main"}
    sources = [{"path": "chart", "helm": {"valueFiles": ["$env/values.yaml"]}}, {"path": "extra"}, {"ref": "env"}]
    app = await world.app(files, sources=[here | source for source in sources])
    await app.synced()
    world.repo.clone(checkout := tmp_path / "checkout")
    (checkout / "values.yaml").write_text("size: large")
    (checkout / "extra/b.yaml").unlink()
    preview = (await cli("diff", app, "--local", str(checkout), "-o", "json", code=1)).json
    assert actions_of(preview) == {"a": "update", "b": "prune"}
    assert preview["holds"] == ["source 2 now renders no objects, and allowEmpty is not set"]

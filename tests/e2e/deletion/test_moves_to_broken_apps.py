"""An object stays while an app that does not render may want it."""

import json
import socket

import pytest

from reconciler.model.application import IN_CLUSTER_SERVER
from reconciler.sandbox.git import Symlink
from reconciler.sandbox.manifests import manifest
from tests.support.controller import ARGO, annotated, config_map
from tests.support.deleting import (
    BROKEN,
    answer,
    app_of,
    child_app,
    claim,
    codes,
    deleted,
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
from tests.support.engine import submodules
from tests.support.history import deployed
from tests.support.marks import first_and_slow
from tests.support.syncing import namespace, placed
from tests.support.transport import custom_resource_definition

ELSEWHERE = {"server": IN_CLUSTER_SERVER, "namespace": "elsewhere"}


@pytest.mark.parametrize("is_synced", first_and_slow(False, True))
async def test_a_move_to_an_app_that_does_not_render_holds_the_deletion(world, is_synced):
    app, old = await deployed(world)
    taker = await world.app({"taker/b.yaml": maps("b")}, name="taker", source={"path": "taker"})
    await taker.synced()
    world.repo.commit({"shop/old.yaml": None, "taker/old.yaml": config_map("old"), "taker/typo.yaml": BROKEN})
    if is_synced:
        await app.sync()
    await app.delete()
    assert codes((await held(app, "old"))["old"]) == {"MayHaveMoved"}
    world.repo.commit({"taker/typo.yaml": None})
    await deleted(app)
    await intact(world, old)
    assert await owner_of(world, old) == taker.name


@pytest.mark.parametrize("is_deleted", first_and_slow(False, True))
async def test_a_move_to_an_app_of_another_repository_that_does_not_render_is_held(world, own_git_server, is_deleted):
    app, old = await deployed(world)
    other = own_git_server.create("other")
    other.commit({"taker/b.yaml": maps("b")})
    taker = await world.app(name="taker", source={"repoURL": other.url, "path": "taker"})
    await taker.synced()
    other.commit({"taker/old.yaml": config_map("old"), "taker/typo.yaml": BROKEN})
    await taker.refresh()
    await taker.condition("ComparisonError")
    world.repo.commit({"shop/old.yaml": None})
    await (app.delete() if is_deleted else app.request_sync(prune=True))
    assert codes((await held(app, "old"))["old"]) == {"MayHaveMoved"}
    await intact(world, old)


@pytest.mark.parametrize("trouble", first_and_slow("repoURL", "targetRevision", "project"))
async def test_a_move_to_an_app_with_no_commit_to_read_is_held_until_it_is_mended(world, own_git_server, trouble):
    app, old = await deployed(world)
    other = own_git_server.create("other")
    other.commit({"taker/old.yaml": config_map("old")})
    source = {"repoURL": other.url, "path": "taker", "targetRevision": "main"}
    specs = {
        "repoURL": {"source": source | {"repoURL": other.url.replace("other", "missing")}},
        "targetRevision": {"source": source | {"targetRevision": "missing"}},
        "project": {"source": source, "project": "missing"},
    }
    taker = await world.app(name="taker", **specs[trouble])
    await taker.until(lambda status: "missing" in str(status["conditions"]))
    await app.push({"shop/old.yaml": None})
    await app.request_sync(prune=True)
    assert codes((await held(app, "old"))["old"]) == {"MayHaveMoved"}
    await taker.patch({"spec": {"source": source, "project": "default"}})
    await taker.synced()
    await intact(world, old)


@pytest.mark.parametrize("trouble", first_and_slow("typo in another repository", "project"))
async def test_a_move_to_a_broken_app_of_another_namespace_is_held(world, own_git_server, trouble):
    app, old = await deployed(world)
    moved = {"taker/old.yaml": placed(config_map("old"), world.namespace)}
    if trouble == "project":
        world.repo.commit(moved)
        spec = {"source": {"path": "taker"}, "project": "missing"}
    else:
        other = own_git_server.create("other")
        other.commit(moved | {"taker/typo.yaml": BROKEN})
        spec = {"source": {"repoURL": other.url, "path": "taker"}}
    taker = await world.app(name="taker", destination=ELSEWHERE, **spec)
    await taker.until(lambda status: status["conditions"])
    await app.delete()
    assert codes((await held(app, "old"))["old"]) == {"MayHaveMoved"}
    await intact(world, old)


@pytest.mark.slow
@pytest.mark.parametrize("made", ["name", "namespace"])
async def test_a_move_to_a_broken_chart_of_another_repository_and_namespace_is_held(world, own_git_server, made):
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": world.namespace}}
    moved = role if made == "name" else placed(config_map("moved"), world.namespace)
    app, _ = await deployed(world, {"shop/all.yaml": maps(["a", "old"]), "shop/moved.yaml": moved})
    before, other = await existing(world, moved), own_git_server.create("other")
    chart = {"Chart.yaml": {"apiVersion": "v2", "name": "taker", "version": "1.0.0"}, "templates/typo.yaml": "{{ one"}
    template = json.dumps(moved).replace(f'"{world.namespace}"', "{{ .Values.team }}")
    other.commit(chart | {"templates/moved.yaml": template, "values.yaml": {"team": world.namespace}})
    taker = await world.app(name="taker", source={"repoURL": other.url}, destination=ELSEWHERE)
    await taker.condition("ComparisonError")
    await app.push({"shop/moved.yaml": None})
    await app.request_sync(prune=True)
    name = moved["metadata"]["name"]
    assert codes((await held(app, name))[name]) == {"MayHaveMoved"}
    await intact(world, *before)


@pytest.mark.slow
async def test_a_crd_does_not_take_along_what_a_broken_app_of_another_repository_may_want(world, own_git_server):
    crd = custom_resource_definition(group := f"{world.namespace}.example.com", "Widget")
    crd["spec"]["scope"] = "Cluster"
    widget = {"apiVersion": f"{group}/v1", "kind": "Widget", "metadata": {"name": "moved"}}
    app, _ = await deployed(world, {"shop/all.yaml": maps(["a", "old"]), "shop/own.yaml": [crd, widget]})
    before, other = await existing(world, crd, widget), own_git_server.create("other")
    other.commit({"widget.yaml": widget, "typo.yaml": BROKEN})
    taker = await world.app(name="taker", source={"repoURL": other.url}, destination=ELSEWHERE)
    await taker.condition("ComparisonError")
    name = crd["metadata"]["name"]
    mark = {ARGO + "tracking-id": f"{app.name}:apiextensions.k8s.io/{crd['kind']}:{world.namespace}/{name}"}
    await world.kube.patch(crd["kind"], name, "", {"metadata": {"annotations": mark}})
    await app.push({"shop/own.yaml": None})
    await app.until(lambda status: sum(bool(each.get("requiresPruning")) for each in status["resources"]) == 2)
    await app.sync(prune=True, resources=[{"group": "apiextensions.k8s.io", "kind": crd["kind"], "name": name}])
    assert takes(held_in(await app.status())[name])["moved"] == {"MayHaveMoved"}
    await intact(world, *before)


@pytest.mark.slow
@pytest.mark.parametrize("is_permitted", [True, False])
async def test_an_app_with_no_commit_and_no_namespace_may_want_all_that_its_project_permits(world, is_permitted):
    app, old = await deployed(world)
    destination = {"server": "*", "namespace": "*" if is_permitted else "elsewhere"}
    project = manifest("AppProject", "team", spec={"sourceRepos": ["*"], "destinations": [destination]})
    await world.kube.create(project, world.home)
    source, nowhere = {"repoURL": f"{world.repo.url}-missing"}, {"server": IN_CLUSTER_SERVER}
    taker = await world.app(name="taker", project="team", source=source, destination=nowhere)
    await taker.until(lambda status: status["conditions"])
    await app.push({"shop/old.yaml": None})
    await app.sync(prune=True)
    if is_permitted:
        assert codes((await held(app, "old"))["old"]) == {"MayHaveMoved"}
    await (intact if is_permitted else vanished)(world, old)


@pytest.mark.parametrize("stays", first_and_slow(False, True))
async def test_a_child_with_no_commit_holds_the_deletion_of_its_parent_only_if_it_stays(world, stays):
    child = child_app(world, "dead", source={"repoURL": world.repo.url, "path": "dead", "targetRevision": "missing"})
    del child["metadata"]["finalizers"]
    child = annotated(child, sync_options="Delete=false") if stays else child
    app, old = await deployed(world, {"shop/all.yaml": maps(["a", "old"]), "shop/child.yaml": child})
    await app_of(world, child).condition("ComparisonError")
    await app.delete()
    if stays:
        assert codes((await held(app, "a", "old"))["old"]) == {"MayHaveMoved"}
        await intact(world, old)
    else:
        await deleted(app)
        await vanished(world, old, child)


@pytest.mark.slow
@pytest.mark.parametrize("sources", [{"path": "taker"}, [None]])
async def test_a_move_to_a_new_child_with_malformed_sources_is_held(world, sources):
    app, old = await deployed(world)
    await world.app({"root/a.yaml": config_map("of-root")}, name="root", source={"path": "root"}, automated=None)
    child = child_app(world, "taker", sources=sources)
    del child["spec"]["source"]
    await app.push({"root/child.yaml": child, "taker/old.yaml": config_map("old"), "shop/old.yaml": None})
    await app.request_sync(prune=True)
    assert codes((await held(app, "old"))["old"]) == {"MayHaveMoved"}
    await intact(world, old)


@pytest.mark.slow
async def test_an_edited_child_with_no_commit_holds_nothing_outside_the_namespaces_of_its_objects(world):
    child = child_app(world, "infra", destination={"server": IN_CLUSTER_SERVER})
    files = {"root/child.yaml": child, "infra/b.yaml": placed(config_map("b"), world.home)}
    root = await world.app(files, name="root", source={"path": "root"}, automated=None)
    await root.sync()
    await app_of(world, child).synced()
    child["spec"]["source"]["targetRevision"] = "missing"
    await root.push({"root/child.yaml": child})
    app, old = await deployed(world)
    await app.push({"shop/old.yaml": None})
    await app.sync(prune=True)
    await vanished(world, old)


@pytest.mark.slow
@pytest.mark.parametrize("is_mended", [False, True])
async def test_a_move_that_changes_only_the_namespace_in_a_broken_app_is_seen(world, own_git_server, is_mended):
    app, old = await deployed(world)
    other = own_git_server.create("other")
    other.commit({"old.yaml": placed(config_map("old"), world.home)})
    taker = await world.app(name="taker", source={"repoURL": other.url}, destination=ELSEWHERE)
    await taker.synced()
    other.commit({"typo.yaml": BROKEN})
    await taker.refresh()
    await taker.condition("ComparisonError")
    await app.push({"shop/old.yaml": None})
    other.commit({"typo.yaml": None if is_mended else BROKEN, "old.yaml": placed(config_map("old"), world.namespace)})
    await app.sync(prune=True)
    await intact(world, old)
    assert await owner_of(world, old) == (taker if is_mended else app).name


def overlay(name, *resources):
    kustomization = {"resources": ["own.yaml", *resources]}
    return {f"{name}/kustomization.yaml": kustomization, f"{name}/own.yaml": config_map(f"of-{name}")}


@pytest.mark.parametrize("typo", [{"taker/own.yaml": BROKEN}, {"taker/kustomization.yaml": "resources: [../base"}])
async def test_a_move_of_a_base_to_an_app_that_does_not_render_holds_the_deletion(world, typo):
    base = {"base/kustomization.yaml": {"resources": ["old.yaml"]}, "base/old.yaml": config_map("old")}
    app, old = await deployed(world, base | overlay("shop", "../base") | overlay("taker"))
    await (await world.app(name="taker", source={"path": "taker"})).synced()
    world.repo.commit(overlay("shop") | overlay("taker", "../base") | typo)
    await app.delete()
    assert codes((await held(app, "old"))["old"]) == {"MayHaveMoved"}
    await intact(world, old)


@pytest.mark.slow
async def test_a_move_of_a_base_to_an_app_whose_kustomization_is_misnamed_is_held(world):
    base = {"base/kustomization.yaml": {"resources": ["old.yaml"]}, "base/old.yaml": config_map("old")}
    app, old = await deployed(world, base | overlay("shop", "../base"))
    misnamed = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "resources": ["../base"]}
    taker = await world.app({"taker/kustomize.yaml": misnamed}, name="taker", source={"path": "taker"})
    await taker.condition("ComparisonError")
    await app.push(overlay("shop"))
    await app.request_sync(prune=True)
    assert codes((await held(app, "old"))["old"]) == {"MayHaveMoved"}
    await intact(world, old)


@pytest.mark.parametrize("typo_in", first_and_slow("bases/outer", "bases/inner", "taker"))
async def test_a_move_into_a_base_behind_a_kustomization_that_does_not_parse_is_held(world, typo_in):
    app, old = await deployed(world)
    inner, outer = {"resources": ["b.yaml"]}, {"resources": ["../inner"]}
    bases = {"bases/inner/b.yaml": config_map("b"), "bases/inner/kustomization.yaml": inner}
    bases |= {"bases/outer/kustomization.yaml": outer}
    taker = await world.app(bases | overlay("taker", "../bases/outer"), name="taker", source={"path": "taker"})
    await taker.synced()
    listed = {"bases/inner": "b.yaml\n- new.yaml", "bases/outer": "../inner", "taker": "../bases/outer"}
    files = {f"{folder}/kustomization.yaml": f"resources:\n- {paths}\n" for folder, paths in listed.items()}
    files[f"{typo_in}/kustomization.yaml"] += "labels: [\n"
    world.repo.commit(files | {"bases/inner/new.yaml": config_map("old"), "shop/old.yaml": None})
    await app.delete()
    assert codes((await held(app, "old"))["old"]) == {"MayHaveMoved"}
    await intact(world, old)


async def test_a_move_to_an_app_that_has_no_namespace_for_the_object_is_held(world):
    app, old = await deployed(world)
    files, destination = {"taker/b.yaml": placed(config_map("b"), world.namespace)}, {"server": IN_CLUSTER_SERVER}
    taker = await world.app(files, name="taker", source={"path": "taker"}, destination=destination)
    await taker.synced()
    await taker.push({"shop/old.yaml": None, "taker/old.yaml": config_map("old")})
    await app.request_sync(prune=True)
    assert codes((await held(app, "old"))["old"]) == {"MayHaveMoved"}
    await intact(world, old)


@pytest.mark.parametrize("is_deleted", first_and_slow(False, True))
async def test_a_move_to_a_chart_whose_new_dependency_is_out_of_reach_is_held(world, is_deleted):
    app, old = await deployed(world)
    chart = {"apiVersion": "v2", "name": "taker", "version": "1.0.0"}
    files = {"taker/Chart.yaml": chart, "taker/templates/b.yaml": config_map("b")}
    taker = await world.app(files, name="taker", source={"path": "taker"})
    await taker.synced()
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        dependency = {"name": "lib", "version": "1.0.0", "repository": f"http://127.0.0.1:{refusing.getsockname()[1]}"}
        moved = {"shop/old.yaml": None, "taker/templates/old.yaml": config_map("old")}
        await taker.push(moved | {"taker/Chart.yaml": chart | {"dependencies": [dependency]}})
        await taker.condition("ComparisonError")
        await (app.delete() if is_deleted else app.request_sync(prune=True))
        assert codes((await held(app, *["a"] * is_deleted, "old"))["old"]) == {"MayHaveMoved"}
    await intact(world, old)


@pytest.mark.slow
async def test_an_invalid_app_does_not_hide_a_broken_one_of_its_repository(world, own_git_server):
    app, old = await deployed(world)
    other = own_git_server.create("other")
    other.commit({"taker/old.yaml": config_map("old"), "taker/typo.yaml": BROKEN})
    for name, path in ("taker", "taker"), ("without-path", ""):
        neighbour = await world.app(name=name, source={"repoURL": other.url, "path": path})
        await neighbour.until(lambda status: status["conditions"])
    await app.delete()
    reasons = (await held(app, "a", "old"))["old"]["reasons"]
    assert any("taker" in reason["args"][0] for reason in reasons)
    await intact(world, old)


@pytest.mark.slow
async def test_a_move_of_a_cluster_scoped_object_to_a_broken_app_of_the_same_namespace_is_held(world, own_git_server):
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": world.namespace}}
    app, _ = await deployed(world, {"shop/all.yaml": maps(["a", "old"]), "shop/role.yaml": role})
    before = await existing(world, role)
    other = own_git_server.create("other")
    other.commit({"taker/role.yaml": role, "taker/typo.yaml": BROKEN})
    await (await world.app(name="taker", source={"repoURL": other.url, "path": "taker"})).condition("ComparisonError")
    await app.push({"shop/role.yaml": None})
    await app.request_sync(prune=True)
    assert codes((await held(app, world.namespace))[world.namespace]) == {"MayHaveMoved"}
    await intact(world, *before)


@pytest.mark.parametrize("trouble", first_and_slow("lost submodule", "forced push", "many paths"))
async def test_a_move_to_an_app_whose_changes_are_hard_to_read_is_held(world, own_git_server, trouble):
    app, old = await deployed(world)
    other = own_git_server.create("other")
    other.commit({"taker/b.yaml": maps("b"), "z/old.yaml": config_map("old")})
    taker = await world.app(name="taker", source={"repoURL": other.url, "path": "taker"})
    await taker.synced()
    moved = {"taker/old.yaml": config_map("old"), "taker/typo.yaml": BROKEN}
    if trouble == "forced push":
        [entry] = (await taker.status())["history"]
        await taker.patch({"status": {"history": [entry | {"revision": "1" * 40}]}})
    elif trouble == "lost submodule":
        moved = submodules({"taker/part": (other.url, "1" * 40)})
    else:
        moved = {"taker/kustomization.yaml": {"resources": [*(f"../base{n}" for n in range(21)), "../z"]}}
    other.commit(moved)
    await taker.refresh()
    await taker.condition("ComparisonError")
    world.repo.commit({"shop/old.yaml": None})
    await app.request_sync(prune=True)
    assert codes((await held(app, "old"))["old"]) == {"MayHaveMoved"}
    await intact(world, old)


def optional_chart(obj, name):
    template = json.dumps(obj).replace(json.dumps(obj["metadata"]["name"]), name)
    return {
        "taker/Chart.yaml": {"apiVersion": "v2", "name": "taker", "version": "1.0.0"},
        "taker/values.yaml": {"which": "old"},
        "taker/templates/b.yaml": config_map("b"),
        "taker/templates/moved.yaml": f"{{{{ if .Values.enabled }}}}\n{template}\n{{{{ end }}}}",
    }


@pytest.mark.parametrize("by", first_and_slow("commit", "spec"))
async def test_a_move_to_a_broken_chart_that_makes_the_name_holds_the_deletion(world, by):
    app, old = await deployed(world)
    chart = optional_chart(config_map("old"), "{{ .Values.which }}")
    taker = await world.app(chart, name="taker", source={"path": "taker"})
    await taker.synced()
    world.repo.commit({"shop/old.yaml": None})
    if by == "commit":
        world.repo.commit({"taker/values.yaml": "enabled: true\nwhich: old\n" + BROKEN})
    else:
        await taker.patch({"spec": {"source": {"helm": {"values": "enabled: true", "valueFiles": ["typo.yaml"]}}}})
    await app.delete()
    assert codes((await held(app, "old"))["old"]) == {"MayHaveMoved"}
    await intact(world, old)


@pytest.mark.parametrize("has_volume", first_and_slow(False, True))
async def test_a_broken_chart_that_cannot_make_the_name_holds_only_the_deletion_of_a_volume(world, has_volume):
    files = {"shop/old.yaml": [config_map("old"), *[claim("data")] * has_volume]}
    app, old = await deployed(world, files)
    chart = optional_chart(claim("data"), "{{ .Values.which }}") | {"taker/values.yaml": None}
    await (await world.app(chart, name="taker", source={"path": "taker"})).synced()
    world.repo.commit({"taker/templates/typo.yaml": "{{ one"})
    await app.delete()
    if has_volume:
        assert codes((await held(app, "data"))["data"]) == {"MayHaveMoved"}
        await intact(world, old)
    else:
        await vanished(world, old)


@pytest.mark.parametrize("is_wanted", first_and_slow(False, True))
async def test_a_broken_neighbour_holds_only_what_it_may_want_and_only_until_it_is_mended(world, is_wanted):
    files = {"shop/a.yaml": maps("a"), "shop/old.yaml": maps(["old", "unrelated"])}
    app = await world.app(files | optional_chart(config_map("old"), "{{ .Values.which }}"), source={"path": "shop"})
    taker = await world.app(name="taker", source={"path": "taker"})
    await taker.synced()
    await app.synced(await app.push({"taker/templates/typo.yaml": "{{ one"}))
    [old] = await existing(world, config_map("old"))
    await app.push({"shop/old.yaml": None, "shop/new.yaml": config_map("new")})
    assert codes((await held(app, "old"))["old"]) == {"MayHaveMoved"}
    assert await world.names("ConfigMap") == {"a", "b", "new", "old"}
    await app.push({"taker/templates/typo.yaml": None, "taker/values.yaml": {"which": "old", "enabled": is_wanted}})
    await no_hold(app)
    if is_wanted:
        await app.synced()
        assert await owner_of(world, old) == taker.name
    await (intact if is_wanted else vanished)(world, old)


@pytest.mark.slow
async def test_a_move_to_a_broken_app_through_a_remote_base_is_held(world, own_git_server):
    library = own_git_server.create("library")
    library.commit({"base/kustomization.yaml": {"resources": ["old.yaml"]}, "base/old.yaml": config_map("old")})
    app, old = await deployed(world)
    await (await world.app(overlay("taker"), name="taker", source={"path": "taker"})).synced()
    world.repo.commit(overlay("taker", "typo.yaml", f"{library.url}//base?ref=main") | {"shop/old.yaml": None})
    await app.delete()
    assert codes((await held(app, "a", "old"))["old"]) == {"MayHaveMoved"}
    await intact(world, old)


@pytest.mark.parametrize("trouble", first_and_slow("repoURL", "targetRevision", "path", "project", "destination"))
@pytest.mark.parametrize("is_deleted", first_and_slow(False, True))
async def test_the_hold_stays_when_the_broken_app_can_no_longer_be_read(world, own_git_server, trouble, is_deleted):
    app, old = await deployed(world)
    other = own_git_server.create("other")
    other.commit({"taker/old.yaml": config_map("old"), "taker/typo.yaml": BROKEN})
    taker = await world.app(name="taker", source={"repoURL": other.url, "path": "taker"})
    await taker.condition("ComparisonError")
    world.repo.commit({"shop/old.yaml": None})
    await (app.delete() if is_deleted else app.request_sync(prune=True))
    await held(app, "old")
    specs = {
        "repoURL": {"source": {"repoURL": other.url.replace("other", "missing")}},
        "targetRevision": {"source": {"targetRevision": "missing"}},
        "path": {"source": {"path": "missing"}},
        "project": {"project": "missing"},
        "destination": {"destination": {"server": None, "name": "missing"}},
    }
    await taker.patch({"spec": specs[trouble]})
    await taker.until(lambda status: "missing" in str(status["conditions"]))
    await world.controller.restart()
    await app.until(lambda status: "missing" in str(held_in(status)["old"]))
    await intact(world, old)
    await answer(app)
    await vanished(world, old)


@pytest.mark.parametrize("is_mended", first_and_slow(True, False))
async def test_the_hold_of_a_prune_passes_to_the_deletion_of_its_app(world, is_mended):
    app, old = await deployed(world)
    files = {"taker/old.yaml": config_map("old"), "taker/typo.yaml": BROKEN}
    taker = await world.app(files, name="taker", source={"path": "taker"})
    await taker.condition("ComparisonError")
    await app.push({"shop/old.yaml": None})
    await app.request_sync(prune=True)
    await held(app, "old")
    await taker.patch({"spec": {"project": "missing"}})
    await app.until(lambda status: "missing" in str(held_in(status)["old"]))
    await app.delete()
    await app.until(lambda status: "MayHaveMoved" in str(held_in(status)) and "held" in status["health"]["message"])
    assert held_in(await app.status())["old"]["cause"] == "AppDeletion"
    if is_mended:
        world.repo.commit({"taker/typo.yaml": None})
        await taker.patch({"spec": {"project": "default"}})
    else:
        await answer(app)
    await deleted(app)
    await (intact if is_mended else vanished)(world, old)


@pytest.mark.slow
async def test_the_hold_outlasts_an_outage_that_the_broken_app_notices_late(world, own_git_server):
    app, old = await deployed(world)
    other = own_git_server.create("other")
    other.commit({"taker/b.yaml": maps("b")})
    taker = await world.app(name="taker", source={"repoURL": other.url, "path": "taker"})
    await taker.synced()
    other.commit({"taker/old.yaml": config_map("old"), "taker/typo.yaml": BROKEN})
    await app.delete()
    await held(app, "old")
    await own_git_server.stop()
    await app.until(lambda status: codes(held_in(status)["old"]) == {"MayHaveMoved", "NoRender"})
    await taker.refresh()
    await app.until(lambda status: codes(held_in(status)["old"]) == {"MayHaveMoved"})
    await intact(world, old)


@pytest.mark.parametrize("resources", first_and_slow("all", "the Namespace"))
async def test_a_namespace_does_not_take_along_what_a_broken_app_may_want(world, resources):
    space = namespace(name := f"{world.namespace}-own")
    inner = placed(config_map("inner"), name)
    app, _ = await deployed(world, {"shop/all.yaml": maps(["a", "old"]), "shop/own.yaml": [space, inner]})
    before = await existing(world, space, inner)
    taker = await world.app({"taker/in.yaml": inner, "taker/typo.yaml": BROKEN}, name="taker", source={"path": "taker"})
    await taker.condition("ComparisonError")
    await app.sync()
    await app.push({"shop/own.yaml": None})
    selection = {} if resources == "all" else {"resources": [{"kind": "Namespace", "name": name}]}
    for project in ("default", "missing"):
        await taker.patch({"spec": {"project": project}})
        await app.sync(prune=True, **selection)
        assert takes(held_in(await app.status())[name])["inner"] == {"MayHaveMoved"}
    await intact(world, *before)


async def test_a_broken_preview_in_another_namespace_holds_no_prune(world):
    app, old = await deployed(world, {"shop/a.yaml": config_map("a", world.namespace), "shop/old.yaml": maps(["old"])})
    world.repo.commit({"shop/typo.yaml": BROKEN}, branch="preview")
    preview = await world.app(name="pr", source={"path": "shop", "targetRevision": "preview"}, destination=ELSEWHERE)
    await preview.condition("ComparisonError")
    await app.push({"shop/old.yaml": None})
    await app.sync(prune=True)
    await vanished(world, old)


async def test_an_invalid_app_with_the_same_overlay_in_another_namespace_holds_no_prune(world):
    app, old = await deployed(world)
    files = overlay("pr", "old.yaml") | {"pr/old.yaml": config_map("old")}
    preview = await world.app(files, name="pr", source={"path": "pr"}, destination=ELSEWHERE, project="missing")
    await preview.condition("InvalidSpecError")
    await app.push({"shop/old.yaml": None})
    await app.sync(prune=True)
    assert not held_in(await app.status())
    await vanished(world, old)


async def test_a_neighbour_that_broke_for_reasons_of_its_own_holds_no_deletion(world, own_git_server):
    app, old = await deployed(world)
    neighbour = await world.app({"next/b.yaml": maps("b")}, name="neighbour", source={"path": "next"})
    await neighbour.synced()
    await world.app(name="lost", source={"path": "nowhere"})
    await neighbour.push({"next/typo.yaml": BROKEN, "README.md": "The old shop is closing."})
    other = own_git_server.create("other")
    other.commit({"c.yaml": maps("c"), "python": Symlink("/usr/bin/python3")})
    await (await world.app(name="linked", source={"repoURL": other.url})).condition("ComparisonError")
    gone = {"repoURL": other.url.replace("other", "gone"), "targetRevision": "1" * 40}
    await (await world.app(name="pinned", source=gone, destination=ELSEWHERE)).condition("ComparisonError")
    await (await world.app(name="invalid", source={"path": "next"}, project="missing")).condition("InvalidSpecError")
    await app.delete()
    await deleted(app)
    await vanished(world, old)
    await no_hold(neighbour)

"""A prune is held for the data that it would take, and for what others put into the thing that it deletes."""

from tests.support.controller import App, annotated, config_map
from tests.support.deleting import (
    CASCADING,
    answer,
    app_of,
    child_app,
    claim,
    codes,
    deleted,
    doomed,
    existing,
    held,
    helm_kept,
    intact,
    maps,
    no_hold,
    owned_by,
    owner_of,
    read,
    secret,
    takes,
    vanished,
)
from tests.support.syncing import definition, namespace, placed, widget
from tests.support.waiting import eventually
from tests.support.workloads import workload


def account(name):
    return {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}


def name_of(obj):
    return obj["metadata"]["name"]


async def test_a_namespace_is_held_for_what_others_left_in_it_and_approved_only_as_shown(world):
    own = f"{world.namespace}-own"
    data = placed(claim("data", sync_options="Delete=false"), own)
    files = {"one/space.yaml": namespace(own), "one/a.yaml": config_map("a"), "two/data.yaml": data}
    app = await world.app(files, source={"path": "one"})
    await app.synced()
    tenant = await world.app(name="tenant", source={"path": "two"}, metadata=CASCADING)
    await tenant.synced()
    await tenant.delete()
    await deleted(tenant)
    await world.kube.create(secret("by-hand"), own)
    before = await existing(world, namespace(own), data, placed(secret("by-hand"), own))

    await app.push({"one/space.yaml": None})
    assert takes((await held(app, own))[own]) == {"data": {"Marked", "Data", "Untracked"}, "by-hand": {"Untracked"}}
    await intact(world, *before)

    await world.controller.stop()
    await answer(app)
    late = await world.kube.create(secret("late"), own)
    await world.controller.start()
    assert "late" in takes((await held(app, own))[own])
    await intact(world, *before, late)

    await answer(app)
    await doomed(world, namespace(own))


async def test_a_hold_lifts_by_itself_when_its_reason_goes(world):
    own = f"{world.namespace}-own"
    inside = [namespace(own), placed(workload("Deployment", "web"), own)]
    app = await world.app({"a.yaml": maps("ab"), "own.yaml": inside}, automated={"prune": True})
    await app.synced()
    before = [*await existing(world, namespace(own)), await world.kube.create(secret("by-hand"), own)]
    await app.push({"own.yaml": None})
    # Not for the Pods of what goes anyway, nor for what Kubernetes puts into every Namespace.
    assert {name for name, reasons in takes((await held(app, own))[own]).items() if reasons} == {"by-hand"}
    await intact(world, *before)
    await world.kube.delete("Secret", "by-hand", own)
    await doomed(world, namespace(own))
    await no_hold(app)


async def test_an_owner_is_held_for_a_claim_that_hangs_on_it_at_any_depth(world):
    app = await world.app({"stay.yaml": maps("abcde"), "owners.yaml": maps(["direct", "distant", "harmless"])})
    await app.synced()
    direct, distant, harmless = await existing(world, *maps(["direct", "distant", "harmless"]))

    def create(obj, owner):
        return world.kube.create(owned_by(obj, owner), world.namespace)

    between = await create(account("between"), distant)
    claims = [await create(claim("near"), direct), await create(claim("far"), between)]
    plain = await create(secret("plain"), harmless)

    await app.push({"owners.yaml": None})
    entries = await held(app, "direct", "distant")
    assert (takes(entries["direct"]), takes(entries["distant"])) == ({"near": {"Data"}}, {"far": {"Data"}})
    await vanished(world, harmless, plain)
    await intact(world, direct, distant, between, *claims)


async def test_any_owner_is_held_for_a_marked_dependent_of_any_kind(world):
    crd = definition()
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": world.home}}
    owners = [widget(crd, "custom"), config_map("built-in"), role]
    app = await world.app({"stay.yaml": [crd, config_map("a")], "owners.yaml": owners})
    await app.synced()
    dependents = [owned_by(helm_kept(account(name_of(each))), each) for each in await existing(world, *owners)]
    places = world.namespace, world.namespace, world.home  # the role's is outside the app's namespace
    marked = [await world.kube.create(*each) for each in zip(dependents, places, strict=True)]
    await app.push({"owners.yaml": None})
    entries = await held(app, *map(name_of, owners))
    assert {name: takes(entry) for name, entry in entries.items()} == {name: {name: {"Marked"}} for name in entries}
    await intact(world, *marked)


async def test_a_kind_that_cannot_be_listed_does_not_stop_the_prune_of_a_config_map(world):
    app = await world.app({"all.yaml": maps("ab")})
    await app.synced()
    world.proxy.fail(500, method="GET", path="/ingresses$")
    await app.push({"all.yaml": maps("a")})
    await vanished(world, config_map("b"))


async def test_child_apps_are_held_for_their_number_and_for_their_data(world):
    names = [f"c{number}" for number in range(10)]
    children = {name: child_app(world, name, automated={"prune": True}) for name in names}
    # The five that stay need no objects, which makes the test cheaper.
    files = {f"{name}/all.yaml": claim(name) if name < "c5" else "# nothing" for name in names}
    root = await world.app(files | {"root/all.yaml": list(children.values())}, source={"path": "root"})
    before = await existing(world, *children.values(), *map(claim, names[:5]))
    for name in names[:5]:
        await App(world, name_of(children[name])).synced()
    await root.synced()

    await root.push({"root/all.yaml": [children[name] for name in names[5:]]})
    entries = await held(root, *(name_of(children[name]) for name in names[:5]))
    first = entries[name_of(children["c0"])]
    assert ("ManyApps" in codes(first), takes(first)) == (True, {"c0": {"Data"}})
    await intact(world, *before)


async def test_a_renamed_child_app_keeps_its_objects(world):
    def children(generation):
        return [child_app(world, f"{path}{generation}", path, automated={"prune": True}) for path in ("db", "web")]

    files = {"db/all.yaml": claim("data"), "web/all.yaml": config_map("web"), "root/all.yaml": children(1)}
    root = await world.app(files, source={"path": "root"})
    before = await existing(world, claim("data"), config_map("web"))
    for app in (root, *(App(world, name_of(each)) for each in children(1))):
        await app.synced()

    # The new apps wait to be synced by hand, so the old ones still have the objects.
    renamed = [each | {"spec": each["spec"] | {"syncPolicy": {}}} for each in children(2)]
    await root.push({"root/all.yaml": renamed})
    await held(root, name_of(children(1)[0]))
    await vanished(world, children(1)[1])
    await intact(world, *before)

    await App(world, name_of(renamed[0])).sync()
    await vanished(world, children(1)[0])
    await intact(world, *before)
    assert [await owner_of(world, each) for each in before] == list(map(name_of, renamed))


async def test_prune_guard_false_lets_data_go_for_an_object_or_for_the_app(world):
    scratch, kept = claim("scratch", sync_options="PruneGuard=false"), claim("kept", sync_options="Prune=false")
    app = await world.app({"a.yaml": config_map("a"), "claims.yaml": [scratch, kept, claim("data")]})
    await app.synced()
    data, kept = await existing(world, claim("data"), kept)
    await app.push({"claims.yaml": None})
    await held(app, "data")
    await vanished(world, scratch)
    await intact(world, data)

    await app.patch({"spec": {"syncPolicy": {"syncOptions": ["PruneGuard=false"]}}})
    await vanished(world, data)
    await no_hold(app)
    await intact(world, kept)


async def test_a_claim_and_its_mount_in_a_later_wave_go_in_one_commit(world):
    mounting = workload("Deployment", "web")
    mounting["spec"]["template"]["spec"]["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    app = await world.app({"all.yaml": [claim("data"), mounting]}, options=["PruneGuard=false"])
    await app.synced()
    await app.synced(await app.push({"all.yaml": annotated(workload("Deployment", "web"), sync_wave=1)}))
    assert "volumes" not in (await world.get("Deployment", "web"))["spec"]["template"]["spec"]
    await vanished(world, claim("data"))


async def test_an_app_that_drops_its_own_manifest_keeps_what_git_still_has(world):
    itself = child_app(world, "root", ".")
    world.repo.commit({"self.yaml": itself, "all.yaml": maps("abc")})
    await world.kube.create(itself, world.home)
    root = app_of(world, itself)
    await root.synced()
    before = await existing(world, *maps("abc"))
    world.repo.commit({"self.yaml": None})
    await root.patch({"metadata": {"annotations": {"argocd.argoproj.io/refresh": "normal"}}})
    await held(root, root.name)
    await intact(world, *before)


def stateful_set(name, policy, **fields):
    obj = workload("StatefulSet", name)
    template = {"metadata": {"name": "data"}, "spec": claim("data")["spec"]}
    obj["spec"] |= {"volumeClaimTemplates": [template], "persistentVolumeClaimRetentionPolicy": {"whenDeleted": policy}}
    return annotated(obj | {"spec": obj["spec"] | fields}, ignore_healthcheck="true", sync_options="Force=true")


async def test_a_stateful_set_that_owns_its_claims_is_held(world):
    await world.configure({"application.resourceTrackingMethod": "label"})
    app = await world.app({"all.yaml": [config_map("a"), stateful_set("db", "Delete")]})

    async def owned():
        return (found := await read(world, claim("data-db-0")))["metadata"]["ownerReferences"] and found

    data = await eventually(owned)
    await app.push({"all.yaml": [config_map("a"), stateful_set("db", "Delete", serviceName="other")]})
    assert (await held(app, "db"))["db"]["cause"] == "Recreate"
    await app.finished(await app.push({"all.yaml": [config_map("a"), stateful_set("renamed", "Delete")]}))
    assert takes((await held(app, "db"))["db"])["data-db-0"] == {"Data"}
    await world.controller.restart()
    await answer(app, action="Keep")
    await no_hold(app)
    await intact(world, data)

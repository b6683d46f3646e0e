"""Prunes in apps with several sources, charts or generated names, and prunes whose replacement is refused."""

import yaml

from tests.support.controller import annotated, config_map
from tests.support.deleting import claim, existing, held, held_in, intact, maps, read, vanished
from tests.support.waiting import eventually
from tests.support.workloads import job, workload

NO_RETRY = {"retry": {"limit": 0}}


def source(repo, path=None, **more):
    return {"repoURL": repo.url, "targetRevision": "main", **({"path": path} if path else {}), **more}


def chart(folder, templates, values=None, **more):
    head = {"apiVersion": "v2", "name": folder.rpartition("/")[2], "version": "1.0.0", **more}
    files = {f"{folder}/Chart.yaml": head, f"{folder}/values.yaml": values or {"unused": 1}}
    return files | {f"{folder}/templates/{name}.yaml": text for name, text in templates.items()}


def text(*objects):
    return yaml.safe_dump_all(objects).replace("NAME", "{{ .Values.name }}")


def when(value, *objects):
    return f"{{{{- if .Values.{value} }}}}\n{text(*objects)}{{{{- end }}}}\n"


EACH = "{{- range .Values.names }}\n---\n" + text(config_map("X")).replace("X", "{{ . }}") + "{{- end }}\n"


def service(name, *ports, kind="ClusterIP"):
    listed = [{"name": f"p{i}", "port": 80 + i} | ({"nodePort": p} if p else {}) for i, p in enumerate(ports or [0])]
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"type": kind, "ports": listed}}


async def pruned_without_hold(world, app, obj):
    async def settled():
        return held_in(await app.status()) or await read(world, obj) is None

    await eventually(settled)
    status = await app.status()
    assert not held_in(status), (status["operationState"]["phase"], status["operationState"]["message"])


async def ended(app, files):
    return await app.finished(await app.push(files))


async def test_a_values_file_that_vanishes_prunes_nothing(world, git_server):
    values = git_server.create(f"values-{world.home}")
    values.commit({"v.yaml": {"names": list("abc")}, "README": "x"})
    sources = [source(world.repo, "c", helm={"valueFiles": ["$v/v.yaml"]}), source(values, ref="v")]
    app = await world.app(chart("c", {"all": EACH}, {"names": ["a"]}), sources=sources)
    await app.synced()
    before = await existing(world, *maps("abc"))
    values.commit({"v.yaml": None})
    await app.refresh()
    await app.condition("ComparisonError")
    await intact(world, *before)
    values.commit({"v.yaml": {"names": list("ab")}})
    await app.refresh()
    await pruned_without_hold(world, app, config_map("c"))
    await intact(world, *before[:2])


async def test_a_release_that_was_always_empty_holds_no_prune_of_the_same_chart(world):
    files = chart("c", {"all": EACH}) | {"c/on.yaml": {"names": list("abc")}, "c/off.yaml": {"names": []}}
    sources = [source(world.repo, "c", helm={"releaseName": n, "valueFiles": [f"{n}.yaml"]}) for n in ("on", "off")]
    app = await world.app(files, sources=sources)
    await app.synced()
    await app.push({"c/on.yaml": {"names": list("ab")}})
    await pruned_without_hold(world, app, config_map("c"))


async def test_volumes_outlast_a_subchart_that_is_turned_off_and_a_renamed_release(world):
    db = workload("StatefulSet", "NAME-db")
    db["spec"]["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim("d")["spec"]}]
    hook = job("NAME-migrate")
    hook["metadata"]["annotations"] = {"helm.sh/hook": "pre-install,pre-upgrade"}
    main = text(annotated(db, ignore_healthcheck="true"), hook, service("NAME"), workload("Deployment", "NAME"))
    values = {"name": "old", "disk": True, "sub": {"enabled": True}}
    needs = [{"name": "sub", "version": "1.0.0", "condition": "sub.enabled"}]
    files = chart("c", {"main": main, "disk": when("disk", claim("disk"))}, values, dependencies=needs)
    files |= chart("c/charts/sub", {"all": text(config_map("sub"), claim("sub-data"))})
    app = await world.app(files, source={"path": "c"})
    await app.synced()
    data = await existing(world, claim("disk"), claim("sub-data"), claim("data-old-db-0"))
    values |= {"disk": False, "sub": {"enabled": False}}
    await ended(app, {"c/values.yaml": values})
    await held(app, "disk", "sub-data")
    await vanished(world, config_map("sub"))
    assert (await ended(app, {"c/values.yaml": values | {"name": "new"}}))["phase"] == "Succeeded"
    await vanished(world, service("old"), workload("StatefulSet", "old-db"))
    await held(app, "disk", "sub-data")
    await intact(world, *data)


def generated(value, obj, *more):
    pod = obj["spec"]["template"]["spec"]
    pod["containers"][0]["envFrom"] = [{"configMapRef": {"name": "conf"}}]
    generator = [{"name": "conf", "literals": [f"v={value}"]}]
    return {"kustomization.yaml": {"resources": ["w.yaml"], "configMapGenerator": generator}, "w.yaml": [obj, *more]}


async def map_in_use(world):
    container = (await world.get("Deployment", "web"))["spec"]["template"]["spec"]["containers"][0]
    return container["envFrom"][0]["configMapRef"]["name"]


async def test_a_generated_config_map_stays_until_its_deployment_has_been_updated(world):
    web = annotated(workload("Deployment", "web"), sync_wave=2)
    app = await world.app(generated(1, web), syncPolicy=NO_RETRY)
    await app.synced()
    migration = annotated(job("migrate", outcome="fail"), hook="Sync", sync_wave=1)
    assert (await ended(app, generated(2, web, migration)))["phase"] == "Failed"
    assert await map_in_use(world) in await world.names("ConfigMap")
    assert (await ended(app, generated(2, web)))["phase"] == "Succeeded"
    assert await world.names("ConfigMap") == {await map_in_use(world)}


async def test_an_object_moves_to_an_app_of_another_repository_and_namespace(world, git_server):
    moved = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": world.home}}
    theirs = git_server.create(f"other-{world.home}")
    theirs.commit({"all.yaml": maps("b")})
    there = {
        "server": "https://kubernetes.default.svc",
        "namespace": await world.kube.create_namespace(f"{world.namespace}-b"),
    }
    giver = await world.app({"all.yaml": [config_map("a"), moved]})
    taker = await world.app(name="taker", source={"repoURL": theirs.url}, destination=there)
    await giver.synced()
    await taker.synced()
    before = await existing(world, moved)
    theirs.commit({"all.yaml": [config_map("b"), moved]})
    await ended(giver, {"all.yaml": maps("a")})
    await intact(world, *before)


async def test_an_object_makes_room_only_in_a_quota_that_it_uses(world):
    hard = {"services.nodeports": "0", "services": "1"}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "q"}, "spec": {"hard": hard}}
    await world.kube.create(quota, world.namespace)

    async def counted():
        return (await world.get("ResourceQuota", "q"))["status"]["used"]

    await eventually(counted)
    app = await world.app({"all.yaml": service("old")}, syncPolicy=NO_RETRY)
    await app.synced()
    before = await existing(world, service("old"))
    assert (await ended(app, {"all.yaml": service("new", kind="NodePort")}))["phase"] == "Failed"
    await intact(world, *before)
    await app.push({"all.yaml": service("new")})
    await existing(world, service("new"))


async def test_a_service_stays_if_its_replacement_needs_its_node_port_and_a_taken_one(world):
    stranger = await world.kube.create(service("stranger", kind="NodePort"), world.namespace)
    app = await world.app({"all.yaml": service("old", kind="NodePort")}, syncPolicy=NO_RETRY)
    await app.synced()
    [old] = await existing(world, service("old"))
    ports = [each["spec"]["ports"][0]["nodePort"] for each in (old, stranger)]
    assert (await ended(app, {"all.yaml": service("new", *ports, kind="NodePort")}))["phase"] == "Failed"
    await intact(world, old)

from tests.support.controller import CASCADE, config_map
from tests.support.deleting import claim
from tests.support.syncing import hook
from tests.support.waiting import eventually
from tests.support.workloads import pod, workload


async def says(cli, app, text):
    async def explained():
        out = (await cli("why", app)).out
        assert text in out, out
        return out

    return await eventually(explained)


async def test_why_follows_a_wait_down_to_the_container(world, cli):
    stuck = workload("Deployment", "web", replicas=2, image="web:typo", outcome="image-pull-error")
    app = await world.app({"all.yaml": [stuck, config_map("later", sync_wave=1)]})
    await app.waiting_for("to become healthy")
    said = await says(cli, app, "(like 1 more) has container main, which cannot pull the image web:typo")
    assert f"The sync is waiting for Deployment {world.namespace}/web to become healthy" in said
    assert f"`lockstep terminate {app.name} -n {world.home}`" in said


async def test_why_names_the_crashing_container_and_the_event_that_keeps_pods_from_being_made(world, cli):
    homeless = workload("Deployment", "web")
    homeless["spec"]["template"]["spec"]["serviceAccountName"] = "absent"
    app = await world.app({"all.yaml": [pod("crasher", outcome="crash-loop"), homeless]})
    await says(cli, app, "is Synced and Degraded")
    said = await says(cli, app, "(FailedCreate")
    assert 'serviceaccount "absent" not found' in said
    assert "it last exited with code 1" in said
    assert f"`lockstep logs {app.name} -n {world.home} pod/crasher -c main --previous`" in said


async def test_why_explains_a_failed_hook(world, cli):
    app = await world.app({"all.yaml": [hook("migrate", outcome="fail"), config_map("a")]}, automated=None)
    await app.sync()
    said = (await cli("why", app)).out
    assert "its last sync failed" in said
    assert "has container main, which exited with code 1" in said


async def test_why_names_the_changed_field_and_who_changed_it_and_when(world, cli):
    app = await world.app({"all.yaml": [workload("Deployment", "web"), config_map("a")]}, automated={})
    await app.synced()
    assert (await cli("why", app)).out == f"{app.name} is Synced and Healthy. Nothing is waiting.\n"
    patch = [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "web:hotfix"}]
    patched = await world.kube.patch("Deployment", "web", world.namespace, patch, manager="alice")
    [when] = [entry["time"] for entry in patched["metadata"]["managedFields"] if entry["manager"] == "alice"]
    await world.kube.delete("ConfigMap", "a", world.namespace)
    await app.until(lambda status: all(entry["status"] == "OutOfSync" for entry in status["resources"]))
    said = (await cli("why", app)).out
    assert f'[name=main].image is "web:hotfix" in the cluster and "web:1" in the source, set by alice at {when}' in said
    assert f"The cluster lacks 1 object: ConfigMap {world.namespace}/a" in said
    assert "Without selfHeal" in said


async def test_why_names_the_finalizer_that_holds_up_a_deletion(world, cli):
    app = await world.app({"a.yaml": config_map("a")}, metadata={"finalizers": [CASCADE]})
    await app.synced()
    await world.kube.patch("ConfigMap", "a", world.namespace, {"metadata": {"finalizers": ["example.com/keep"]}})
    await app.delete()
    said = await says(cli, app, "held by the finalizer example.com/keep")
    assert said.startswith(f"{app.name} is being deleted.")
    assert f"`kubectl edit -n {world.namespace} configmap a`" in said


async def test_why_advises_to_wait_out_an_outage_that_holds_a_deletion(world, cli, own_git_server):
    repo = own_git_server.create("apps")
    repo.commit({"a.yaml": config_map("a")})
    app = await world.app(source={"repoURL": repo.url}, metadata={"finalizers": [CASCADE]})
    await app.synced()
    await own_git_server.stop()
    await app.delete()
    said = await says(cli, app, "Wait: the hold ends with the outage")
    assert f"gone for good, run `lockstep approve {app.name} -n {world.home}`" in said


async def test_why_tells_a_bad_spec_a_sync_window_and_a_missing_controller(world, cli):
    app = await world.app({"a.yaml": config_map("a")}, project="frozen")
    await says(cli, app, "InvalidSpecError: the project frozen does not exist")
    window = {"kind": "deny", "schedule": "* * * * *", "duration": "1h", "applications": ["*"]}
    spec = {"sourceRepos": ["*"], "destinations": [{"server": "*", "namespace": "*"}], "syncWindows": [window]}
    project = {"apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": {"name": "frozen"}, "spec": spec}
    await world.kube.create(project, world.home)
    await says(cli, app, "Auto-sync has to wait. Blocked by a sync window: a deny window is open")
    await world.controller.stop()
    assert "No controller has looked at it yet" in (await cli("why", await world.app(name="new"))).out


async def test_why_does_not_blame_an_object_that_the_apps_health_leaves_out(world, cli):
    app = await world.app({"data.yaml": claim("data")})
    await app.synced()
    reader = await cli.with_rights(home=(["get"], ["applications"]))
    for user in (cli, reader):
        assert (await user("why", app)).out == f"{app.name} is Synced and Healthy. Nothing is waiting.\n"

    await app.push({"pod.yaml": pod("crasher", outcome="crash-loop")})
    assert "PersistentVolumeClaim" not in await says(cli, app, "crasher is Degraded")

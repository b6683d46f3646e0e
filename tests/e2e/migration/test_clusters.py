"""A second real API server, known through a cluster Secret."""

import base64

import anyio

from reconciler.model.application import IN_CLUSTER_SERVER
from reconciler.settings import ClusterSpec
from tests.support.argocd import grant, set_secret
from tests.support.controller import config_map
from tests.support.transport import Plugin
from tests.support.waiting import eventually


def encoded(path):
    return base64.b64encode(path.read_bytes()).decode()


class Edge:
    def __init__(self, world, kube):
        self.world, self.kube, self.api = world, kube, kube.sandbox.api_server
        self.tls = {"caData": encoded(self.api.authority.certificate)}

    async def register(self, config, **data):
        config = {"tlsClientConfig": self.tls} | config
        await set_secret(self.world, "edge", "cluster", name="edge", server=self.api.url, config=config, **data)

    async def deploy(self, app, value):
        await app.synced(await app.push({"far/a.yaml": config_map("a", value)}))
        assert (await self.kube.get("ConfigMap", "a", self.world.namespace))["data"] == {"value": value}

    async def lock_out(self, app):
        await self.register({"bearerToken": "expired"})
        await app.condition("ComparisonError", "Unauthorized")


async def test_a_cluster_is_added_reached_in_every_way_lost_and_removed_while_running(world, own_kube, tmp_path):
    """One story, since the second control plane takes longer to start than all of it takes to tell."""
    edge, namespace = Edge(world, own_kube), await own_kube.create_namespace(world.namespace)
    files = {"far/a.yaml": config_map("a"), "near/b.yaml": config_map("b")}
    far = await world.app(
        files, name="far", source={"path": "far"}, destination={"name": "edge", "namespace": namespace}
    )
    near = await world.app(name="near", source={"path": "near"})
    await far.condition("InvalidSpecError", "no cluster Secret")

    pair = edge.api.authority.issue("edge-admin", group="system:masters")
    plugin = Plugin(tmp_path / "login")
    plugin.answer(token=edge.api.token)
    provider = {"command": str(plugin.path), "apiVersion": "client.authentication.k8s.io/v1"}
    credentials = {
        "token": {"bearerToken": edge.api.token},
        "certificate": {
            "tlsClientConfig": edge.tls | {"certData": encoded(pair.certificate), "keyData": encoded(pair.key)}
        },
        "plugin": {"execProviderConfig": provider},
    }
    for name, config in credentials.items():
        await edge.register(config)
        await edge.deploy(far, name)
        await edge.lock_out(far)
    assert await world.names("ConfigMap") == {"b"}

    await grant(own_kube, "default", namespace, ["*"])
    token = (await own_kube.kubectl("create", "token", "default", "-n", namespace)).strip()
    await edge.register({"bearerToken": token}, namespaces=namespace)
    await edge.deploy(far, "one namespace")
    await far.push({"far/c.yaml": config_map("c") | {"metadata": {"name": "c", "namespace": "default"}}})
    await far.condition("ComparisonError", "does not let Lockstep manage namespace default")
    await far.synced(await far.push({"far/c.yaml": None}))

    edge.api.pause()
    world.repo.commit({"far/a.yaml": config_map("a", "dark")})
    await far.request_sync()
    await near.synced(await near.push({"near/b.yaml": config_map("b", "2")}))
    assert (await far.status()).get("operationState", {}).get("phase") != "Succeeded"
    edge.api.resume()
    assert (await far.finished())["phase"] == "Succeeded"
    assert (await own_kube.get("ConfigMap", "a", namespace))["data"] == {"value": "dark"}
    await far.refresh()
    await far.synced()

    await world.kube.delete("Secret", "edge", world.home)
    await far.condition("InvalidSpecError", "no cluster Secret")
    await far.patch({"spec": {"destination": {"name": "in-cluster"}}})
    assert f"ConfigMap {namespace}/a" in await far.condition("LeftoverResourcesWarning", "edge")
    await eventually(lambda: world.get("ConfigMap", "a"))
    assert await own_kube.get("ConfigMap", "a", namespace)


async def test_a_secret_that_changes_while_its_cluster_is_being_connected_is_not_missed(world):
    service = world.controller.manager
    settings = await eventually(lambda: service.settings)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(service.clusters.get, ClusterSpec(IN_CLUSTER_SERVER, "former name"), settings.tracking)
        service.clusters.retire_outdated(settings.clusters, settings.tracking)
    current = settings.clusters[IN_CLUSTER_SERVER]
    assert (await service.clusters.get(current, settings.tracking)).spec == current


async def test_a_second_secret_for_one_server_is_reported(world):
    for name in ("first", "second"):
        await set_secret(world, name, "cluster", name=name, server=IN_CLUSTER_SERVER)
    service = world.controller.manager
    problems = await eventually(lambda: service.settings and service.settings.problems)
    assert problems == ("the cluster Secret first is not used, since second is for the same server",)

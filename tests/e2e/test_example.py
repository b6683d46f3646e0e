import anyio

from examples.replicator import TO, main
from tests.support.waiting import eventually


def config_map(name, value, labels=None):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels}, "data": {"v": value}}


async def test_the_replicator_keeps_a_copy_and_leaves_what_is_not_its_own(sandbox, kube, namespace):
    target = await kube.create_namespace(f"{namespace}-copy")

    async def has(name, value):
        found = {each["metadata"]["name"]: each.get("data") for each in await kube.list("ConfigMap", target)}
        return found.get(name) == {"v": value}

    await kube.create(config_map("taken", "theirs"), target)
    for name in ("taken", "settings"):
        await kube.create(config_map(name, "1", {TO: target}), namespace)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(main, str(sandbox.kubeconfig))
        await eventually(lambda: has("settings", "1"))
        await kube.patch("ConfigMap", "settings", namespace, {"data": {"v": "2"}})
        await eventually(lambda: has("settings", "2"))
        await kube.delete("ConfigMap", "settings", target)
        await eventually(lambda: has("settings", "2"))
        tasks.cancel_scope.cancel()
    assert await has("taken", "theirs")

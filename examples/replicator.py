"""A second controller on Lockstep's informers and work queue. It copies ConfigMaps to other namespaces.

    python examples/replicator.py KUBECONFIG

Label a ConfigMap `example.com/replicate-to=NAMESPACE`, and a copy is kept there. Copies are never deleted.
"""

import sys
from pathlib import Path

import anyio
import msgspec

from cache.informer import Informer
from cache.store import Store, Unknown
from queues.controller import RETRY, Controller, Done, Result, Stalled
from reconciler.kube.client import KubeClient
from reconciler.kube.config import load_connection
from reconciler.kube.resource import CONFIG_MAPS
from reconciler.kube.watch import ListWatch

TO, FROM = "example.com/replicate-to", "example.com/replicated-from"
Key = tuple[str, str]  # namespace and name


class ConfigMap(msgspec.Struct):
    uid: str
    version: int
    terminating: bool
    labels: dict[str, str]
    data: dict[str, str]


def decode(raw: msgspec.Raw) -> tuple[Key, ConfigMap]:
    obj = msgspec.json.decode(raw)
    meta = obj["metadata"]
    state = meta["uid"], int(meta["resourceVersion"]), "deletionTimestamp" in meta
    return (meta["namespace"], meta["name"]), ConfigMap(*state, meta.get("labels", {}), obj.get("data", {}))


class Replicator:
    def __init__(self, client: KubeClient) -> None:
        self.client = client
        self.controller: Controller[Key, None] = Controller(workers=4)
        self.store: Store[Key, ConfigMap] = Store(self.on_change)

    def on_change(self, key: Key, old: ConfigMap | None, new: ConfigMap | None) -> None:
        """An event only says which original to look at."""
        for each in filter(None, (old, new)):
            if TO in each.labels or FROM in each.labels:
                self.controller.enqueue((each.labels.get(FROM, key[0]), key[1]))

    async def reconcile(self, key: Key) -> Result:
        (namespace, name), original = key, self.store.lookup(key)
        if isinstance(original, Unknown):  # which is not the same as absent
            return RETRY
        if original is None or not (target := original.labels.get(TO)):
            return Done()
        copy = self.store.last_seen((target, name))
        if copy and copy.labels.get(FROM) != namespace:
            return Stalled(f"{target} has a ConfigMap {name} of its own")
        if copy is None or copy.data != original.data:
            # If the cache is behind, the server refuses either write, and the error leads to a retry.
            meta = {"name": name, "labels": {FROM: namespace}, "resourceVersion": str(copy.version) if copy else ""}
            method, path = ("PUT", CONFIG_MAPS.path(target, name)) if copy else ("POST", CONFIG_MAPS.path(target))
            await self.client.request(method, path, body={"metadata": meta, "data": original.data})
        return Done()

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(Informer("ConfigMap", ListWatch(self.client, CONFIG_MAPS, decode), self.store).run)
            await self.controller.run(self.reconcile)


async def main(kubeconfig: str) -> None:
    async with KubeClient(load_connection(Path(kubeconfig))) as client:
        await Replicator(client).run()


if __name__ == "__main__":
    anyio.run(main, sys.argv[1])

"""A kind that can only be listed is synced, healed and pruned like any other."""

import msgspec
import pytest

from cache import informer
from reconciler.kube.watch import ListWatch
from tests.support.controller import annotated, config_map
from tests.support.syncing import gone, present, written_names
from tests.support.waiting import eventually


def account(name, **annotations):
    obj = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}
    return annotated(obj | {"automountServiceAccountToken": False}, **annotations)


def drop_list_versions(monkeypatch):
    """As OpenShift lists its Projects."""
    real = ListWatch._list

    async def without_version(self, params):
        listed = await real(self, params)
        if self.resource.kind == "ServiceAccount":
            listed.metadata = msgspec.structs.replace(listed.metadata, resource_version="")
        return listed

    monkeypatch.setattr(ListWatch, "_list", without_version)


@pytest.mark.parametrize("lists_have_versions", [True, False])
async def test_a_kind_that_cannot_be_watched_is_synced_healed_and_pruned(world, monkeypatch, lists_have_versions):
    monkeypatch.setattr(informer, "_POLL_INTERVAL", 0.05)
    world.proxy.fail(405, path="/serviceaccounts$", watch=True)
    if not lists_have_versions:
        drop_list_versions(monkeypatch)

    kept = [account("a"), config_map("later", sync_wave=1)]
    app = await world.app({"all.yaml": [*kept, account("b")]})
    await app.synced()
    assert written_names(world)[-1] == "later"

    await world.kube.patch("ServiceAccount", "a", world.namespace, {"automountServiceAccountToken": True})

    async def is_healed():
        return (await world.get("ServiceAccount", "a"))["automountServiceAccountToken"] is False

    await eventually(is_healed)
    await app.synced(await app.push({"all.yaml": kept}))
    await gone(world, "ServiceAccount", "b")

    await world.kube.delete("ServiceAccount", "a", world.namespace)
    await present(world, "ServiceAccount", "a")
    assert "conditions" not in await app.synced()
    assert written_names(world, method="DELETE") == ["b"]
    assert not world.proxy.watches(path="/serviceaccounts$")

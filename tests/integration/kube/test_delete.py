import pytest

from reconciler.deletion.authorize import Permit
from reconciler.deletion.evidence import Request
from reconciler.deletion.hold import Cause
from reconciler.kube.delete import delete, remove_finalizer
from reconciler.kube.errors import ApiError, KubeError
from reconciler.model.live import Live
from reconciler.model.objects import key_of

OURS, THEIRS = "example.com/ours", "example.com/theirs"


async def send(client, resource, key, *, uid, version):
    request = Request(Live(key, "v1", uid, int(version)), Cause.PRUNE)
    await delete(client, resource, Permit(request, ""))


def version_of(obj):
    return obj["metadata"]["resourceVersion"]


async def existing(applier, *finalizers):
    config = applier.example("ConfigMap")
    config["metadata"]["finalizers"] = list(finalizers)
    live = await applier.kube.create(config)
    return live, (applier.kube.client, await applier.resource(live), key_of(live)), live["metadata"]["uid"]


async def test_a_delete_hits_only_the_uid_and_version_that_were_seen(applier):
    live, target, uid = await existing(applier)
    changed = await applier.edit(live, {"data": {"one": "2"}})
    for guard in ({"uid": "another", "version": version_of(changed)}, {"uid": uid, "version": version_of(live)}):
        with pytest.raises(ApiError) as caught:
            await send(*target, **guard)
        assert caught.value.status == 409
    assert await applier.live(live) == changed

    for _ in range(2):
        await send(*target, uid=uid, version=version_of(changed))
        assert await applier.live(live) is None


async def test_a_delete_without_a_name_is_refused_and_spares_the_collection(applier):
    live, (client, resource, key), uid = await existing(applier)
    with pytest.raises(KubeError, match="name, namespace or UID is missing"):
        await send(client, resource, key._replace(name=""), uid=uid, version=version_of(live))
    assert await applier.live(live) == live


async def test_only_the_named_finalizer_goes_and_only_from_that_uid(applier):
    live, target, uid = await existing(applier, OURS, THEIRS)
    assert await remove_finalizer(*target, uid="another", finalizer=OURS) is None
    assert await applier.live(live) == live
    released = await remove_finalizer(*target, uid=uid, finalizer=OURS)
    assert released["metadata"]["finalizers"] == [THEIRS]
    assert await remove_finalizer(*target, uid=uid, finalizer=OURS) == released


async def test_removing_the_last_finalizer_of_a_deleted_object_reports_it_gone(applier):
    live, target, uid = await existing(applier, OURS)
    await send(*target, uid=uid, version=version_of(live))
    for _ in range(2):
        assert await remove_finalizer(*target, uid=uid, finalizer=OURS) is None
        assert await applier.live(live) is None


async def test_a_finalizer_added_between_the_read_and_the_write_stays(applier, monkeypatch):
    live, (client, resource, key), uid = await existing(applier, OURS)
    send, races = client.json, [{"metadata": {"finalizers": [THEIRS, OURS]}}]

    async def racing(method, *arguments, **options):
        if method == "PATCH" and races:
            await applier.edit(live, races.pop())
        return await send(method, *arguments, **options)

    monkeypatch.setattr(client, "json", racing)
    assert (await remove_finalizer(client, resource, key, uid=uid, finalizer=OURS))["metadata"]["finalizers"] == [
        THEIRS
    ]

"""The only DELETE of a managed object. It takes a Permit, and can only hit the object that was permitted."""

from http import HTTPStatus

from reconciler.deletion.authorize import Permit
from reconciler.deletion.hold import Cause
from reconciler.kube.client import KubeClient
from reconciler.kube.errors import ApiError, KubeError
from reconciler.kube.resource import ApiResource
from reconciler.model.live import Live
from reconciler.model.objects import STATUS_MANAGER, Obj, ObjectKey, dig

_ATTEMPTS = 10


async def delete(client: KubeClient, resource: ApiResource, permit: Permit) -> None:
    """An object that is already gone is a success. Another UID or version raises a 409."""
    request, live = permit.request, permit.request.live
    # A hook that is being terminated changes all the time, and its stamp has shown whose it is.
    version = {} if request.cause == Cause.HOOK_CLEANUP else {"resourceVersion": str(live.version)}
    options = {"preconditions": {"uid": live.uid, **version}, "propagationPolicy": request.propagation}
    try:
        await client.request("DELETE", _path(resource, live.key, live.uid), body=options)
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise


async def patch_metadata(client: KubeClient, resource: ApiResource, live: Live, metadata: Obj) -> Obj:
    """Another version raises a 409."""
    return await client.json(
        "PATCH",
        _path(resource, live.key, live.uid),
        params={"fieldManager": STATUS_MANAGER},
        body={"metadata": {**metadata, "resourceVersion": str(live.version)}},
        content_type="application/merge-patch+json",
    )


async def remove_finalizer(
    client: KubeClient, resource: ApiResource, key: ObjectKey, *, uid: str, finalizer: str
) -> Obj | None:
    """The object without that finalizer, or None if the object with that UID is gone, or goes with the finalizer."""
    attempts_left = _ATTEMPTS
    while True:
        try:
            return await _try_removal(client, _path(resource, key, uid), uid, finalizer)
        except ApiError as error:
            attempts_left -= 1
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            if error.status != HTTPStatus.CONFLICT or not attempts_left:
                raise


async def _try_removal(client: KubeClient, path: str, uid: str, finalizer: str) -> Obj | None:
    live = await client.json("GET", path)
    metadata = live["metadata"]
    if metadata.get("uid") != uid:
        return None
    if finalizer not in metadata.get("finalizers", ()):
        return live
    others = [name for name in metadata["finalizers"] if name != finalizer]
    patch = {"metadata": {"resourceVersion": metadata["resourceVersion"], "finalizers": others}}
    result = await client.json("PATCH", path, body=patch, content_type="application/merge-patch+json")
    # The write that lets a terminating object go is answered with that object, but stores no new version of it.
    gone = "deletionTimestamp" in metadata and dig(result, "metadata", "resourceVersion") == metadata["resourceVersion"]
    return None if gone and not others else result


def _path(resource: ApiResource, key: ObjectKey, uid: str) -> str:
    if (
        not key.name or not uid or (resource.namespaced and not key.namespace)
    ):  # without a name, it is a whole collection
        raise KubeError(f"refusing to touch {key}: its name, namespace or UID is missing")
    return resource.path(key.namespace, key.name)

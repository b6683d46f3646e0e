"""Deletes that can only ever hit the object that the caller looked at."""

from http import HTTPStatus

from reconciler.kube.client import KubeClient
from reconciler.kube.errors import ApiError, KubeError
from reconciler.kube.resource import ApiResource
from reconciler.model.objects import Obj, ObjectKey, dig

_ATTEMPTS = 10


async def delete(
    client: KubeClient,
    resource: ApiResource,
    key: ObjectKey,
    *,
    uid: str,
    resource_version: str | None = None,
    propagation: str = "Foreground",
) -> None:
    """An object that is already gone is a success. Another UID or version raises a 409."""
    preconditions = {"uid": uid} | ({} if resource_version is None else {"resourceVersion": resource_version})
    options = {"preconditions": preconditions, "propagationPolicy": propagation}
    try:
        await client.request("DELETE", _path(resource, key, uid), body=options)
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise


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

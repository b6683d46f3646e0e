"""The only DELETE of a managed object. It takes a Permit, and can only hit the object that was permitted."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus

from reconciler.deletion.authorize import Permit
from reconciler.deletion.hold import Cause
from reconciler.diff.masking import mask_parts_of_values
from reconciler.kube.client import JSON_PATCH, MERGE_PATCH, KubeClient
from reconciler.kube.errors import ApiError, KubeError, suppress_status
from reconciler.kube.resource import SECRETS, ApiResource
from reconciler.model.live import Live
from reconciler.model.objects import STATUS_MANAGER, Obj, ObjectKey, dig
from reconciler.sync.progress import MOST_CONFLICTS


async def delete(client: KubeClient, resource: ApiResource, permit: Permit, *, any_version: bool = False) -> None:
    """An object that is already gone is a success. Another UID raises a 409, as does another version by default."""
    request, live = permit.request, permit.request.live
    # A hook that is being terminated changes all the time, and its stamp has shown whose it is.
    version = {} if any_version or request.cause == Cause.HOOK_CLEANUP else {"resourceVersion": str(live.version)}
    options = {"preconditions": {"uid": live.uid, **version}, "propagationPolicy": request.propagation}
    path = _path(resource, live.key, live.uid)
    async with _safe_errors(client, resource, path):
        with suppress_status(HTTPStatus.NOT_FOUND):
            await client.request("DELETE", path, body=options)


async def patch_metadata(
    client: KubeClient, resource: ApiResource, live: Live, metadata: Obj, *, any_version: bool
) -> Obj:
    guard = {"uid": live.uid} if any_version else {"resourceVersion": str(live.version)}
    path, params = _path(resource, live.key, live.uid), {"fieldManager": STATUS_MANAGER}
    async with _safe_errors(client, resource, path):
        return await client.json(
            "PATCH", path, params=params, body={"metadata": metadata | guard}, content_type=MERGE_PATCH
        )


async def remove_finalizer(
    client: KubeClient, resource: ApiResource, key: ObjectKey, *, uid: str, finalizer: str
) -> Obj | None:
    """The object without that finalizer, or None if the object with that UID is gone, or goes with the finalizer."""
    path = _path(resource, key, uid)
    async with _safe_errors(client, resource, path):
        with suppress_status(HTTPStatus.NOT_FOUND):
            for _ in range(MOST_CONFLICTS):
                with suppress_status(HTTPStatus.CONFLICT):
                    return await _try_removal(client, path, uid, finalizer, any_version=False)
            return await _try_removal(client, path, uid, finalizer, any_version=True)
    return None


async def _try_removal(client: KubeClient, path: str, uid: str, finalizer: str, *, any_version: bool) -> Obj | None:
    live = await client.json("GET", path)
    metadata = live["metadata"]
    if metadata.get("uid") != uid:
        return None
    if finalizer not in metadata.get("finalizers", ()):
        return live
    others = [name for name in metadata["finalizers"] if name != finalizer]
    if any_version:
        tests = [{"op": "test", "path": f"/metadata/{name}", "value": metadata[name]} for name in ("uid", "finalizers")]
        operations = [*tests, {"op": "add", "path": "/metadata/finalizers", "value": others}]
        result = await client.json("PATCH", path, body=operations, content_type=JSON_PATCH)
    else:
        patch = {"metadata": {"resourceVersion": metadata["resourceVersion"], "finalizers": others}}
        result = await client.json("PATCH", path, body=patch, content_type=MERGE_PATCH)
    # The write that lets a terminating object go is answered with that object, but stores no new version of it.
    gone = "deletionTimestamp" in metadata and dig(result, "metadata", "resourceVersion") == metadata["resourceVersion"]
    return None if gone and not others else result


@asynccontextmanager
async def _safe_errors(client: KubeClient, resource: ApiResource, path: str) -> AsyncIterator[None]:
    """An admission policy sees the stored Secret, and may quote it. So it is read, to know what to mask."""
    try:
        yield
    except ApiError as error:
        if resource.group_kind != SECRETS.group_kind or error.transient or error.is_failed_patch:
            raise
        try:
            message = mask_parts_of_values(error.message, await client.json("GET", path))
        except KubeError as unread:
            message = f"HTTP {error.status}, whose text is not shown since the Secret cannot be read: {unread}"
        raise ApiError(error.status, error.reason, message) from None


def _path(resource: ApiResource, key: ObjectKey, uid: str) -> str:
    # Without a name, the path is that of a whole collection.
    if not key.name or not uid or (resource.namespaced and not key.namespace):
        raise KubeError(f"refusing to touch {key}: its name, namespace or UID is missing")
    return resource.path(key.namespace, key.name)

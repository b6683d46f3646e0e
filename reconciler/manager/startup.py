"""What the service needs from its own cluster and its renderer before it can start."""

import base64
import secrets
from http import HTTPStatus
from pathlib import Path

import anyio
import structlog

from queues.tasks import for_each
from reconciler.kube.client import KubeClient
from reconciler.kube.errors import ApiError, KubeError, suppress_status
from reconciler.kube.lease import LEASES
from reconciler.kube.resource import APP_PROJECTS, APPLICATION_SETS, APPLICATIONS, CONFIG_MAPS, SECRETS, ApiResource
from reconciler.model.errors import LockstepError
from reconciler.model.objects import Obj, dig
from reconciler.sources.options import Limits
from reconciler.sources.remote.client import RemoteToolbox

log = structlog.get_logger()

CACHE_KEY_SECRET = "lockstep-cache-key"
_KEY_SIZE = 32
_STARTUP_TIMEOUT = 5


async def check_access(client: KubeClient, namespace: str, *, leases: bool, sets: bool) -> None:
    """Raises a LockstepError that says what is missing."""
    deadline = anyio.current_time() + _STARTUP_TIMEOUT
    resources = (APPLICATIONS, APP_PROJECTS, CONFIG_MAPS, SECRETS, *[LEASES] * leases, *[APPLICATION_SETS] * sets)
    problems: dict[ApiResource, str] = {}

    async def check(resource: ApiResource) -> None:
        while resource not in problems:
            try:
                await client.request("GET", resource.path(namespace), params={"limit": "1"}, timeout=10)
                return
            except KubeError as error:
                if error.transient and anyio.current_time() < deadline:
                    await anyio.sleep(0.5)
                elif isinstance(error, ApiError) and error.status == HTTPStatus.NOT_FOUND:
                    remedy = "lockstep crds | kubectl apply -f -"
                    problems[resource] = f"the cluster has no {resource.kind} CRD: run `{remedy}`"
                else:
                    problems[resource] = f"cannot list {resource.plural} in namespace {namespace}: {error}"

    await for_each(resources, check)
    if problems:
        raise LockstepError(problems[min(problems, key=resources.index)])


async def wait_for_renderer(socket: Path) -> None:
    """A replica whose renderer cannot start must not take apps from those that can render."""
    toolbox, logged = RemoteToolbox(socket, Limits().renderer_timeout), ""
    while True:
        try:
            await toolbox.plugins(None)
            return
        except LockstepError as error:
            if logged != str(error):
                logged = str(error)
                log.warning("waiting for the renderer", error=logged)
        await anyio.sleep(0.25)


async def shared_cache_key(client: KubeClient, namespace: str) -> bytes:
    """The key that replicas seal Redis entries with. The first to start creates it."""
    try:
        secret = await _get_or_create_key(client, namespace)
    except KubeError as error:
        raise LockstepError(
            f"cannot get the Secret {CACHE_KEY_SECRET}, which protects Redis entries: {error}"
        ) from None
    key = base64.b64decode(dig(secret, "data", "key") or "")
    if len(key) < _KEY_SIZE:
        raise LockstepError(
            f"the Secret {CACHE_KEY_SECRET} needs a `key` of {_KEY_SIZE} bytes: delete it to get a new one"
        )
    return key


async def _get_or_create_key(client: KubeClient, namespace: str) -> Obj:
    path = SECRETS.path(namespace, CACHE_KEY_SECRET)
    with suppress_status(HTTPStatus.NOT_FOUND):
        return await client.json("GET", path)
    data = {"key": base64.b64encode(private_cache_key()).decode()}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": CACHE_KEY_SECRET}, "data": data}
    with suppress_status(HTTPStatus.CONFLICT):  # another replica was first
        await client.request("POST", SECRETS.path(namespace), body=secret)
    return await client.json("GET", path)


def private_cache_key() -> bytes:
    return secrets.token_bytes(_KEY_SIZE)

"""What a generator that speaks HTTP may use: the settings, Secrets and ConfigMaps, and the shared client."""

from dataclasses import dataclass
from http import HTTPStatus
from typing import TypeVar

import msgspec

from reconciler.generators.http import Http
from reconciler.kube.client import KubeClient
from reconciler.kube.errors import ApiError
from reconciler.kube.resource import SECRETS, ApiResource
from reconciler.model.errors import InvalidSpecError, LockstepError
from reconciler.model.objects import Obj, without_nulls
from reconciler.settings import Settings, data_of

T = TypeVar("T")


@dataclass(frozen=True)
class Access:
    settings: Settings
    client: KubeClient | None  # None when there is no cluster
    control_namespace: str
    namespace: str  # the set's
    name: str  # the set's
    go: bool  # goTemplate: parameters are nested, else flat
    uncached: bool
    http: Http

    async def read(self, resource: ApiResource, namespace: str, name: str) -> Obj:
        """From the API server, since these objects have no label by which an informer could select them."""
        if not name:
            raise InvalidSpecError(f"a reference to a {resource.kind} has no name")
        what = f"{resource.kind} {namespace}/{name}"
        if self.client is None:
            raise LockstepError(f"the generator needs {what}, which cannot be read without a cluster")
        try:
            return await self.client.json("GET", resource.path(namespace, name))
        except ApiError as error:
            reason = "does not exist" if error.status == HTTPStatus.NOT_FOUND else f"cannot be read: {error}"
            raise LockstepError(f"{what} {reason}") from None


def value_of(obj: Obj, key: str) -> str:
    """Of a Secret or a ConfigMap. Never empty: with no token a provider shows only what is public, and no error."""
    data = data_of(obj) if obj["kind"] == SECRETS.kind else obj.get("data") or {}
    if not (value := str(data.get(key, "")).strip()):
        metadata = obj["metadata"]
        raise LockstepError(f"{obj['kind']} {metadata['namespace']}/{metadata['name']} has no value for {key!r}")
    return value


def parse_spec(spec: Obj, shape: type[T], generator: str) -> T:
    try:
        return msgspec.convert(without_nulls(spec), shape)
    except msgspec.ValidationError as error:
        raise InvalidSpecError(f"the {generator} generator is malformed: {error}") from None

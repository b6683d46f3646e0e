"""Reads and writes the Leases of one namespace, for leader election and shards.

Each write that could cost another holder its Lease has a precondition, so of two replicas that race only one wins.
"""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from http import HTTPStatus

import msgspec

from reconciler.kube.client import APPLY_PATCH, JSON, JSON_PATCH, MERGE_PATCH, KubeClient
from reconciler.kube.errors import suppress_status
from reconciler.kube.resource import ApiResource
from reconciler.kube.watch import ListWatch
from reconciler.model.objects import Obj

LEASES = ApiResource("coordination.k8s.io", "v1", "Lease", "leases", namespaced=True)
_MANAGER = {"fieldManager": "lockstep"}
_RACED = (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND, HTTPStatus.UNPROCESSABLE_ENTITY)


@dataclass(frozen=True)
class Lease:
    name: str
    uid: str
    version: int
    holder: str  # empty once it has been released
    duration: int
    transitions: int = 0
    terminating: bool = False


def _timestamp() -> str:
    """For people, and to make each write a change. No decision rests on it."""
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


@dataclass(frozen=True)
class Claim:
    """One term of holding a Lease. `since` keeps a late request of an earlier term from touching it."""

    name: str
    holder: str
    duration: int
    since: str = field(default_factory=_timestamp)

    def spec(self) -> Obj:
        return {
            "holderIdentity": self.holder,
            "leaseDurationSeconds": self.duration,
            "acquireTime": self.since,
            "renewTime": _timestamp(),
        }


def _decode(raw: msgspec.Raw) -> tuple[str, Lease]:
    obj: Obj = msgspec.json.decode(raw)
    metadata, spec = obj["metadata"], obj.get("spec") or {}
    return metadata["name"], Lease(
        metadata["name"],
        metadata["uid"],
        int(metadata["resourceVersion"]),
        spec.get("holderIdentity") or "",
        spec.get("leaseDurationSeconds") or 0,
        spec.get("leaseTransitions") or 0,
    )


class Leases:
    """A method gives False if the Lease was no longer as expected, and raises KubeError for any other failure."""

    def __init__(self, client: KubeClient, namespace: str, timeout: float) -> None:
        self.list_watch = ListWatch(client, LEASES, _decode, namespace)
        self._client = client
        self._namespace = namespace
        self._timeout = timeout

    async def take(self, claim: Claim, seen: Lease | None) -> bool:
        if seen is not None:
            return await self._change_from(seen, claim.spec() | {"leaseTransitions": seen.transitions + 1})
        with suppress_status(HTTPStatus.CONFLICT):
            await self._send("POST", "", _manifest(claim))
            return True
        return False

    async def renew(self, claim: Claim) -> bool:
        return await self._change_own(claim, "renewTime", _timestamp())

    async def release(self, claim: Claim) -> bool:
        return await self._change_own(claim, "holderIdentity", "")

    async def vacate(self, seen: Lease) -> bool:
        """Releases it for a holder that let it expire."""
        return await self._change_from(seen, {"holderIdentity": ""})

    async def announce(self, claim: Claim) -> None:
        """Creates or renews a Lease whose name nobody else uses."""
        await self._send("PATCH", claim.name, _manifest(claim), APPLY_PATCH)

    async def delete(self, name: str, seen: Lease | None = None) -> bool:
        guards = {"uid": seen.uid, "resourceVersion": str(seen.version)} if seen else {}
        return await self._unless_raced("DELETE", name, {"preconditions": guards})

    async def _change_from(self, seen: Lease, spec: Obj) -> bool:
        patch = {"metadata": {"resourceVersion": str(seen.version)}, "spec": spec}
        return await self._unless_raced("PATCH", seen.name, patch, MERGE_PATCH)

    async def _change_own(self, claim: Claim, name: str, value: str) -> bool:
        """Needs no version, so it is safe to repeat when a reply is late or lost."""
        patch = [
            {"op": "test", "path": "/spec/holderIdentity", "value": claim.holder},
            {"op": "test", "path": "/spec/acquireTime", "value": claim.since},
            {"op": "add", "path": f"/spec/{name}", "value": value},
        ]
        return await self._unless_raced("PATCH", claim.name, patch, JSON_PATCH)

    async def _unless_raced(self, method: str, name: str, body: object, content_type: str = JSON) -> bool:
        with suppress_status(*_RACED):
            await self._send(method, name, body, content_type)
            return True
        return False

    async def _send(self, method: str, name: str, body: object, content_type: str = JSON) -> None:
        path = LEASES.path(self._namespace, name)
        params = None if method == "DELETE" else _MANAGER
        await self._client.request(
            method, path, params=params, body=body, content_type=content_type, timeout=self._timeout
        )


def _manifest(claim: Claim) -> Obj:
    metadata = {"name": claim.name, "labels": {"app.kubernetes.io/managed-by": "lockstep"}}
    return {"apiVersion": LEASES.api_version, "kind": LEASES.kind, "metadata": metadata, "spec": claim.spec()}

"""How objects are kept in the live cache: unmanaged ones as slim records, managed ones as compressed bytes."""

from collections.abc import Callable
from dataclasses import dataclass
from sys import intern

import msgspec
import zstandard

from reconciler.compare.health.rollout import ROLLOUT_KINDS
from reconciler.kube.resource import ApiResource
from reconciler.model.objects import HOOK_FINALIZER, POD, Obj, ObjectKey
from reconciler.model.pods import PodFacts, RevisionFacts
from reconciler.model.tracking import INSTALLATION_ID, TRACKING_ID, Tracking

_REVISION_KINDS = frozenset(filter(None, ROLLOUT_KINDS.values()))
_compressor = zstandard.ZstdCompressor(level=1)
_decompressor = zstandard.ZstdDecompressor()


def pack(raw: bytes | msgspec.Raw) -> bytes:
    return bytes(memoryview(_compressor.compress(memoryview(raw))))  # the copy drops the unused part of the buffer


def unpack(packed: bytes) -> bytes:
    return _decompressor.decompress(packed)


class _Marks(msgspec.Struct, gc=False):
    tracking_id: str = msgspec.field(default="", name=TRACKING_ID)
    installation_id: str = msgspec.field(default="", name=INSTALLATION_ID)


class _Manager(msgspec.Struct, gc=False):
    manager: str = ""


class Metadata(msgspec.Struct, rename="camel"):
    name: str
    uid: str
    resource_version: str
    namespace: str = ""
    deletion_timestamp: str | None = None
    finalizers: list[str] | None = None
    annotations: _Marks | None = None
    # Decoded only under label tracking.
    labels: msgspec.Raw = msgspec.Raw(b"null")
    managed_fields: msgspec.Raw = msgspec.Raw(b"null")


class _Head(msgspec.Struct):
    metadata: Metadata


_decode_head = msgspec.json.Decoder(_Head).decode


def metadata_of(raw: bytes | msgspec.Raw) -> Metadata:
    return _decode_head(raw).metadata


class Cached(msgspec.Struct, frozen=True, gc=False):
    uid: str
    version: int
    terminating: bool
    claimant: str = ""
    packed: bytes | None = None
    facts: PodFacts | RevisionFacts | None = None

    @classmethod
    def of(cls, metadata: Metadata, packed: bytes | None = None) -> "Cached":
        return cls(metadata.uid, int(metadata.resource_version), bool(metadata.deletion_timestamp), packed=packed)

    def body(self, resource: ApiResource) -> Obj | None:
        if self.packed is None:
            return None
        obj: Obj = msgspec.json.decode(unpack(self.packed))
        return {"apiVersion": resource.api_version, "kind": resource.kind} | obj


@dataclass(frozen=True)
class Decoder:
    resource: ApiResource
    tracking: Tracking
    is_wanted: Callable[[ObjectKey], bool]

    def __call__(self, raw: bytes | msgspec.Raw) -> tuple[ObjectKey, Cached]:
        metadata, kind = metadata_of(raw), self.resource.group_kind
        key = ObjectKey(*kind, intern(metadata.namespace), metadata.name)
        claimant = intern(self._claimant(key, metadata))
        managed = claimant or HOOK_FINALIZER in (metadata.finalizers or ()) or self.is_wanted(key)
        facts = PodFacts.decode(raw) if kind == POD else RevisionFacts.decode(raw) if kind in _REVISION_KINDS else None
        version, terminating = int(metadata.resource_version), bool(metadata.deletion_timestamp)
        return key, Cached(metadata.uid, version, terminating, claimant, pack(raw) if managed else None, facts)

    def _claimant(self, key: ObjectKey, metadata: Metadata) -> str:
        if self.tracking.method == "label":
            labels = msgspec.json.decode(metadata.labels) or {}
            entries = msgspec.json.decode(metadata.managed_fields, type=list[_Manager] | None) or ()
            return self.tracking.claimant(key, labels, {}, (entry.manager for entry in entries))
        marks = metadata.annotations
        if marks is None or not marks.tracking_id:
            return ""
        return self.tracking.claimant(
            key, {}, {TRACKING_ID: marks.tracking_id, INSTALLATION_ID: marks.installation_id}, ()
        )

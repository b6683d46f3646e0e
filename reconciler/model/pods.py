"""The little that is kept of each Pod, ReplicaSet and ControllerRevision, and label selectors to find them by."""

import hashlib
from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import lru_cache
from sys import intern
from typing import Any, NamedTuple, Self

import msgspec

from reconciler.model.errors import InvalidSpecError
from reconciler.model.objects import POD, GroupKind, ObjectKey, dig, without_nulls

TEMPLATE_HASH = "pod-template-hash"
ROLLOUT_HASH = "rollouts-pod-template-hash"
REVISION_HASH = "controller-revision-hash"
DEPLOYMENT_REVISION = "deployment.kubernetes.io/revision"


class _Owner(msgspec.Struct, gc=False):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class _Annotations(msgspec.Struct, gc=False):
    revision: str = msgspec.field(default="", name=DEPLOYMENT_REVISION)


class _Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: dict[str, str] | None = None
    annotations: _Annotations | None = None
    owner_references: list[_Owner] | None = None
    deletion_timestamp: datetime | None = None

    @property
    def controller(self) -> _Owner:
        return next((owner for owner in self.owner_references or () if owner.controller), _Owner())


class _Container(msgspec.Struct, gc=False):
    image: str = ""


class _PodSpec(msgspec.Struct, rename="camel"):
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None


class _PodStatus(msgspec.Struct, gc=False):
    phase: str = ""


class _Pod(msgspec.Struct):
    metadata: _Metadata
    spec: _PodSpec = msgspec.field(default_factory=_PodSpec)
    status: _PodStatus = msgspec.field(default_factory=_PodStatus)


class _Revision(msgspec.Struct):
    metadata: _Metadata
    revision: int = 0
    data: msgspec.Raw = msgspec.Raw(b"null")


_decode_pod = msgspec.json.Decoder(_Pod).decode
_decode_revision = msgspec.json.Decoder(_Revision).decode


class _Labels(dict[str, str]):
    """Shared between records, so never changed; hashable, so that the records are."""

    __slots__ = ()

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


@lru_cache(maxsize=1024)
def _shared_labels(pairs: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return _Labels((intern(key), intern(value)) for key, value in pairs)


@lru_cache(maxsize=1024)
def _shared_images(images: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(sorted({intern(image) for image in images if image}))


class PodFacts(msgspec.Struct, frozen=True, gc=False):
    name: str
    namespace: str
    labels: Mapping[str, str]
    owner_kind: str = ""  # of the controller; empty for a bare Pod
    owner_name: str = ""
    owner_uid: str = ""
    phase: str = ""
    deletion_deadline: float | None = None  # the end of the grace period, once the Pod is terminating
    images: tuple[str, ...] = ()

    @classmethod
    def decode(cls, raw_json: bytes | msgspec.Raw) -> Self:
        pod = _decode_pod(raw_json)
        metadata, owner = pod.metadata, pod.metadata.controller
        containers = (*(pod.spec.init_containers or ()), *(pod.spec.containers or ()))
        return cls(
            name=metadata.name,
            namespace=intern(metadata.namespace),
            labels=_shared_labels(tuple((metadata.labels or {}).items())),
            owner_kind=intern(owner.kind),
            owner_name=intern(owner.name),
            owner_uid=intern(owner.uid),
            phase=intern(pod.status.phase),
            deletion_deadline=metadata.deletion_timestamp.timestamp() if metadata.deletion_timestamp else None,
            images=_shared_images(tuple(container.image for container in containers)),
        )

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")


class RevisionFacts(msgspec.Struct, frozen=True, gc=False):
    """A ReplicaSet, of which the metadata is enough, or a whole ControllerRevision."""

    name: str
    namespace: str
    labels: Mapping[str, str]
    owner_uid: str = ""
    revision: int = 0
    hash: str = ""
    template: bytes = b""  # the `template_digest` of a DaemonSet's revision

    @classmethod
    def decode(cls, raw_json: bytes | msgspec.Raw) -> Self:
        found = _decode_revision(raw_json)
        metadata, owner = found.metadata, found.metadata.controller
        labels = _shared_labels(tuple((metadata.labels or {}).items()))
        numbered = metadata.annotations.revision if metadata.annotations else ""
        template = dig(msgspec.json.decode(found.data), "spec", "template") if owner.kind == "DaemonSet" else None
        return cls(
            name=intern(metadata.name),
            namespace=intern(metadata.namespace),
            labels=labels,
            owner_uid=intern(owner.uid),
            revision=found.revision or (int(numbered) if numbered.isdecimal() else 0),
            hash=labels.get(REVISION_HASH if found.revision else TEMPLATE_HASH, ""),
            template=template_digest(template) if template else b"",
        )


def template_digest(template: Any) -> bytes:
    """Equal for a workload's Pod template and the copy of it in a ControllerRevision."""
    parts = [without_nulls(dig(template, part)) for part in ("metadata", "spec")]
    return hashlib.blake2b(msgspec.json.encode(parts, order="sorted"), digest_size=12).digest()


_QUERY_FORMS = {"In": "{} in ({})", "NotIn": "{} notin ({})", "Exists": "{}", "DoesNotExist": "!{}"}


class _Requirement(msgspec.Struct, frozen=True, gc=False):
    key: str
    operator: str
    values: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if self.operator not in _QUERY_FORMS:
            raise ValueError(f"unknown operator {self.operator!r}")
        if bool(self.values) != (self.operator in ("In", "NotIn")):
            raise ValueError("In and NotIn need values, and the other operators take none")

    def holds(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.values else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class SelectorSpec(msgspec.Struct, rename="camel", forbid_unknown_fields=True):
    match_labels: dict[str, str] | None = None
    match_expressions: tuple[_Requirement, ...] | None = None


class Selector(NamedTuple):
    """A Kubernetes label selector. An empty one matches everything."""

    required: tuple[tuple[str, str], ...] = ()
    expressions: tuple[_Requirement, ...] = ()

    @classmethod
    def from_spec(cls, label_selector: Any) -> Self:
        try:
            spec = msgspec.convert(label_selector or {}, SelectorSpec)
        except msgspec.ValidationError as error:
            raise InvalidSpecError(f"malformed label selector: {error}") from None
        return cls(tuple(sorted((spec.match_labels or {}).items())), spec.match_expressions or ())

    def matches(self, labels: Mapping[str, str]) -> bool:
        return all(labels.get(key) == value for key, value in self.required) and all(
            expression.holds(labels) for expression in self.expressions
        )

    @property
    def query(self) -> str:
        """The value for `labelSelector=`."""
        return ",".join(self._terms())

    def _terms(self) -> Iterable[str]:
        yield from map("=".join, self.required)
        for term in self.expressions:
            yield _QUERY_FORMS[term.operator].format(term.key, ",".join(term.values or ()))


# Hooks that run once when created, with the label by which their Pods name them.
ONE_SHOT_KINDS = {
    GroupKind("batch", "Job"): "job-name",
    GroupKind("argoproj.io", "Workflow"): "workflows.argoproj.io/workflow",
    POD: "",
}


def runs_to_completion(kind: GroupKind) -> bool:
    """Custom resources are told by the ends of their names."""
    endings = ("Job", "Run", "Backup", "Restore", "Migration", "Experiment", "Workflow")
    is_lasting = any(word in kind.kind for word in ("Cron", "Schedule", "Recurring", "Scaled", "Session"))
    return kind in ONE_SHOT_KINDS or (kind.kind.endswith(endings) and not is_lasting)


def hook_pod_selector(key: ObjectKey) -> Selector | None:
    label = ONE_SHOT_KINDS.get(key.group_kind)
    return Selector(((label, key.name),)) if label else None

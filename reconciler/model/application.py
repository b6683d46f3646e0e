"""The Application object: what it asks for, and what its status holds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import msgspec

from reconciler.model.decoding import parse_bool
from reconciler.model.errors import InvalidSpecError
from reconciler.model.objects import ARGO, Obj, ObjectKey, annotations_of, dig, mappings, text
from reconciler.model.times import parse_time

REFRESH = ARGO + "refresh"
REFRESH_TIMESTAMP = ARGO + "refresh-timestamp"
SKIP_RECONCILE = ARGO + "skip-reconcile"
DELETION_APPROVED = ARGO + "deletion-approved"
GENERATE_PATHS = ARGO + "manifest-generate-paths"
SYNC_TIMEOUT = "lockstep/sync-timeout"
DEPENDS_ON = "lockstep/depends-on"
RESOURCES_FINALIZER = "resources-finalizer.argocd.argoproj.io"
# Its three forms, each with the way in which it has the app's objects deleted.
RESOURCES_FINALIZERS = {
    RESOURCES_FINALIZER: "Foreground",
    f"{RESOURCES_FINALIZER}/foreground": "Foreground",
    f"{RESOURCES_FINALIZER}/background": "Background",
}

IN_CLUSTER_SERVER = "https://kubernetes.default.svc"
IN_CLUSTER_NAME = "in-cluster"

T = TypeVar("T")


class AppKey(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    def instance(self, control_namespace: str) -> str:
        """The app's name in tracking ids."""
        return self.name if self.namespace == control_namespace else f"{self.namespace}_{self.name}"


def cascades(finalizers: Iterable[str]) -> bool:
    """Whether deleting an Application with these finalizers deletes its objects."""
    return any(name in RESOURCES_FINALIZERS for name in finalizers)


def skips_reconcile(obj: Obj) -> bool:
    """Of an Application or a cluster Secret."""
    return bool(parse_bool(annotations_of(obj).get(SKIP_RECONCILE)))


def command_for(key: AppKey, verb: str) -> str:
    """A command line that a user can paste."""
    return f"lockstep {verb} {key.name}" + ("" if key.namespace == "argocd" else f" -n {key.namespace}")


class Part(msgspec.Struct, frozen=True, rename="camel"):
    """A part of an Application, named in camel case there."""


class Destination(Part, frozen=True):
    server: str = ""
    name: str = ""
    namespace: str = ""


class Automated(Part, frozen=True):
    enabled: bool | None = None
    prune: bool = False
    self_heal: bool = False
    allow_empty: bool = False


class SyncPolicy(Part, frozen=True):
    automated: Automated | None = None
    sync_options: tuple[str, ...] = ()
    retry: Obj | None = None
    managed_namespace_metadata: Obj | None = None


class Spec(Part, frozen=True):
    destination: Destination = Destination()
    project: str = ""
    sync_policy: SyncPolicy = SyncPolicy()
    ignore_differences: tuple[Obj, ...] = ()
    revision_history_limit: int = 10

    @property
    def automated(self) -> Automated | None:
        """The policy, if automatic syncs are on."""
        automated = self.sync_policy.automated
        return None if automated is None or automated.enabled is False else automated


@dataclass(frozen=True)
class Sources:
    """One `source` or several `sources`. Status fields come in the same two forms."""

    items: tuple[Obj, ...]
    plural: bool = False

    @classmethod
    def within(cls, holder: Any) -> "Sources":
        if several := dig(holder, "sources"):
            return cls(tuple(several), plural=True)
        single = dig(holder, "source")
        return cls((single,) if dig(single, "repoURL") else ())

    def fields(self) -> Obj:
        if not self.items:
            return {}
        return {"sources": list(self.items)} if self.plural else {"source": self.items[0]}

    def named(self, name: str, values: Sequence[str]) -> Obj:
        """One value per source under `name`, or under its plural."""
        if not values:
            return {}
        return {f"{name}s": list(values)} if self.plural else {name: values[0]}

    def same_as(self, other: "Sources") -> bool:
        return bool(_without_blanks(list(self.items)) == _without_blanks(list(other.items)))


def _without_blanks(value: Any) -> Any:
    """Argo CD leaves out empty fields when it copies a source. Helm values mean what they say, empty or not."""
    if isinstance(value, list):
        return [_without_blanks(item) for item in value]
    if isinstance(value, dict):
        kept = {name: item if name == "valuesObject" else _without_blanks(item) for name, item in value.items()}
        return {name: item for name, item in kept.items() if item}
    return value


def revisions_within(holder: Any) -> tuple[str, ...]:
    single = dig(holder, "revision")
    return tuple(dig(holder, "revisions") or ([single] if single else ()))


def listed_key(entry: Obj) -> ObjectKey:
    """The object that an entry of `status.resources` or of a sync result stands for."""
    get = entry.get
    return ObjectKey(get("group") or "", get("kind") or "", get("namespace") or "", get("name") or "")


def convert(value: Any, kind: type[T], where: str) -> T:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        raise InvalidSpecError(f"{where} is malformed: {str(error).replace('`$', f'`{where}')}") from None


@dataclass(frozen=True)
class Application:
    """A view of the object. `raw` is never changed in place."""

    raw: Obj

    @cached_property
    def key(self) -> AppKey:
        return AppKey(self.raw["metadata"]["namespace"], self.raw["metadata"]["name"])

    @property
    def uid(self) -> str:
        return str(self.raw["metadata"]["uid"])

    @property
    def annotations(self) -> Mapping[str, str]:
        return annotations_of(self.raw)

    @property
    def finalizers(self) -> list[str]:
        return list(self.raw["metadata"].get("finalizers") or ())

    @property
    def is_generated(self) -> bool:
        return any(
            text(owner, "kind") == "ApplicationSet" for owner in mappings(self.raw, "metadata", "ownerReferences")
        )

    @property
    def depends_on(self) -> tuple[AppKey, ...]:
        """Each is named as NAME or NAMESPACE/NAME."""
        names = (each.rpartition("/") for each in self.annotations.get(DEPENDS_ON, "").replace(",", " ").split())
        return tuple(dict.fromkeys(AppKey(namespace or self.key.namespace, name) for namespace, _, name in names))

    @property
    def deleted_at(self) -> float | None:
        return parse_time(self.raw["metadata"].get("deletionTimestamp"))

    @cached_property
    def spec(self) -> Spec:
        """Raises InvalidSpecError."""
        return convert(self.raw.get("spec") or {}, Spec, "spec")

    @property
    def project(self) -> str:
        return self.spec.project or "default"

    @cached_property
    def sources(self) -> Sources:
        hydrator = dig(self.raw, "spec", "sourceHydrator")
        if not hydrator:
            return Sources.within(self.raw.get("spec"))
        hydrated = hydrator.get("syncSource") or {}
        source = {
            "repoURL": hydrated.get("repoURL") or dig(hydrator, "drySource", "repoURL"),
            "targetRevision": hydrated.get("targetBranch", ""),
            "path": hydrated.get("path", ""),
        }
        return Sources((source,))

    @property
    def requested_operation(self) -> Obj | None:
        return self.raw.get("operation")

    @property
    def status(self) -> Obj:
        return self.raw.get("status") or {}

    @property
    def operation_state(self) -> Obj:
        return self.status.get("operationState") or {}

    @property
    def operation_in_progress(self) -> bool:
        return self.operation_state.get("phase") in ("Running", "Terminating")

    @property
    def listed_resources(self) -> list[Obj]:
        return self.status.get("resources") or []

    @property
    def refresh_request(self) -> tuple[str, str] | None:
        """The kind of refresh asked for, and the timestamp that tells one request from the next."""
        kind = self.annotations.get(REFRESH)
        return None if kind is None else (kind, self.annotations.get(REFRESH_TIMESTAMP, ""))

    def replacing(self, **fields: Any) -> "Application":
        """A copy with other top-level fields. None removes a field."""
        return Application({name: value for name, value in (self.raw | fields).items() if value is not None})

    def with_status(self, **fields: Any) -> "Application":
        """An app without a status gets no empty one, which would cost a write."""
        status = {name: value for name, value in (self.status | fields).items() if value}
        return self if status == self.status else self.replacing(status=status)

    def with_metadata(self, **fields: Any) -> "Application":
        metadata = {name: value for name, value in (self.raw["metadata"] | fields).items() if value}
        return self if metadata == self.raw["metadata"] else self.replacing(metadata=metadata)

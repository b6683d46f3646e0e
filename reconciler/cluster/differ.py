"""Tells whether a live object is as its manifest says. The controller, `lockstep diff` and shadow mode all ask here.

Most objects are proven in sync locally. For the rest, the API server says in a dry run what an apply would make of
them, so that its defaults and webhooks never pass for drift.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import NamedTuple, TypeVar

import anyio.to_thread
import msgspec

from cache.store import Unknown
from queues.tasks import for_each
from reconciler.cluster.context import AppContext
from reconciler.diff import DiffSettings, IgnoreRules, differs, fingerprint, normalize, proven_in_sync, respect_ignored
from reconciler.diff.desired import Manifest, Placement
from reconciler.diff.manifest import last_applied
from reconciler.diff.ownership import entries_of, is_our_apply
from reconciler.diff.paths import null_paths, with_nulls_of, without
from reconciler.kube import apply as applying
from reconciler.kube.apply import Rework, apply_options, predict
from reconciler.kube.client import KubeClient
from reconciler.kube.discovery import Discovery
from reconciler.kube.errors import ApiError, KubeError, TransportError
from reconciler.kube.resource import ApiResource
from reconciler.kube.validation import Validator
from reconciler.model.application import Application
from reconciler.model.errors import LockstepError
from reconciler.model.live import Live
from reconciler.model.objects import Obj, ObjectKey
from reconciler.model.options import Options

T = TypeVar("T")

_YIELD_EVERY = 100  # objects between two turns of the event loop
_NO_RULES = IgnoreRules()
_CHANGED_MEANWHILE = Unknown("it changed while it was being compared")


@dataclass(frozen=True)
class DiffConfig:
    placement: Placement
    settings: DiffSettings
    ignore_differences: Sequence[Obj]
    options: Options

    @classmethod
    def of(cls, app: Application, context: AppContext) -> "DiffConfig":
        return cls(context.placement, context.settings.diff, app.spec.ignore_differences, context.options)

    def rules_for(self, key: ObjectKey) -> IgnoreRules:
        return self.settings.rules_for(key, self.ignore_differences)


class InSync(NamedTuple):
    ignoring: bool  # apart from the fields that the app ignores
    exactly: bool


_EXACTLY = InSync(True, True)


@dataclass(frozen=True)
class Diff:
    in_sync: InSync
    rules: IgnoreRules
    predicted: Obj | None = None  # None if no dry run was needed, or if the server would not take the manifest
    refusal: ApiError | None = None


def estimate(manifest: Manifest, live: Obj | None) -> Obj:
    """Without asking the server, and so with no nulls but those that the live object has."""
    desired = with_nulls_of(live, normalize(manifest.decode()))
    return desired if live is None else applying.estimate(desired, live)


def as_argo_cd_applied_it(desired: Obj, live: Obj) -> Obj:
    """Its client-side apply drops nulls. That is no difference until the manifest changes."""
    is_unchanged = (last_applied(live) or {}) | {"metadata": None} == desired | {"metadata": None}
    return with_nulls_of(live, desired) if is_unchanged and not any(map(is_our_apply, entries_of(live))) else desired


async def with_meaningful_nulls(desired: Obj, live: Obj | None, validator: Validator) -> Obj:
    """A null stays in a free-form field, such as Helm values, and where the object has it. Raises KubeError."""
    if not (nulls := set(null_paths(desired)) - set(null_paths(live))):
        return desired
    schemas = await validator.schemas_for(desired)
    kept: Obj = without(desired, {path for path in nulls if not (schemas and schemas.is_free_form(desired, path))})
    return kept


class Differ:
    """For one round of comparisons. Once a dry run has hung or met an outage, it sends no more."""

    def __init__(
        self, config: DiffConfig, client: KubeClient, discovery: Discovery | Unknown, validator: Validator
    ) -> None:
        self._validator = validator
        self._config = config
        self._client = client
        self._discovery = discovery
        self._outage: KubeError | None = None

    def rules_for(self, manifest: Manifest, live: Obj | None) -> IgnoreRules:
        if live is None:
            return _NO_RULES
        place = self._config.placement
        outdated = place.tracking.outdated_marks(live, place.instance, manifest.decode())
        return self._config.rules_for(manifest.key).plus_pointers(*outdated)

    async def diff(self, manifest: Manifest, live: Obj | None) -> Diff:
        """Raises LockstepError."""
        desired, rules = manifest.decode(), self.rules_for(manifest, live)
        if manifest.has_nulls and served(self._discovery, manifest.api_version, manifest.key.kind):
            if live and not manifest.annotations.options.over(self._config.options).on("ServerSideApply"):
                desired = as_argo_cd_applied_it(desired, live)
            desired = await with_meaningful_nulls(desired, live, self._validator)
            if live is not None and proven_in_sync(desired, live, _NO_RULES):
                return Diff(_EXACTLY, rules)
        sent = desired
        if live is not None and bool(rules):
            if await _under(rules, partial(proven_in_sync, desired, live, rules)):
                return Diff(InSync(True, False), rules)
            # With the live values in the ignored fields, so that a change to them has no side effects on others.
            sent = await _under(rules, partial(respect_ignored, desired, live, rules))
        try:
            predicted = await self._predict(manifest, sent, live)
        except ApiError as error:
            if not _is_about_the_object(error, exists=live is not None):
                raise
            return Diff(InSync(False, False), rules, refusal=error)
        if live is None or predicted is None or await _under(rules, partial(differs, desired, live, predicted, rules)):
            return Diff(InSync(False, False), rules, predicted)
        return Diff(
            InSync(True, sent == desired and not differs(desired, live, predicted, _NO_RULES)), rules, predicted
        )

    async def desired_of(self, manifest: Manifest, live: Obj | None) -> Obj:
        """What an apply sends. Raises KubeError."""
        desired = manifest.decode()
        return await with_meaningful_nulls(desired, live, self._validator) if manifest.has_nulls else desired

    async def _predict(self, manifest: Manifest, desired: Obj, live: Obj | None) -> Obj | None:
        resource = served(self._discovery, manifest.api_version, manifest.key.kind)
        if resource is None:
            return None
        if self._outage:
            raise self._outage  # behind a hanging webhook, each would hold one of the cluster's connections
        try:
            options = apply_options(manifest.annotations.options.over(self._config.options), manifest)
            return await predict(self._client, resource, desired, live, options)
        except KubeError as error:
            if error.transient or "failed calling webhook" in str(error):
                self._outage = error
            raise


def served(discovery: Discovery | Unknown, api_version: str, kind: str) -> ApiResource | None:
    """None only if the cluster is known not to serve it. Raises TransportError if that is not known."""
    resource = None if isinstance(discovery, Unknown) else discovery.resource(api_version, kind)
    if resource is None and (isinstance(discovery, Unknown) or not discovery.lacks(api_version, kind)):
        raise TransportError(f"the cluster does not serve {kind} in {api_version} at the moment")
    return resource


def not_compared(error: LockstepError) -> Unknown:
    if isinstance(error, KubeError):
        return Unknown(f"the dry run that would compare it failed: {error}", lasting=not error.transient)
    return Unknown(str(error), lasting=True)


def is_proven(manifest: Manifest, live: Obj) -> bool:
    """The usual case, which asks nobody."""
    return proven_in_sync(manifest.decode(), live, _NO_RULES)


class _Entry(msgspec.Struct, frozen=True, gc=False):
    manifest: bytes
    version: tuple[str, int]
    in_sync: InSync
    fingerprint: bytes = b""  # of an object that took a dry run, which a change of its status alone does not repeat


class DiffCache:
    """Remembers two diffs for each object, since an operation may apply another revision than the app's target."""

    def __init__(self, config: DiffConfig) -> None:
        self.config = config
        self.denied: set[ObjectKey] = set()  # RBAC refused their last dry runs
        self._entries: dict[ObjectKey, tuple[_Entry, ...]] = {}
        self._stale: set[ObjectKey] = set()  # they have changed under a dry run since they were last in sync
        self._applied: dict[ObjectKey, tuple[bytes, int]] = {}

    def keep_only(self, is_wanted: Callable[[ObjectKey], bool]) -> None:
        self._entries = {key: entries for key, entries in self._entries.items() if is_wanted(key)}
        self._stale = set(filter(is_wanted, self._stale))

    def applied(self, manifest: Manifest, reply: Obj) -> None:
        self._stale.discard(manifest.key)
        self._applied[manifest.key] = manifest.body, _version_of(reply)[1]

    async def diff(
        self,
        pairs: Iterable[tuple[Manifest, Live]],
        differ: Differ,
        body_of: Callable[[ObjectKey], Obj | None],
        distrust: Callable[[ObjectKey], None],
    ) -> dict[ObjectKey, InSync | Unknown]:
        found: dict[ObjectKey, InSync | Unknown] = {}
        unproven, reads = [], 0
        for manifest, live in pairs:
            if (known := self._recall(manifest)) and known.version == (live.uid, live.version):
                found[manifest.key] = known.in_sync
                continue
            if (reads := reads + 1) % _YIELD_EVERY == 0:
                await anyio.lowlevel.checkpoint()
            if (body := body_of(manifest.key)) and is_proven(manifest, body):
                self._applied.pop(manifest.key, None)
                found[manifest.key] = self._remember(manifest, body, _EXACTLY)
            else:
                unproven.append(manifest)

        async def decide(manifest: Manifest) -> None:
            key, body = manifest.key, body_of(manifest.key)
            self.denied.discard(key)
            try:
                found[key] = await self._decide(manifest, body, differ) if body else _CHANGED_MEANWHILE
            except LockstepError as error:
                found[key] = not_compared(error)
                if isinstance(error, ApiError) and error.lacks_rights:
                    self.denied.add(key)
            if body and found[key] is _CHANGED_MEANWHILE:
                distrust(key)

        await for_each(unproven, decide)
        return found

    async def _decide(self, manifest: Manifest, live: Obj, differ: Differ) -> InSync | Unknown:
        content = fingerprint(live)
        if self._applied.pop(manifest.key, None) == (manifest.body, _version_of(live)[1]):
            return self._remember(manifest, live, _EXACTLY, content)
        if (known := self._recall(manifest)) and known.fingerprint == content:
            return self._remember(manifest, live, known.in_sync, content)
        diff = await differ.diff(manifest, live)
        if diff.predicted and not diff.in_sync.ignoring:
            is_stale = diff.predicted["metadata"].get("resourceVersion") != live["metadata"]["resourceVersion"]
            if is_stale and manifest.key not in self._stale:  # once only, or a busy object would never be compared
                self._stale.add(manifest.key)
                return _CHANGED_MEANWHILE
        if diff.in_sync.ignoring:
            self._stale.discard(manifest.key)
        return self._remember(manifest, live, diff.in_sync, content)

    def _recall(self, manifest: Manifest) -> _Entry | None:
        return next((each for each in self._entries.get(manifest.key, ()) if each.manifest == manifest.body), None)

    def _remember(self, manifest: Manifest, live: Obj, in_sync: InSync, content: bytes = b"") -> InSync:
        others = [each for each in self._entries.get(manifest.key, ()) if each.manifest != manifest.body]
        self._entries[manifest.key] = (_Entry(manifest.body, _version_of(live), in_sync, content), *others[:1])
        return in_sync


def respecting_ignored(desired: Obj, rules: IgnoreRules) -> Rework | None:
    """For RespectIgnoreDifferences: makes the object to send from a live one. None if nothing is ignored."""

    async def with_live_values(live: Obj | None) -> Obj:
        return await _under(rules, partial(respect_ignored, desired, live, rules)) if live else desired

    return with_live_values if rules else None


def _version_of(live: Obj) -> tuple[str, int]:
    return live["metadata"]["uid"], int(live["metadata"]["resourceVersion"])


async def _under(rules: IgnoreRules, work: Callable[[], T]) -> T:
    return await anyio.to_thread.run_sync(work) if rules.needs_thread else work()


def _is_about_the_object(error: ApiError, *, exists: bool) -> bool:
    if error.status == HTTPStatus.INTERNAL_SERVER_ERROR:
        return "typed" in error.message  # a field that the schema lacks
    if error.status == HTTPStatus.NOT_FOUND:
        return not exists  # its Namespace is missing
    invalid = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
    return error.status in invalid or (error.status == HTTPStatus.FORBIDDEN and not error.lacks_rights)

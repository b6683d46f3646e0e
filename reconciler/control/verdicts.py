"""Whether each live object is as desired: proven locally where possible, else by a dry run that is remembered."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from http import HTTPStatus
from typing import TypeVar

import anyio.to_thread
import msgspec

from cache.barrier import Unsure
from cache.store import Unknown
from queues.fanout import for_each
from reconciler.compare.desired import Manifest, Placement
from reconciler.compare.diff import DiffSettings, IgnoreRules, differs, fingerprint, proven_in_sync, respect_ignored
from reconciler.control.live.view import View
from reconciler.kube.apply import Rework, predict
from reconciler.kube.client import KubeClient
from reconciler.kube.errors import ApiError, KubeError
from reconciler.model.errors import LockstepError
from reconciler.model.live import Live
from reconciler.model.objects import Obj, ObjectKey
from reconciler.model.options import Options
from reconciler.sync.executor import apply_options

T = TypeVar("T")

_YIELD_EVERY = 100  # objects between two turns of the event loop
_NO_RULES = IgnoreRules()


@dataclass(frozen=True)
class Yardstick:
    """What an app's objects are compared under."""

    placement: Placement
    settings: DiffSettings
    ignore_differences: Sequence[Obj]
    options: Options

    def rules_for(self, key: ObjectKey) -> IgnoreRules:
        return self.settings.rules_for(key, self.ignore_differences)


class _Verdict(msgspec.Struct, frozen=True, gc=False):
    body: bytes
    version: tuple[str, int]
    in_sync: bool
    exact: bool  # it also holds with nothing ignored
    fingerprint: bytes = b""  # of an object that took a dry run


class Verdicts:
    """Remembers two verdicts per object, since an operation may apply another revision than the app's target."""

    def __init__(self, view: View, client: KubeClient, yardstick: Yardstick) -> None:
        self.client = client
        self.yardstick = yardstick
        self._view = view
        self._known: dict[ObjectKey, tuple[_Verdict, ...]] = {}
        self._applied: dict[ObjectKey, tuple[bytes, int]] = {}
        self._reads = 0
        self._trouble: KubeError | None = None  # of a dry run in this round

    def keep_only(self, is_wanted: Callable[[ObjectKey], bool]) -> None:
        self._known = {key: verdicts for key, verdicts in self._known.items() if is_wanted(key)}

    async def judge(
        self, manifests: Iterable[Manifest], objects: Mapping[ObjectKey, Live | Unknown | None], *, exact: bool = False
    ) -> dict[ObjectKey, bool | Unknown]:
        """For those that exist. With `exact`, fields that the app ignores count too."""
        found: dict[ObjectKey, _Verdict | Unknown] = {}
        open_cases = []
        for manifest in manifests:
            if isinstance(live := objects.get(manifest.key), Live):
                known = self._recall(manifest)
                if known and known.version == (live.uid, live.version):
                    found[manifest.key] = known
                elif proven := await self._prove(manifest):
                    found[manifest.key] = proven
                else:
                    open_cases.append(manifest)

        self._trouble = None

        async def decide(manifest: Manifest) -> None:
            found[manifest.key] = await self._decide(manifest)

        await for_each(open_cases, decide)
        return {
            key: verdict if isinstance(verdict, Unknown) else verdict.exact if exact else verdict.in_sync
            for key, verdict in found.items()
        }

    def _recall(self, manifest: Manifest) -> _Verdict | None:
        return next((each for each in self._known.get(manifest.key, ()) if each.body == manifest.body), None)

    def _remember(self, manifest: Manifest, verdict: _Verdict) -> _Verdict:
        others = [each for each in self._known.get(manifest.key, ()) if each.body != manifest.body]
        self._known[manifest.key] = (verdict, *others[:1])
        return verdict

    async def _read(self, key: ObjectKey) -> Obj | None:
        self._reads += 1
        if self._reads % _YIELD_EVERY == 0:
            await anyio.lowlevel.checkpoint()
        return self._view.body(key)

    async def _prove(self, manifest: Manifest) -> _Verdict | None:
        """The usual case, which asks nobody and so needs no task."""
        live = await self._read(manifest.key)
        if live is None or not proven_in_sync(manifest.decode(), live, _NO_RULES):
            return None
        self._applied.pop(manifest.key, None)
        return self._remember(manifest, _Verdict(manifest.body, _version_of(live), True, True))

    async def _decide(self, manifest: Manifest) -> _Verdict | Unknown:
        live = await self._read(manifest.key)
        if live is None:
            return Unknown("it changed while it was being compared")
        try:
            verdict = await self._compare(manifest, live)
        except KubeError as error:
            return Unknown(f"the dry run that would compare it failed: {error}", lasting=not error.transient)
        except LockstepError as error:
            return Unknown(str(error), lasting=True)
        return verdict if isinstance(verdict, Unknown) else self._remember(manifest, verdict)

    async def _compare(self, manifest: Manifest, live: Obj) -> _Verdict | Unknown:
        key, desired, metadata = manifest.key, manifest.decode(), live["metadata"]
        uid, version = _version_of(live)
        verdict, content = partial(_Verdict, manifest.body, (uid, version)), fingerprint(live)
        if self._applied.pop(key, None) == (manifest.body, version):
            return verdict(True, True, content)
        if (known := self._recall(manifest)) and known.fingerprint == content:
            return verdict(known.in_sync, known.exact, content)
        placement = self.yardstick.placement
        rules = self.yardstick.rules_for(key).plus_pointers(
            *placement.tracking.outdated_marks(live, placement.instance, desired)
        )
        if bool(rules) and await _under(rules, partial(proven_in_sync, desired, live, rules)):
            return verdict(True, False, content)
        # With the live values in the ignored fields, so that a change to them has no side effects on others.
        sent = await _under(rules, partial(respect_ignored, desired, live, rules)) if rules else desired
        predicted = await self._predict(manifest, sent, live)
        if predicted is None:
            return verdict(False, False, content)
        if not await _under(rules, partial(differs, desired, live, predicted, rules)):
            return verdict(True, sent == desired and not differs(desired, live, predicted, _NO_RULES), content)
        if predicted["metadata"].get("resourceVersion") != metadata["resourceVersion"]:
            self._view.expect(key, Unsure())
            return Unknown("it changed while it was being compared")
        return verdict(False, False, content)

    async def _predict(self, manifest: Manifest, desired: Obj, live: Obj) -> Obj | None:
        """None if the server would not take the manifest, which then is not what is live."""
        if self._view.cluster.lacks(manifest.api_version, manifest.key.kind):
            return None
        resource = self._view.resource(manifest.api_version, manifest.key.kind)
        options = apply_options(manifest.traits.options.over(self.yardstick.options))
        if self._trouble:
            raise self._trouble  # behind a hanging webhook, each would hold one of the cluster's connections
        try:
            return await predict(self.client, resource, desired, live, options)
        except KubeError as error:
            if isinstance(error, ApiError) and _is_about_the_object(error):
                return None
            if error.transient or "failed calling webhook" in str(error):
                self._trouble = error
            raise

    # What the executor needs.

    def rework_for(self, manifest: Manifest, options: Options) -> Rework | None:
        if not options.on("RespectIgnoreDifferences"):
            return None
        with _as_refusal():
            rules = self.yardstick.rules_for(manifest.key)

        async def with_live_values(live: Obj | None) -> Obj:
            if live is None:
                return manifest.decode()
            with _as_refusal():
                return await _under(rules, partial(respect_ignored, manifest.decode(), live, rules))

        return with_live_values if rules else None

    def applied(self, manifest: Manifest, reply: Obj, options: Options) -> None:
        if manifest.traits.ordinary and not options.on("RespectIgnoreDifferences"):
            self._applied[manifest.key] = manifest.body, int(reply["metadata"]["resourceVersion"])


@contextmanager
def _as_refusal() -> Iterator[None]:
    try:
        yield
    except LockstepError as error:
        raise KubeError(str(error)) from None


def _version_of(live: Obj) -> tuple[str, int]:
    return live["metadata"]["uid"], int(live["metadata"]["resourceVersion"])


async def _under(rules: IgnoreRules, work: Callable[[], T]) -> T:
    return await anyio.to_thread.run_sync(work) if rules.needs_thread else work()


def _is_about_the_object(error: ApiError) -> bool:
    if error.status == HTTPStatus.FORBIDDEN:
        return " cannot " not in error.message  # an admission policy, not our rights
    if error.status == HTTPStatus.INTERNAL_SERVER_ERROR:
        return "typed" in error.message  # a field that the schema lacks
    return error.status in (
        HTTPStatus.BAD_REQUEST,
        HTTPStatus.UNPROCESSABLE_ENTITY,
        HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    )

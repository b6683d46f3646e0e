"""What a sync would make of one object, according to the server's dry run."""

from dataclasses import dataclass, field, replace
from functools import partial
from http import HTTPStatus

from anyio import to_thread

from reconciler.compare.desired import Desired, Manifest
from reconciler.compare.diff import IgnoreRules, differs, proven_in_sync
from reconciler.compare.diff.merge import merged
from reconciler.compare.diff.ownership import ownership_of
from reconciler.control.site import Site
from reconciler.control.verdicts import Yardstick
from reconciler.insight.presentation import field_changes, side_by_side
from reconciler.insight.results import ObjectDiff, Ref
from reconciler.kube.apply import ApplyOptions, RecreateNeeded, apply, predict
from reconciler.kube.client import KubeClient
from reconciler.kube.errors import ApiError
from reconciler.kube.resource import ApiResource
from reconciler.model.objects import NAMESPACE, Obj, ObjectKey
from reconciler.sync.executor import apply_options


@dataclass(frozen=True)
class _Outcome:
    predicted: Obj
    note: str = ""
    problem: str = ""


@dataclass(frozen=True)
class Predictor:
    site: Site
    client: KubeClient  # as whom a sync would write
    yardstick: Yardstick
    desired: Desired
    estimated: list[ObjectKey] = field(default_factory=list)  # for lack of the right to a dry run

    async def compare(self, manifest: Manifest, live: Obj | None) -> ObjectDiff | None:
        """None if it is as desired. Raises LockstepError."""
        wanted, rules, place = manifest.decode(), IgnoreRules(), self.yardstick.placement
        if live is not None:
            outdated = place.tracking.outdated_marks(live, place.instance, wanted)
            rules = self.yardstick.rules_for(manifest.key).plus_pointers(*outdated)
            if await to_thread.run_sync(proven_in_sync, wanted, live, rules):
                return None
        outcome = await self._outcome(manifest, wanted, live)
        return await to_thread.run_sync(partial(_describe, manifest, wanted, live, outcome, rules))

    async def _outcome(self, manifest: Manifest, wanted: Obj, live: Obj | None) -> _Outcome:
        guess = wanted if live is None else merged(wanted, live, ownership_of(live))
        resource = self.site.discovery.resource(manifest.api_version, manifest.key.kind)
        if resource is None:
            return _Outcome(guess)
        options = apply_options(manifest.traits.options.over(self.yardstick.options))
        try:
            predicted = await predict(self.client, resource, wanted, live, options)
        except ApiError as error:
            if error.transient:
                raise
            if error.status == HTTPStatus.FORBIDDEN and " cannot " in error.message:
                self.estimated.append(manifest.key)
                return _Outcome(guess)
            return _Outcome(guess, problem="" if self._is_premature(manifest.key, error) else error.message)
        if live is None or not differs(wanted, live, predicted, IgnoreRules()):
            return _Outcome(predicted)
        return await self._rehearsed(resource, wanted, live, options, predicted)

    async def _rehearsed(
        self, resource: ApiResource, wanted: Obj, live: Obj, options: ApplyOptions, predicted: Obj
    ) -> _Outcome:
        """A prediction passes over immutable fields, and a sync does not."""
        try:
            await apply(self.client, resource, wanted, live, replace(options, dry_run=True))
        except RecreateNeeded as reason:
            return _Outcome(predicted, note=f"it would be deleted and created anew: {reason}")
        except ApiError as error:
            if error.transient:
                raise
            return _Outcome(predicted, problem=error.message)
        return _Outcome(predicted)

    def _is_premature(self, key: ObjectKey, error: ApiError) -> bool:
        """Whether the dry run lacked only what the same sync brings: the Namespace, or a new schema."""
        if error.status == HTTPStatus.NOT_FOUND:
            created = self.yardstick.options.on("CreateNamespace") and key.namespace == self.desired.placement.namespace
            return created or self.desired.mentions(ObjectKey(*NAMESPACE, "", key.namespace))
        return key.group_kind in self.desired.defined


def _describe(
    manifest: Manifest, wanted: Obj, live: Obj | None, outcome: _Outcome, rules: IgnoreRules
) -> ObjectDiff | None:
    if live is not None and not outcome.problem and not differs(wanted, live, outcome.predicted, rules):
        return None
    before, after = side_by_side(live, outcome.predicted, rules)
    return ObjectDiff(
        ref=Ref.of(manifest.key),
        action="create" if live is None else "update",
        wave=manifest.traits.wave,
        changes=() if live is None else tuple(field_changes(live, outcome.predicted, rules)),
        before=before,
        after=after,
        note=outcome.note,
        problem=outcome.problem,
    )

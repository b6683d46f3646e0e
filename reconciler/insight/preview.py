"""Plans a full sync with pruning as the controller would, on direct reads, and writes nothing."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import msgspec
from anyio import to_thread

from cache.store import Unknown
from queues.fanout import for_each
from reconciler.compare.desired import Desired, Manifest
from reconciler.compare.diff import IgnoreRules
from reconciler.control.cascades import Locate
from reconciler.control.evidence import Synced
from reconciler.control.site import Site
from reconciler.control.verdicts import Yardstick
from reconciler.deletion.authorize import Hold, Keep, Verdict
from reconciler.deletion.hold import HeldSet
from reconciler.deletion.reasons import Code
from reconciler.insight.holds import Foreseen, foresee
from reconciler.insight.prediction import Predictor
from reconciler.insight.presentation import side_by_side
from reconciler.insight.rendering import Rendering
from reconciler.insight.results import ObjectDiff, PlannedHook, Preview, Ref
from reconciler.kube.client import KubeClient
from reconciler.model.application import Application, listed_key
from reconciler.model.conditions import ConditionType, messages_of, some_of
from reconciler.model.errors import LockstepError
from reconciler.model.live import Live
from reconciler.model.objects import Obj, ObjectKey
from reconciler.model.operation import SyncRequest
from reconciler.model.render import Render
from reconciler.sync import admission
from reconciler.sync.plan import Plan, Run, Task, plan_sync
from reconciler.sync.snapshot import Snapshot

_Found = Mapping[ObjectKey, Obj | Unknown | None]


@dataclass
class Previewer:
    app: Application
    site: Site
    rendering: Rendering
    home: tuple[KubeClient, str]  # the cluster and namespace of the controller
    locate: Locate
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    async def preview(self, render: Render) -> Preview:
        app, desired = self.app, await self.site.prepare(render)
        found = await self.site.read({*desired.resources, *map(listed_key, app.listed_resources)})
        snapshot = self._snapshot(desired, found)
        request = SyncRequest(prune=True, sync_options=app.spec.sync_policy.sync_options)
        extras = admission.Extras.find(desired, request, snapshot)
        run = Run("preview", render.revisions[0], snapshot.now)
        plan = plan_sync(desired, request, extras.doomed, run, app.spec.sync_policy.managed_namespace_metadata)
        problems = self._problems(plan, desired, snapshot)
        diffs, unchanged = await self._applies(desired, found)
        foreseen = await self._foresee(render, desired, extras, snapshot)
        diffs |= await to_thread.run_sync(lambda: dict(self._removals(extras, found, foreseen.verdicts)))
        order = [task.key for task in plan.tasks() if not task.is_hook] + [live.key for live, _ in extras.kept]
        objects = [_with_problem(diffs[key], problems.pop(key, "")) for key in order if key in diffs]
        self._remark(desired, extras)
        return Preview(
            revisions=render.revisions if any(render.revisions) else (),
            objects=tuple(objects),
            unchanged=unchanged,
            hooks=tuple(_hook(task, desired) for task in plan.tasks() if task.is_hook),
            holds=tuple(foreseen.held.reasons),
            errors=(*(f"{key}: {problem}" for key, problem in problems.items()), *self.site.notes, *self.errors),
            notes=tuple(self.notes),
        )

    def _snapshot(self, desired: Desired, found: _Found) -> Snapshot:
        place = desired.placement
        objects = {
            key: Live.of(key, obj["apiVersion"], obj, place.tracking) if isinstance(obj, dict) else obj
            for key, obj in found.items()
        }
        unserved = {kind for kind in desired.kinds if self.site.discovery.resource(*kind) is None}
        return Snapshot(time.time(), place.instance, objects, unserved=unserved)

    def _problems(self, plan: Plan, desired: Desired, snapshot: Snapshot) -> dict[ObjectKey, str]:
        context = self.site.context
        if context.sync_refusal:
            self.errors.append(f"The app cannot be synced: {context.sync_refusal}")
        objections = {task.key: why for task, why in admission.objections(plan, desired, snapshot).items()}
        return objections | {task.key: refusal for task in plan.tasks() if (refusal := context.refuse(task.key))}

    async def _applies(self, desired: Desired, found: _Found) -> tuple[dict[ObjectKey, ObjectDiff], int]:
        context, client = self.site.context, self.site.client
        yardstick = Yardstick(
            context.placement, context.settings.diff, self.app.spec.ignore_differences, context.options
        )
        writer = client.impersonating(context.acts_as) if context.acts_as else client
        predictor = Predictor(self.site, writer, yardstick, desired)
        compared: dict[ObjectKey, ObjectDiff | None] = {}

        async def compare(manifest: Manifest) -> None:
            if manifest.key in found and not isinstance(live := found[manifest.key], Unknown):
                try:
                    compared[manifest.key] = await predictor.compare(manifest, live)
                except LockstepError as error:
                    self.errors.append(f"Cannot compare {manifest.key}: {error}")

        await for_each(list(desired.resources.values()), compare, at_once=8)
        if predictor.estimated:
            self.notes.append(
                f"A dry run takes the right to write, so these are estimated without the server's defaults and checks: "
                f"{some_of(sorted(predictor.estimated), 5)}."
            )
        diffs = {key: diff for key, diff in compared.items() if diff}
        return diffs, len(compared) - len(diffs)

    async def _foresee(
        self, render: Render, desired: Desired, extras: admission.Extras, snapshot: Snapshot
    ) -> Foreseen:
        synced, kept = Synced(self.app.sources, render, desired), {live.key for live, _ in extras.kept}
        prunes = [live for live in extras.doomed if not live.terminating]
        try:
            found = await foresee(
                self.app, self.site, synced, snapshot, prunes, kept, self.rendering, self.home, self.locate
            )
        except LockstepError as error:
            found = Foreseen({}, HeldSet(), [f"The prunes could not be checked, so they may be held: {error}"])
        self.notes += found.notes
        return found

    def _removals(
        self, extras: admission.Extras, found: _Found, verdicts: Mapping[ObjectKey, Verdict]
    ) -> Iterator[tuple[ObjectKey, ObjectDiff]]:
        staying = {key: str(each.reason) for key, each in verdicts.items() if isinstance(each, Keep)}
        for live, why in (*extras.kept, *((live, staying[live.key]) for live in extras.doomed if live.key in staying)):
            note = f"it is gone from the source, and stays ({why})"
            yield live.key, ObjectDiff(ref=Ref.of(live.key), action="keep", wave=live.traits.wave, note=note)
        for live in (live for live in extras.doomed if live.key not in staying):
            obj, verdict = found[live.key], verdicts.get(live.key)
            assert isinstance(obj, dict)
            note = "it is being deleted" * live.terminating
            if isinstance(verdict, Hold) and Code.CONFIRM in verdict.held.codes:
                note = "it waits for approval (Prune=confirm)"
            before, _ = side_by_side(obj, None, IgnoreRules())
            ref, wave, held = Ref.of(live.key), live.traits.wave, isinstance(verdict, Hold)
            yield live.key, ObjectDiff(ref=ref, action="prune", wave=wave, before=before, note=note, held=held)

    def _remark(self, desired: Desired, extras: admission.Extras) -> None:
        self.notes += [warning.message for warning in desired.warnings]
        automated = self.app.spec.automated
        if extras.doomed and not (automated and automated.prune):
            self.notes.append("The app does not prune by itself: that takes a sync with --prune.")
        if messages_of(self.app.status, ConditionType.TRUNCATED):
            self.notes.append("The app's status does not list all its objects, so there may be more to prune.")


def _with_problem(diff: ObjectDiff, problem: str) -> ObjectDiff:
    return msgspec.structs.replace(diff, problem=problem) if problem else diff


def _hook(task: Task, desired: Desired) -> PlannedHook:
    """A generated name is not known yet, so it ends in a star."""
    key = task.key
    if key not in desired.manifests:
        prefixes = (hook.key.name for hook in desired.hooks if hook.generated and key.name.startswith(hook.key.name))
        key = key._replace(name=max(prefixes, key=len) + "*")
    return PlannedHook(Ref.of(key), task.phase.value, task.wave)

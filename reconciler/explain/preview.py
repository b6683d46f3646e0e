"""Shows what a full sync with pruning would do. It is the sync's own forecast, on direct reads, and writes nothing."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from http import HTTPStatus

import anyio
import msgspec
from anyio import to_thread

from cache.store import Unknown
from queues.tasks import background_tasks, for_each
from reconciler.cluster.applications import Applications
from reconciler.cluster.cascades import Locate
from reconciler.cluster.differ import Diff, estimate, served
from reconciler.cluster.direct_reader import DirectReader
from reconciler.cluster.observe import Observed, Rendered, observe
from reconciler.controllers.application.evidence import Query, forecast_query, gather
from reconciler.controllers.application.history import history_of_prunes
from reconciler.controllers.application.other_apps import OtherApps
from reconciler.controllers.application.preflight import forecast_of
from reconciler.controllers.application.status import load_baseline
from reconciler.controllers.application.verifier import Verifier
from reconciler.deletion.authorize import Review, review
from reconciler.deletion.evidence import NO_NEWEST, Findings, History, Newest, Request
from reconciler.deletion.hold import Cause, HeldSet
from reconciler.deletion.reasons import Code
from reconciler.diff import IgnoreRules, differs, respect_ignored
from reconciler.diff.desired import Desired, Manifest
from reconciler.explain.child_previews import Proposed
from reconciler.explain.children import app_key_of, deploys_here, is_set
from reconciler.explain.presentation import field_changes, side_by_side
from reconciler.explain.rendering import Rendering
from reconciler.explain.results import ObjectDiff, PlannedHook, Preview, Ref
from reconciler.kube.apply import RecreateNeeded, apply, apply_options
from reconciler.kube.client import KubeClient
from reconciler.kube.errors import ApiError
from reconciler.model.application import AppKey
from reconciler.model.application_set import ApplicationSet
from reconciler.model.conditions import ConditionType, messages_of, some_of
from reconciler.model.errors import LockstepError
from reconciler.model.live import Live
from reconciler.model.objects import NAMESPACE, Obj, ObjectKey, dig
from reconciler.model.operation import SyncRequest
from reconciler.model.pause import active_policy
from reconciler.model.render import Render
from reconciler.sync.plan import Run, Task
from reconciler.sync.preflight import Change, Effect, Forecast
from reconciler.sync.status import StatusPatch

_LIST_TIMEOUT = 10


@dataclass
class Previewer:
    reader: DirectReader
    rendering: Rendering
    home: tuple[KubeClient, str]  # the cluster and namespace of the controller
    locate: Locate
    notes: list[str]
    children: dict[AppKey, Proposed] = field(default_factory=dict)  # filled in by `preview`
    # Likewise, each ApplicationSet as a sync would leave it, and as it is. None where it is absent.
    sets: dict[ObjectKey, tuple[ApplicationSet | None, ApplicationSet | None]] = field(default_factory=dict)
    _errors: list[str] = field(default_factory=list)
    _recreated: list[ObjectKey] = field(default_factory=list)
    _estimated: list[ObjectKey] = field(default_factory=list)  # for lack of the right to a dry run

    async def preview(self, render: Render) -> Preview:
        reader, app, now = self.reader, self.reader.app, time.time()
        target = await reader.prepare(app.sources, render)
        observed = await observe(reader, app, StatusPatch.of(app), target, None, {}, now)
        request = SyncRequest(prune=True, sync_options=app.spec.sync_policy.sync_options)
        found = await forecast_of(observed, target, request, Run("preview", render.revisions[0], now), reader.client)
        verdicts, held = await self._review(observed, target, found.requests)
        changes = list(found.changes(verdicts))
        problems = {id.key: why for id, why in found.problems.items()}
        diffs: dict[ObjectKey, ObjectDiff | None] = {}

        async def describe(change: Change) -> None:
            key, manifest = change.task.key, change.task.manifest
            try:
                if manifest is None:
                    diffs[key] = await to_thread.run_sync(self._removal, change, found, held)
                elif key in target.desired.resources and not isinstance(found.snapshot.lookup(key), Unknown):
                    diffs[key] = await self._apply(manifest, found)
            except LockstepError as error:
                self._errors.append(f"Cannot compare {key}: {error}")

        await for_each(
            [each for each in changes if not each.task.is_hook and not reader.context.hides(each.task.key)],
            describe,
            at_once=8,
        )
        lives = (found.snapshot.lookup(key) for key in self._recreated)
        recreates = await self._review(
            observed, target, [Request(live, Cause.RECREATE) for live in lives if isinstance(live, Live)]
        )
        listed = [diff for each in changes if not each.task.is_hook and (diff := diffs.get(each.task.key))]
        objects = tuple(
            msgspec.structs.replace(each, problem=problems.pop(each.ref.key, each.problem)) for each in listed
        )
        self.children = dict(sorted(self.children.items()))
        refusal = [f"The app cannot be synced: {reader.context.sync_refusal}"] * bool(reader.context.sync_refusal)
        return Preview(
            revisions=render.revisions if any(render.revisions) else (),
            objects=objects,
            unchanged=len(diffs) - len(listed),
            hooks=tuple(_hook(task, target.desired) for task in found.plan.tasks() if task.is_hook),
            holds=(*held.reasons, *recreates.held.reasons),
            errors=(
                *(f"{key}: {problem}" for key, problem in problems.items()),
                *reader.notes,
                *refusal,
                *self._errors,
            ),
            notes=(*self.notes, *self._remarks(found)),
        )

    async def _apply(self, manifest: Manifest, found: Forecast) -> ObjectDiff | None:
        """None if it is as desired. Raises LockstepError."""
        reader, key, note, problem = self.reader, manifest.key, "", ""
        live = reader.bodies.get(key)
        if live is not None:
            self._propose(key, live, live)
        if live is not None and key not in reader.diffs:
            return None
        diff, rules = await reader.diff_one(manifest), reader.differ.rules_for(manifest, live)
        if isinstance(diff, Diff):
            if diff.in_sync.ignoring:
                return None
            predicted, refusal = diff.predicted, diff.refusal
        elif isinstance(diff, ApiError) and not diff.transient:
            predicted, refusal = None, diff
        else:
            raise diff
        if refusal and refusal.lacks_rights:
            self._estimated.append(key)
        elif refusal and not self._is_premature(key, refusal, found):
            problem = refusal.message
        elif live and predicted:
            note, problem = await self._rehearse(manifest, live)
        predicted = predicted or estimate(manifest, live)
        if live and rules and reader.context.options.on("RespectIgnoreDifferences") and app_key_of(key):
            self._propose(key, respect_ignored(predicted, live, rules), live)
        else:
            self._propose(key, predicted, live)
        described = await to_thread.run_sync(_described, manifest, live, predicted, rules, note, problem)
        if problem:
            self.sets.pop(key, None)
        if problem and (child := app_key_of(key)):
            self.children.pop(child, None)  # it would be refused, and may be malformed
        return described

    def _propose(self, key: ObjectKey, predicted: Obj, live: Obj | None) -> None:
        if (child := app_key_of(key)) and deploys_here(self.reader.app):
            self.children[child] = Proposed.of(predicted, live)
        elif is_set(key) and deploys_here(self.reader.app):
            metadata = predicted["metadata"] | {
                "namespace": key.namespace,
                "uid": dig(live, "metadata", "uid") or "new",
            }
            proposed = ApplicationSet(predicted | {"metadata": metadata, "status": dig(live, "status")})
            self.sets[key] = proposed, ApplicationSet(live) if live else None

    async def _rehearse(self, manifest: Manifest, live: Obj) -> tuple[str, str]:
        """A note and a problem. A diff passes over immutable fields, and a sync does not."""
        reader = self.reader
        resource = served(reader.discovery, manifest.api_version, manifest.key.kind)
        options = apply_options(manifest.annotations.options.over(reader.context.options), manifest)
        assert resource
        try:
            await apply(
                reader.writer,
                resource,
                await reader.differ.desired_of(manifest, live),
                live,
                replace(options, dry_run=True),
            )
        except RecreateNeeded as reason:
            self._recreated.append(manifest.key)
            return f"it would be deleted and created anew: {reason}", ""
        except ApiError as error:
            if error.transient:
                raise
            return "", error.message
        return "", ""

    def _is_premature(self, key: ObjectKey, error: ApiError, found: Forecast) -> bool:
        """Whether the dry run lacked only what the same sync brings: the Namespace, or a new schema."""
        desired = found.plan.desired
        if error.status == HTTPStatus.NOT_FOUND:
            created = self.reader.context.options.on("CreateNamespace") and key.namespace == desired.placement.namespace
            return created or desired.mentions(ObjectKey(*NAMESPACE, "", key.namespace))
        return key.group_kind in desired.defined and desired.defined[key.group_kind] not in found.snapshot.unchanged

    def _removal(self, change: Change, found: Forecast, held: HeldSet) -> ObjectDiff:
        key, wave, live = change.task.key, change.task.wave, found.snapshot.lookup(change.task.key)
        if change.effect == Effect.KEEP or not isinstance(live, Live):
            return ObjectDiff(
                ref=Ref.of(key), action="keep", wave=wave, note=f"it is gone from the source, and stays ({change.why})"
            )
        if is_set(key) and deploys_here(self.reader.app):
            self.sets[key] = None, ApplicationSet(self.reader.bodies[key])
        is_held = change.effect == Effect.HOLD
        to_confirm = live.uid in held.by_uid and Code.CONFIRM in held.by_uid[live.uid].codes
        note = "it waits for approval (Prune=confirm)" if to_confirm else "it is being deleted" * live.terminating
        before, _ = side_by_side(self.reader.bodies[key], None, IgnoreRules())
        return ObjectDiff(
            ref=Ref.of(key), action="prune", wave=live.annotations.wave, before=before, note=note, held=is_held
        )

    async def _review(self, observed: Observed, target: Rendered, requests: Sequence[Request]) -> Review:
        if not requests:
            return Review({}, HeldSet())
        prunes = [each.live for each in requests if each.cause == Cause.PRUNE]
        query = replace(forecast_query(observed, prunes, is_verified=False), requests=requests)
        unanswered = query.evidence.held.with_answer(None, query.evidence.held.by_uid)
        try:
            findings, other_apps = await self._findings(query, target)
        except LockstepError as error:
            self.notes.append(f"The deletions could not be checked, so they may be held: {error}")
            return Review({}, HeldSet())
        evidence = replace(
            query.evidence, held=unanswered, overdue=True, findings=findings, app_exists=other_apps.exists
        )
        verdicts, held = review(query.requests, evidence, observed.snapshot.now, None)
        pruned = {request.live.uid for request in query.requests}
        return Review(verdicts, held.where(lambda each: each.uid in pruned))

    async def _findings(self, query: Query, target: Rendered) -> tuple[Findings, OtherApps]:
        """A second render is taken to agree with the first, and other apps to render what their statuses list."""
        reader, (home, namespace) = self.reader, self.home
        verifier = Verifier(
            reader, self.rendering, target, partial(load_baseline, home, reader.app, query.observed.patch.explained)
        )
        verification, _ = await verifier.verify([each.live.key for each in query.requests], 1, again=False)
        history = await history_of_prunes(query, reader, self.rendering, verification, from_tip=True)

        async def read_git() -> tuple[Newest, History]:
            return NO_NEWEST, history

        async with background_tasks() as tasks:
            applications = Applications(home, namespace, tasks, lambda _: None)
            applications.include_namespaces(reader.context.settings.app_namespaces)
            with anyio.move_on_after(_LIST_TIMEOUT):
                while (doubt := applications.doubt) and not doubt.lasting:
                    await anyio.sleep(0.02)
            other_apps = OtherApps(applications, namespace, None)
            findings = await gather(query, reader, other_apps, self.locate, verification, read_git)
        if isinstance(findings.others, Unknown):
            self.notes.append(f"Other apps may want these objects, but {findings.others.reason}")
            findings = replace(findings, others=())
        return findings, other_apps

    def _remarks(self, found: Forecast) -> Iterator[str]:
        app = self.reader.app
        if self._estimated:
            yield (
                "A dry run takes the right to write, so these are estimated without the server's defaults and checks: "
                f"{some_of(sorted(self._estimated), 5)}."
            )
        yield from (warning.message for warning in found.plan.desired.warnings)
        if found.prunes and not ((policy := active_policy(app)) and policy.prune):
            yield "The app does not prune by itself: that takes a sync with --prune."
        if messages_of(app.status, ConditionType.TRUNCATED):
            yield "The app's status does not list all its objects, so there may be more to prune."


def _described(
    manifest: Manifest, live: Obj | None, predicted: Obj, rules: IgnoreRules, note: str, problem: str
) -> ObjectDiff | None:
    if live is not None and not problem and not differs(manifest.decode(), live, predicted, rules):
        return None
    before, after = side_by_side(live, predicted, rules)
    return ObjectDiff(
        ref=Ref.of(manifest.key),
        action="create" if live is None else "update",
        wave=manifest.annotations.wave,
        changes=() if live is None else tuple(field_changes(live, predicted, rules)),
        before=before,
        after=after,
        note=note,
        problem=problem,
    )


def _hook(task: Task, desired: Desired) -> PlannedHook:
    """A generated name is not known yet, so it ends in a star."""
    key = task.key
    if key not in desired.manifests:
        prefixes = (hook.key.name for hook in desired.hooks if hook.generated and key.name.startswith(hook.key.name))
        key = key._replace(name=max(prefixes, key=len) + "*")
    return PlannedHook(Ref.of(key), task.phase.value, task.wave)

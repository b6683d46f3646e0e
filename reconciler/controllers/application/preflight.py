"""What an attempt has to pass before its first write: its project, validation, and a review of its deletions."""

from dataclasses import replace
from typing import NamedTuple

from queues.tasks import for_each
from reconciler.cluster.observe import Observed, Rendered
from reconciler.controllers.application.evidence import hooks_query, sync_query
from reconciler.controllers.application.refresh import run_of
from reconciler.controllers.application.state import ManagedApp, Verifying
from reconciler.deletion import authorize as deletion
from reconciler.deletion.hold import HeldSet
from reconciler.deletion.reasons import Code
from reconciler.kube.client import KubeClient
from reconciler.kube.errors import KubeError
from reconciler.kube.resource import NAMESPACES
from reconciler.model.conditions import some_of
from reconciler.model.objects import dig
from reconciler.model.operation import Operation, SyncRequest
from reconciler.model.render import Render
from reconciler.sync import holds, preflight
from reconciler.sync.actions import Decision, Wait
from reconciler.sync.plan import Plan, Run, Task, TaskId
from reconciler.sync.preflight import Forecast
from reconciler.sync.progress import Progress
from reconciler.sync.step import not_replaced


class Admitted(NamedTuple):
    progress: Progress
    plan: Plan | None
    held: HeldSet


class Stopped(NamedTuple):
    """It may not write, for now or for good."""

    state: Verifying
    decision: Decision
    held: HeldSet


class Disproved(NamedTuple):
    """A second render had objects that the first lacked. The next attempt uses it."""

    render: Render
    reason: str


async def forecast_of(
    observed: Observed, rendered: Rendered, request: SyncRequest, run: Run, client: KubeClient
) -> Forecast:
    app = observed.patch.app
    metadata = app.spec.sync_policy.managed_namespace_metadata
    if observed.rendered:  # an attempt keeps to the spec as it was
        metadata = dig(app.operation_state, "syncResult", "managedNamespaceMetadata")
    found = preflight.forecast(rendered.desired, request, run, observed.snapshot, metadata, observed.context.refuse)
    for task in found.plan.tasks() if found.problems else ():
        if task.untracked and task.id in found.problems and await _is_there_already(task, client):
            return replace(found, problems={id: why for id, why in found.problems.items() if id != task.id})
    return found


async def _is_there_already(task: Task, client: KubeClient) -> bool:
    """CreateNamespace needs no permission where the namespace exists, and nothing is to be set on it."""
    if task.manifest is None or task.manifest.decode()["metadata"].keys() != {"name"}:
        return False
    try:
        namespace = await client.json("GET", NAMESPACES.path(name=task.key.name))
    except KubeError:
        return False
    return "deletionTimestamp" not in namespace["metadata"]


async def run_preflight(
    app: ManagedApp, state: Verifying, operation: Operation, observed: Observed
) -> Admitted | Stopped | Disproved:
    snapshot, rendered, held = observed.snapshot, observed.rendered, observed.patch.held
    assert rendered
    if waits := preflight.pending_waits(snapshot):
        return Stopped(state, Decision(state.progress, waits=waits), held)
    run = run_of(observed.patch.app, state.progress, rendered)
    found = await forecast_of(observed, rendered, operation.sync, run, app.cached_reader.cluster.client)
    problems = found.problems or _objects_of_others(app, found, observed)
    if problems := problems or ({} if state.validated else await _invalid(app, found)):
        return Stopped(state, preflight.reject(found.plan, state.progress, problems), held)
    state = replace(state, validated=True)
    progress = replace(
        state.progress, size_before=state.progress.size_before or preflight.size_of(rendered.desired, snapshot, held)
    )
    if not operation.sync.dry_run:
        held = holds.at_preflight(held, rendered.desired, operation, found.requests)
    if found.requests:
        return await _review(
            app, state, progress, operation, replace(observed, patch=replace(observed.patch, held=held)), found
        )
    if operation.sync.dry_run:
        return Stopped(state, preflight.dry_run(progress, found, {}, ""), held)
    return Admitted(preflight.admit(progress, found, ()), found.plan, held)


async def _review(
    app: ManagedApp, state: Verifying, progress: Progress, operation: Operation, observed: Observed, found: Forecast
) -> Admitted | Stopped | Disproved:
    """Tells the user early what would be held. Each deletion is authorized again when its turn comes."""
    checker, keys, before = app.deletions, [request.live.key for request in found.requests], observed.patch.held
    query = sync_query(observed, found.requests, operation=operation, plan=found.plan, progress=progress)
    verdicts, held = await checker.review(app.cached_reader, replace(query, is_forecast=True), found.requests)
    if disproof := checker.take_disproof(keys):
        return Disproved(*disproof)
    if checker.findings and any(each is found.plan.desired for each in checker.findings.newest.renders):
        state, progress = (
            replace(state, progress=replace(state.progress, follows_target=True)),
            replace(progress, follows_target=True),
        )
    for verdict in verdicts.values():
        if isinstance(verdict, deletion.Wait) and verdict.reason.code not in (Code.UNCONFIRMED, Code.REPLACEMENT):
            wait = Wait(None, f"a safe moment to delete {some_of(keys, 3)}: {verdict.reason}")
            return Stopped(state, Decision(state.progress, waits=(wait,)), before)
    holding = [verdict.held for verdict in verdicts.values() if isinstance(verdict, deletion.Hold)]
    if operation.sync.dry_run:
        return Stopped(
            state, preflight.dry_run(progress, found, verdicts, held.describe(app.key) if holding else ""), before
        )
    if held.stops_sync and any(each.doubts_render for each in holding):
        wait = Wait(None, f"{len(holding)} held deletions to be approved or undone: {held.reasons[0]}")
        waiting = replace(state.progress, held_since=progress.held_since or observed.snapshot.now)
        return Stopped(state, Decision(waiting, waits=(wait,)), held)
    skipped = [each for each in holding if each.doubts_render or not each.blocks_sync]
    return Admitted(preflight.admit(progress, found, skipped), None if skipped else found.plan, held)


def _objects_of_others(app: ManagedApp, found: Forecast, observed: Observed) -> dict[TaskId, str]:
    """Hooks and recreates that would replace another app's object."""
    problems = {}
    for task, request in found.replacements():
        evidence = replace(hooks_query(observed, ()).evidence, app_exists=app.dependencies.other_apps.exists)
        if (
            isinstance(verdict := deletion.authorize(request, evidence), deletion.Keep)
            and verdict.reason.code == Code.OTHER_APP
        ):
            problems[task.id] = not_replaced(verdict.reason)
    return problems


async def _invalid(app: ManagedApp, found: Forecast) -> dict[TaskId, str]:
    invalid = {}

    async def validate(task: Task) -> None:
        assert task.manifest
        strict = not found.plan.options_of(task).off("Validate")
        if problems := await app.cached_reader.cluster.validator.problems(task.manifest.decode(), strict=strict):
            invalid[task.id] = some_of(problems, 5)

    await for_each(found.to_validate(), validate, at_once=4)
    return invalid

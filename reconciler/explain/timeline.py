"""An app's present or last operation, laid out in phases and waves. Pure."""

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from reconciler.explain.results import Ref, Step, StepState, Timeline, TimelineWave
from reconciler.explain.summary import PENDING, initiator, operation_phase
from reconciler.model.annotations import Phase
from reconciler.model.application import Application, convert, listed_key, revisions_within
from reconciler.model.errors import InvalidSpecError
from reconciler.model.objects import Obj, dig
from reconciler.model.operation import SyncRequest
from reconciler.model.options import Options
from reconciler.model.times import format_time
from reconciler.sync import record
from reconciler.sync.plan import PRUNED_LAST
from reconciler.sync.progress import ResultCode

_PHASES = [phase.value for phase in Phase]
_STATES: dict[str, StepState] = {
    "Running": "Running",
    "Terminating": "Running",
    "Succeeded": "Succeeded",
    "Failed": "Failed",
    "Error": "Failed",
}


class _Place(NamedTuple):
    phase: str
    order: float
    wave: int | None


def timeline(app: Application) -> Timeline | None:
    """None for an app that has had no operation."""
    phase = operation_phase(app)
    if not phase:
        return None
    pending = phase == PENDING
    state: Obj = {"operation": app.requested_operation} if pending else app.operation_state
    request = _request_of(state)
    saved = record.saved_state(app) if app.operation_in_progress else None
    message = state.get("message", "")
    return Timeline(
        phase=phase,
        message=message,
        wait="a controller to start it" if pending else saved.wait if saved else "",
        stage=saved.stage if saved else "",
        stage_since=format_time(saved.stage_since) if saved and saved.stage else "",
        started_at=state.get("startedAt", ""),
        finished_at="" if app.operation_in_progress else state.get("finishedAt", ""),
        initiated_by=initiator(state.get("operation")),
        revisions=revisions_within(state.get("syncResult")) or revisions_within(dig(state, "operation", "sync")),
        dry_run=request.dry_run,
        prune=request.prune,
        retries=state.get("retryCount", 0),
        held=bool(saved and saved.hold),
        waves=() if pending else _waves(app, request),
    )


def _request_of(state: Obj) -> SyncRequest:
    try:
        return convert(dig(state, "operation", "sync") or {}, SyncRequest, "operation.sync")
    except InvalidSpecError:
        return SyncRequest()


def _waves(app: Application, request: SyncRequest) -> tuple[TimelineWave, ...]:
    placed = list(_recorded(app, request))
    if app.operation_state.get("phase") == "Running":
        placed += _still_to_apply(app, request, {step.ref for _, step in placed})
    placed.sort(key=lambda each: (_PHASES.index(each[0].phase) if each[0].phase in _PHASES else 0, each[0].order))
    grouped = ((place, tuple(step for _, step in members)) for place, members in groupby(placed, lambda each: each[0]))
    return tuple(TimelineWave(place.phase, place.wave, _state_of_wave(steps), steps) for place, steps in grouped)


def _recorded(app: Application, request: SyncRequest) -> Iterator[tuple[_Place, Step]]:
    """Results are in the order in which they came, and hold no wave: only an object that is still listed has one."""
    waves = {listed_key(entry): entry.get("syncWave", 0) for entry in app.listed_resources}
    prunes_last = Options.parse(request.sync_options, of_app=True).on("PruneLast")
    reached: dict[str, float] = {}
    for result in dig(app.operation_state, "syncResult", "resources") or ():
        step, phase = _step(result, app), result.get("syncPhase") or Phase.SYNC.value
        if step.action == "prune":
            is_last = prunes_last or step.ref.key.group_kind in PRUNED_LAST
            yield _Place(phase, math.inf if is_last else -math.inf, None), step
        elif (wave := waves.get(step.ref.key)) is None:
            yield _Place(phase, reached.get(phase, -1e18) + 0.5, None), step
        else:
            reached[phase] = wave
            yield _Place(phase, wave, wave), step


def _step(result: Obj, app: Application) -> Step:
    in_progress = app.operation_in_progress
    ref, code, message = Ref.of(listed_key(result)), result.get("status", ""), result.get("message", "")
    state = _STATES.get(result.get("hookPhase", ""), "Pending")
    if state == "Running" and not in_progress:
        # A sync that succeeded had nothing left to wait for. Any other was cut short here.
        state = "Succeeded" if app.operation_state.get("phase") == "Succeeded" else "Unfinished"
    if result.get("hookType"):
        return Step(ref, "hook", state, message)
    if code == ResultCode.PRUNE_SKIPPED or (state == "Pending" and not in_progress):
        state = "Skipped"
    is_prune = code in (ResultCode.NONE, ResultCode.PRUNED, ResultCode.PRUNE_SKIPPED)
    return Step(ref, "prune" if is_prune else "apply", state, message)


def _still_to_apply(app: Application, request: SyncRequest, started: set[Ref]) -> Iterator[tuple[_Place, Step]]:
    for entry in app.listed_resources:
        key, wave = listed_key(entry), entry.get("syncWave", 0)
        is_wanted = not entry.get("hook") and not entry.get("requiresPruning")
        if is_wanted and request.selects(key) and Ref.of(key) not in started:
            yield _Place(Phase.SYNC.value, wave, wave), Step(Ref.of(key), "apply", "Pending")


def _state_of_wave(steps: Sequence[Step]) -> StepState:
    states = {step.state for step in steps}
    if "Failed" in states:
        return "Failed"
    if "Unfinished" in states:
        return "Unfinished"
    if "Running" in states or {"Pending", "Succeeded"} <= states:
        return "Running"
    return "Pending" if "Pending" in states else "Succeeded" if "Succeeded" in states else "Skipped"

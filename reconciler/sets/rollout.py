"""RollingSync: a step's apps are synced once those of all earlier steps are Synced and Healthy.

It follows from the apps alone, so a crash or a stale status of the set cannot repeat or skip a step. An app gets one
sync for each spec and revision, which is pinned to the revision that the earlier steps were checked against.
"""

import hashlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import msgspec

from reconciler.model.application import Application, Sources, revisions_within
from reconciler.model.application_set import Step
from reconciler.model.conditions import ConditionType, messages_of
from reconciler.model.errors import InvalidSpecError
from reconciler.model.objects import Obj, dig, labels_of, mappings, text
from reconciler.model.pause import pause_of
from reconciler.model.pods import Selector
from reconciler.sync import record
from reconciler.sync.autosync import full_sync
from reconciler.sync.comparison import OUT_OF_SYNC
from reconciler.sync.depends_on import commits_ahead, is_compared, unreadiness
from reconciler.sync.history import rolled_back_from, target_digest

INITIATOR = "applicationset-controller"
_INFO_NAME = "lockstep/rollout"
_PERCENT = re.compile(r"([0-9]{1,9})%")


class Phase(StrEnum):
    WAITING = "Waiting"
    PENDING = "Pending"
    PROGRESSING = "Progressing"
    HEALTHY = "Healthy"


class Position(NamedTuple):
    step: int  # from 1; -1 for an app that no step selects, and that is never synced
    phase: Phase
    message: str
    revisions: tuple[str, ...]


@dataclass
class Rollout:
    positions: dict[str, Position] = field(default_factory=dict)
    syncs: list[Application] = field(
        default_factory=list
    )  # each with the operation that is due, or ending the one before
    warnings: list[str] = field(default_factory=list)
    message: str = ""  # empty once it is complete


def step_of(app: Obj, steps: Sequence[Step]) -> int:
    """The first that selects it. Raises InvalidSpecError."""
    selectors = (Selector.from_spec({"matchExpressions": step.match_expressions}) for step in steps)
    return next((number for number, each in enumerate(selectors, 1) if each.matches(labels_of(app))), -1)


def roll_out(
    steps: Sequence[Step],
    generated: Mapping[str, Obj],
    settled: Mapping[str, Application],
    has_fetched: Callable[[Application, tuple[str, ...]], bool],
) -> Rollout:
    """`settled` are the live apps that are as the template says. Raises InvalidSpecError."""
    rollout, members = Rollout(), {number: list[str]() for number in (*range(1, len(steps) + 1), -1)}
    for name in sorted(generated):
        members[number := step_of(generated[name], steps)].append(name)
        rollout.positions[name] = _position(number, settled.get(name))
    earlier: list[Application] = []
    for number, step in enumerate(steps, 1):
        positions = {name: rollout.positions[name] for name in members[number]}
        limit = _limit(step, number, len(positions))
        if not positions:
            rollout.warnings.append(f"step {number} selects no app")
        if rollout.message:
            continue
        if unfinished := [name for name, each in positions.items() if each.phase != Phase.HEALTHY]:
            rollout.message = (
                f"Step {number} of {len(steps)} waits for {unfinished[0]}: {positions[unfinished[0]].message}"
            )
        room = limit - sum(each.phase in (Phase.PENDING, Phase.PROGRESSING) for each in positions.values())
        due = [settled[name] for name in unfinished if name in settled and _is_due(settled[name])][: max(0, room)]
        stuck = [settled[name] for name in unfinished if name in settled and _is_superseded(settled[name])]
        for app in (*due, *stuck):
            revisions = positions[app.key.name].revisions
            # Every one is asked now, and not one after another.
            fetched = [
                has_fetched(each, ahead) for each in earlier if (ahead := commits_ahead(each, app.sources, revisions))
            ]
            if all(fetched):
                is_busy = app.operation_in_progress
                rollout.syncs.append(
                    record.terminating(app) if is_busy else _with_operation(app, generated[app.key.name])
                )
        earlier += (settled[name] for name in positions if name in settled)
    return rollout


def _position(step: int, app: Application | None) -> Position:
    if app is None:
        return Position(step, Phase.WAITING, "it is not as the template says yet", ())
    revisions, problem = revisions_within(app.status.get("sync")), unreadiness(app)
    if not problem:
        return Position(step, Phase.HEALTHY, "it is Synced and Healthy", revisions)
    if app.requested_operation is not None and not app.operation_in_progress:
        return Position(step, Phase.PENDING, "its sync is about to start", revisions)
    if problem == f"is {OUT_OF_SYNC}" and _was_rolled_back(app):
        problem = "was rolled back"
    if not app.operation_in_progress and (not is_compared(app) or _lacks_sync(app)):
        return Position(step, Phase.WAITING, "it is paused" if pause_of(app) else f"it {problem}", revisions)
    return Position(step, Phase.PROGRESSING, f"it {problem}", revisions)


def _is_due(app: Application) -> bool:
    is_busy = app.operation_in_progress or app.requested_operation is not None or app.deleted_at is not None
    return not is_busy and is_compared(app) and _lacks_sync(app) and not pause_of(app)


def _is_superseded(app: Application) -> bool:
    """Whether a sync of the rollout is stuck or failing, and keeps one of a newer commit or spec from starting."""
    state = app.operation_state
    if state.get("phase") != "Running" or not _stamps(app) or not record.is_answering_request(app) or pause_of(app):
        return False
    progress = record.saved_progress(app, 0)
    if progress is None or progress.running_hooks() or not (is_compared(app) and _lacks_sync(app)):
        return False
    return bool(state.get("retryCount") or progress.held_since or messages_of(app.status, ConditionType.LONG_WAIT))


def _was_rolled_back(app: Application) -> bool:
    """By a person, from the spec and revision that it shows."""
    return app.operation_state.get("phase") == "Succeeded" and rolled_back_from(app) == target_digest(app)


def _stamps(app: Application) -> list[object]:
    info = mappings(app.operation_state, "operation", "info")
    return [each.get("value") for each in info if each.get("name") == _INFO_NAME]


def is_requested_by_argo_cd(app: Application) -> bool:
    """Whether a sync is about to begin that the RollingSync of Argo CD's own controller has asked for."""
    operation = None if app.operation_in_progress else app.requested_operation
    is_ours = any(each.get("name") == _INFO_NAME for each in mappings(operation, "info"))
    return dig(operation, "initiatedBy", "username") == INITIATOR and not is_ours


def _lacks_sync(app: Application) -> bool:
    """Whether it is OutOfSync, and no sync has tried this spec and revision."""
    if text(app.status, "sync", "status") != OUT_OF_SYNC:
        return False
    app = record.before_dry_run(app)
    if stamps := _stamps(app):
        return _stamp(app) not in stamps
    if _was_rolled_back(app):
        return False
    operation = app.operation_state.get("operation")
    is_partial = dig(operation, "sync", "dryRun") or dig(operation, "sync", "resources")
    tried = (app.status.get("history") or [None])[-1] if is_partial else app.operation_state.get("syncResult")
    is_same = revisions_within(tried) == revisions_within(app.status.get("sync"))
    return not (is_same and Sources.within(tried).same_as(app.sources))


def _stamp(app: Application) -> str:
    target = app.raw["spec"], revisions_within(app.status.get("sync"))
    return hashlib.sha256(msgspec.json.encode(target, order="sorted")).hexdigest()[:16]


def _with_operation(app: Application, generated: Obj) -> Application:
    operation, automated = (
        full_sync(app, revisions_within(app.status.get("sync"))),
        Application(generated).spec.automated,
    )
    operation["initiatedBy"]["username"] = INITIATOR
    operation["sync"]["prune"] = bool(automated and automated.prune)
    if "retry" in operation:  # `refresh` would retry at a commit that the earlier steps have not had
        operation["retry"] = {name: value for name, value in operation["retry"].items() if name != "refresh"}
    return app.replacing(operation=operation | {"info": [{"name": _INFO_NAME, "value": _stamp(app)}]})


def _limit(step: Step, number: int, size: int) -> int:
    if not isinstance(step.max_update, str):
        return size if step.max_update is None else step.max_update
    if not (percent := _PERCENT.fullmatch(step.max_update)):
        raise InvalidSpecError(f"step {number}: maxUpdate {step.max_update!r} is neither a number nor a percentage")
    return max(1, size * int(percent[1]) // 100) if int(percent[1]) else 0

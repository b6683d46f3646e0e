"""Decides, without any I/O, what happens to a Pod next."""

import math
from dataclasses import dataclass, replace
from typing import TypeAlias

from reconciler.model.objects import Obj
from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.kubelet import NODE_NAME
from reconciler.sandbox.kubelet.status import Exited, Running, State, Waiting, reports, status_for
from reconciler.sandbox.kubelet.steering import Outcome, Steering, steering_of

_FIRST_BACKOFF = 0.02
_TERMINATED, _KILLED = 143, 137


@dataclass(frozen=True, slots=True)
class Timeline:
    """When the Pod was first seen in each stage. The API's own timestamps are too coarse: whole seconds."""

    seen: float
    started: float | None = None
    deleted: float | None = None

    def observe(self, pod: Obj, now: float) -> "Timeline":
        timeline = self
        if self.started is None and pod["status"].get("phase") == "Running":
            timeline = replace(timeline, started=now)
        if self.deleted is None and "deletionTimestamp" in pod["metadata"]:
            timeline = replace(timeline, deleted=now)
        return timeline


@dataclass(frozen=True)
class Bind:
    pass


@dataclass(frozen=True)
class Report:
    status: Obj


@dataclass(frozen=True)
class Remove:
    pass


@dataclass(frozen=True)
class Wait:
    """Nothing to do until the Pod changes or this time comes."""

    until: float = math.inf


Action: TypeAlias = Bind | Report | Remove | Wait


def next_action(pod: Obj, timeline: Timeline, now: float) -> Action:
    node = pod["spec"].get("nodeName")
    if not node:
        return Wait() if timeline.deleted is not None or pod["spec"].get("schedulingGates") else Bind()
    if node != NODE_NAME:
        return Wait()
    if pod["status"].get("phase") in ("Succeeded", "Failed"):
        # The grace period is zero once it is removed, and only finalizers keep it then.
        return Remove() if pod["metadata"].get("deletionGracePeriodSeconds") else Wait()

    state, until = _state(pod, timeline, now)
    status = status_for(pod, state, now)
    return Wait(until) if reports(pod["status"], status) else Report(status)


def _state(pod: Obj, timeline: Timeline, now: float) -> tuple[State, float]:
    """The state of the Pod's containers, and until when it lasts."""
    try:
        steering = steering_of(pod)
    except SandboxError as error:
        broken = Waiting("CreateContainerConfigError", str(error))
        return broken if timeline.deleted is None else Exited(_KILLED), math.inf

    state, until = _state_unless_deleted(pod, steering, timeline, now)
    if timeline.deleted is None:
        return state, until
    grace = pod["metadata"].get("deletionGracePeriodSeconds", 0)
    stuck = steering.shutdown_time == math.inf
    ends = timeline.deleted + (math.inf if stuck else min(steering.shutdown_time, grace))
    if now < ends:
        return state, min(until, ends)
    if steering.shutdown_time > grace or not isinstance(state, Running):
        return Exited(_KILLED), math.inf
    return Exited(0 if pod["spec"]["restartPolicy"] == "Always" else _TERMINATED), math.inf


def _state_unless_deleted(pod: Obj, steering: Steering, timeline: Timeline, now: float) -> tuple[State, float]:
    if timeline.started is None and now < (starts := timeline.seen + steering.start_delay):
        return Waiting("ContainerCreating"), starts
    match steering.outcome:
        case Outcome.PENDING:
            return Waiting("ContainerCreating"), math.inf
        case Outcome.IMAGE_PULL_ERROR:
            return Waiting("ImagePullBackOff", "Back-off pulling image"), math.inf
        case Outcome.RUN | Outcome.NEVER_READY:
            return Running(ready=steering.outcome is Outcome.RUN), math.inf

    run_time = 0 if steering.outcome is Outcome.CRASH_LOOP else steering.run_time
    exits = (now if timeline.started is None else timeline.started) + run_time
    if now < exits:
        return Running(ready=True), exits
    return _after_exit(pod["spec"]["restartPolicy"], 0 if steering.outcome is Outcome.SUCCEED else 1, exits, now)


def _after_exit(restart_policy: str, code: int, exited: float, now: float) -> tuple[State, float]:
    if restart_policy == "Never" or (restart_policy == "OnFailure" and code == 0):
        return Exited(code), math.inf
    crashing = Waiting("CrashLoopBackOff", "back-off restarting failed container", restarts=1, last_exit_code=code)
    if restart_policy == "Always":
        return crashing, math.inf
    # A Job fails once the restarts reach its backoffLimit, so here they must go on.
    restarts = 1 + int(math.log2(1 + (now - exited) / _FIRST_BACKOFF))
    return replace(crashing, restarts=restarts), exited + _FIRST_BACKOFF * (2**restarts - 1)

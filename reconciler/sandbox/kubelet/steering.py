"""How a Pod's annotations ask it to behave."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from reconciler.model.objects import Obj, annotations_of
from reconciler.sandbox.errors import SandboxError

PREFIX = "sandbox.lockstep/"
_SETTINGS = ("outcome", "start-delay", "run-time", "shutdown-time")
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, None: 1}


class Outcome(StrEnum):
    SUCCEED = "succeed"
    FAIL = "fail"
    RUN = "run"
    PENDING = "pending"
    NEVER_READY = "never-ready"
    CRASH_LOOP = "crash-loop"
    IMAGE_PULL_ERROR = "image-pull-error"


@dataclass(frozen=True)
class Steering:
    outcome: Outcome
    start_delay: float
    run_time: float
    shutdown_time: float


def steering_of(pod: Obj) -> Steering:
    given = {key.removeprefix(PREFIX): value for key, value in annotations_of(pod).items() if key.startswith(PREFIX)}
    if unknown := sorted(given.keys() - _SETTINGS):
        raise SandboxError(f"{PREFIX}{unknown[0]} is not one of {', '.join(_SETTINGS)}")
    outcome = given.get("outcome", Outcome.RUN if pod["spec"]["restartPolicy"] == "Always" else Outcome.SUCCEED)
    if outcome not in tuple(Outcome):
        raise SandboxError(f"{PREFIX}outcome is {outcome!r}, not one of {', '.join(Outcome)}")
    return Steering(
        outcome=Outcome(outcome),
        start_delay=_seconds(given, "start-delay"),
        run_time=_seconds(given, "run-time"),
        shutdown_time=_seconds(given, "shutdown-time"),
    )


def _seconds(given: Mapping[str, str], setting: str) -> float:
    text = given.get(setting, "0")
    if text == "forever":
        return math.inf
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?)(ms|s|m|h)?", text)):
        raise SandboxError(f"{PREFIX}{setting} is {text!r}, not a duration such as 200ms, 5s, 2m or forever")
    return float(match[1]) * _UNITS[match[2]]

"""The annotation that turns automatic rollback on, and the record of one, which keeps auto-sync from undoing it."""

import msgspec

from reconciler.model.application import Application, Part
from reconciler.model.conditions import Condition, ConditionType, messages_of, with_conditions
from reconciler.model.decoding import parse_bool
from reconciler.model.times import parse_duration

AUTO_ROLLBACK = "lockstep/auto-rollback"
_USUAL_TIMEOUT = 600


def health_timeout(app: Application) -> tuple[float | None, str]:
    """The seconds that a sync has to become Healthy, or None if it is off. Also a warning if that is malformed."""
    given = app.annotations.get(AUTO_ROLLBACK, "false").strip()
    if (switch := parse_bool(given)) is not None:
        return _USUAL_TIMEOUT if switch else None, ""
    try:
        return parse_duration(given) or None, ""
    except ValueError as error:
        return None, f"the annotation {AUTO_ROLLBACK} is ignored: {error}"


class Rollback(Part, frozen=True):
    render: str = ""  # the digest of the render that was left
    target: str = ""  # the digest of its sources and revisions


def rollback_of(app: Application) -> Rollback | None:
    for stored in messages_of(app.status, ConditionType.ROLLBACK):
        try:
            return msgspec.json.decode(stored, type=Rollback)
        except msgspec.MsgspecError:
            return Rollback()
    return None


def with_rollback(app: Application, rollback: Rollback | None, message: str, now: float) -> Application:
    said = {ConditionType.ROLLBACK: msgspec.json.encode(rollback).decode(), ConditionType.ROLLED_BACK: message}
    return with_conditions(app, said.keys(), [Condition(*each) for each in said.items() if rollback], now)

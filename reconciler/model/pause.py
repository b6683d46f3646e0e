"""An app's pause, during which it counts as one without auto-sync.

It is kept in the status, which neither a parent app nor an ApplicationSet compares or rewrites. Only `with_pause`
replaces its conditions, so every other write of the status carries them along.
"""

import msgspec

from reconciler.model.application import AppKey, Application, Automated, Part, command_for
from reconciler.model.conditions import Condition, ConditionType, messages_of, with_conditions

LONGEST_REASON = 500


class Pause(Part, frozen=True):
    by: str = "unknown"
    reason: str = ""
    since: str = ""

    @property
    def headline(self) -> str:
        return f"Auto-sync was paused by {self.by}{f' at {self.since}' * bool(self.since)}: {self.reason.rstrip('.')}."

    def describe(self, app: AppKey) -> str:
        return f"{self.headline} To resume, run `{command_for(app, 'resume')}`."


def pause_of(app: Application) -> Pause | None:
    """One that cannot be read still pauses."""
    for stored in messages_of(app.status, ConditionType.PAUSE):
        try:
            return msgspec.json.decode(stored, type=Pause)
        except msgspec.MsgspecError:
            return Pause(reason="its record cannot be read")
    return None


def with_pause(app: Application, pause: Pause | None, now: float) -> Application:
    conditions = []
    if pause:
        conditions.append(Condition(ConditionType.PAUSE, msgspec.json.encode(pause).decode()))
        conditions.append(Condition(ConditionType.PAUSED, pause.describe(app.key)))
    return with_conditions(app, {ConditionType.PAUSE, ConditionType.PAUSED}, conditions, now)


def pause_notice(app: Application) -> str:
    """Empty unless it is paused."""
    pause = pause_of(app)
    return pause.describe(app.key) if pause else ""


def active_policy(app: Application) -> Automated | None:
    """The auto-sync policy, unless that is off or paused."""
    return None if pause_of(app) else app.spec.automated

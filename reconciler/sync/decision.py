"""What a step decides."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from reconciler.deletion.evidence import Request
from reconciler.sync.actions import Action, Apply, Delete, batch_of
from reconciler.sync.moves import Wait
from reconciler.sync.progress import Progress


class Ending(StrEnum):
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    ERROR = "Error"


@dataclass(frozen=True)
class Decision:
    """If the essentials of `progress` are new, they are saved before any action runs."""

    progress: Progress
    actions: tuple[Action, ...] = ()
    waits: tuple[Wait, ...] = ()
    ending: Ending | None = None
    verdict: str = ""

    @property
    def message(self) -> str:
        if self.verdict:
            return self.verdict
        if not self.waits:
            return f"running {self.progress.stage}"
        more = f" (and for {len(self.waits) - 1} more)" if len(self.waits) > 1 else ""
        return f"waiting for {self.waits[0].reason}{more}"

    @property
    def requests(self) -> list[Request]:
        """The deletions that it needs a verdict on."""
        return [wait.request for wait in self.waits if wait.request]

    @property
    def recheck_at(self) -> float | None:
        return min((wait.until for wait in self.waits if wait.until is not None), default=None)


def proceed(progress: Progress, moves: Iterable[Action | Wait], now: float) -> Decision:
    """Orders the writes, and keeps back those whose turn has not come."""
    wanted: list[Action] = []
    waits: list[Wait] = []
    for move in moves:
        if isinstance(move, Wait):
            waits.append(move)
        else:
            wanted.append(move)
    if any(wait.holds_back_prunes for wait in waits):
        wanted = [action for action in wanted if not isinstance(action, Delete)]
    # A wave's objects are created in kind order, so only once every old hook has made room.
    makes_room = any(isinstance(action, Delete) and action.task is None for action in wanted)
    held = makes_room or any(wait.holds_back_applies for wait in waits)
    actions: list[Action] = []
    troubled: list[Wait] = []
    for action in sorted(wanted, key=batch_of):
        trouble = progress.troubles.get(action.key)
        if trouble and now < trouble.retry_at:
            reason = f"another try to {type(action).__name__.lower()} {action.key}: {trouble.message}"
            troubled.append(Wait(action.key, reason, trouble.retry_at))
            held = held or isinstance(action, Apply)  # later kinds may depend on it
        elif not (held and isinstance(action, Apply)):
            actions.append(action)
    return Decision(progress, tuple(actions), (*troubled, *waits))

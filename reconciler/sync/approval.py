"""What an app is waiting to be allowed to delete, and the approval that allows it."""

from reconciler.model.application import DELETION_APPROVED, Application, listed_key
from reconciler.model.conditions import ConditionType, messages_of, some_of
from reconciler.model.objects import dig
from reconciler.model.times import format_time, parse_time
from reconciler.sync import record


def awaiting_approval(app: Application) -> str:
    """Says what an approval would let go, or "" if nothing waits for one."""
    if held := messages_of(app.status, ConditionType.PRUNE_HELD):
        return held[0]
    deleting = app.deleted_at is not None
    confirmable = [
        listed_key(entry)
        for entry in app.listed_resources
        if entry.get("requiresDeletionConfirmation") and (deleting or entry.get("requiresPruning"))
    ]
    pruning = app.operation_in_progress and dig(app.operation_state, "operation", "sync", "prune")
    if confirmable and (deleting or pruning):
        return f"These are deleted only once that is confirmed: {some_of(confirmable, 30)}"
    return ""


def approved(app: Application, now: float) -> Application:
    """The approval is dated after what it answers, even if this clock trails the controller's."""
    state = record.saved_state(app)
    earlier = (
        state.hold.since if state and state.hold else None,
        parse_time(app.operation_state.get("startedAt")),
        app.deleted_at,
    )
    stamp = format_time(max(now, *(moment or 0 for moment in earlier)))
    if stamp == app.annotations.get(DELETION_APPROVED):
        stamp = format_time((parse_time(stamp) or now) + 1)
    return app.with_metadata(annotations={**app.annotations, DELETION_APPROVED: stamp})

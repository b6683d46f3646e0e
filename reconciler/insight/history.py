"""The revisions that an app has been synced to. Pure."""

from reconciler.insight.results import HistoryEntry
from reconciler.insight.summary import initiator, summarize_sources
from reconciler.model.application import Application, Sources, revisions_within
from reconciler.model.objects import dig
from reconciler.sync import record


def history(app: Application) -> tuple[HistoryEntry, ...]:
    """The newest first."""
    return tuple(
        HistoryEntry(
            entry.get("id", 0),
            summarize_sources(Sources.within(entry), revisions_within(entry)),
            entry.get("deployStartedAt", ""),
            entry.get("deployedAt", ""),
            initiator(entry),
        )
        for entry in reversed(app.status.get("history") or ())
    )


def last_other_entry(app: Application) -> int | None:
    """The ID of the newest entry that is not what was synced last. A sync that failed has no entry of its own."""
    entries = app.status.get("history") or []
    sources, revisions = record.pinned(app)
    if entries and (not revisions or dig(app.operation_state, "operation", "sync", "dryRun")):
        sources, revisions = Sources.within(entries[-1]), revisions_within(entries[-1])
    others = (
        each
        for each in entries[::-1]
        if revisions_within(each) != revisions or not sources.same_as(Sources.within(each))
    )
    return next((each.get("id", 0) for each in others), None)

"""The revisions that an app has been synced to. Pure."""

from reconciler.insight.results import HistoryEntry
from reconciler.insight.summary import initiator, summarize_sources
from reconciler.model.application import Application, Sources, revisions_within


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

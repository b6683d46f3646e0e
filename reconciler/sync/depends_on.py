"""Apps that wait for other apps: the annotation `lockstep/depends-on`.

An automated sync starts only when every app that it names is ready, and those that they name. An app learns only of
apps in namespaces that its project may use: of any other, not even whether it exists.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from reconciler.model.application import AppKey, Application, Sources, revisions_within
from reconciler.model.health import HealthStatus
from reconciler.model.objects import Obj, dig, text
from reconciler.model.repo_urls import repository_of
from reconciler.sync import record
from reconciler.sync.comparison import SYNCED

_LONGEST_CHAIN = 10  # in a message


def is_compared(app: Application) -> bool:
    """Whether its status speaks of its present spec."""
    compared = dig(app.status, "sync", "comparedTo")
    places = (dig(compared, "destination") or {}, dig(app.raw, "spec", "destination") or {})
    theirs, ours = ({name: value for name, value in place.items() if value} for place in places)
    return theirs == ours and Sources.within(compared).same_as(app.sources)


def last_sync_failed(app: Application) -> bool:
    """At the revision that it shows. A failed hook leaves an app Synced and Healthy."""
    app = record.before_dry_run(app)
    has_failed = app.operation_state.get("phase") in ("Failed", "Error")
    is_dry = dig(app.operation_state, "operation", "sync", "dryRun")
    return has_failed and not is_dry and record.pinned(app)[1] == revisions_within(app.status.get("sync"))


def unreadiness(app: Application) -> str:
    """The rest of a sentence on why others cannot build on the app yet, or ""."""
    sync, health = text(app.status, "sync", "status"), text(app.status, "health", "status")
    if app.deleted_at is not None:
        return "is being deleted"
    if app.operation_in_progress or app.requested_operation is not None:
        return "is syncing"
    if not is_compared(app):
        return "has not been compared with its source yet"
    if last_sync_failed(app):
        return "failed its last sync"
    if sync != SYNCED:
        return f"is {sync}"
    return "" if health == HealthStatus.HEALTHY else f"is {health or HealthStatus.UNKNOWN}"


def commits_ahead(other: Application, sources: Sources, revisions: Sequence[str]) -> tuple[str, ...]:
    """Those of the revisions that the other app follows too, and does not show. It may not have fetched them yet."""
    theirs = list(zip(other.sources.items, revisions_within(other.status.get("sync")), strict=False))
    return tuple(
        revision
        for source, revision in zip(sources.items, revisions, strict=False)
        if any(seen != revision and _may_share_branch(source, each) for each, seen in theirs)
    )


def _may_share_branch(first: Obj, second: Obj) -> bool:
    if repository_of(first) != repository_of(second):
        return False
    names = {text(each, "targetRevision").strip().removeprefix("refs/heads/") or "HEAD" for each in (first, second)}
    return first.get("chart") == second.get("chart") and (len(names) == 1 or "HEAD" in names)


@dataclass(frozen=True)
class Graph:
    """The apps, as one app may see them."""

    start: Application
    edges: Callable[[AppKey], Sequence[AppKey]]
    find: Callable[[AppKey], Application | None]
    may_use: Callable[[str], bool]  # a namespace

    def name(self, key: AppKey) -> str:
        return key.name if key.namespace == self.start.key.namespace else str(key)

    def problems(self) -> Iterator[str]:
        """What no sync of another app would mend."""
        for key in self.start.depends_on:
            if not self.may_use(key.namespace):
                yield f"It depends on {key}, in a namespace that its project may not use."
            elif self.find(key) is None:
                yield f"It depends on {self.name(key)}, which does not exist."
        if cycle := self.path_to(self.start.key):
            names = [self.name(key) for key in (self.start.key, *cycle)]
            yield f"Its dependencies form a cycle: {' → '.join(names)}."

    def path_to(self, goal: AppKey) -> list[AppKey]:
        """The shortest chain of dependencies that ends there. Empty if there is none."""
        return self._paths.get(goal, [])

    @cached_property
    def _paths(self) -> dict[AppKey, list[AppKey]]:
        """To every app below this one, the nearest first."""
        paths = {key: [key] for key in self.start.depends_on if self.may_use(key.namespace)}
        waiting = list(paths)
        for key in waiting:
            for following in self.edges(key):
                if following not in paths and self.may_use(following.namespace):
                    paths[following] = [*paths[key], following]
                    waiting.append(following)
        return paths

    def wait(self, is_behind: Callable[[Application], bool]) -> str:
        """What an automated sync has to wait for, down to the app that holds the others up. Empty if nothing."""
        # Not only those that it names: one in the middle stays ready when a commit leaves it alone.
        apps = [app for key in self._paths if (app := self.find(key))]
        behind = [app for app in apps if is_behind(app)]  # all are asked now, and not one after another
        if unready := next((app for app in apps if unreadiness(app)), None):
            return self._way_to(unready) + self._chain(unready, _LONGEST_CHAIN)
        if not behind:
            return ""
        return f"{self._way_to(behind[0])}{self.name(behind[0].key)}, which has not fetched this commit yet"

    def _way_to(self, app: Application) -> str:
        return "".join(f"{self.name(key)}, which depends on " for key in self._paths[app.key][:-1][:_LONGEST_CHAIN])

    def _chain(self, app: Application, room: int) -> str:
        is_waiting = room and not app.operation_in_progress and text(app.status, "sync", "status") != SYNCED
        for key in app.depends_on if is_waiting else ():
            if self.may_use(key.namespace) and (further := self.find(key)) and unreadiness(further):
                return f"{self.name(app.key)}, which waits for {self._chain(further, room - 1)}"
        return f"{self.name(app.key)}, which {unreadiness(app)}"

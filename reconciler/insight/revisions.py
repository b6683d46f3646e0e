"""Which of an app's sources a revision that a user names is meant for."""

from collections.abc import Sequence

from reconciler.model.errors import LockstepError
from reconciler.model.objects import Obj
from reconciler.model.repo_urls import normalize
from reconciler.sources.specs import is_packaged


def git_urls(sources: Sequence[Obj]) -> list[str]:
    return [source.get("repoURL") or "" for source in sources if not is_packaged(source)]


def spread_revision(sources: Sequence[Obj], revision: str) -> tuple[str, ...]:
    """One revision for each source, from what a user typed. An empty one keeps that source's target."""
    if not revision or len(sources) == 1:
        return (revision,) if revision else ()
    if len(listed := revision.split(",")) == len(sources):
        return tuple(each.strip() for each in listed)
    if len(listed) == 1 and len(set(map(normalize, git_urls(sources)))) == 1:
        return tuple("" if is_packaged(source) else revision for source in sources)
    raise LockstepError(
        f"the app has {len(sources)} sources: give a revision for each, with commas between (an empty one stays)"
    )

"""Finds the marks that objects had when they left Git.

One commit may mark an object to stay and the next remove it, with no sync or even no poll in between.
"""

from collections.abc import Awaitable, Callable, Sequence

from reconciler.cluster.direct_reader import DirectReader
from reconciler.controllers.application.evidence import Query
from reconciler.controllers.application.history_search import HistorySearch
from reconciler.controllers.application.verifier import Renders
from reconciler.deletion.authorize import mark_against_pruning, outlives_its_app
from reconciler.deletion.baseline import Baseline, Verification
from reconciler.deletion.evidence import NO_HISTORY, History, Newest
from reconciler.deletion.hold import Cause
from reconciler.deletion.reasons import IN_HISTORY, Code, because
from reconciler.diff.desired import Desired
from reconciler.model.annotations import SyncAnnotations
from reconciler.model.errors import LockstepError, RepositoryUnavailableError
from reconciler.model.objects import ObjectKey
from reconciler.model.options import Options


async def history_of_prunes(
    query: Query, reader: DirectReader, renders: Renders, found: Verification, *, from_tip: bool
) -> History:
    """Of all that has left the render, since one prune may take another object along.

    `from_tip` is for a render that may not be the newest of the app's branch.
    """
    synced, second, before = query.pruning, found.second, found.baseline_render
    if synced is None or found.baseline_doubt or not isinstance(second, Desired) or not isinstance(before, Desired):
        return NO_HISTORY  # then nothing goes without an answer
    sought = _unmarked(query, [synced.desired, second], mark_against_pruning) - query.evidence.held.explained
    if not sought:
        return NO_HISTORY
    search = HistorySearch(reader, renders, found.baseline, sought)
    return await search.for_prunes(synced, before, from_tip=from_tip)


def history_as_held(query: Query) -> History:
    """For a check that reads no Git: what held a cascade still stands for the objects that have left the render."""
    held, desired = query.evidence.held, query.evidence.desired
    left = {live.key for live in query.observed.snapshot.extras(desired)} - held.explained if desired else set()
    taken = (each for entry in held.objects for each in entry.takes if each.key in left)
    return History({}, {each.key: [why for why in each.reasons if why.code in IN_HISTORY] for each in taken})


async def history_of_app(
    query: Query,
    reader: DirectReader,
    renders: Renders,
    load_baseline: Callable[[], Awaitable[Baseline | None]],
    newest: Newest,
) -> History:
    if newest.unavailable or not (sought := _unmarked(query, newest.renders, outlives_its_app)):
        return NO_HISTORY
    search = HistorySearch(reader, renders, await load_baseline(), sought)
    try:
        return await search.for_app_deletion(newest.problem, query.evidence.held.annotations_in_git.keys())
    except LockstepError as error:  # no person could end a wait
        code = Code.NO_RENDER if isinstance(error, RepositoryUnavailableError) else Code.BROKEN_COMMIT
        return History({}, {key: [because(code, error)] for key in sought})


def _unmarked(
    query: Query, renders: Sequence[Desired], is_marked: Callable[[SyncAnnotations, Options], object]
) -> set[ObjectKey]:
    """The app's objects that the renders lack, and that only a mark in Git's history could save."""
    asked = (each.live for each in query.requests if each.cause in (Cause.PRUNE, Cause.APP_DELETION))
    return {
        live.key
        for live in (*query.observed.snapshot.owned(), *asked)
        if live.annotations.ordinary and not live.terminating and not query.evidence.doubts_about_marks(live)
        if not any(render.mentions(live.key) for render in renders)
        if not is_marked(live.annotations, query.evidence.options)
    }

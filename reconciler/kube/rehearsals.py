"""Finds out by dry runs which extras of an object have to go. Only the server knows its defaults and its rules."""

import re
from collections.abc import Awaitable, Sequence
from http import HTTPStatus

from reconciler.diff import normalize
from reconciler.diff.extras import near
from reconciler.diff.paths import Path, value_at, without
from reconciler.kube.errors import ApiError
from reconciler.kube.writes import Writes
from reconciler.model.objects import Obj, mappings

INVALID = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
_MOST_SUSPECTS = 32  # each takes a dry run


async def stale_defaults(writes: Writes, live: Obj, merged: Obj, suspects: Sequence[Path]) -> list[Path]:
    """Those that the server would fill in as they are beside the old values, and otherwise beside the new."""

    async def defaulted_anew(obj: Obj, paths: Sequence[Path]) -> Obj | None:
        try:
            return await writes.as_dry_run().patch(live, without(obj, paths)) if paths else None
        except ApiError as error:
            if error.transient:
                raise
            return None  # one of them is immutable

    # One that has moved in a list is left alone.
    suspects = [path for path in suspects if value_at(live, path) == value_at(merged, path)]
    new = await defaulted_anew(merged, suspects)
    changed = [path for path in suspects if new and value_at(new, path) != value_at(live, path)]
    old = await defaulted_anew(live, changed)
    return [path for path in changed if old and value_at(old, path) == value_at(live, path)]


async def in_the_way(writes: Writes, live: Obj, merged: Obj, extras: Sequence[Path], refusal: ApiError) -> list[Path]:
    """The fewest extras without which the server accepts Git's values, such as a hand edit. Or none."""
    suspects = list(dict.fromkeys(path for field in _refused_fields(refusal) for path in near(field, extras)))
    rehearsal = writes.as_dry_run()

    async def suffice(paths: Sequence[Path]) -> bool:
        return not await _is_invalid(rehearsal.patch(live, without(merged, paths)))

    async def narrowed(path: Path) -> Path:
        """Of a map with several members, one may be enough."""
        value = value_at(merged, path)
        for name in (
            value if isinstance(value, dict) and isinstance(path[-1], str) and 1 < len(value) <= _MOST_SUSPECTS else ()
        ):
            if await suffice([(*path, name)]):
                return await narrowed((*path, name))
        return path

    # If it would pass as a new object, the server forbids the change itself. A lock that someone has set must stay.
    if not 0 < len(suspects) <= _MOST_SUSPECTS or not await _is_invalid(rehearsal.create(normalize(merged))):
        return []
    # Removing all at once can fail for one that is immutable, so one alone is tried first.
    for path in sorted(suspects, key=len, reverse=True):
        if await suffice([path]):
            return [await narrowed(path)]
    if not await suffice(suspects):
        return []
    for path in list(suspects):
        if await suffice(rest := [each for each in suspects if each != path]):
            suspects = rest
    return suspects


def _refused_fields(refusal: ApiError) -> list[str]:
    """For a schema's `oneOf` and the like, the server names the field only in the message."""
    causes = mappings(refusal.details, "causes") if refusal.status == HTTPStatus.UNPROCESSABLE_ENTITY else []
    quoted = (field for cause in causes for field in re.findall(r'"([\w.\[\]-]+)\\?" must', cause.get("message") or ""))
    return [*(cause.get("field") or "" for cause in causes), *quoted]


async def _is_invalid(request: Awaitable[Obj]) -> bool:
    try:
        await request
    except ApiError as error:
        if error.transient:
            raise
        return error.status in INVALID
    return False

"""Follows an app's dependencies to the one that holds it up, as far as the user may read them."""

from reconciler.explain.apps import NAME, NoSuchAppError
from reconciler.explain.children import Child, ReadApp, read_all
from reconciler.model.application import AppKey, Application
from reconciler.model.conditions import ConditionType, messages_of
from reconciler.sync.depends_on import unreadiness

_LONGEST_CHAIN = 10


async def holding_up(app: Application, read: ReadApp) -> Child | None:
    """None if no readable app does, or if the annotation itself is at fault: it names a missing app, or a cycle."""
    chain: tuple[AppKey, ...] = (app.key,)
    while len(chain) <= _LONGEST_CHAIN and messages_of(app.status, ConditionType.DEPENDENCY):
        if any(key in chain for key in app.depends_on):
            return None
        keys = [key for key in app.depends_on if all(map(NAME.fullmatch, key))]
        found = await read_all(keys, read)
        if len(keys) < len(app.depends_on) or any(isinstance(each, NoSuchAppError) for each in found.values()):
            break
        unready = (each for key in keys if isinstance(each := found[key], Application) and unreadiness(each))
        if (following := next(unready, None)) is None:
            break
        app, chain = following, (*chain, following.key)
    return Child(chain, app) if len(chain) > 1 else None

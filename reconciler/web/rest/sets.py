"""The handlers for ApplicationSets. They read past any cache, since a replica watches sets only to reconcile them."""

from http import HTTPStatus

from reconciler.explain.results import Explanation, Preview, Tree
from reconciler.explain.set_summary import summarize_set
from reconciler.explain.sets import list_our_sets
from reconciler.explain.summary import hold_of
from reconciler.kube.errors import suppress_status
from reconciler.model.application_set import ApplicationSet
from reconciler.model.objects import Obj
from reconciler.web.rest import messages
from reconciler.web.rest.acting import perform_on_set
from reconciler.web.rest.backend import Call
from reconciler.web.rest.rights import Right


async def list_sets(call: Call) -> messages.SetList:
    """The ApplicationSets that the user may list or get. There are none if the controller may not list them."""
    found: list[ApplicationSet] = []
    with suppress_status(HTTPStatus.FORBIDDEN):
        found = await list_our_sets(call.client, call.backend.manager.config.namespace, call.backend.settings())
    shown = set(await call.rights.readable([each.command_key for each in found]))
    return messages.SetList(tuple(summarize_set(each) for each in found if each.command_key in shown))


async def get_set(call: Call) -> messages.SetDetail:
    """A set's summary and its hold."""
    appset, backend = await _read(call), call.backend
    sync, approve = [await backend.why_not_act(call.user, right, call.key) for right in (Right.SYNC, Right.APPROVE)]
    return messages.SetDetail(summarize_set(appset), hold_of(appset), messages.SetRefusals(sync, approve))


async def get_set_object(call: Call) -> Obj:
    """The ApplicationSet itself."""
    return (await _read(call)).raw


async def get_set_tree(call: Call) -> Tree:
    """The set's apps with their steps, and the objects of those that need attention."""
    return await call.backend.inspector.set_tree(await _read(call), call.rights)


async def get_set_why(call: Call) -> Explanation:
    """Why the set fails, is held or waits, down to its apps."""
    return await call.backend.inspector.set_why(await _read(call), call.rights)


async def get_set_diff(call: Call) -> Preview:
    """Which apps would come, change and go. With `revision`, it takes the right to sync."""
    revision = await call.revision()
    return await call.backend.inspector.set_diff(await _read(call), call.rights, revision=revision)


async def refresh_set(call: Call, body: messages.RefreshRequest) -> messages.WrittenSet:
    """Requests a run of the generators."""
    return messages.WrittenSet((await perform_on_set(call.client, call.key, body, call.user.name)).raw)


async def approve_set(call: Call, body: messages.ApproveRequest) -> messages.WrittenSet:
    """Lets the held deletions of apps go ahead, or releases the apps from the set."""
    return messages.WrittenSet((await perform_on_set(call.client, call.key, body, call.user.name)).raw)


async def _read(call: Call) -> ApplicationSet:
    return await call.backend.read_set(call.key)

"""Makes requests of apps, and follows them to their end."""

import math
from collections.abc import Awaitable, Callable
from dataclasses import replace
from http import HTTPStatus

import anyio

from queues.tasks import for_each
from reconciler.cli.follower import Follower, TimedOutError
from reconciler.cli.progress import ProgressView
from reconciler.cli.session import Choice, who_am_i
from reconciler.cli.terminal import Terminal, print_error, print_notes
from reconciler.deletion.hold import held_set_of
from reconciler.explain import actions
from reconciler.explain.actions import request_id
from reconciler.explain.apps import read_app, watch_apps
from reconciler.explain.readiness import Goal, failure, hold_notice, is_operating, is_stopped_by_hold, obstacle
from reconciler.explain.timeline import timeline
from reconciler.kube.client import KubeClient
from reconciler.kube.errors import ApiError
from reconciler.model.application import AppKey, Application, command_for
from reconciler.model.errors import LockstepError

_FAILED, _TIMED_OUT = 1, 3
_APPS_AT_ONCE = 32


async def follow_each(
    client: KubeClient, choice: Choice, work: Callable[[KubeClient, Follower], Awaitable[None]], timeout: float
) -> int:
    """Each app is watched before `work` starts, so that no answer is missed. Gives the exit code."""
    deadline = anyio.current_time() + timeout if timeout else math.inf
    keys, out, codes = await choice.keys(client), Terminal(), set()

    async def follow(key: AppKey) -> None:
        try:
            async with watch_apps(client, key.namespace, name=key.name) as watch:
                if not watch.store:
                    await read_app(client, key)  # raises, unless it has come this very moment
                await work(client, Follower(key, watch, out, deadline, f"{key.name}  " * (len(keys) > 1)))
        except LockstepError as error:
            out.write("")
            print_error(str(error))
            codes.add(_TIMED_OUT if isinstance(error, TimedOutError) else _FAILED)

    try:
        await for_each(keys, follow, at_once=_APPS_AT_ONCE)
    except ExceptionGroup as group:
        raise group.exceptions[0] from None  # such as a closed pipe, or a bad flag
    finally:
        out.write("")
    return min(codes, default=0)


async def run_operations(
    client: KubeClient,
    choice: Choice,
    request: Callable[[KubeClient, AppKey, str], Awaitable[Application]],
    detached: bool,
    timeout: float,
) -> int:
    user = await who_am_i(client)

    async def work(client: KubeClient, follower: Follower) -> None:
        asked = await request(client, follower.key, user)
        if detached:
            follower.out.line(f"Asked for a sync of {follower.key.name}.")
        else:
            await _follow_operation(follower, asked)

    return await follow_each(client, choice, work, timeout)


async def _follow_operation(follower: Follower, asked: Application) -> None:
    name, ours, progress = follower.key.name, request_id(asked.requested_operation), ProgressView(follower)
    while True:
        app = await follower.next(asked)
        is_recorded = request_id(app.operation_state.get("operation")) == ours
        if not is_recorded and request_id(app.requested_operation) != ours:
            raise LockstepError(f"the sync of {name} was withdrawn, or another took its place")
        line = timeline(app.replacing(operation=None) if is_recorded else app)
        assert line
        progress.show(line)
        if is_recorded and not app.operation_in_progress:
            break
        if is_recorded and is_stopped_by_hold(app):
            give_up = f"To give up, run `{command_for(app.key, 'terminate')}`."
            raise LockstepError(f"the sync of {name} waits for your answer. {hold_notice(app)} {give_up}")
        follower.tick()
    if line.phase != "Succeeded":
        raise LockstepError(f"the sync of {name} failed: {line.message.rstrip('.')}. {follower.hint}")
    progress.finish(app, line)


async def await_goal(client: KubeClient, follower: Follower, goal: Goal, *, refresh: bool) -> None:
    """Until a refresh has been answered, the status may be about the commit before the one that was just pushed."""
    app, asked = await follower.next(), None
    witnessed = is_operating(app)
    if goal.revision in (source.get("targetRevision") for source in app.sources.items):
        goal = replace(goal, revision="")  # the status has only what that resolves to
    try:
        asked = await actions.refresh(client, follower.key, hard=False) if refresh else None
    except ApiError as error:
        if error.status != HTTPStatus.FORBIDDEN:
            raise
        if not goal.revision:
            print_notes(
                [f"You may not refresh {app.key.name}, so its status may be of an older commit: use --revision."]
            )
    app = await follower.refreshed(asked) if asked else app
    while True:
        witnessed = witnessed or is_operating(app)
        if problem := failure(app, goal, witnessed=witnessed):
            raise LockstepError(f"{app.key.name}: {problem.rstrip('.')}. {follower.hint}")
        if not (lacking := obstacle(app, goal)):
            follower.conclude(app)
            print_notes(filter(None, [held_set_of(app).describe(app.key)]))
            return
        waiting = held_set_of(app).waiting
        follower.report(f"{lacking}; deletions are held" if waiting else lacking)
        follower.tick()
        app = await follower.next()

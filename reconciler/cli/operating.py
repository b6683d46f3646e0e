"""The commands that act on apps, or wait for them."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from reconciler.cli import flags
from reconciler.cli.target import Target
from reconciler.model.errors import LockstepError


def _fitting(reason: str) -> str:
    from reconciler.model.pause import LONGEST_REASON

    encoded = reason.encode(errors="replace")  # an argument need not be UTF-8
    if len(encoded) > LONGEST_REASON:
        raise typer.BadParameter(f"it is longer than {LONGEST_REASON} bytes")
    return encoded.decode()


def sync(
    apps: flags.Apps = None,
    selector: flags.Selector = "",
    prune: flags.Prune = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Validate and report, and change nothing.")] = False,
    resource: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND/NAME", help="Only this object, and no hooks. Can be repeated.", show_default=False),
    ] = None,
    revision: flags.Revision = "",
    async_: flags.Async = False,
    timeout: flags.Timeout = 0,
    namespace: flags.Namespace = "argocd",
    *,
    target: Target,
) -> None:
    """Sync apps, and show the progress.

    Exits with 0 if the sync succeeds, 1 if it fails or a hold stops it, and 3 on a timeout. The sync goes on if this
    command ends.
    """
    from reconciler.cli import follow, progress, session
    from reconciler.explain.rendering import spread_revision
    from reconciler.explain.summary import spec_digest
    from reconciler.model.application import Application, listed_key
    from reconciler.web.rest.messages import SyncRequest

    async def request(follower: follow.Follower) -> Application:
        app = await follower.next()
        revisions = spread_revision(app.sources.items, revision)
        keys = [listed_key(entry) for entry in app.listed_resources if not entry.get("hook")]
        refusal = f"{app.key.name} has no {{}}: if it is new in the source, refresh the app first"
        only = tuple(session.select_objects(keys, resource or (), refusal))
        # A plain sync is of whatever the spec says. These flags were matched to the spec that was read.
        shown = spec_digest(app) if revisions or only else ""
        return await follower.act(SyncRequest(prune, dry_run, revisions, only, shown))

    choice = session.Choice(apps or (), selector, namespace)
    session.run(target, progress.run_operations, choice, request, async_, timeout)


def rollback(
    app: flags.App,
    entry: Annotated[
        int | None, typer.Argument(metavar="ID", help="From `lockstep history`. By default, the last other revision.")
    ] = None,
    prune: flags.Prune = False,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for the pause.", callback=_fitting)] = "",
    async_: flags.Async = False,
    timeout: flags.Timeout = 0,
    namespace: flags.Namespace = "argocd",
    *,
    target: Target,
) -> None:
    """Sync an app to an entry of its history.

    No hooks run. An app with auto-sync is paused, since that would undo the rollback.
    """
    from reconciler.cli import follow, progress, session, terminal
    from reconciler.explain.actions import default_rollback
    from reconciler.explain.summary import spec_digest
    from reconciler.model.application import Application, revisions_within
    from reconciler.model.pause import pause_notice
    from reconciler.web.rest.messages import RollbackRequest

    async def request(follower: follow.Follower) -> Application:
        found = await follower.next()
        chosen = default_rollback(found) if entry is None else {"id": entry}
        shown = spec_digest(found), revisions_within(chosen)
        asked = await follower.act(RollbackRequest(chosen.get("id", 0), prune, *shown, reason))
        terminal.print_notes(filter(None, [pause_notice(asked)]))
        return asked

    choice = session.Choice([app], "", namespace)
    session.run(target, progress.run_operations, choice, request, async_, timeout)


def pause(
    app: flags.App,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why, for whoever finds it paused.", callback=_fitting)],
    namespace: flags.Namespace = "argocd",
    *,
    target: Target,
) -> None:
    """Keep auto-sync and self-heal from starting a sync.

    A running sync goes on, and manual syncs work.
    """
    from reconciler.cli import session, terminal
    from reconciler.model.application import command_for
    from reconciler.web.rest.messages import PauseRequest

    if not reason.strip():
        raise typer.BadParameter("it is empty", param_hint="--reason")
    key, out = session.app_key(app, namespace), terminal.Terminal()
    paused = session.run(target, lambda client: client.act(key, PauseRequest(reason)))
    out.line(f"Paused {key.name}. To resume, run `{command_for(key, 'resume')}`.")
    if paused.operation_in_progress:
        out.line(f"Its running sync goes on. To stop that, run `{command_for(key, 'terminate')}`.")


def resume(app: flags.App, namespace: flags.Namespace = "argocd", *, target: Target) -> None:
    """End an app's pause."""
    from reconciler.cli import session, terminal
    from reconciler.explain.summary import summarize
    from reconciler.web.rest.messages import ResumeRequest

    key = session.app_key(app, namespace)
    if not (shown := summarize(session.run(target, lambda client: client.read(key))).pause):
        raise LockstepError(f"{key.name} is not paused")
    resumed = summarize(session.run(target, lambda client: client.act(key, ResumeRequest(shown))))
    terminal.Terminal().line(f"Resumed {key.name}. {shown.headline}")
    if resumed.auto_sync and resumed.rolled_back:
        terminal.print_notes(["Its source has not changed since the rollback, so auto-sync will undo the rollback."])


def wait(
    apps: flags.Apps = None,
    selector: flags.Selector = "",
    revision: Annotated[
        str, typer.Option(metavar="SHA", help="At this commit, or this version of a chart.", show_default=False)
    ] = "",
    or_later: Annotated[
        bool, typer.Option("--or-later", help="Or at a commit that contains it. Run this in a checkout.")
    ] = False,
    sync: Annotated[bool, typer.Option("--sync", help="Until it is Synced.")] = False,
    health: Annotated[bool, typer.Option("--health", help="Until it is Healthy.")] = False,
    operation: Annotated[
        bool, typer.Option("--operation", help="Until its sync has ended; fail if that does.")
    ] = False,
    no_refresh: Annotated[bool, typer.Option("--no-refresh", help="Do not look for a new revision first.")] = False,
    no_children: flags.NoChildren = False,
    timeout: flags.Timeout = 600,
    namespace: flags.Namespace = "argocd",
    *,
    target: Target,
) -> None:
    """Wait until apps and their child apps are deployed, for a pipeline.

    Without --sync, --health or --operation it waits for all three. Exits with 0 once they hold, 1 if the sync fails
    or a hold stands in the way, and 3 on a timeout.
    """
    import anyio

    from reconciler.cli import follow, session, sets
    from reconciler.cli.waiting import Waiter
    from reconciler.explain.ancestry import Ancestry
    from reconciler.explain.readiness import Goal

    if or_later and not revision:
        raise typer.BadParameter("it needs --revision", param_hint="--or-later")
    ancestry = Ancestry(Path.cwd(), revision) if or_later else None
    if ancestry:
        anyio.run(ancestry.check)
    everything = not (sync or health or operation)
    goal = Goal(sync or everything, health or everything, operation or everything, revision)

    async def work(follower: follow.Follower) -> None:
        await Waiter(follower, goal, not no_refresh, not no_children, ancestry).wait()

    choice = session.Choice(apps or (), selector, namespace)
    members = partial(sets.apps_to_wait_for, refresh=not no_refresh)
    session.run(target, partial(sets.follow_with_sets, must_exist=False), choice, members, work, timeout)


def refresh(
    apps: flags.Apps = None,
    selector: flags.Selector = "",
    hard: Annotated[bool, typer.Option("--hard", help="Also render again, past every cache.")] = False,
    async_: flags.Async = False,
    timeout: flags.Timeout = 120,
    namespace: flags.Namespace = "argocd",
    *,
    target: Target,
) -> None:
    """Have apps look for a new revision now."""
    from reconciler.cli import follow, session, sets
    from reconciler.web.rest.messages import RefreshRequest

    async def work(follower: follow.Follower) -> None:
        asked = await follower.act(RefreshRequest(hard))
        if async_:
            follower.out.line(f"Asked for a refresh of {follower.key.name}.")
        else:
            follower.conclude(await follower.refreshed(asked))

    choice = session.Choice(apps or (), selector, namespace)
    session.run(target, sets.follow_with_sets, choice, partial(sets.refresh_set, wait=not async_), work, timeout)


def terminate(
    app: flags.App,
    async_: flags.Async = False,
    timeout: flags.Timeout = 120,
    namespace: flags.Namespace = "argocd",
    *,
    target: Target,
) -> None:
    """Stop an app's running sync.

    Hooks that still run are deleted. What has been applied stays.
    """
    from reconciler.cli import follow, session
    from reconciler.explain.summary import operation_id
    from reconciler.web.rest.messages import TerminateRequest

    async def work(follower: follow.Follower) -> None:
        name = follower.key.name
        if not (shown := operation_id(await follower.next())):
            raise LockstepError(f"{name} has no operation in progress")
        asked = await follower.act(TerminateRequest(shown))
        if not asked.operation_in_progress:
            follower.out.line(f"Withdrew the sync of {name}, which had not started.")
        elif async_:
            follower.out.line(f"Asked for the sync of {name} to stop.")
        else:
            while (state := (await follower.next(asked)).operation_state).get("phase") == "Terminating":
                follower.report(f"terminating: {state.get('message', '')}")
            follower.out.line(f"Terminated the sync of {name}.")

    session.run(target, follow.follow_each, session.Choice([app], "", namespace), work, timeout)


def approve(
    app: flags.AppOrSet,
    resource: Annotated[
        list[str] | None,
        typer.Option(metavar="KIND/NAME", help="Only this object. Can be repeated.", show_default=False),
    ] = None,
    keep: Annotated[bool, typer.Option("--keep", help="Delete nothing, and release the objects from the app.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show what is held.")] = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask. A script is never asked.")] = False,
    namespace: flags.Namespace = "argocd",
    *,
    target: Target,
) -> None:
    """Let held deletions go ahead, or keep the objects."""
    from reconciler.cli import session, terminal, views
    from reconciler.deletion.hold import held_set_of
    from reconciler.explain import summary
    from reconciler.model.application import Application
    from reconciler.model.application_set import ApplicationSet, names_set
    from reconciler.web.rest.messages import ApproveRequest

    key, out = session.subject_key(app, namespace), terminal.Terminal()
    found: Application | ApplicationSet
    if is_set := names_set(key):
        found = session.run(target, lambda client: client.read_set(key))
    else:
        found = session.run(target, lambda client: client.read(key))
    if not (hold := summary.hold_of(found)):
        raise LockstepError(f"{key.name} has no deletion that waits for approval")
    held = [each.ref.key for each in hold.deletions]
    only = list(session.select_objects(held, resource or (), f"{key.name} holds no deletion of {{}}"))
    views.show_hold(out, hold, [each for each in hold.deletions if not only or each.ref in only], keep=keep)
    if dry_run:
        return
    question = f"Keep them, and release them from the {'set' if is_set else 'app'}?" if keep else "Delete them?"
    if not yes and sys.stdin.isatty() and not typer.confirm(question, err=True):
        raise LockstepError("nothing was approved")

    answer = ApproveRequest(held_set_of(found).describe(key), tuple(only), keep, summary.spec_digest(found))
    if is_set:
        session.run(target, lambda client: client.act_on_set(key, answer))
    else:
        session.run(target, lambda client: client.act(key, answer))
    if keep:
        out.line(f"Nothing is deleted: {key.name} will no longer manage these objects.")
    else:
        out.line(f"Approved the deletions of {key.name}.")
    if left := len(held) - len(set(only) or held) + hold.unlisted:
        out.line(f"{left} more {'is' if left == 1 else 'are'} still held.")

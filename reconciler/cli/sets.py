"""The work of `get`, `refresh` and `wait` on an ApplicationSet. Sets are polled, which takes no right but `get`."""

import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

import anyio
import typer

from queues.tasks import background_tasks
from reconciler.cli.client import AppClient, AppInspector
from reconciler.cli.follow import FAILED, TIMED_OUT, Follower, follow_each
from reconciler.cli.session import Choice, subject_key
from reconciler.cli.terminal import Terminal, print_error, print_notes
from reconciler.cli.views import show_set, show_tree
from reconciler.explain.apps import NoSuchAppError
from reconciler.explain.pods import counted
from reconciler.explain.results import Node, SetSummary
from reconciler.explain.set_summary import is_member, places_in, summarize_set
from reconciler.explain.set_why import UNREPORTED
from reconciler.kube.errors import suppress_status
from reconciler.model.application import AppKey, Part, command_for
from reconciler.model.application_set import ApplicationSet, names_set
from reconciler.model.errors import LockstepError
from reconciler.model.objects import mappings, text
from reconciler.web.rest.messages import RefreshRequest

_POLL = 0.25
_CHECK_EVERY = 1
_REREAD_EVERY = 3


class _Report(Part, frozen=True):
    application_set: SetSummary
    resources: tuple[Node, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class SetReporter:
    output: str
    watch: bool

    async def show(self, client: AppClient, inspector: AppInspector, appset: ApplicationSet) -> None:
        out, shown = Terminal(), None
        while True:
            tree, summary = await inspector.set_tree(appset), summarize_set(appset)
            notes = [f"No controller has reported on it yet. {UNREPORTED}"] * (summary.state == "Unknown")
            if (report := _Report(summary, tree.nodes, (*notes, *tree.notes))) != shown:
                if self.watch:
                    out.separate(self.output, is_first=shown is None)
                self._print(out, shown := report)
            if not self.watch:
                return
            await anyio.sleep(_REREAD_EVERY)
            appset = await client.read_set(appset.command_key)

    def _print(self, out: Terminal, report: _Report) -> None:
        if self.output in ("json", "yaml"):
            return out.data(report, self.output)
        if self.output == "name":
            out.table([node.ref.name] for node in report.resources)
        else:
            show_set(out, report.application_set)
            if report.resources:
                out.line()
                show_tree(out, report.resources, report.application_set.namespace, wide=self.output == "wide")
        return print_notes(report.notes)


Prepare = Callable[[AppClient, AppKey], Awaitable[list[AppKey]]]


async def follow_with_sets(
    client: AppClient,
    choice: Choice,
    prepare: Prepare,
    work: Callable[[Follower], Awaitable[None]],
    timeout: float,
    must_exist: bool = True,
) -> None:
    """As `follow_each`. Each set comes first, and stands for the apps that `prepare` returns."""
    deadline, apps = anyio.current_time() + timeout if timeout else math.inf, dict[AppKey, list[AppKey]]()
    named = [subject_key(name, choice.namespace) for name in choice.names]
    if not any(map(names_set, named)):
        await follow_each(client, choice, work, timeout, must_exist)
        return
    for key in named:
        with anyio.CancelScope(deadline=deadline):
            apps[key] = await prepare(client, key) if names_set(key) else [key]
        if key not in apps:
            print_error(f"timed out on {key.name}: no controller has answered. `{command_for(key, 'why')}` says more")
            raise typer.Exit(TIMED_OUT)

    async def unless_dropped(follower: Follower) -> None:
        """A set removes an app only some time after the generation that lacks it."""
        try:
            if follower.key in named or follower.watch.has_news:
                await work(follower)
        except LockstepError:
            if follower.key in named or not await _is_leaving(client, follower.key):
                raise
            follower.say(f"{follower.key.name} is being removed from its set.")

    every = _Keys(choice.names, "", choice.namespace, [app for each in apps.values() for app in each])
    async with background_tasks() as tasks:
        with anyio.CancelScope() as following:
            for key in filter(names_set, apps):
                if apps[key]:
                    tasks.start_soon(_stop_at_problem, client, key, following)
            await follow_each(client, every, unless_dropped, max(_POLL, deadline - anyio.current_time()), must_exist)
    if following.cancelled_caught:
        raise typer.Exit(FAILED)


async def _stop_at_problem(client: AppClient, key: AppKey, following: anyio.CancelScope) -> None:
    problem = ""
    while not problem:
        await anyio.sleep(_CHECK_EVERY)
        with suppress(LockstepError):  # the apps' watches tell of an outage
            problem = _problem_of(await client.read_set(key))
    print_error(problem)
    following.cancel()


async def _is_leaving(client: AppClient, key: AppKey) -> bool:
    with suppress(NoSuchAppError), suppress_status(HTTPStatus.NOT_FOUND):
        return (await client.read(key)).deleted_at is not None
    return True


def _problem_of(appset: ApplicationSet) -> str:
    key, summary = appset.command_key, summarize_set(appset)
    problem = summary.error or summary.awaiting_approval or "it is being deleted" * summary.deleting
    return problem and f"{key.name}: {problem.rstrip('.')}. `{command_for(key, 'why')}` says more"


@dataclass(frozen=True)
class _Keys(Choice):
    found: list[AppKey]

    async def keys(self, client: AppClient) -> list[AppKey]:
        return list(dict.fromkeys(self.found))


async def _answered(client: AppClient, key: AppKey) -> ApplicationSet:
    while (appset := await client.read_set(key)).refresh_request or not appset.status:
        await anyio.sleep(_POLL)
    return appset


async def refresh_set(client: AppClient, key: AppKey, *, wait: bool) -> list[AppKey]:
    await client.act_on_set(key, RefreshRequest())
    if not wait:
        Terminal().line(f"Asked for a refresh of {key.name}.")
        return []
    summary = summarize_set(await _answered(client, key))
    Terminal().line(f"{key.name} has {counted(summary.apps, 'app')}, and its state is {summary.state}.")
    print_notes(filter(None, (summary.error, summary.awaiting_approval)))
    return []


async def apps_to_wait_for(client: AppClient, key: AppKey, *, refresh: bool) -> list[AppKey]:
    """Once it has been generated anew, so that an app which the last commit brings is among them."""
    if refresh:
        with suppress_status(HTTPStatus.FORBIDDEN):
            await client.act_on_set(key, RefreshRequest())
            refresh = False
    if refresh:
        print_notes([f"You may not refresh {key.name}, so it may lack the apps of the newest commit."])
    appset = await _answered(client, key)
    if problem := _problem_of(appset):
        raise LockstepError(problem)
    places = places_in(appset)
    apps = {app.key.name: app async for app in client.list(key.namespace, "")}
    leaving = {name for name, app in apps.items() if app.deleted_at is not None}
    names = {name for name, app in apps.items() if is_member(app, appset)}
    names |= {text(each, "name") for each in mappings(appset.status, "resources")}
    if not names:
        Terminal().line(f"{key.name} has no apps.")
    return [AppKey(key.namespace, name) for name in sorted(names - leaving, key=lambda n: (places.get(n, (0,))[0], n))]

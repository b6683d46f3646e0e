"""What `get`, `why` and `diff` need beyond the Application."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import TypeVar

import anyio
import msgspec

from reconciler.cli import session
from reconciler.cli.client import AppClient, AppInspector, LocalOptions
from reconciler.cli.target import Target
from reconciler.cli.terminal import Terminal, print_notes
from reconciler.cli.views import show_app, show_events, show_tree
from reconciler.explain.results import AppSummary, Event, Events, Node, Timeline
from reconciler.explain.summary import summarize
from reconciler.explain.timeline import timeline
from reconciler.kube.errors import ApiError, KubeError
from reconciler.model.application import AppKey, Application, Part
from reconciler.model.application_set import ApplicationSet
from reconciler.model.errors import LockstepError

T = TypeVar("T")
S = TypeVar("S", bound=Application | ApplicationSet)

_REREAD_EVERY = 3  # a Pod can change without a trace in the app's status


@dataclass(frozen=True)
class Inspection:
    target: Target
    options: LocalOptions

    def __post_init__(self) -> None:
        self.target.refuse_with_server(**vars(self.options))

    def run(self, key: AppKey, work: Callable[[AppClient, AppInspector, Application], Awaitable[T]]) -> T:
        return self._run(lambda client: client.read(key), work)

    def run_on_set(self, key: AppKey, work: Callable[[AppClient, AppInspector, ApplicationSet], Awaitable[T]]) -> T:
        return self._run(lambda client: client.read_set(key), work)

    def _run(
        self, read: Callable[[AppClient], Awaitable[S]], work: Callable[[AppClient, AppInspector, S], Awaitable[T]]
    ) -> T:
        async def inspect(client: AppClient) -> T:
            app = await read(client)
            async with client.inspect(app, self.options) as inspector:
                return await work(client, inspector, app)

        return session.run(self.target, inspect)


class _Report(Part, frozen=True, omit_defaults=True):
    app: AppSummary
    operation: Timeline | None
    resources: tuple[Node, ...]
    notes: tuple[str, ...]
    events: tuple[Event, ...] | None = None


@dataclass
class Reporter:
    """The work of `lockstep get`."""

    output: str
    with_events: bool
    _out: Terminal = field(default_factory=Terminal)

    async def show(self, _: AppClient, inspector: AppInspector, app: Application) -> None:
        self._print(await self._report(inspector, app))

    async def follow(self, client: AppClient, inspector: AppInspector, app: Application) -> None:
        shown: _Report | None = None
        async with client.watch(app.key.namespace, name=app.key.name) as watch:
            while True:
                try:
                    report = await self._report(inspector, app)
                except KubeError as error:
                    if isinstance(error, ApiError) and error.status == HTTPStatus.NOT_FOUND:  # ahead of the watch
                        raise LockstepError(f"{app.key.name} has been deleted") from None
                    if not (shown and error.transient):
                        raise
                    report = msgspec.structs.replace(shown, notes=(f"This is out of date: {error}",))
                if report != shown:
                    self._out.separate(self.output, is_first=shown is None)
                    self._print(shown := report)
                with anyio.move_on_after(_REREAD_EVERY):
                    _, latest = [await watch.next(), *watch.drain()][-1]
                    if latest is None:
                        raise LockstepError(f"{app.key.name} has been deleted")
                    app = latest

    async def _report(self, inspector: AppInspector, app: Application) -> _Report:
        tree = await inspector.tree(app)
        found = await inspector.events(app) if self.with_events else Events(())
        notes = tuple(dict.fromkeys((*tree.notes, *found.notes)))
        return _Report(summarize(app), timeline(app), tree.nodes, notes, found.events if self.with_events else None)

    def _print(self, report: _Report) -> None:
        out = self._out
        if self.output in ("json", "yaml"):
            out.data(report, self.output)
            return
        if self.output == "name":
            out.table([f"{node.ref.key.group_kind}/".lower() + node.ref.name] for node in report.resources)
        else:
            show_app(out, report.app, report.operation)
            if report.resources:
                out.line()
                show_tree(out, report.resources, report.app.destination_namespace, wide=self.output == "wide")
            if report.events:
                out.line()
                show_events(out, report.events)
        print_notes(report.notes)

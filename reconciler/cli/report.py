"""The work of `lockstep get`."""

from dataclasses import dataclass, field

import anyio

from reconciler.cli.session import print_data
from reconciler.cli.terminal import Terminal, print_notes
from reconciler.cli.views import show_app, show_events, show_tree
from reconciler.explain.apps import watch_apps
from reconciler.explain.inspector import Inspector
from reconciler.explain.results import AppSummary, Event, Events, Node, Timeline
from reconciler.explain.summary import summarize
from reconciler.explain.timeline import timeline
from reconciler.kube.client import KubeClient
from reconciler.model.application import Application, Part
from reconciler.model.errors import LockstepError

_REREAD_EVERY = 3  # a Pod can change without a trace in the app's status


class _Report(Part, frozen=True, omit_defaults=True):
    app: AppSummary
    operation: Timeline | None
    resources: tuple[Node, ...]
    notes: tuple[str, ...]
    events: tuple[Event, ...] | None = None


@dataclass
class Reporter:
    inspector: Inspector
    output: str
    with_events: bool
    _out: Terminal = field(default_factory=Terminal)

    async def show(self, app: Application) -> None:
        self._print(await self._report(app))

    async def follow(self, client: KubeClient, app: Application) -> None:
        shown = None
        async with watch_apps(client, app.key.namespace, name=app.key.name) as watch:
            while True:
                if (report := await self._report(app)) != shown:
                    if self.output == "yaml":
                        self._out.write("---\n")
                    elif self.output != "json" and (shown or self._out.interactive):
                        self._out.clear()
                    self._print(shown := report)
                with anyio.move_on_after(_REREAD_EVERY):
                    _, latest = [await watch.next(), *watch.drain()][-1]
                    if latest is None:
                        raise LockstepError(f"{app.key.name} has been deleted")
                    app = latest

    async def _report(self, app: Application) -> _Report:
        tree = await self.inspector.tree(app)
        found = await self.inspector.events(app) if self.with_events else Events(())
        notes = tuple(dict.fromkeys((*tree.notes, *found.notes)))
        return _Report(summarize(app), timeline(app), tree.nodes, notes, found.events if self.with_events else None)

    def _print(self, report: _Report) -> None:
        out = self._out
        if self.output in ("json", "yaml"):
            print_data(out, report, self.output)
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

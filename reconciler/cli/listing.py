"""The work of `lockstep list`."""

import sys
from dataclasses import dataclass, field

from reconciler.cli.client import AppClient
from reconciler.cli.terminal import Span, Terminal, status
from reconciler.cli.views import list_heading, list_row, show_sets
from reconciler.explain.results import AppSummary, SetSummary
from reconciler.explain.summary import summarize
from reconciler.model.application import AppKey
from reconciler.model.application_set import PREFIX
from reconciler.model.label_query import parse_selector


@dataclass
class Listing:
    namespace: str  # empty for all
    selector: str
    project: str
    output: str
    _out: Terminal = field(default_factory=Terminal)
    _widths: list[int] = field(default_factory=list)
    _has_sets: bool = False  # whether the table has that column

    async def show(self, client: AppClient) -> None:
        apps = [summarize(app) async for app in client.list(self.namespace, self.selector)]
        apps = sorted(filter(self._is_wanted, apps), key=lambda app: (app.namespace, app.name))
        if self.output in ("json", "yaml"):
            self._out.data(apps, self.output)
            return
        sets = await self._sets(client, apps) if self.output != "name" else []
        self._print(apps)
        if sets:
            self._out.write("\n" * bool(apps))
            show_sets(self._out, sets, namespaces=not self.namespace)
        elif not apps:
            where = f" in the namespace {self.namespace}. -A looks in all." if self.namespace else "."
            Terminal(sys.stderr).line(f"No apps found{where}")

    async def show_sets(self, client: AppClient) -> None:
        sets = await self._sets(client, [])
        if self.output in ("json", "yaml"):
            self._out.data(sets, self.output)
        elif self.output == "name":
            self._out.table([f"{each.namespace}/" * (not self.namespace) + PREFIX + each.name] for each in sets)
        elif sets:
            show_sets(self._out, sets, namespaces=not self.namespace)
        else:
            Terminal(sys.stderr).line("No ApplicationSets found.")

    async def _sets(self, client: AppClient, apps: list[AppSummary]) -> list[SetSummary]:
        """Those that the filters select, and those of these apps."""
        owners, selector = {(app.namespace, app.application_set) for app in apps}, parse_selector(self.selector)
        return [
            each
            for each in await client.list_sets(self.namespace)
            if (each.namespace, each.name) in owners or (self._is_wanted(each) and selector.matches(each.labels))
        ]

    async def follow(self, client: AppClient) -> None:
        shown: dict[AppKey, AppSummary] = {}
        async with client.watch(self.namespace, labels=self.selector) as watch:
            changes = sorted(watch.drain(), key=lambda change: change[0])
            while True:
                news = []
                for key, app in changes:
                    before = shown.pop(key, None)
                    if app and self._is_wanted(summary := summarize(app)):
                        shown[key] = summary
                        news += [summary] if before is None or self._form(before) != self._form(summary) else []
                    elif before and self.output in ("", "wide"):
                        self._out.table([[*self._row(before)[:-1], status("Gone")]], self._widths)
                self._print(news)
                changes = [await watch.next()]

    def _is_wanted(self, app: AppSummary | SetSummary) -> bool:
        return self.project in ("", app.project)

    def _form(self, app: AppSummary) -> object:
        """A change that the output would not show is not worth a line."""
        return app if self.output in ("json", "yaml") else self._row(app)

    def _row(self, app: AppSummary) -> list[Span]:
        if self.output == "name":
            return [app.name if self.namespace else f"{app.namespace}/{app.name}"]
        return list_row(app, wide=self.output == "wide", namespaces=not self.namespace, sets=self._has_sets)

    def _print(self, apps: list[AppSummary]) -> None:
        if self.output in ("json", "yaml"):
            for app in apps:
                self._out.write("---\n" * (self.output == "yaml"))
                self._out.data(app, self.output)
        elif apps:
            has_heading = not self._widths and self.output != "name"
            self._has_sets |= has_heading and any(app.application_set for app in apps)
            head = [
                list_heading(wide=self.output == "wide", namespaces=not self.namespace, sets=self._has_sets)
            ] * has_heading
            self._out.table([*head, *map(self._row, apps)], self._widths)

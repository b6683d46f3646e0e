"""Answers questions about an app from its status and from direct reads."""

import time
from collections.abc import Callable, Collection, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import anyio
from msgspec.structs import replace

from queues.tasks import for_each
from reconciler.cluster.applications import Applications
from reconciler.cluster.direct_reader import DirectReader
from reconciler.cluster.health import HealthChecker
from reconciler.explain.apps import NoSuchAppError, read_app
from reconciler.explain.children import (
    Child,
    ReadApp,
    Rights,
    app_key_of,
    deploys_here,
    descendants,
    most_urgent,
    not_followed,
    state_of,
)
from reconciler.explain.depends_on import holding_up
from reconciler.explain.events import newest_first, read_events, read_tree_events
from reconciler.explain.log_query import LogQuery
from reconciler.explain.logs import LogReader, choose, hooks_of, last_lines
from reconciler.explain.pull_requests import Previews
from reconciler.explain.readers import Readers
from reconciler.explain.rendering import (
    open_rendering,
)
from reconciler.explain.results import (
    Emit,
    Events,
    Explanation,
    Finding,
    History,
    LogLines,
    Node,
    ObjectDiff,
    Preview,
    Tree,
)
from reconciler.explain.set_preview import Fleet
from reconciler.explain.set_summary import set_key_of
from reconciler.explain.set_why import origin_note, step_wait
from reconciler.explain.sets import read_set
from reconciler.explain.summary import history
from reconciler.explain.tree import TreeNode, listed_nodes, node_of, read_tree
from reconciler.explain.user_settings import KnownSettings, Machine
from reconciler.explain.why import Diagnosis, Waits, about_child, objects_to_inspect
from reconciler.generators.http import Http
from reconciler.kube.client import KubeClient
from reconciler.model.application import AppKey, Application, Sources, command_for, revisions_within
from reconciler.model.application_set import ApplicationSet
from reconciler.model.conditions import some_of
from reconciler.model.errors import LockstepError
from reconciler.model.objects import APPLICATION, POD, ObjectKey, dig
from reconciler.settings import Settings
from reconciler.sources.renderer import Renderer
from reconciler.sources.specs import is_packaged
from reconciler.sync import record
from reconciler.sync.comparison import OUT_OF_SYNC

_RENDER_TIMEOUT = 30  # how long an explanation waits for the render that names the changed fields
_SUBJECTS_TIMEOUT = 5
MOST_CHILDREN = 5  # how many child apps one answer looks into


@dataclass
class _Objects:
    """What could be learnt about an app's objects. Without a reader, that is only what its status says."""

    nodes: list[TreeNode]
    known: KnownSettings | None = None
    reader: DirectReader | None = None
    problems: list[str] = field(default_factory=list)
    hidden: set[ObjectKey] = field(default_factory=set)  # child apps of which the user may see only the parent's entry

    @property
    def readable(self) -> list[TreeNode]:
        return [node for node in self.nodes if node.key not in self.hidden]

    @property
    def notes(self) -> list[str]:
        return [*self.problems, *(self.reader.notes if self.reader else ())]


class Inspector:
    """One serves any number of apps and concurrent calls. `diff` and logs raise LockstepError: the rest add notes.

    Without `settings`, it reads them with the client's rights. Without `renderer`, it renders on this `machine`.
    With `settings`, the client is the controller's, and child apps are shown only as far as `rights` allow.
    """

    def __init__(
        self,
        client: KubeClient,
        control_namespace: str,
        *,
        settings: Callable[[], Settings] | None = None,
        renderer: Renderer | None = None,
        health: HealthChecker | None = None,
        machine: Machine | None = None,
        applications: Applications | None = None,
        http: Http | None = None,
    ) -> None:
        self.client = client
        self._renderer = renderer
        self._health = health or HealthChecker()
        self._own_health = None if health else self._health
        self._opened = AsyncExitStack()
        self._readers = Readers(client, control_namespace, settings, machine or Machine(), self._own_health)
        self._opened.push_async_callback(self._readers.aclose)
        self._fleet = Fleet(client, applications)
        self._previews = Previews(self._readers, renderer, self._fleet, http or self._opened.push_async_exit(Http()))

    async def __aenter__(self) -> Self:
        if self._own_health:
            await self._opened.enter_async_context(self._own_health)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        await self._opened.aclose()

    async def tree(self, app: Application, rights: Rights | None = None, *, with_set: bool = True) -> Tree:
        """Below a child app are its own children and, if it needs attention, its objects."""
        children = await descendants(app, self._reading(rights))
        opened = {app.key, *(each.key for each in most_urgent(children)[:MOST_CHILDREN])}
        notes = _unread(children)

        async def nodes_of(app: Application) -> tuple[Node, ...]:
            if app.key in opened:
                # Argo CD keeps the health of objects out of the status, so if it wrote last, it is assessed here.
                elsewhere = app.status.get("resourceHealthSource") == "appTree"
                objects = await self._objects(app, children, {node.key for node in listed_nodes(app) if elsewhere})
            else:
                objects = _Objects([node for node in listed_nodes(app) if app_key_of(node.key)])
            notes.extend((*objects.notes, *not_followed(app)))
            return tuple([await with_child(app, await node_of(node, self._health)) for node in objects.nodes])

        async def with_child(parent: Application, node: Node) -> Node:
            key = app_key_of(node.ref.key)
            child = children.get(key) if key and key != parent.key and deploys_here(parent) else None
            if child is None or not isinstance(child.app, Application):
                return node
            below = await nodes_of(child.app) if child.chain[-2] == parent.key else ()
            return replace(node, app=state_of(child.app), children=below)

        nodes = await nodes_of(app)
        notes += await self._origin(app, rights) if with_set else ()
        return Tree(nodes, tuple(dict.fromkeys(notes)))

    async def events(self, app: Application, rights: Rights | None = None) -> Events:
        objects = await self._objects(app, await descendants(app, self._reading(rights)), ())
        found = [await read_events(self.client, {ObjectKey(*APPLICATION, *app.key): app.uid})]
        if objects.reader:
            found.append(await read_tree_events(objects.reader, objects.readable))
        notes = (*objects.notes, *(note for each in found for note in each.notes))
        return newest_first((event for each in found for event in each.events), notes)

    async def history(self, app: Application) -> History:
        """With the subjects of those commits that can be had in time."""
        stored, subjects = app.status.get("history") or [], dict[tuple[int, int], str]()
        commits = [
            ((age, index), source, revision)
            for age, entry in enumerate(reversed(stored))
            for index, (source, revision) in enumerate(
                zip(Sources.within(entry).items, revisions_within(entry), strict=False)
            )
            if not is_packaged(source)
        ]
        with anyio.move_on_after(_SUBJECTS_TIMEOUT), suppress(LockstepError):
            if commits:
                known = await self._readers.known_settings(app)
                context = self._readers.context(app, known)
                async with open_rendering(self._renderer, known) as rendering:
                    for place, source, revision in commits:
                        with suppress(LockstepError):
                            context.check_sources(Sources((source,)))  # the project may no longer permit it
                            subjects[place] = await rendering.renderer.subject(source, app.project, revision)
        return History(
            tuple(
                replace(entry, subjects=tuple(subjects.get((age, index), "") for index in range(len(entry.sources))))
                for age, entry in enumerate(history(app))
            )
        )

    async def why(self, app: Application, rights: Rights | None = None, *, with_set: bool = True) -> Explanation:
        children = await descendants(app, self._reading(rights))
        unwell = most_urgent(children)
        own = await self._why(app, children, rights, len(unwell))
        findings, notes = list(own.findings), [*own.notes, *_unread(children)]
        notes += await self._origin(app, rights) if with_set else ()
        holder = await holding_up(app, self._reading(rights))
        if holder and isinstance(holder.app, Application) and holder.app not in unwell:
            findings += about_child(holder.chain, await self._why(holder.app, {}, rights, 0))
        explained: dict[AppKey, Explanation] = {}

        async def explain(child: Application) -> None:
            explained[child.key] = await self._why(child, children, rights, 0)

        await for_each(unwell[:MOST_CHILDREN], explain, at_once=MOST_CHILDREN)
        for child in unwell[:MOST_CHILDREN]:
            findings += about_child(children[child.key].chain, explained[child.key])
            notes += (f"{child.key.name}: {note}" for note in explained[child.key].notes if note not in own.notes)
        if rest := [child.key.name for child in unwell[MOST_CHILDREN:]]:
            step = f"`{command_for(app.key, 'get')}` lists them all."
            findings.append(Finding("info", f"More child apps need attention: {some_of(rest)}.", next_step=step))
        return Explanation(own.headline, tuple(findings), tuple(notes))

    async def _why(
        self, app: Application, children: Mapping[AppKey, Child], rights: Rights | None, unwell: int
    ) -> Explanation:
        last, app = app.operation_state, record.before_dry_run(app)
        keys = objects_to_inspect(app)
        objects = await self._objects(app, children, keys)
        events, diffs, window = Events(()), {}, None
        if objects.reader:
            events = await read_tree_events(objects.reader, [node for node in objects.readable if node.key in keys])
            window = objects.reader.context.window_block(manual=False, now=time.time())
        notes = [*objects.notes, *events.notes, *not_followed(app)]
        if last != app.operation_state and last.get("phase") != "Succeeded":
            notes.append(f"A later dry run failed too: {last.get('message', '')}")
        is_idle = not app.operation_in_progress and app.deleted_at is None
        if objects.reader and objects.known and is_idle and dig(app.status, "sync", "status") == OUT_OF_SYNC:
            diffs = await self._differences(app, objects.known, objects.reader, rights, notes)
        nodes = {node.key: node for node in objects.nodes}
        logs = await self._failed_hooks(app, rights, notes) if objects.reader else ()
        holder, appset = await holding_up(app, self._reading(rights)), await self._set_of(app, rights)
        step = step_wait(app.key, appset) if appset else ""
        waits = Waits(window.message if window else "", step, holder.chain[-1] if holder else None)
        return Diagnosis(app, nodes, events.events, diffs, waits, unwell, logs).explain(list(dict.fromkeys(notes)))

    async def _set_of(self, app: Application, rights: Rights | None) -> ApplicationSet | None:
        """None too if the user may not read it."""
        with suppress(LockstepError):
            if (key := set_key_of(app)) and (rights or not self._readers.as_controller):
                return await (rights.read_set(key) if rights else read_set(self.client, key))
        return None

    async def _origin(self, app: Application, rights: Rights | None) -> list[str]:
        """For a generated app, a note that names its set."""
        if (key := set_key_of(app)) is None:
            return []
        with suppress(LockstepError):
            if appset := await self._set_of(app, rights):
                return [origin_note(key, appset, (await self._readers.known_settings(app)).settings.params)]
        return [origin_note(key, None, {})]

    async def _failed_hooks(self, app: Application, rights: Rights | None, notes: list[str]) -> tuple[LogLines, ...]:
        failed = {step.ref.key for step in hooks_of(app) if step.state == "Failed"}
        if not failed or not (await rights.may_read_logs(app.key) if rights else not self._readers.as_controller):
            return ()
        try:
            reader, hooks = await self._with_pods(app, only=failed)
        except LockstepError as error:
            notes.append(f"Cannot read the logs of failed hooks: {error}")
            return ()
        notes += reader.notes
        return () if reader.notes else await last_lines(reader.client, hooks, notes)

    async def logs(self, app: Application, query: LogQuery, emit: Emit) -> None:
        reader = await self.find_logs(app, query)
        await emit(reader.start)
        await reader.read(emit)

    async def find_logs(self, app: Application, query: LogQuery) -> LogReader:
        """Among the app's own Pods: those of a child app take the right to that app."""
        reader, roots = await self._with_pods(app)
        try:
            return LogReader(reader.client, choose(app, roots, query, reader.notes), query)
        except LockstepError:
            if reader.notes:  # what could not be read must not pass for gone
                raise LockstepError("\n".join(["cannot find the Pods", *reader.notes])) from None
            raise

    async def check_logs(self, app: Application, reader: LogReader) -> None:
        """Raises once the project no longer permits the Pods that are being read."""
        context = self._readers.context(app, await self._readers.known_settings(app))
        if any(context.hides(ObjectKey(*POD, each.namespace, each.pod)) for each in reader.start.containers):
            raise LockstepError(f"the project {app.project} no longer permits these Pods")

    async def _with_pods(
        self, app: Application, only: Collection[ObjectKey] | None = None
    ) -> tuple[DirectReader, list[TreeNode]]:
        reader = await self._readers.reader(app, await self._readers.known_settings(app))
        nodes = [*(TreeNode(step.ref.key) for step in hooks_of(app)), *listed_nodes(app)]
        wanted = {node.key: node for node in nodes if only is None or node.key in only}
        roots = [node for key, node in wanted.items() if not reader.context.hides(key) and not app_key_of(key)]
        await read_tree(reader, roots, ())
        return reader, roots

    async def diff(
        self,
        app: Application,
        rights: Rights | None = None,
        *,
        revision: str = "",
        local: Path | None = None,
        children: bool = True,
    ) -> Preview:
        return await self._previews.diff(app, rights, revision=revision, local=local, children=children)

    async def _differences(
        self, app: Application, known: KnownSettings, reader: DirectReader, rights: Rights | None, notes: list[str]
    ) -> dict[ObjectKey, ObjectDiff]:
        """At the revision that the status speaks of."""
        problem = "rendering the app takes too long"
        with anyio.move_on_after(_RENDER_TIMEOUT):
            try:
                reader.context.check_sources(app.sources)
                async with open_rendering(self._renderer, known) as rendering:
                    revisions = revisions_within(app.status.get("sync"))
                    render = await rendering.resolved(reader.request_for(app.sources), revisions)
                    preview, _ = await self._previews.preview(known, reader, rendering, render, rights)
            except LockstepError as error:
                problem = str(error)
            else:
                notes += preview.errors
                return {diff.ref.key: diff for diff in preview.objects}
        notes.append(f"Cannot tell which fields differ: {problem}")
        return {}

    def _reading(self, rights: Rights | None) -> ReadApp:
        async def read(key: AppKey) -> Application:
            if self._readers.as_controller:
                raise LockstepError("your rights are not known")
            return await read_app(self.client, key)

        return rights.read if rights else read

    async def _objects(
        self, app: Application, children: Mapping[AppKey, Child], also: Collection[ObjectKey]
    ) -> _Objects:
        objects = _Objects(listed_nodes(app))
        try:
            objects.known = await self._readers.known_settings(app)
            context = self._readers.context(app, objects.known)
            objects.nodes = [node for node in objects.nodes if not context.hides(node.key)]
            if context.itself:
                shown = {app.key, *(key for key, each in children.items() if isinstance(each.app, Application))}
                objects.hidden = {
                    node.key for node in objects.nodes if (key := app_key_of(node.key)) and key not in shown
                }
            if objects.nodes:
                objects.reader = await self._readers.reader(app, objects.known)
                await read_tree(objects.reader, objects.readable, also)
        except LockstepError as error:
            objects.problems.append(f"This shows the app's status alone: {error}")
        return objects


def _unread(children: Mapping[AppKey, Child]) -> list[str]:
    """An absent child is already Missing in its parent."""
    errors = {key: each.app for key, each in children.items() if not isinstance(each.app, Application | NoSuchAppError)}
    if not errors:
        return []
    return [f"Cannot read the child apps {some_of(key.name for key in errors)}: {next(iter(errors.values()))}"]

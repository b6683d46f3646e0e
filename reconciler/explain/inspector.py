"""Answers questions about an app from its status and from direct reads."""

import time
from collections.abc import Callable, Collection, Mapping
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Self

import anyio
from msgspec.structs import replace

from queues.tasks import for_each
from reconciler.cluster.applications import Applications
from reconciler.cluster.clusters import connection_for
from reconciler.cluster.context import AppContext, UnknownClusterError, resolve_context
from reconciler.cluster.direct_reader import DirectReader
from reconciler.cluster.health import HealthChecker
from reconciler.explain.apps import NoSuchAppError, read_app
from reconciler.explain.child_previews import (
    LeftOutError,
    Previewed,
    Proposed,
    check_rights,
    merged,
    with_children,
    with_failure,
    without_content,
)
from reconciler.explain.children import (
    Child,
    ReadApp,
    Rights,
    app_key_of,
    branch_of,
    deploys_here,
    descendants,
    most_urgent,
    not_followed,
    read_all,
    state_of,
)
from reconciler.explain.depends_on import holding_up
from reconciler.explain.events import newest_first, read_events, read_tree_events
from reconciler.explain.log_query import LogQuery
from reconciler.explain.logs import LogReader, choose, hooks_of, last_lines
from reconciler.explain.preview import Previewer
from reconciler.explain.rendering import (
    Rendering,
    checkout_around,
    open_rendering,
    render_checkout,
    render_folder,
    spread_revision,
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
from reconciler.explain.set_preview import Fleet, Moves, SetPreviewer, check_set_rights, check_tokens, git_branches
from reconciler.explain.set_summary import set_key_of
from reconciler.explain.set_why import origin_note, step_wait
from reconciler.explain.sets import read_set
from reconciler.explain.summary import history
from reconciler.explain.tree import TreeNode, listed_nodes, node_of, read_tree
from reconciler.explain.user_settings import KnownSettings, Machine, read_as_user
from reconciler.explain.why import Diagnosis, Waits, about_child, objects_to_inspect
from reconciler.generators.generate import Generators
from reconciler.generators.http import Http
from reconciler.kube.client import KubeClient
from reconciler.kube.discovery import Discovery, discover
from reconciler.model.application import IN_CLUSTER_SERVER, AppKey, Application, Sources, command_for, revisions_within
from reconciler.model.application_set import PREFIX, ApplicationSet
from reconciler.model.conditions import some_of
from reconciler.model.errors import LockstepError
from reconciler.model.objects import APPLICATION, POD, ObjectKey, dig, text
from reconciler.model.render import Render
from reconciler.settings import ClusterSpec, Settings
from reconciler.sources.renderer import Renderer
from reconciler.sources.specs import is_packaged
from reconciler.sync import record
from reconciler.sync.comparison import OUT_OF_SYNC

_RENDER_TIMEOUT = 30  # how long an explanation waits for the render that names the changed fields
_SUBJECTS_TIMEOUT = 5
MOST_CHILDREN = 5  # how many child apps one answer looks into


class _NoSecretsError(LockstepError):
    """The destination is out of the user's reach."""


@dataclass(frozen=True)
class _PullRequest:
    commits: Mapping[tuple[str, str, str], str]  # for each branch that it moves; "" where a folder stands for it
    checkout: Path | None
    rendering: Rendering
    rights: Rights | None

    @property
    def repositories(self) -> set[str]:
        return {url for url, _, _ in self.commits}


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
        self._namespace = control_namespace
        self._settings = settings
        self._renderer = renderer
        self._health = health or HealthChecker()
        self._owns_health = health is None
        self._machine = machine or Machine()
        self._clients: dict[tuple[str, str], KubeClient] = {(IN_CLUSTER_SERVER, ""): client}
        self._discoveries: dict[str, Discovery] = {}
        self._opened = AsyncExitStack()
        self._fleet = Fleet(client, applications)
        self._http = http or Http()
        if http is None:
            self._opened.push_async_exit(self._http)

    async def __aenter__(self) -> Self:
        if self._owns_health:
            await self._opened.enter_async_context(self._health)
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
                known = await self._known_settings(app)
                context = self._context(app, known)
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
            if (key := set_key_of(app)) and (rights or not self._settings):
                return await (rights.read_set(key) if rights else read_set(self.client, key))
        return None

    async def _origin(self, app: Application, rights: Rights | None) -> list[str]:
        """For a generated app, a note that names its set."""
        if (key := set_key_of(app)) is None:
            return []
        with suppress(LockstepError):
            if appset := await self._set_of(app, rights):
                return [origin_note(key, appset, (await self._known_settings(app)).settings.params)]
        return [origin_note(key, None, {})]

    async def _failed_hooks(self, app: Application, rights: Rights | None, notes: list[str]) -> tuple[LogLines, ...]:
        failed = {step.ref.key for step in hooks_of(app) if step.state == "Failed"}
        if not failed or not (await rights.may_read_logs(app.key) if rights else self._settings is None):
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
        context = self._context(app, await self._known_settings(app))
        if any(context.hides(ObjectKey(*POD, each.namespace, each.pod)) for each in reader.start.containers):
            raise LockstepError(f"the project {app.project} no longer permits these Pods")

    async def _with_pods(
        self, app: Application, only: Collection[ObjectKey] | None = None
    ) -> tuple[DirectReader, list[TreeNode]]:
        reader = await self._reader(app, await self._known_settings(app))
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
        """Compares the cluster with the app's target, with another revision, or with a folder on this machine.

        The last two stand for a pull request, which also changes the child apps.
        """
        known = await self._known_settings(app)
        reader, sources = await self._reader(app, known), app.sources.items
        reader.context.check_sources(app.sources)
        request, revisions = reader.request_for(app.sources), spread_revision(sources, revision)
        async with open_rendering(self._renderer, known) as rendering:
            if local is None:
                render = await rendering.resolved(request, revisions)
                moved = zip(sources, render.revisions, revisions, strict=False)
                commits = {branch_of(source): commit for source, commit, asked in moved if asked}
            else:
                render = await render_folder(request, local, known.settings.render)
                commits = {branch_of(source): "" for source in sources if not is_packaged(source)}
            if not (children and commits):
                return (await self._preview(known, reader, rendering, render, rights))[0]
            change = _PullRequest(commits, local and checkout_around(local, sources), rendering, rights)
            previewed = await self._preview(known, reader, rendering, render, rights, change)
            preview = await with_children(app, previewed, change.repositories, partial(self._preview_child, change))
            return replace(preview, notes=(*preview.notes, *not_followed(app)))

    async def _preview_child(self, change: _PullRequest, child: Proposed) -> Previewed:
        app = child.app
        if change.rights:
            await check_rights(child, change.rights)
        elif self._settings:
            raise LeftOutError("your rights are not known")
        known = await self._known_settings(app)
        if not known.has_projects and child.new_repositories - change.repositories:
            raise LeftOutError("it names a new repository, and you may not list the AppProjects that would permit it")
        try:
            reader = await self._reader(app, known)
        except _NoSecretsError as error:
            raise LeftOutError(str(error)) from None
        reader.context.check_sources(app.sources)
        request, branches = reader.request_for(app.sources), [branch_of(each) for each in app.sources.items]
        # A folder has no commit.
        if all(change.commits.get(branch) != "" for branch in branches):
            render = await change.rendering.resolved(request, [change.commits.get(each, "") for each in branches])
        elif not change.checkout:
            raise LeftOutError("--local names a folder that is not in a checkout")
        elif any(branch_of(each) not in change.commits for each in app.sources.items if not is_packaged(each)):
            raise LeftOutError("it also reads another repository or branch, so preview it with --revision")
        else:
            render = await render_checkout(request, change.checkout, known.settings.render)
        preview, children = await self._preview(known, reader, change.rendering, render, change.rights, change)
        notes = [
            f"It follows {branch[2]}, unlike its parent, so it is not rendered at this revision."
            for branch in branches
            if branch[0] in change.repositories and branch not in change.commits and not branch[1]
        ]
        return replace(preview, notes=(*preview.notes, *notes, *not_followed(app))), children

    async def _preview(
        self,
        known: KnownSettings,
        reader: DirectReader,
        rendering: Rendering,
        render: Render,
        rights: Rights | None,
        change: _PullRequest | None = None,
    ) -> Previewed:
        async def locate(child: Application) -> DirectReader:
            return await self._reader(child, await self._known_settings(child))

        previewer = Previewer(reader, rendering, (self.client, self._namespace), locate, list(known.gaps))
        preview = await previewer.preview(render)
        if rights and reader.context.itself:
            live = [key for each in preview.objects if each.before and (key := app_key_of(each.ref.key))]
            read = await read_all(live, rights.read)
            hidden = {key for key in live if isinstance(read[key], LockstepError)}
            objects = (
                without_content(each) if app_key_of(each.ref.key) in hidden else each for each in preview.objects
            )
            preview = replace(preview, objects=tuple(objects))
        for place, (proposed, present) in sorted(previewer.sets.items()) if change else ():
            assert change
            chain = reader.app.key, AppKey(place.namespace, PREFIX + place.name)
            try:
                if found := await self._preview_set(change, proposed, present):
                    preview = merged(preview, chain, found)
            except LockstepError as error:
                project = text(proposed and proposed.raw, "spec", "template", "spec", "project")
                preview = with_failure(preview, chain, project, error)
        return preview, previewer.children

    async def _preview_set(
        self, change: _PullRequest, proposed: ApplicationSet | None, live: ApplicationSet | None
    ) -> Preview | None:
        """None if the pull request leaves it alone. Its author must not learn more than the user may."""
        appset = proposed or live
        assert appset
        branches = git_branches(appset)
        repos = {url for url, _, _ in branches}
        is_edited = not (proposed and live and proposed.raw.get("spec") == live.raw.get("spec"))
        if not (is_edited or repos & change.repositories):
            return None
        known = await self._set_settings(appset)
        new_repos = repos - {url for url, _, _ in (git_branches(live) if live else ())}
        if change.rights:
            await check_set_rights(appset, live, change.rights)
        elif self._settings:
            raise LeftOutError("your rights are not known")
        elif not known.has_projects and new_repos - change.repositories:
            raise LeftOutError("it names a new repository, and you may not list the AppProjects that would permit it")
        previewer = self._set_previewer(change.rendering, known, change.rights)
        if proposed is None:
            objects = await previewer.deletion(appset)
            return Preview(revisions=(), objects=objects, unchanged=0, hooks=(), holds=(), errors=(), notes=())
        if not change.checkout and any(change.commits.get(each) == "" for each in branches):
            raise LeftOutError("--local names a folder that is not in a checkout")
        if not known.has_secrets and any(kind not in ("list", "git") for kind, _ in appset.leaves()):
            raise LeftOutError("its generators need Secrets, which you may not read")
        check_tokens(proposed, live)
        commits = {each: change.commits[each] for each in branches if each in change.commits}
        preview = await previewer.preview(proposed, Moves(commits, change.checkout))
        notes = [
            f"A generator follows {branch[2]}, unlike the app, so it is not run at this revision."
            for branch in branches
            if branch[0] in change.repositories and branch not in commits
        ]
        return replace(preview, notes=(*preview.notes, *notes))

    def _set_previewer(self, rendering: Rendering, known: KnownSettings, rights: Rights | None) -> SetPreviewer:
        generators = Generators(rendering.renderer, self._http, self.client, self._namespace)
        return SetPreviewer(generators, known, self._fleet, rights)

    async def _set_settings(self, appset: ApplicationSet) -> KnownSettings:
        """As for an app of the template's project that reads the generators' repositories."""
        sources = [{"repoURL": text(spec, "repoURL")} for kind, spec in appset.leaves() if kind == "git"]
        spec = {"project": text(appset.raw, "spec", "template", "spec", "project"), "sources": sources}
        return await self._known_settings(Application({"metadata": appset.key._asdict(), "spec": spec}))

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
                    preview, _ = await self._preview(known, reader, rendering, render, rights)
            except LockstepError as error:
                problem = str(error)
            else:
                notes += preview.errors
                return {diff.ref.key: diff for diff in preview.objects}
        notes.append(f"Cannot tell which fields differ: {problem}")
        return {}

    def _reading(self, rights: Rights | None) -> ReadApp:
        async def read(key: AppKey) -> Application:
            if self._settings:  # the client is the controller's
                raise LockstepError("your rights are not known")
            return await read_app(self.client, key)

        return rights.read if rights else read

    async def _objects(
        self, app: Application, children: Mapping[AppKey, Child], also: Collection[ObjectKey]
    ) -> _Objects:
        objects = _Objects(listed_nodes(app))
        try:
            objects.known = await self._known_settings(app)
            context = self._context(app, objects.known)
            objects.nodes = [node for node in objects.nodes if not context.hides(node.key)]
            if context.itself:
                shown = {app.key, *(key for key, each in children.items() if isinstance(each.app, Application))}
                objects.hidden = {
                    node.key for node in objects.nodes if (key := app_key_of(node.key)) and key not in shown
                }
            if objects.nodes:
                objects.reader = await self._reader(app, objects.known)
                await read_tree(objects.reader, objects.readable, also)
        except LockstepError as error:
            objects.problems.append(f"This shows the app's status alone: {error}")
        return objects

    async def _known_settings(self, app: Application) -> KnownSettings:
        if self._settings:
            known = KnownSettings(self._settings())
        else:
            known = await read_as_user(self.client, self._namespace, app, self._machine)
        if self._owns_health:
            self._health.configure(known.settings.config)
        return known

    def _context(self, app: Application, known: KnownSettings) -> AppContext:
        try:
            return resolve_context(app, known.settings, self._namespace)
        except UnknownClusterError:
            if known.has_secrets:
                raise
            raise _NoSecretsError(
                f"the app's destination is reached through a Secret in {self._namespace}, which you may not read"
            ) from None

    async def _reader(self, app: Application, known: KnownSettings) -> DirectReader:
        context = self._context(app, known)
        client, server = await self._client_for(context.cluster, known), context.cluster.server
        discovery = self._discoveries[server] = await discover(client, self._discoveries.get(server))
        return DirectReader(app, context, client, discovery)

    async def _client_for(self, cluster: ClusterSpec, known: KnownSettings) -> KubeClient:
        key = cluster.server, cluster.config
        if key not in self._clients:
            connection = connection_for(cluster, self.client.connection, allow_exec=known.allow_exec)
            self._clients[key] = await self._opened.enter_async_context(KubeClient(connection))
        return self._clients[key]


def _unread(children: Mapping[AppKey, Child]) -> list[str]:
    """An absent child is already Missing in its parent."""
    errors = {key: each.app for key, each in children.items() if not isinstance(each.app, Application | NoSuchAppError)}
    if not errors:
        return []
    return [f"Cannot read the child apps {some_of(key.name for key in errors)}: {next(iter(errors.values()))}"]

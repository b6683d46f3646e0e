"""Previews a change to an app or a set, and what it would do to the apps and sets below."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from reconciler.cluster.direct_reader import DirectReader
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
    Rights,
    app_key_of,
    branch_of,
    not_followed,
    read_all,
)
from reconciler.explain.preview import Previewer
from reconciler.explain.readers import NoSecretsError, Readers
from reconciler.explain.rendering import (
    Rendering,
    checkout_around,
    open_rendering,
    render_checkout,
    render_folder,
    spread_revision,
)
from reconciler.explain.results import (
    Preview,
)
from reconciler.explain.set_preview import (
    Fleet,
    Moves,
    SetPreviewer,
    check_set_rights,
    check_tokens,
    git_branches,
    moves_for,
)
from reconciler.explain.user_settings import KnownSettings
from reconciler.generators.generate import Generators
from reconciler.generators.http import Http
from reconciler.model.application import AppKey, Application
from reconciler.model.application_set import PREFIX, ApplicationSet
from reconciler.model.errors import LockstepError
from reconciler.model.objects import text
from reconciler.model.render import Render
from reconciler.sources.local import repository_root
from reconciler.sources.renderer import Renderer
from reconciler.sources.specs import is_packaged


@dataclass(frozen=True)
class _PullRequest:
    commits: Mapping[tuple[str, str, str], str]  # for each branch that it moves; "" where a folder stands for it
    checkout: Path | None
    rendering: Rendering
    rights: Rights | None

    @property
    def repositories(self) -> set[str]:
        return {url for url, _, _ in self.commits}


@dataclass(frozen=True)
class Previews:
    readers: Readers
    renderer: Renderer | None  # without one, it renders on this machine
    fleet: Fleet
    http: Http

    async def diff(
        self, app: Application, rights: Rights | None, *, revision: str, local: Path | None, children: bool
    ) -> Preview:
        """Compares the cluster with the app's target, with another revision, or with a folder on this machine.

        The last two stand for a pull request, which also changes the child apps.
        """
        known = await self.readers.known_settings(app)
        reader, sources = await self.readers.reader(app, known), app.sources.items
        reader.context.check_sources(app.sources)
        request, revisions = reader.request_for(app.sources), spread_revision(sources, revision)
        async with open_rendering(self.renderer, known) as rendering:
            if local is None:
                render = await rendering.resolved(request, revisions)
                moved = zip(sources, render.revisions, revisions, strict=False)
                commits = {branch_of(source): commit for source, commit, asked in moved if asked}
            else:
                render = await render_folder(request, local, known.settings.render)
                commits = {branch_of(source): "" for source in sources if not is_packaged(source)}
            if not (children and commits):
                return (await self.preview(known, reader, rendering, render, rights))[0]
            change = _PullRequest(commits, local and checkout_around(local, sources), rendering, rights)
            previewed = await self.preview(known, reader, rendering, render, rights, change)
            preview = await with_children(app, previewed, change.repositories, partial(self._preview_child, change))
            return replace(preview, notes=(*preview.notes, *not_followed(app)))

    async def set_diff(
        self, appset: ApplicationSet, rights: Rights | None, *, revision: str, local: Path | None
    ) -> Preview:
        """`revision` and `local` stand for the repository of its Git generators. Raises LockstepError."""
        if local and not local.is_dir():
            raise LockstepError(f"{local} is not a folder")
        moves = moves_for(appset, revision, local and repository_root(local))
        if moves.commits:
            check_tokens(appset, appset)
        known = await self._set_settings(appset)
        async with open_rendering(self.renderer, known) as rendering:
            return await self._set_previewer(rendering, known, rights).preview(appset, moves)

    async def _preview_child(self, change: _PullRequest, child: Proposed) -> Previewed:
        app = child.app
        if change.rights:
            await check_rights(child, change.rights)
        elif self.readers.as_controller:
            raise LeftOutError("your rights are not known")
        known = await self.readers.known_settings(app)
        if not known.has_projects and child.new_repositories - change.repositories:
            raise LeftOutError("it names a new repository, and you may not list the AppProjects that would permit it")
        try:
            reader = await self.readers.reader(app, known)
        except NoSecretsError as error:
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
        preview, children = await self.preview(known, reader, change.rendering, render, change.rights, change)
        notes = [
            f"It follows {branch[2]}, unlike its parent, so it is not rendered at this revision."
            for branch in branches
            if branch[0] in change.repositories and branch not in change.commits and not branch[1]
        ]
        return replace(preview, notes=(*preview.notes, *notes, *not_followed(app))), children

    async def preview(
        self,
        known: KnownSettings,
        reader: DirectReader,
        rendering: Rendering,
        render: Render,
        rights: Rights | None,
        change: _PullRequest | None = None,
    ) -> Previewed:
        async def locate(child: Application) -> DirectReader:
            return await self.readers.reader(child, await self.readers.known_settings(child))

        previewer = Previewer(
            reader, rendering, (self.readers.client, self.readers.namespace), locate, list(known.gaps)
        )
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
        elif self.readers.as_controller:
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
        generators = Generators(rendering.renderer, self.http, self.readers.client, self.readers.namespace)
        return SetPreviewer(generators, known, self.fleet, rights)

    async def _set_settings(self, appset: ApplicationSet) -> KnownSettings:
        """As for an app of the template's project that reads the generators' repositories."""
        sources = [{"repoURL": text(spec, "repoURL")} for kind, spec in appset.leaves() if kind == "git"]
        spec = {"project": text(appset.raw, "spec", "template", "spec", "project"), "sources": sources}
        return await self.readers.known_settings(Application({"metadata": appset.key._asdict(), "spec": spec}))

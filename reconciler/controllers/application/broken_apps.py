"""Which objects an app that does not render may want: by its files, or else by where it deploys."""

from collections.abc import Callable, Collection, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import anyio

from reconciler.cluster.applications import Applications
from reconciler.cluster.context import AppContext
from reconciler.cluster.direct_reader import DirectReader
from reconciler.controllers.application.app_summary import (
    comparable_revisions,
    may_deploy_anywhere,
    namespace_in,
    namespaces_of,
)
from reconciler.controllers.application.app_text import Mentions, read_changes
from reconciler.deletion.cascade import survives_its_app
from reconciler.model.application import AppKey, Application, cascades, listed_key
from reconciler.model.errors import LockstepError
from reconciler.model.live import Live
from reconciler.model.objects import APPLICATION, ObjectKey
from reconciler.model.repo_urls import repository_of
from reconciler.sources.renderer import Renderer

_READ_TIMEOUT = 30


class KnownMentions(NamedTuple):
    inputs: object
    mentions: Mentions


@dataclass
class BrokenApps:
    """For one check of the deletions of the reader's app."""

    applications: Applications
    renderer: Renderer
    reader: DirectReader
    context_of: Callable[[Application], AppContext]  # raises LockstepError
    known: dict[AppKey, KnownMentions]  # from earlier checks
    repositories: Collection[str]  # of the reader's app
    began: float

    def possibly_wanted_by(
        self, app: Application, mentions: Mentions | None, *, has_commit: bool
    ) -> Callable[[ObjectKey], bool]:
        if not app.status and (record := self.applications.last_seen(app.key)):  # a child, as its parent's Git has it
            app = Application(app.raw | {"status": record.open().status})
        namespaces, home = namespaces_of(app), self.reader.context.placement.namespace
        if mentions:
            return lambda key: mentions.may_want(key, namespaces, home)
        if not has_commit and app.key in self._going_with_a_parent:
            return lambda _: False  # it would hold the very deletion that removes it
        if may_deploy_anywhere(app):
            return self._permitted_to(app)
        if has_commit:
            return lambda key: key.namespace in ("", *namespaces)  # unreadable files may have any
        # It may have been so for years, so it holds nothing outside the namespaces that it deploys to.
        return lambda key: (key.namespace or home) in namespaces

    async def mentions_of(self, app: Application, revisions: tuple[str, ...]) -> Mentions | None:
        """None if its files cannot be read."""
        try:
            (context := self.context_of(app)).check_sources(app.sources)
            request = context.request_for(app.sources, self.reader.discovery.capabilities)
        except LockstepError:
            if not app.sources.items or not all(repository_of(each) in self.repositories for each in app.sources.items):
                return None
            # Its own project cannot read for it, but the asking app has the same repositories.
            request, namespace = self.reader.request_for(app.sources), namespace_in(app.raw.get("spec"))
            request = replace(request, app_name=app.key.name, destination_namespace=namespace)
            with suppress(LockstepError), anyio.move_on_after(_READ_TIMEOUT):
                revisions = await self.renderer.resolve(request, not_before=self.began)
        if not revisions:
            return None
        synced = comparable_revisions(app)
        inputs, known = (request, revisions, synced), self.known.get(app.key)
        if known and known.inputs == inputs:
            return known.mentions
        for since in dict.fromkeys([synced, ("",) * len(revisions)]):  # a forced push may take the first
            with suppress(LockstepError), anyio.move_on_after(_READ_TIMEOUT):
                mentions = Mentions.of(await read_changes(self.renderer, request, revisions, since))
                self.known[app.key] = KnownMentions(inputs, mentions)
                return mentions
        return None

    def _permitted_to(self, app: Application) -> Callable[[ObjectKey], bool]:
        try:
            context = replace(self.reader.context, project=self.reader.context.settings.project(app.project))
        except LockstepError:
            return lambda _: True
        return lambda key: not context.refuse(key)

    @cached_property
    def _going_with_a_parent(self) -> Set[AppKey]:
        going: set[AppKey] = set()
        parents = [record.open() for _, record in self.applications.records() if record.terminating]
        while parents:
            children = [child for child in self._deleted_with(parents.pop()) if child.key not in going]
            going.update(child.key for child in children)
            parents += children
        return going

    def _deleted_with(self, parent: Application) -> Iterator[Application]:
        try:
            context = self.context_of(parent)
        except LockstepError:
            return  # an invalid app deletes nothing
        for key in map(listed_key, parent.listed_resources if cascades(parent.finalizers) else ()):
            record = self.applications.last_seen(AppKey(key.namespace, key.name))
            if record and key.group_kind == APPLICATION:
                child = record.open()
                if not survives_its_app(Live.of(key, "", child.raw, context.settings.tracking), context.options):
                    yield child

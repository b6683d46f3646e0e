"""The work of `lockstep wait`. The app is watched. Its children are polled, which takes no right but `get`."""

import math
from dataclasses import dataclass, field, replace
from http import HTTPStatus

import anyio

from reconciler.cli.follow import Follower
from reconciler.cli.terminal import print_notes
from reconciler.deletion.hold import held_set_of
from reconciler.explain.ancestry import Ancestry
from reconciler.explain.apps import NoSuchAppError
from reconciler.explain.children import not_followed, read_all
from reconciler.explain.outlook import outlook
from reconciler.explain.pods import counted
from reconciler.explain.readiness import Goal
from reconciler.explain.summary import is_operating
from reconciler.kube.errors import ApiError
from reconciler.model.application import AppKey, Application, skips_reconcile
from reconciler.model.errors import LockstepError
from reconciler.model.pause import pause_notice
from reconciler.web.rest.messages import RefreshRequest

_POLL = 0.5


@dataclass
class Waiter:
    follower: Follower
    goal: Goal
    refresh: bool
    with_children: bool
    ancestry: Ancestry | None  # if a later commit will do
    _children: dict[AppKey, Application | LockstepError] = field(default_factory=dict)
    _witnessed: set[AppKey] = field(default_factory=set)
    _has_warned: bool = False

    async def wait(self) -> None:
        follower = self.follower
        app = self._seen(await follower.appeared())
        if self.goal.revision in (source.get("targetRevision") for source in app.sources.items):
            self.goal = replace(self.goal, revision="")  # the status has only what that resolves to
        if asked := await self._refresh(app.key):
            app = await follower.refreshed(asked)
        is_confirmed, poll_at = False, 0.0
        while True:
            children = self._children if self.with_children else None
            found = outlook(self._seen(app), children, self.goal, self._witnessed)
            if await self._accepts_more(found.revisions):
                continue
            if found.failure:
                raise LockstepError(f"{found.failure.rstrip('.')}. {follower.hint}")
            self._children = {key: self._children[key] for key in found.counted if key in self._children}
            if found.lacking:
                follower.report(found.lacking + self._unfetched(found.revisions))
            if unread := [key for key in found.counted if key not in self._children]:
                await self._read(unread)
            elif found.lacking:
                is_confirmed = False
                follower.tick()
                with anyio.move_on_after(_POLL if found.pending or self.ancestry else math.inf):
                    app = await follower.next()
                if anyio.current_time() >= poll_at:
                    await self._read(found.pending)
                    poll_at = anyio.current_time() + _POLL
            elif found.counted and not is_confirmed:  # the first to arrive may have failed since
                is_confirmed = True
                await self._read(found.counted)
            else:
                return self._conclude(app)

    def _seen(self, app: Application) -> Application:
        if is_operating(app):
            self._witnessed.add(app.key)
        return app

    async def _refresh(self, key: AppKey) -> Application | None:
        """Until a refresh has been answered, the status may be about the commit before the one that was just pushed."""
        try:
            return await self.follower.client.act(key, RefreshRequest()) if self.refresh else None
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
        if not self.goal.revision and not self._has_warned:
            self._has_warned = True
            print_notes([f"You may not refresh {key.name}, so its status may be of an older commit: use --revision."])
        return None

    async def _read(self, keys: list[AppKey]) -> None:
        async def read(key: AppKey) -> Application:
            try:
                app = await self.follower.client.read(key)
            except ApiError as error:
                raise NoSuchAppError(key) if error.status == HTTPStatus.NOT_FOUND else error from None
            is_new = not isinstance(self._children.get(key), Application) and not skips_reconcile(app.raw)
            return self._seen((await self._refresh(key) if is_new else None) or app)

        with anyio.CancelScope(deadline=self.follower.deadline) as scope:
            self._children |= await read_all(keys, read)
        if scope.cancelled_caught:
            self.follower.tick()

    async def _accepts_more(self, revisions: set[str]) -> bool:
        before = self.goal
        if self.ancestry:
            with anyio.CancelScope(deadline=self.follower.deadline):
                self.goal = replace(before, later=await self.ancestry.containing(revisions))
        return self.goal != before

    def _unfetched(self, revisions: set[str]) -> str:
        problems = self.ancestry.problems if self.ancestry else {}
        return "".join(f"; the checkout cannot fetch {each}: {problems[each]}" for each in revisions & problems.keys())

    def _conclude(self, app: Application) -> None:
        self.follower.conclude(app)
        if self._children:
            self.follower.say(f"{counted(len(self._children), 'child app')} arrived too.")
        for each in (app, *self._children.values()):
            if isinstance(each, Application):
                notes = (held_set_of(each).describe(each.key), *(not_followed(each) if self.with_children else ()))
                print_notes(filter(None, (pause_notice(each), *notes)))

"""Checks the deletion of an app by Argo CD's ApplicationSet controller, as Lockstep's would have before it.

The Application cannot be saved any more, but its objects can: they go only if a generation of our own agrees.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from http import HTTPStatus

import anyio
from cachetools import TTLCache

from reconciler.cluster.applications import Applications
from reconciler.controllers.application_set.generations import Generate
from reconciler.deletion.removal import Removal
from reconciler.kube.errors import ApiError, KubeError
from reconciler.kube.resource import APPLICATION_SETS
from reconciler.model.application import Application
from reconciler.model.application_set import ApplicationSet, owning_set
from reconciler.model.errors import LockstepError
from reconciler.sets.plan import Generation
from reconciler.sets.removals import removal_of
from reconciler.settings import Settings
from reconciler.sources.singleflight import SingleFlight

_SHARED_FOR = 10  # seconds for which a generation serves the apps that were being deleted when it began


@dataclass(frozen=True)
class DroppedApps:
    applications: Applications
    settings: Callable[[], Settings]
    generate: Generate
    singleflight: SingleFlight
    _recent: TTLCache[str, tuple[set[str], Removal]] = field(
        default_factory=lambda: TTLCache(64, _SHARED_FOR, anyio.current_time)
    )

    async def removal(self, app: Application) -> Removal | None:
        """None unless a set that is still there may have dropped the app. Raises LockstepError for what may pass."""
        if (owner := owning_set(app.raw)) is None:
            return None
        name, uid = owner
        try:
            appset = ApplicationSet(
                await self.applications.client.json("GET", APPLICATION_SETS.path(app.key.namespace, name))
            )
        except KubeError as error:
            if error.transient or not isinstance(error, ApiError):
                raise
            unread = ApplicationSet({"metadata": {"namespace": app.key.namespace, "name": name}})
            failed = replace(removal_of(unread, {app.key.name: app}, str(error)), deleted_app=app.key.name)
            return None if error.status == HTTPStatus.NOT_FOUND else failed
        if appset.uid != uid or appset.deleted_at is not None:
            return None
        if uid not in self._recent or app.uid not in self._recent[uid][0]:
            self._recent[uid] = await self.singleflight.share(uid, lambda: self._generate(appset))
        if app.uid not in (found := self._recent[uid])[0]:
            raise LockstepError(f"the ApplicationSet {name} has yet to be generated again")
        return replace(found[1], deleted_app=app.key.name)

    async def _generate(self, appset: ApplicationSet) -> tuple[set[str], Removal]:
        members = self.applications.owned_by(appset)
        second: Generation | str
        try:
            second = await self.generate(appset, self.settings(), not_before=anyio.current_time(), uncached=True)
        except LockstepError as error:
            second = str(error)
        absent = set() if isinstance(second, str) else second.names - self.applications.owned_by(appset).keys()
        leaving = {app.uid for app in members.values() if app.deleted_at is not None}
        return leaving, removal_of(appset, members, second, uncreated=dict.fromkeys(absent, "it does not exist"))

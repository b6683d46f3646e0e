"""Finds out whether deleting a Namespace or a CRD would take along what is still wanted."""

from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass

import msgspec

from cache.informer import FeedError
from cache.store import Unknown
from reconciler.compare.desired import Desired
from reconciler.control.applications import Applications
from reconciler.control.context import AppContext
from reconciler.control.live.cluster import Cluster
from reconciler.control.live.records import Cached, metadata_of
from reconciler.kube.watch import KubeFeed
from reconciler.model.application import AppKey, Application, listed_key, revisions_within
from reconciler.model.errors import InvalidSpecError
from reconciler.model.objects import CRD, NAMESPACE, ObjectKey
from reconciler.sync.record import saved_progress


@dataclass(frozen=True)
class Cascades:
    applications: Applications
    app: AppKey
    context: AppContext
    cluster: Cluster

    async def of(
        self, keys: Iterable[ObjectKey], desired: Desired | None, going: Set[ObjectKey]
    ) -> dict[ObjectKey, str]:
        """Why each of `keys` should stay, for those that should. `going` are deleted in any case."""
        found = {}
        for key in keys:
            if key.group_kind == NAMESPACE and (wanted := next(self._wanted_in(key, desired), None)):
                found[key] = f"deleting {key} would delete {wanted}"
            elif key.group_kind == NAMESPACE and (tenant := self.leaving_tenant(key)):
                found[key] = f"the app {tenant}, which is being deleted, has not left {key}"
            elif key.group_kind == CRD and (instance := await self._other_instance(key, going)):
                found[key] = f"deleting {key} would delete {instance}"
        return found

    def leaving_tenant(self, namespace: ObjectKey) -> str:
        """If only apps that are being deleted use it, the name of one. It may have hooks to run, or objects to keep."""
        if any(self._wanted_in(namespace, None)):
            return ""
        leaving = self._mentioning(namespace.name, leaving=True)
        return next((other.key.name for other in leaving if any(self._wanted_by(other, namespace))), "")

    def _wanted_in(self, namespace: ObjectKey, desired: Desired | None) -> Iterator[str]:
        name = namespace.name
        for key in desired.resources if desired else ():
            if key.namespace == name:
                yield f"{key}, which this app still wants"
        if self.applications.doubt:
            yield "what other apps may want, which cannot be seen at the moment"
        if self.context.itself:
            yield from (f"the Application {app}" for app, _ in self.applications.records() if app.namespace == name)
        for other in self._mentioning(name, leaving=False):
            yield from self._wanted_by(other, namespace)

    def _mentioning(self, name: str, *, leaving: bool) -> Iterator[Application]:
        for app, record in self.applications.records():
            if app != self.app and record.terminating == leaving and f'"{name}"'.encode() in record.body:
                yield record.open()

    def _wanted_by(self, other: Application, namespace: ObjectKey) -> Iterator[str]:
        try:
            destination = other.spec.destination
        except InvalidSpecError:
            destination = None
        clusters = self.context.settings.clusters_for(destination) if destination else []
        if clusters and self.context.cluster not in clusters:
            return
        is_extra = {listed_key(entry): entry.get("requiresPruning") for entry in other.listed_resources}
        proven = _proven_prunes(other)
        for key, extra in is_extra.items():
            if (key == namespace or key.namespace == namespace.name) and not (extra and key in proven):
                yield f"{key}, which the app {other.key.name} {'has not pruned' if extra else 'still wants'}"
        if all(is_extra.values()) and destination and destination.namespace == namespace.name:
            yield f"the destination of the app {other.key.name}"

    async def _other_instance(self, crd: ObjectKey, going: Set[ObjectKey]) -> str:
        await self.cluster.rediscover()
        discovery = self.cluster.discovery
        plural, _, group = crd.name.partition(".")
        if isinstance(discovery, Unknown) or group in discovery.failed_groups:
            return "any instances, which cannot be listed at the moment"
        resource = next((each for each in discovery.resources() if (each.plural, each.group) == (plural, group)), None)
        if resource is None:
            return "any instances, which cannot be listed because it serves no version"

        def decode(raw: msgspec.Raw) -> tuple[ObjectKey, Cached]:
            metadata = metadata_of(raw)
            return ObjectKey(*resource.group_kind, metadata.namespace, metadata.name), Cached.of(metadata)

        try:
            async for page in KubeFeed(self.cluster.client, resource, decode, metadata_only=True).pages():
                if other := next((key for key, _ in page.items if key not in going), None):
                    return f"its instance {other}"
        except FeedError as error:
            return f"any instances, which cannot be listed: {error}"
        return ""


def _proven_prunes(app: Application) -> set[ObjectKey]:
    """Those that passed its guard. Any other extra may come of a partial render."""
    progress, synced = saved_progress(app, 0), revisions_within(app.operation_state.get("syncResult"))
    if not progress or synced != revisions_within(app.status.get("sync")):
        return set()
    unconfirmed = {listed_key(entry) for entry in app.listed_resources if entry.get("requiresDeletionConfirmation")}
    return progress.planned_prunes() - unconfirmed

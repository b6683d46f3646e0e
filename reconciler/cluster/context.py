"""Checks an app's spec against the settings and its project, and works out where and how it is deployed."""

from contextlib import suppress
from dataclasses import dataclass

from reconciler.diff.desired import Placement
from reconciler.kube.client import KubeClient
from reconciler.model.application import (
    IN_CLUSTER_SERVER,
    Application,
    Destination,
    Sources,
    skips_reconcile,
)
from reconciler.model.errors import InvalidSpecError, LockstepError
from reconciler.model.objects import APPLICATION, NAMESPACE, ObjectKey
from reconciler.model.operation import RetryPolicy
from reconciler.model.options import Options
from reconciler.model.project import Project
from reconciler.model.render import Capabilities, RenderRequest
from reconciler.model.repo_urls import redacted
from reconciler.model.windows import WindowBlock
from reconciler.settings import ClusterSpec, Settings
from reconciler.sources.specs import check_sources


class UnknownClusterError(InvalidSpecError):
    """No cluster Secret matches the app's destination."""


class ForbiddenDestinationError(InvalidSpecError):
    """The app's project does not let it touch its destination."""


@dataclass(frozen=True)
class AppContext:
    name: str
    settings: Settings
    project: Project
    cluster: ClusterSpec
    placement: Placement
    options: Options
    itself: ObjectKey | None  # the Application, if it is in the destination cluster
    acts_as: str | None  # the service account to impersonate
    sync_refusal: str  # why it may be compared but not synced
    managed_namespace: ObjectKey | None = None  # the destination, under managedNamespaceMetadata

    def request_for(self, sources: Sources, capabilities: Capabilities) -> RenderRequest:
        place, project = self.placement, self.project
        return RenderRequest(
            self.name, place.instance, project.name, place.namespace, sources.items, capabilities, project.source_repos
        )

    def check_sources(self, sources: Sources) -> None:
        if not sources.items:
            raise InvalidSpecError("spec.source.repoURL, or spec.sources, is required")
        check_sources(sources.items)
        for source in sources.items:
            if refusal := self.project.refuse_source(source["repoURL"]):
                raise InvalidSpecError(refusal)

    def writer(self, client: KubeClient) -> KubeClient:
        """As whom the app's objects are written."""
        return client.impersonating(self.acts_as) if self.acts_as else client

    def refuse(self, key: ObjectKey) -> str | None:
        server, name = self.cluster.server, self.cluster.name
        return self.project.refuse_object(key, namespaced=bool(key.namespace), server=server, name=name)

    def hides(self, key: ObjectKey) -> bool:
        """Live objects that the project or the settings rule out are as if they were not there."""
        excluded = self.settings.kinds.excludes(key.group_kind, self.cluster.server)
        return excluded or bool(self.cluster.scope.refusal(key.namespace) or self.refuse(key))

    def may_be_extra(self, key: ObjectKey) -> bool:
        """A managed namespace may have the app's marks, but is not to be pruned for being absent from Git."""
        return key != self.managed_namespace and not self.hides(key)

    def window_block(self, *, manual: bool, now: float, started_at: float | None = None) -> WindowBlock | None:
        where = self.name, self.placement.namespace, self.cluster.server, self.cluster.name
        return self.project.window_block(*where, manual=manual, now=now, started_at=started_at)


def find_cluster(destination: Destination, settings: Settings) -> ClusterSpec:
    if bool(destination.server) == bool(destination.name):
        raise InvalidSpecError("spec.destination needs either a server or a name, and not both")
    found = settings.clusters_for(destination)
    if not found:
        raise UnknownClusterError(
            f"no cluster Secret is for the destination {redacted(destination.server or destination.name)}"
        )
    if len(found) > 1:
        raise InvalidSpecError(f"{len(found)} clusters are named {destination.name}: give spec.destination.server")
    return found[0]


def resolve_context(app: Application, settings: Settings, control_namespace: str) -> AppContext:
    """Raises InvalidSpecError. The sources are checked apart, since an app can be deleted without them."""
    if settings.fatal:
        raise InvalidSpecError(f"nothing is synced until this is mended: {settings.fatal}")
    destination = app.spec.destination
    cluster = find_cluster(destination, settings)
    project = settings.project(app.project)
    refusal = project.refuse_app_namespace(app.key.namespace, control_namespace) or project.refuse_destination(
        cluster.server, cluster.name, destination.namespace, cluster.project
    )
    if refusal:
        raise ForbiddenDestinationError(refusal)
    RetryPolicy.parse(app.spec.sync_policy.retry)
    sync_refusal, account = project.refuse_unenforceable(), None
    if settings.impersonates:
        account = project.service_account(cluster.server, destination.namespace, app.key.namespace)
        if account is None and settings.enforces_impersonation:
            sync_refusal = f"project {project.name} has no destinationServiceAccounts entry for this destination"
    is_managed = app.spec.sync_policy.managed_namespace_metadata is not None
    return AppContext(
        name=app.key.name,
        settings=settings,
        project=project,
        cluster=cluster,
        placement=Placement(
            cluster.server, destination.namespace, app.key.instance(control_namespace), settings.tracking
        ),
        options=Options.parse(app.spec.sync_policy.sync_options, of_app=True),
        itself=ObjectKey(*APPLICATION, *app.key) if cluster.server == IN_CLUSTER_SERVER else None,
        acts_as=account,
        sync_refusal=sync_refusal or "",
        managed_namespace=ObjectKey(*NAMESPACE, "", destination.namespace) if is_managed else None,
    )


def is_skipped(app: Application, settings: Settings) -> bool:
    with suppress(LockstepError):
        return skips_reconcile(app.raw) or find_cluster(app.spec.destination, settings).skipped
    return False

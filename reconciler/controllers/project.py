"""Lets a deleted AppProject go once no app uses it, by taking off the finalizer that keeps it until then."""

from collections.abc import Callable
from dataclasses import dataclass

import structlog

from queues.controller import RETRY, Done, RequeueAfter, Result
from reconciler.cluster.applications import Applications
from reconciler.controllers.ownership import Ownership
from reconciler.kube.delete import remove_finalizer
from reconciler.kube.resource import APP_PROJECTS
from reconciler.model.application import RESOURCES_FINALIZER, AppKey
from reconciler.model.errors import LockstepError
from reconciler.model.objects import APP_PROJECT, ObjectKey
from reconciler.settings import Settings

log = structlog.get_logger()

_LOOK_AGAIN = RequeueAfter(2)


@dataclass(frozen=True)
class ProjectReconciler:
    """A project falls to the replica that would own an app of its name."""

    namespace: str
    settings: Callable[[], Settings]
    applications: Applications
    ownership: Ownership

    async def reconcile(self, name: str) -> Result:
        if (uid := dict(self.settings().deleted_projects).get(name)) is None:
            return Done()
        term = self.ownership.term_for(AppKey(self.namespace, name))
        is_used = any(record.facts.project == name for _, record in self.applications.records())
        if term is None or self.applications.doubt or is_used:
            return _LOOK_AGAIN
        key = ObjectKey(*APP_PROJECT, self.namespace, name)
        try:
            with term.fenced():
                await remove_finalizer(
                    self.applications.client, APP_PROJECTS, key, uid=uid, finalizer=RESOURCES_FINALIZER
                )
        except LockstepError as error:
            log.warning("cannot let a deleted project go", project=name, error=str(error))
            return RETRY
        return Done()

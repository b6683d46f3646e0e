"""The controller of ApplicationSets, with its event handlers."""

from collections.abc import Callable

import structlog

from queues.controller import Controller
from reconciler.cluster.application_sets import ApplicationSets
from reconciler.controllers.application.dependencies import Dependencies
from reconciler.controllers.application_set.generations import Generate
from reconciler.controllers.application_set.reconciler import SetReconciler
from reconciler.kube.errors import KubeError
from reconciler.model.application import AppKey
from reconciler.model.application_set import ApplicationSet
from reconciler.model.objects import Obj, number

log = structlog.get_logger()

_WORKERS = 8
# Each pass looks at all of a set's apps and may write its status, so the events of a large set are taken in batches.
_SHORTEST_BATCH, _BATCH_PER_APP = 0.05, 0.002


class SetController:
    def __init__(
        self,
        dependencies: Dependencies,
        generate: Generate,
        on_saved: Callable[[ApplicationSet, ApplicationSet], None] = lambda *_: None,
    ) -> None:
        applications, tasks = dependencies.applications, dependencies.tasks
        self.controller: Controller[AppKey, None] = Controller(workers=_WORKERS)
        self.sets = ApplicationSets(applications.client, dependencies.namespace, tasks, self.controller.enqueue)
        self._reconciler = SetReconciler(dependencies, self.sets, generate, self.controller.enqueue, on_saved)
        applications.on_member = self._on_member
        self.on_settings()

    async def run(self) -> None:
        await self.controller.run(self._reconciler.reconcile)

    def on_settings(self) -> None:
        """Enqueues every set, so it also serves when a shard comes or goes."""
        self.sets.include_namespaces(self._reconciler.dependencies.settings().set_namespaces)

    async def refresh(self, is_affected: Callable[[str, Obj], bool]) -> int:
        """Generates the sets that have such a generator again, and returns how many there are."""
        affected = [each.key for each in self.sets if any(is_affected(*leaf) for leaf in each.leaves())]
        for key in affected:
            if managed := self._reconciler.managed.get(key):
                managed.generations.refresh()
                self.controller.enqueue(key)
                continue
            try:
                await self.sets.request_refresh(key)
            except KubeError as error:
                log.warning("cannot pass a webhook on to the set's replica", applicationset=str(key), error=str(error))
        return len(affected)

    def _on_member(self, key: AppKey) -> None:
        appset = self.sets.current(key)
        size = number(appset.status, "resourcesCount") if isinstance(appset, ApplicationSet) else 0
        self.controller.enqueue(key, delay=_SHORTEST_BATCH + size * _BATCH_PER_APP)

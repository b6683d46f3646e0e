"""Lets a deleted AppProject go once no app uses it, by taking off the finalizer that keeps it until then."""

from collections.abc import Callable
from typing import NoReturn

import anyio
import structlog

from reconciler.control.applications import Applications
from reconciler.control.replicas.ownership import Ownership
from reconciler.control.settings import Settings
from reconciler.control.settings_watch import APP_PROJECT
from reconciler.kube.client import KubeClient
from reconciler.kube.delete import remove_finalizer
from reconciler.model.application import RESOURCES_FINALIZER, AppKey
from reconciler.model.errors import LockstepError
from reconciler.model.objects import ObjectKey

log = structlog.get_logger()

_PAUSE = 2


async def release_deleted_projects(
    client: KubeClient, namespace: str, settings: Callable[[], Settings], applications: Applications, owner: Ownership
) -> NoReturn:
    """A project falls to the replica that would own an app of its name."""
    while True:
        await anyio.sleep(_PAUSE)
        for name, uid in settings().deleted_projects:
            tenure = owner.tenure_for(AppKey(namespace, name))
            is_used = any((record.facts.project or "default") == name for _, record in applications.records())
            if tenure is None or applications.doubt or is_used:
                continue
            key = ObjectKey(*APP_PROJECT.group_kind, namespace, name)
            try:
                with tenure.fenced():
                    await remove_finalizer(client, APP_PROJECT, key, uid=uid, finalizer=RESOURCES_FINALIZER)
            except LockstepError as error:
                log.warning("cannot let a deleted project go", project=name, error=str(error))

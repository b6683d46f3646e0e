"""Reads ApplicationSets straight from the cluster. A set goes by its `command_key`, whose name is appset/NAME."""

from http import HTTPStatus

from reconciler.explain.apps import NoSuchAppError
from reconciler.kube.client import KubeClient
from reconciler.kube.errors import suppress_status
from reconciler.kube.resource import APPLICATION_SETS
from reconciler.model.application import AppKey
from reconciler.model.application_set import PREFIX, ApplicationSet
from reconciler.model.project import namespace_listed
from reconciler.settings import Settings


def set_path(key: AppKey, subresource: str = "") -> str:
    return APPLICATION_SETS.path(key.namespace, key.name.removeprefix(PREFIX), subresource)


async def read_set(client: KubeClient, key: AppKey) -> ApplicationSet:
    with suppress_status(HTTPStatus.NOT_FOUND):
        return ApplicationSet(await client.json("GET", set_path(key)))
    raise NoSuchAppError(key)


async def list_sets(client: KubeClient, namespace: str) -> list[ApplicationSet]:
    """An empty namespace stands for all. A cluster without the CRD has none."""
    with suppress_status(HTTPStatus.NOT_FOUND):
        return list(map(ApplicationSet, (await client.json("GET", APPLICATION_SETS.path(namespace)))["items"] or ()))
    return []


def is_ours(key: AppKey, control_namespace: str, settings: Settings) -> bool:
    return key.namespace == control_namespace or namespace_listed(settings.set_namespaces, key.namespace)


async def list_our_sets(client: KubeClient, control_namespace: str, settings: Settings) -> list[ApplicationSet]:
    found = await list_sets(client, "" if settings.set_namespaces else control_namespace)
    return [each for each in found if is_ours(each.key, control_namespace, settings)]

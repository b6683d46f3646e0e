"""Reads Applications straight from the cluster."""

from http import HTTPStatus

from reconciler.control.applications import APPLICATIONS
from reconciler.kube.client import KubeClient
from reconciler.kube.errors import ApiError
from reconciler.model.application import AppKey, Application
from reconciler.model.errors import LockstepError


class NoSuchAppError(LockstepError):
    """There is no Application of that name."""


async def read_app(client: KubeClient, key: AppKey) -> Application:
    try:
        return Application(await client.json("GET", APPLICATIONS.path(*key)))
    except ApiError as error:
        if error.status == HTTPStatus.NOT_FOUND:
            raise NoSuchAppError(f"there is no app {key.name} in the namespace {key.namespace}") from None
        raise

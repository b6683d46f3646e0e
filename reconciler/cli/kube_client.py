"""The app commands' client for a kubeconfig: it talks to Kubernetes, with the user's rights."""

import getpass
from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from http import HTTPStatus

from reconciler.cli.client import AppInspector, LocalOptions
from reconciler.explain.apps import AppWatch, list_apps, read_app, watch_apps
from reconciler.explain.results import SetSummary
from reconciler.explain.set_summary import summarize_set
from reconciler.explain.sets import list_sets, read_set
from reconciler.kube.client import KubeClient
from reconciler.kube.errors import ApiError, suppress_status
from reconciler.model.application import AppKey, Application
from reconciler.model.application_set import ApplicationSet
from reconciler.model.objects import dig
from reconciler.web.rest.acting import Request, SetRequest, perform, perform_on_set


class KubeAppClient:
    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._user = ""

    async def read(self, key: AppKey) -> Application:
        return await read_app(self._client, key)

    def list(self, namespace: str, labels: str) -> AsyncIterator[Application]:
        return list_apps(self._client, namespace, labels)

    def watch(self, namespace: str, *, labels: str = "", name: str = "") -> AbstractAsyncContextManager[AppWatch]:
        return watch_apps(self._client, namespace, labels=labels, name=name)

    def inspect(
        self, app: Application | ApplicationSet, options: LocalOptions
    ) -> AbstractAsyncContextManager[AppInspector]:
        # These take as long to import as all the rest.
        from reconciler.explain.set_inspector import SetInspector
        from reconciler.explain.user_settings import Machine

        namespace = options.control_namespace or app.status.get("controllerNamespace") or app.key.namespace
        return SetInspector(self._client, namespace, machine=Machine(options.plugins, options.allow_exec))

    async def act(self, key: AppKey, request: Request) -> Application:
        self._user = self._user or await self._who_am_i()
        return await perform(self._client, key, request, self._user)

    async def read_set(self, key: AppKey) -> ApplicationSet:
        return await read_set(self._client, key)

    async def list_sets(self, namespace: str) -> Sequence[SetSummary]:
        with suppress_status(HTTPStatus.FORBIDDEN):
            return [summarize_set(each) for each in await list_sets(self._client, namespace)]
        return []

    async def act_on_set(self, key: AppKey, request: SetRequest) -> None:
        await perform_on_set(self._client, key, request, await self._who_am_i())

    async def _who_am_i(self) -> str:
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        with suppress(ApiError):  # clusters before 1.28 do not tell
            answer = await self._client.json("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body=review)
            return str(dig(answer, "status", "userInfo", "username"))
        with suppress(OSError, KeyError):
            return getpass.getuser()
        return "unknown"

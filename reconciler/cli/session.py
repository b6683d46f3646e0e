"""What the app commands have in common: a connection with the user's rights, and ways to name and follow apps."""

import getpass
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import anyio
import msgspec
import typer

from reconciler.cli.logs import configure_logs
from reconciler.cli.terminal import Terminal
from reconciler.explain.apps import list_apps
from reconciler.kube.client import KubeClient
from reconciler.kube.config import load_user_connection
from reconciler.kube.errors import ApiError
from reconciler.model.application import AppKey, Application
from reconciler.model.errors import LockstepError
from reconciler.model.objects import dig

if TYPE_CHECKING:
    from reconciler.explain.inspector import Inspector

T = TypeVar("T")

_APP = re.compile(r"(?:([a-z0-9-]+)/)?([a-z0-9][a-z0-9.-]*)")
_COMPLETION_PATIENCE = 3


def run(kubeconfig: Path | None, context: str | None, work: Callable[[KubeClient], Awaitable[T]]) -> T:
    async def connected() -> T:
        async with KubeClient(connection) as client:
            return await work(client)

    configure_logs("error")
    connection = load_user_connection(kubeconfig, context)
    return anyio.run(connected)


def app_key(name: str, namespace: str) -> AppKey:
    if not (found := _APP.fullmatch(name)):
        raise typer.BadParameter(f"{name!r} is not NAME or NAMESPACE/NAME", param_hint="APP")
    return AppKey(found[1] or namespace, found[2])


@dataclass(frozen=True)
class Choice:
    """Apps, by name or by label."""

    names: Sequence[str]
    selector: str
    namespace: str

    def __post_init__(self) -> None:
        if bool(self.names) == bool(self.selector):
            raise typer.BadParameter("give either the names of apps or --selector", param_hint="APP")

    async def keys(self, client: KubeClient) -> list[AppKey]:
        if self.names:
            return list(dict.fromkeys(app_key(name, self.namespace) for name in self.names))
        if not (keys := [app.key async for app in list_apps(client, self.namespace, self.selector)]):
            raise LockstepError(f"no app in the namespace {self.namespace} has the labels {self.selector}")
        return keys


@asynccontextmanager
async def inspecting(
    client: KubeClient, app: Application, control_namespace: str, *, allow_exec: bool, plugins: Path | None = None
) -> AsyncIterator["Inspector"]:
    # Only some commands need these, and they take as long to import as all the rest.
    from reconciler.explain.inspector import Inspector
    from reconciler.explain.user_settings import Machine

    namespace = control_namespace or app.status.get("controllerNamespace") or app.key.namespace
    async with Inspector(client, namespace, machine=Machine(plugins, allow_exec)) as inspector:
        yield inspector


async def who_am_i(client: KubeClient) -> str:
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    with suppress(ApiError):  # clusters before 1.28 do not tell
        answer = await client.json("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body=review)
        return str(dig(answer, "status", "userInfo", "username"))
    with suppress(OSError, KeyError):
        return getpass.getuser()
    return "unknown"


def print_data(out: Terminal, value: object, output: str) -> None:
    """As JSON or YAML."""
    data = msgspec.json.decode(msgspec.json.encode(value))
    if output == "json":
        out.write(json.dumps(data, indent=2) + "\n")
    else:
        import yaml

        out.write(yaml.safe_dump(data, sort_keys=False, width=1 << 30))


def complete_app_names(params: Mapping[str, Any], incomplete: str) -> list[str]:
    async def names(client: KubeClient) -> list[str]:
        with anyio.fail_after(_COMPLETION_PATIENCE):
            return [app.key.name async for app in list_apps(client, params.get("namespace") or "argocd", "")]

    kubeconfig = params.get("kubeconfig")
    try:
        found = run(Path(kubeconfig) if kubeconfig else None, params.get("context"), names)
    except (LockstepError, TimeoutError):
        return []
    return [name for name in found if name.startswith(incomplete)]

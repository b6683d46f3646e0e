"""What the app commands share: a connection with the user's rights, and the ways to name apps and objects."""

import getpass
import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

import anyio
import typer

from reconciler.cli.logs import configure_logs
from reconciler.explain.apps import list_apps
from reconciler.explain.results import Ref
from reconciler.kube.client import KubeClient
from reconciler.kube.config import load_user_connection
from reconciler.kube.errors import ApiError
from reconciler.model.application import AppKey
from reconciler.model.errors import LockstepError
from reconciler.model.objects import ObjectKey, dig

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_APP = re.compile(r"(?:([a-z0-9-]+)/)?([a-z0-9][a-z0-9.-]*)")
_PLACE = r"(?:(?P<namespace>[a-z0-9-]+)/)?(?P<name>[^/]+)"
_AS_KUBECTL = re.compile(rf"(?P<kind>\w+)(?:\.(?P<group>[\w.-]+))?/{_PLACE}")
_AS_ARGO_CD = re.compile(rf"(?P<group>[\w.-]*):(?P<kind>\w+):{_PLACE}")
_COMPLETION_TIMEOUT = 3


def run(kubeconfig: Path | None, context: str | None, work: Callable[[KubeClient, *Ts], Awaitable[T]], *args: *Ts) -> T:
    """Connects, and runs `work(client, *args)` to its end."""

    async def connected() -> T:
        async with KubeClient(connection) as client:
            return await work(client, *args)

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


def select_objects(keys: Sequence[ObjectKey], texts: Sequence[str], refusal: str) -> Iterator[Ref]:
    """For `--resource`. A name that matches nothing goes into `refusal`, since a request for nothing would succeed."""
    for text in texts:
        if not (wanted := _AS_KUBECTL.fullmatch(text) or _AS_ARGO_CD.fullmatch(text)):
            raise typer.BadParameter(f"{text!r} is not KIND/NAME or GROUP:KIND:NAME", param_hint="--resource")
        found = [key for key in keys if _fits(key, wanted)]
        if not found:
            alike = [f"{key.kind}/{key.name}" for key in keys if key.name == wanted["name"]]
            raise LockstepError(refusal.format(text) + (f". Did you mean {' or '.join(alike)}?" if alike else ""))
        if len(found) > 1:
            choices = ", ".join(f"{key.group_kind}/{key.namespace}/{key.name}" for key in found)
            raise LockstepError(f"{text} could be any of {choices}")
        yield Ref.of(found[0])


def _fits(key: ObjectKey, wanted: re.Match[str]) -> bool:
    is_named = (key.kind.lower(), key.name) == (wanted["kind"].lower(), wanted["name"])
    return is_named and wanted["group"] in (None, key.group) and wanted["namespace"] in (None, key.namespace)


async def who_am_i(client: KubeClient) -> str:
    review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
    with suppress(ApiError):  # clusters before 1.28 do not tell
        answer = await client.json("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body=review)
        return str(dig(answer, "status", "userInfo", "username"))
    with suppress(OSError, KeyError):
        return getpass.getuser()
    return "unknown"


def complete_app_names(params: Mapping[str, Any], incomplete: str) -> list[str]:
    async def names(client: KubeClient) -> list[str]:
        with anyio.fail_after(_COMPLETION_TIMEOUT):
            return [app.key.name async for app in list_apps(client, params.get("namespace") or "argocd", "")]

    kubeconfig = params.get("kubeconfig")
    try:
        found = run(Path(kubeconfig) if kubeconfig else None, params.get("context"), names)
    except (LockstepError, TimeoutError):
        return []
    return [name for name in found if name.startswith(incomplete)]

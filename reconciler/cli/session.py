"""What the app commands share: a client for their target, and the ways to name apps and objects."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

import aiohttp
import anyio
import typer

from reconciler.cli.api_client import ApiAppClient
from reconciler.cli.api_http import ApiHttp
from reconciler.cli.client import AppClient
from reconciler.cli.kube_client import KubeAppClient
from reconciler.cli.logs import configure_logs
from reconciler.cli.target import FLAGS, Target
from reconciler.explain.results import Ref
from reconciler.kube.client import KubeClient
from reconciler.kube.config import load_user_connection
from reconciler.model.application import AppKey
from reconciler.model.application_set import PREFIX, names_set
from reconciler.model.errors import LockstepError
from reconciler.model.object_names import find_named, parse_name
from reconciler.model.objects import ObjectKey

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_APP = re.compile(rf"(?:([a-z0-9-]+)/)??((?:{PREFIX})?[a-z0-9][a-z0-9.-]*)")
_COMPLETION_TIMEOUT = 3


def run(target: Target, work: Callable[[AppClient, *Ts], Awaitable[T]], *args: *Ts) -> T:
    """Connects, and runs `work(client, *args)` to its end."""

    async def connected() -> T:
        if target.server is not None:
            async with aiohttp.ClientSession() as http:
                return await work(ApiAppClient(ApiHttp(target, http)), *args)
        async with KubeClient(load_user_connection(target.kubeconfig, target.context)) as client:
            return await work(KubeAppClient(client), *args)

    configure_logs("error")
    return anyio.run(connected)


def app_key(name: str, namespace: str) -> AppKey:
    if names_set(key := subject_key(name, namespace)):
        raise typer.BadParameter(f"{name} is an ApplicationSet, and this command is for apps", param_hint="APP")
    return key


def subject_key(name: str, namespace: str) -> AppKey:
    """Of an app or, with appset/ before its name, of a set."""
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

    async def keys(self, client: AppClient) -> list[AppKey]:
        if self.names:
            return list(dict.fromkeys(app_key(name, self.namespace) for name in self.names))
        if not (keys := [app.key async for app in client.list(self.namespace, self.selector)]):
            raise LockstepError(f"no app in the namespace {self.namespace} has the labels {self.selector}")
        return keys


def select_objects(keys: Sequence[ObjectKey], texts: Sequence[str], refusal: str) -> Iterator[Ref]:
    """For `--resource`. A name that matches nothing goes into `refusal`, since a request for nothing would succeed."""
    for text in texts:
        try:
            wanted = parse_name(text)
        except ValueError as error:
            raise typer.BadParameter(str(error), param_hint="--resource") from None
        yield Ref.of(find_named(keys, wanted, refusal))


def complete_app_names(params: Mapping[str, Any], incomplete: str) -> list[str]:
    async def names(client: AppClient) -> list[str]:
        with anyio.fail_after(_COMPLETION_TIMEOUT):
            return [app.key.name async for app in client.list(params.get("namespace") or "argocd", "")]

    given: dict[str, Any] = {name: params.get(name) for name in FLAGS}
    given |= {name: Path(given[name]) for name in ("kubeconfig", "token_file", "certificate_authority") if given[name]}
    try:
        found = run(Target(**given), names)
    except (LockstepError, TimeoutError, typer.BadParameter):
        return []
    return [name for name in found if name.startswith(incomplete)]

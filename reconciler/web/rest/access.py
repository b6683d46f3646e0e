"""Asks the cluster who holds a token, and what they may do to Applications and ApplicationSets."""

import hashlib
from collections.abc import Awaitable, Callable, Collection, Hashable
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from typing import Any, TypeVar, cast

import anyio

from reconciler.explain.apps import names_in_rules
from reconciler.kube.auth import Stored, bearer
from reconciler.kube.client import KubeClient
from reconciler.kube.errors import ApiError, KubeError
from reconciler.kube.resource import APPLICATION_SETS, APPLICATIONS, ApiResource
from reconciler.model.application import AppKey
from reconciler.model.application_set import PREFIX, names_set
from reconciler.model.objects import Obj
from reconciler.sources.charts.recent import Recent
from reconciler.web.common import HttpError
from reconciler.web.rest.quota import Quota
from reconciler.web.rest.rights import Right

T = TypeVar("T")

REMEMBER = 5.0  # seconds
_AUTHENTICATION, _AUTHORIZATION = "/apis/authentication.k8s.io/v1", "/apis/authorization.k8s.io/v1"
_REVIEW_TIMEOUT = 10


@dataclass(frozen=True)
class User:
    name: str
    identity: Obj  # as a SubjectAccessReview takes it
    digest: str  # of the token
    token: str = field(repr=False)


@dataclass(frozen=True)
class Scope:
    """The apps that a user may see in a list."""

    everything: bool = False
    namespaces: frozenset[str] = frozenset()
    apps: frozenset[AppKey] = frozenset()

    def __contains__(self, key: AppKey) -> bool:
        return self.everything or key.namespace in self.namespaces or key in self.apps


class Access:
    def __init__(self, client: KubeClient) -> None:
        self._client = client
        # Anyone can have a token reviewed. That must use up neither the client nor the reviews of known users.
        self._new_tokens = Quota("sign-ins", running=4, in_all=128, per_user=128, seconds=None)
        self._reviews = anyio.Semaphore(4)
        self._users: Recent[Any] = Recent(512)
        self._answers: Recent[Any] = Recent(4096)

    async def authenticate(self, token: str) -> User:
        digest = hashlib.sha256(token.encode()).hexdigest()

        async def ask() -> Obj:
            async with self._new_tokens.slot(""):
                status = await _review(self._client, f"{_AUTHENTICATION}/tokenreviews", {"token": token})
            return status.get("user") or {} if status.get("authenticated") else {}

        if not (found := await _cached(self._users, digest, ask)):
            raise HttpError(HTTPStatus.UNAUTHORIZED, "the cluster does not accept this token: it may have expired")
        name = found.get("username", "")
        identity = {"user": name} | {each: found.get(each) for each in ("uid", "groups", "extra")}
        return User(name, identity, digest, token)

    async def require_reading(self, user: User, key: AppKey) -> None:
        if not await self._may(user, "get", *key):
            raise HttpError(HTTPStatus.FORBIDDEN, f"{user.name} may not get the {_resource_of(key).kind} {key}")

    async def readable(self, user: User, keys: Collection[AppKey]) -> list[AppKey]:
        """Each is asked about only where the user may not list them all."""
        return [
            key
            for key in keys
            if await self._may(user, "list", key.namespace, PREFIX * names_set(key))
            or await self._may(user, "get", *key)
        ]

    async def may_edit(self, user: User, key: AppKey) -> bool:
        """With either verb, they could make any change through kubectl, so it grants every right."""
        return await self._may(user, "update", *key) or await self._may(user, "patch", *key)

    async def why_not(self, user: User, right: Right, key: AppKey) -> str:
        """Empty if the user has the right."""
        verb, subresource = right.value
        if await self.may_edit(user, key) or await self._may(user, verb, *key, subresource):
            return ""
        return f"{user.name} may not {verb} {_resource_of(key).plural}/{subresource} for {key}"

    async def require(self, user: User, right: Right, key: AppKey) -> None:
        if refusal := await self.why_not(user, right, key):
            raise HttpError(HTTPStatus.FORBIDDEN, refusal)

    async def scope(self, user: User, namespaces: Collection[str]) -> Scope:
        """The namespaces where the user may list, and the apps that a role lets them get by name."""
        if await self._may(user, "list", "", ""):
            return Scope(everything=True)
        listed, apps = set(), set()
        for namespace in namespaces:
            if await self._may(user, "list", namespace, ""):
                listed.add(namespace)
                continue
            named = await self._named_in_roles(user, namespace)
            apps |= {AppKey(namespace, name) for name in named if await self._may(user, "get", namespace, name)}
        if not listed and not apps:
            reason = "may not list Applications, nor get any by name"
            if any([await self._may(user, "get", namespace, "") for namespace in namespaces]):
                reason = "may get Applications but not list them: open one by its name, or add `list` to the role"
            raise HttpError(HTTPStatus.FORBIDDEN, f"{user.name} {reason}")
        return Scope(namespaces=frozenset(listed), apps=frozenset(apps))

    async def _may(self, user: User, verb: str, namespace: str, name: str, subresource: str = "") -> bool:
        async def ask() -> bool:
            resource = _resource_of(AppKey(namespace, name))
            kind = {"group": resource.group, "version": resource.version, "resource": resource.plural}
            asked = {
                "verb": verb,
                "namespace": namespace,
                "name": name.removeprefix(PREFIX),
                "subresource": subresource,
            }
            spec = user.identity | {"resourceAttributes": kind | asked}
            async with self._reviews:
                status = await _review(self._client, f"{_AUTHORIZATION}/subjectaccessreviews", spec)
            return status.get("allowed") is True

        return await _cached(self._answers, (user.digest, verb, namespace, name, subresource), ask)

    async def _named_in_roles(self, user: User, namespace: str) -> frozenset[str]:
        """Only candidates. Asking about every app instead would take thousands of reviews."""

        async def ask() -> frozenset[str]:
            own = replace(self._client.connection, credentials=Stored(bearer(user.token)), impersonation=())
            async with self._reviews, KubeClient(own, read_only=True) as client:
                path = f"{_AUTHORIZATION}/selfsubjectrulesreviews"
                status = await _review(client, path, {"namespace": namespace}, optional=True)
            return names_in_rules(status)

        return await _cached(self._answers, (user.digest, namespace), ask)


def _resource_of(key: AppKey) -> ApiResource:
    return APPLICATION_SETS if names_set(key) else APPLICATIONS


async def _cached(cache: Recent[Any], key: Hashable, ask: Callable[[], Awaitable[T]]) -> T:
    return cast(T, await cache.get(key, anyio.current_time() - REMEMBER, lambda _: ask()))


async def _review(client: KubeClient, path: str, spec: Obj, *, optional: bool = False) -> Obj:
    try:
        reply = await client.json("POST", path, body={"spec": spec}, timeout=_REVIEW_TIMEOUT)
    except KubeError as error:
        if optional and not error.transient:
            return {}
        # The server's own words may quote the request, and so the token.
        cause = f"it answers HTTP {error.status}" if isinstance(error, ApiError) else "it does not answer"
        reason = f"the cluster cannot be asked for {path.rpartition('/')[2]}: {cause}"
        raise HttpError(HTTPStatus.SERVICE_UNAVAILABLE, reason) from None
    return reply.get("status") or {}

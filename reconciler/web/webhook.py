"""`POST /api/webhook`: tells who sent an event, checks that it was them, and refreshes what it affects."""

import base64
import hmac
import re
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from typing import NamedTuple, TypeAlias
from urllib.parse import unquote_to_bytes

import anyio.to_thread
import structlog
from aiohttp import web
from aiohttp.typedefs import Handler

from reconciler.web import pull_request, push
from reconciler.web.common import HttpError, read_body

log = structlog.get_logger()

MAX_PAYLOAD = 50 * 1024 * 1024
_READ_TIMEOUT = 60  # seconds
_SECRET_KEY = re.compile(r"webhook\.\w+\.(?:secret|uuid|username|password)")
_OTHER_SECRET = re.compile(r"\$[a-z0-9.-]+:[\w.-]+")
_FORM_PAYLOAD = re.compile(rb"(?:^|&)payload=([^&]*)")

Event: TypeAlias = push.Push | pull_request.PullRequestEvent


class _Delivery(NamedTuple):
    headers: Mapping[str, str]  # by lower-case name
    body: bytes

    def header(self, *names: str) -> str:
        return next((self.headers[name] for name in names if self.headers.get(name)), "")

    def payload(self) -> bytes:
        """The JSON: the body, or its `payload` field if it is a form."""
        is_form = self.header("content-type").lower().startswith("application/x-www-form-urlencoded")
        field = _FORM_PAYLOAD.search(self.body) if is_form and not self.body.startswith(b"{") else None
        return unquote_to_bytes(field[1].replace(b"+", b" ")) if field else self.body


class _Provider(NamedTuple):
    name: str
    marks: tuple[str, ...]  # headers, any of which gives the sender away
    event_headers: tuple[str, ...]
    keys: tuple[str, ...]  # in argocd-secret
    is_authentic: Callable[[_Delivery, list[str]], bool]  # given the value of each key
    readers: Mapping[str, Callable[[bytes], Event | None]]  # by event


def webhook_handler(
    secrets: Callable[[], Mapping[str, str] | None], on_event: Callable[[Event], Awaitable[int]]
) -> Handler:
    """`secrets` is asked on each request; see `parse`. `on_event` returns how many apps and sets it refreshed."""
    parsing = anyio.CapacityLimiter(2)  # anyone can post here, and must not use up the service's threads

    async def handle(request: web.Request) -> web.Response:
        if (known := secrets()) is None:  # with no secrets yet, any sender would pass
            return web.Response(text="starting\n", status=HTTPStatus.SERVICE_UNAVAILABLE)
        try:
            body = await read_body(request, limit=MAX_PAYLOAD, timeout=_READ_TIMEOUT)
            event = await anyio.to_thread.run_sync(parse, request.headers, body, known, limiter=parsing)
        except HttpError as error:
            log.warning("webhook rejected", reason=str(error), sender=request.remote)
            return web.json_response({"error": str(error)}, status=error.status)
        return web.json_response({"refreshed": await on_event(event) if event else 0})

    return handle


def parse(headers: Mapping[str, str], body: bytes, secrets: Mapping[str, str]) -> Event | None:
    """None for an event that changes nothing, such as a ping.

    `secrets` is argocd-secret's decoded data, with `name:key` entries for the other Secrets that it may refer to.
    """
    delivery = _Delivery({name.lower(): value for name, value in headers.items()}, body)
    if not (provider := next((each for each in _PROVIDERS if delivery.header(*each.marks)), None)):
        raise HttpError(HTTPStatus.BAD_REQUEST, "the headers are not those of a known Git provider")
    event = delivery.header(*provider.event_headers)
    if event == "diagnostics:ping":  # Bitbucket Server's test button may send no signature
        return None
    _authenticate(provider, delivery, secrets)
    read = provider.readers.get(event)
    try:
        return read(delivery.payload()) if read else None
    except (ValueError, RecursionError) as error:
        raise HttpError(HTTPStatus.BAD_REQUEST, f"this is no {provider.name} event: {error}") from None


def _authenticate(provider: _Provider, delivery: _Delivery, secrets: Mapping[str, str]) -> None:
    # The sender picks the provider, so one without a secret is open only while all of them are.
    if not any(value and _SECRET_KEY.fullmatch(key) for key, value in secrets.items()):
        return
    values = [_value_of(key, secrets) for key in provider.keys]
    if not any(values):
        raise HttpError(HTTPStatus.UNAUTHORIZED, f"argocd-secret has no {provider.keys[0]}")
    if not provider.is_authentic(delivery, values):
        reason = f"the {provider.name} signature or token is missing or does not match {provider.keys[0]}"
        raise HttpError(HTTPStatus.UNAUTHORIZED, reason)


def _value_of(key: str, secrets: Mapping[str, str]) -> str:
    value = secrets.get(key, "").strip("\r\n")
    if value.startswith("$") and value[1:] in secrets:
        return secrets[value[1:]].strip()
    if _OTHER_SECRET.fullmatch(value):  # taken as the secret itself, a dangling reference would be easy to guess
        raise HttpError(HTTPStatus.SERVICE_UNAVAILABLE, f"{key} refers to a Secret key that is missing")
    return value


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


def _signature(secret: str, content: bytes, algorithm: str = "sha256") -> str:
    return hmac.new(secret.encode(), content, algorithm).hexdigest()


def _has_hub_signature(delivery: _Delivery, values: list[str]) -> bool:
    algorithm, _, given = delivery.header("x-hub-signature-256", "x-hub-signature").partition("=")
    return algorithm in ("sha256", "sha1") and _same(given, _signature(values[0], delivery.body, algorithm))


def _has_gitea_signature(delivery: _Delivery, values: list[str]) -> bool:
    given = delivery.header("x-forgejo-signature", "x-gitea-signature", "x-gogs-signature")
    return _same(given, _signature(values[0] or values[1], delivery.payload()))  # the JSON is signed, not the form


def _has_gitlab_token(delivery: _Delivery, values: list[str]) -> bool:
    return _same(delivery.header("x-gitlab-token"), values[0])


def _has_hook_uuid(delivery: _Delivery, values: list[str]) -> bool:
    return _same(delivery.header("x-hook-uuid").strip("{}"), values[0].strip("{}"))


def _has_basic_auth(delivery: _Delivery, values: list[str]) -> bool:
    password, username = values
    return _same(
        delivery.header("authorization"), "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()
    )


_GITEA_EVENT = ("x-forgejo-event", "x-gitea-event", "x-gogs-event")

# In the order of recognition: Gitea also sends GitHub's headers, and Bitbucket Cloud those of Bitbucket Server.
_PROVIDERS = (
    _Provider(
        name="Azure DevOps",
        marks=("x-vss-activityid", "x-vss-subscriptionid"),
        event_headers=(),
        keys=("webhook.azuredevops.password", "webhook.azuredevops.username"),
        is_authentic=_has_basic_auth,
        readers={"": push.azure_devops},
    ),
    _Provider(
        name="Gitea",
        marks=_GITEA_EVENT,
        event_headers=_GITEA_EVENT,
        keys=("webhook.gogs.secret", "webhook.github.secret"),
        is_authentic=_has_gitea_signature,
        readers={**dict.fromkeys(("push", "create", "delete"), push.github_like), "pull_request": pull_request.gitea},
    ),
    _Provider(
        name="GitHub",
        marks=("x-github-event",),
        event_headers=("x-github-event",),
        keys=("webhook.github.secret",),
        is_authentic=_has_hub_signature,
        readers={"push": push.github_like, "pull_request": pull_request.github},
    ),
    _Provider(
        name="GitLab",
        marks=("x-gitlab-event",),
        event_headers=("x-gitlab-event",),
        keys=("webhook.gitlab.secret",),
        is_authentic=_has_gitlab_token,
        readers={
            "Push Hook": push.github_like,
            "Tag Push Hook": push.github_like,
            "Merge Request Hook": pull_request.gitlab,
            "System Hook": lambda payload: push.gitlab_system(payload) or pull_request.gitlab_system(payload),
        },
    ),
    _Provider(
        name="Bitbucket Cloud",
        marks=("x-hook-uuid",),
        event_headers=("x-event-key",),
        keys=("webhook.bitbucket.uuid",),
        is_authentic=_has_hook_uuid,
        readers={"repo:push": push.bitbucket_cloud},
    ),
    _Provider(
        name="Bitbucket Server",
        marks=("x-event-key",),
        event_headers=("x-event-key",),
        keys=("webhook.bitbucketserver.secret",),
        is_authentic=_has_hub_signature,
        readers={"repo:refs_changed": push.bitbucket_server},
    ),
)

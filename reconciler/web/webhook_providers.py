"""Tells who sent a webhook, checks that it was them, and reads it."""

import base64
import hmac
import re
from collections.abc import Callable, Mapping
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import unquote_to_bytes

from reconciler.model.errors import LockstepError
from reconciler.web import webhook_payloads as payloads
from reconciler.web.webhook_push import Push

_SECRET_KEY = re.compile(r"webhook\.\w+\.(?:secret|uuid|username|password)")
_OTHER_SECRET = re.compile(r"\$[a-z0-9.-]+:[\w.-]+")
_FORM_PAYLOAD = re.compile(rb"(?:^|&)payload=([^&]*)")


class WebhookRejectedError(LockstepError):
    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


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
    readers: Mapping[str, Callable[[bytes], Push | None]]  # by event


def parse(headers: Mapping[str, str], body: bytes, secrets: Mapping[str, str]) -> Push | None:
    """None for an event that is no push, such as a ping.

    `secrets` is argocd-secret's decoded data, with `name:key` entries for the other Secrets that it may refer to.
    """
    delivery = _Delivery({name.lower(): value for name, value in headers.items()}, body)
    if not (provider := next((each for each in _PROVIDERS if delivery.header(*each.marks)), None)):
        raise WebhookRejectedError(HTTPStatus.BAD_REQUEST, "the headers are not those of a known Git provider")
    event = delivery.header(*provider.event_headers)
    if event == "diagnostics:ping":  # Bitbucket Server's test button may send no signature
        return None
    _authenticate(provider, delivery, secrets)
    read = provider.readers.get(event)
    try:
        return read(delivery.payload()) if read else None
    except (ValueError, RecursionError) as error:
        raise WebhookRejectedError(HTTPStatus.BAD_REQUEST, f"this is no {provider.name} push: {error}") from None


def _authenticate(provider: _Provider, delivery: _Delivery, secrets: Mapping[str, str]) -> None:
    # The sender picks the provider, so one without a secret is open only while all of them are.
    if not any(value and _SECRET_KEY.fullmatch(key) for key, value in secrets.items()):
        return
    values = [_value_of(key, secrets) for key in provider.keys]
    if not any(values):
        raise WebhookRejectedError(HTTPStatus.UNAUTHORIZED, f"argocd-secret has no {provider.keys[0]}")
    if not provider.is_authentic(delivery, values):
        reason = f"the {provider.name} signature or token is missing or does not match {provider.keys[0]}"
        raise WebhookRejectedError(HTTPStatus.UNAUTHORIZED, reason)


def _value_of(key: str, secrets: Mapping[str, str]) -> str:
    value = secrets.get(key, "").strip("\r\n")
    if value.startswith("$") and value[1:] in secrets:
        return secrets[value[1:]].strip()
    if _OTHER_SECRET.fullmatch(value):  # taken as the secret itself, a dangling reference would be easy to guess
        raise WebhookRejectedError(HTTPStatus.SERVICE_UNAVAILABLE, f"{key} refers to a Secret key that is missing")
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
        readers={"": payloads.azure_devops},
    ),
    _Provider(
        name="Gitea",
        marks=_GITEA_EVENT,
        event_headers=_GITEA_EVENT,
        keys=("webhook.gogs.secret", "webhook.github.secret"),
        is_authentic=_has_gitea_signature,
        readers=dict.fromkeys(("push", "create", "delete"), payloads.github_like),
    ),
    _Provider(
        name="GitHub",
        marks=("x-github-event",),
        event_headers=("x-github-event",),
        keys=("webhook.github.secret",),
        is_authentic=_has_hub_signature,
        readers={"push": payloads.github_like},
    ),
    _Provider(
        name="GitLab",
        marks=("x-gitlab-event",),
        event_headers=("x-gitlab-event",),
        keys=("webhook.gitlab.secret",),
        is_authentic=_has_gitlab_token,
        readers={
            "Push Hook": payloads.github_like,
            "Tag Push Hook": payloads.github_like,
            "System Hook": payloads.gitlab_system,
        },
    ),
    _Provider(
        name="Bitbucket Cloud",
        marks=("x-hook-uuid",),
        event_headers=("x-event-key",),
        keys=("webhook.bitbucket.uuid",),
        is_authentic=_has_hook_uuid,
        readers={"repo:push": payloads.bitbucket_cloud},
    ),
    _Provider(
        name="Bitbucket Server",
        marks=("x-event-key",),
        event_headers=("x-event-key",),
        keys=("webhook.bitbucketserver.secret",),
        is_authentic=_has_hub_signature,
        readers={"repo:refs_changed": payloads.bitbucket_server},
    ),
)

"""How talking to a cluster can fail."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.client import responses

import msgspec

from reconciler.model.errors import LockstepError
from reconciler.model.objects import Obj

_TRANSIENT_STATUSES = frozenset({429, 502, 503, 504})
# A 500 is also the answer to an unknown field in an apply, so only its text tells whether it is transient.
_TRANSIENT_MESSAGE = re.compile(
    r"etcdserver: (request timed out|leader changed|no leader|too many requests|server stopped)"
    r"|rpc error: code = (Unavailable|DeadlineExceeded)"
    r"|context deadline exceeded|Handler timeout|resource quota evaluation timed out"
)


class KubeError(LockstepError):
    @property
    def transient(self) -> bool:
        """Whether the same request may well succeed a little later."""
        return False


class ConfigError(KubeError):
    """A kubeconfig or a cluster Secret cannot be used."""


class CredentialError(KubeError):
    """No credential could be had, so nothing was sent."""


class ReadOnlyError(KubeError):
    """A read-only client was asked to write."""


class TransportError(KubeError):
    """No complete reply came. A write may have happened all the same."""

    @property
    def transient(self) -> bool:
        return True


class SilenceError(TransportError):
    """A stream that had begun said nothing for too long."""


class ApiError(KubeError):
    """The server refused the request."""

    def __init__(self, status: int, reason: str = "", message: str = "", details: Obj | None = None) -> None:
        super().__init__(status, reason, message, details)
        self.status = status
        self.reason = reason
        self.message = message or reason or f"HTTP {status}"
        self.details: Obj = details or {}
        self.body = b""  # of a reply that is no Status; never to be shown

    def __str__(self) -> str:
        return self.message

    @property
    def transient(self) -> bool:
        if self.status == HTTPStatus.INTERNAL_SERVER_ERROR:
            return self.reason in ("ServerTimeout", "Timeout") or bool(_TRANSIENT_MESSAGE.search(self.message))
        return self.status in _TRANSIENT_STATUSES

    @property
    def lacks_rights(self) -> bool:
        """RBAC and admission policies both answer 403, and only RBAC's text says that a user "cannot" do something."""
        return self.status == HTTPStatus.FORBIDDEN and " cannot " in self.message

    @property
    def is_failed_patch(self) -> bool:
        """Whether a JSON patch did not fit the object, as when a test in it fails. The server has no code for that."""
        return self.status == HTTPStatus.UNPROCESSABLE_ENTITY and self.message.startswith(
            "the server rejected our request"
        )

    @classmethod
    def from_status(cls, status: Obj) -> "ApiError":
        """From a `Status` object, such as that of a watch's ERROR event."""
        code = status.get("code") or HTTPStatus.INTERNAL_SERVER_ERROR.value
        return cls(code, status.get("reason") or "", status.get("message") or "", status.get("details"))

    @classmethod
    def from_reply(cls, code: int, body: bytes) -> "ApiError":
        try:
            status = msgspec.json.decode(body)
        except ValueError:
            status = None
        if isinstance(status, dict) and status.get("kind") == "Status":
            return cls.from_status(status | {"code": code})
        # Any other body may come from a gateway that echoes the request, so it is not shown.
        phrase = responses.get(code, "")
        error = cls(code, phrase.replace(" ", ""), f"the server answered HTTP {code} {phrase}".rstrip())
        error.body = body
        return error


@contextmanager
def suppress_status(*statuses: int) -> Iterator[None]:
    """Like `contextlib.suppress`, for an ApiError with one of these statuses."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise

"""Starts the fault proxy and sets its rules. Each method takes the keywords of `Match` to choose requests."""

import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import takewhile
from typing import Any, Self

from anyio import ContextManagerMixin
from anyio.from_thread import start_blocking_portal

from reconciler.loadtest.proxy.relay import Relay
from reconciler.loadtest.proxy.rules import Match, Request, Rule
from reconciler.model.objects import Obj
from reconciler.sandbox.cluster import Sandbox
from reconciler.sandbox.processes import LOOPBACK


def every_event(_: Obj) -> bool:
    return True


class Proxy(ContextManagerMixin):
    """`with Proxy(sandbox) as proxy`. It has a thread of its own, so its user may block on a subprocess."""

    def __init__(self, sandbox: Sandbox, *, tls: bool = True) -> None:
        self._uses_tls = tls  # kubectl sends no token without it
        self._sandbox = sandbox
        self._relay = Relay(sandbox.api_server.url, sandbox.api_server.trust)

    @contextmanager
    def __contextmanager__(self) -> Iterator[Self]:
        api_server = self._sandbox.api_server
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) if self._uses_tls else None
        if tls:
            tls.load_cert_chain(*api_server.authority.issue("fault-proxy"))
        with (
            socket.create_server((LOOPBACK, 0)) as listener,
            start_blocking_portal(backend_options={"use_uvloop": True}) as self._portal,
        ):
            port = listener.getsockname()[1]
            self.url = f"{'https' if tls else 'http'}://{LOOPBACK}:{port}"
            self.kubeconfig = api_server.write_kubeconfig(self._sandbox.folder / f"kubeconfig-{port}", url=self.url)
            with self._portal.wrap_async_context_manager(self._relay.serving(listener, tls)):
                yield self

    def requests(self, **match: Any) -> list[Request]:
        """In the order of arrival, whether or not they were forwarded."""
        return list(filter(Match(**match), list(self._relay.history)))

    def take_requests(self, *, before: float) -> list[Request]:
        """Gives and forgets those that arrived before this moment on the monotonic clock."""
        taken = list(takewhile(lambda request: request.arrived < before, list(self._relay.history)))
        del self._relay.history[: len(taken)]
        return taken

    def delay(self, seconds: float, **match: Any) -> Rule:
        """A delayed request is forwarded in the end, even if its client has given up."""
        return self._add("delay", match, seconds=seconds)

    def hold_events(self, *, event: Callable[[Obj], object] = every_event, **match: Any) -> Rule:
        """Keeps back the first chosen event, and all after it, until the rule is released.

        It acts on watches that are open now or opened later. `event` is given {"type": ..., "object": ...}.
        """
        return self._add("hold_events", match, event=event)

    def _add(self, fault: str, match: dict[str, Any], **details: Any) -> Rule:
        count = match.pop("count", None)
        rule = Rule(fault, Match(**match), count, self._notify, **details)
        self._relay.rules.append(rule)
        self._notify()
        return rule

    def _notify(self) -> None:
        self._portal.call(self._relay.notify)

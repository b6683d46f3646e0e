"""Starts the fault proxy and sets its rules. Each method takes the keywords of `Match` to choose requests."""

import socket
import ssl
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from itertools import takewhile
from typing import Any, NamedTuple, Self

import aiohttp
from anyio import ContextManagerMixin
from anyio.from_thread import BlockingPortal, start_blocking_portal

from reconciler.loadtest.proxy.relay import Relay
from reconciler.loadtest.proxy.rules import Match, Request, Rule
from reconciler.model.objects import Obj
from reconciler.sandbox.cluster import Sandbox
from reconciler.sandbox.processes import LOOPBACK


def every_event(_: Obj) -> bool:
    return True


class Upstream(NamedTuple):
    """A thread, and its connections to the API server. Proxies that share them are spared the TLS handshakes."""

    portal: BlockingPortal
    session: aiohttp.ClientSession


@contextmanager
def open_upstream(sandbox: Sandbox) -> Iterator[Upstream]:
    @asynccontextmanager
    async def connections() -> AsyncIterator[aiohttp.ClientSession]:
        connector = aiohttp.TCPConnector(ssl=sandbox.api_server.trust, limit=0)
        async with aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout()) as session:
            yield session

    with (
        start_blocking_portal(backend_options={"use_uvloop": True}) as portal,
        portal.wrap_async_context_manager(connections()) as session,
    ):
        yield Upstream(portal, session)


class Proxy(ContextManagerMixin):
    """`with Proxy(sandbox) as proxy`. It runs in another thread, so its user may block on a subprocess."""

    def __init__(self, sandbox: Sandbox, *, tls: bool = True, upstream: Upstream | None = None) -> None:
        self._uses_tls = tls  # kubectl sends no token without it
        self._sandbox = sandbox
        self._upstream = upstream

    @contextmanager
    def __contextmanager__(self) -> Iterator[Self]:
        api_server = self._sandbox.api_server
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER) if self._uses_tls else None
        if tls:
            tls.load_cert_chain(*api_server.authority.issue("fault-proxy"))
        with (
            socket.create_server((LOOPBACK, 0)) as listener,
            nullcontext(self._upstream) if self._upstream else open_upstream(self._sandbox) as upstream,
        ):
            self._portal = upstream.portal
            self._relay = Relay(api_server.url, upstream.session)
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

    def lose_reply(self, **match: Any) -> Rule:
        """The API server acts, and then the connection is cut."""
        return self._add("lose_reply", match)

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

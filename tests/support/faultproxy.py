"""A proxy before the API server that records every request, and delays, fails or drops chosen ones.

Each method takes the keywords of `Match` to choose requests. Each fault returns a `Rule`:

    with fault_proxy.hold_events(path="/jobs$") as held:
        ...
        await held.wait()
"""

import socket
import ssl
from contextlib import ExitStack

from anyio.from_thread import start_blocking_portal

from reconciler.sandbox.processes import LOOPBACK
from tests.support.faultrelay import Relay
from tests.support.faultrules import Match, Rule
from tests.support.waiting import eventually


def _every(_):
    return True


class FaultProxy:
    """`with FaultProxy(sandbox) as proxy`. It has a thread of its own, so a test may block on a subprocess."""

    def __init__(self, sandbox):
        self._sandbox = sandbox
        self._relay = Relay(sandbox.api_server.url, sandbox.api_server.trust)

    def __enter__(self):
        api_server = self._sandbox.api_server
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*api_server.authority.issue("fault-proxy"))
        with ExitStack() as stack:
            listener = stack.enter_context(socket.create_server((LOOPBACK, 0)))
            port = listener.getsockname()[1]
            self.url = f"https://{LOOPBACK}:{port}"
            self.kubeconfig = api_server.write_kubeconfig(self._sandbox.folder / f"kubeconfig-{port}", url=self.url)
            self._portal = stack.enter_context(start_blocking_portal())
            stack.enter_context(self._portal.wrap_async_context_manager(self._relay.serving(listener, tls)))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    # The record.

    def requests(self, **match):
        """In the order of arrival, whether or not they were forwarded."""
        return list(filter(Match(**match), list(self._relay.history)))

    def writes(self, **match):
        """The requests that may change something, so no dry runs."""
        return self.requests(write=True, **match)

    def clear(self):
        """Forgets the requests so far."""
        self._relay.history.clear()

    def watches(self, **match):
        """The watches that are open now."""
        return list(filter(Match(**match), list(self._relay.watches)))

    async def watching(self, **match):
        """Waits for such a watch to be open."""
        return await eventually(lambda: self.watches(**match))

    # Faults of requests. One that is delayed or held is forwarded in the end, even if its client has given up.

    def delay(self, seconds, **match):
        return self._add("delay", match, seconds=seconds)

    def hold(self, **match):
        """Keeps requests from the API server until the rule is released."""
        return self._add("hold", match)

    def fail(self, status, *, headers=None, reason="", message="injected by the fault proxy", **match):
        return self._add("fail", match, status=status, headers=headers, reason=reason, message=message)

    def drop(self, **match):
        """Cuts the connection. The API server never sees the request."""
        return self._add("drop", match)

    def hold_reply(self, **match):
        """The API server acts at once, and its reply waits until the rule is released."""
        return self._add("hold_reply", match)

    def lose_reply(self, **match):
        """The API server acts, and then the connection is cut."""
        return self._add("lose_reply", match)

    # Faults of events, on watches that are open now or opened later. `event` is given {"type": ..., "object": ...}.

    def hold_events(self, *, event=_every, **match):
        """Keeps back the first chosen event, and all after it, until the rule is released."""
        return self._add("hold_events", match, event=event)

    def drop_events(self, *, event=_every, **match):
        return self._add("drop_events", match, event=event)

    # Faults of the watches that are open now, and with `new=True` of later ones too. Held events are lost.

    def cut_watches(self, *, new=False, **match):
        return self._end_watches("cut", new, match)

    def expire_watches(self, *, new=False, **match):
        """Ends them with a 410 ERROR event."""
        return self._end_watches("expire", new, match)

    def silence_watches(self, *, new=False, **match):
        """Leaves them open, and never sends another byte: a dead connection."""
        return self._end_watches("silence", new, match)

    def heal(self):
        """Removes every rule."""
        for rule in self._relay.rules:
            rule.remove()

    def _end_watches(self, fault, new, match):
        if not new:
            count = match.pop("count", None)
            chosen = self.watches(**match)
            assert chosen, f"no open watch matches {match}: await watching(...) first, or pass new=True"
            match = {"when": chosen.__contains__, "count": count}
        return self._add(fault, match)

    def _add(self, fault, match, **details):
        count = match.pop("count", None)
        rule = Rule(fault, Match(**match), count, self._notify, **details)
        self._relay.rules.append(rule)
        self._notify()
        return rule

    def _notify(self):
        self._portal.call(self._relay.notify)

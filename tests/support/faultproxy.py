"""A proxy before the API server that records every request, and delays, fails or drops chosen ones.

Each method takes the keywords of `Match` to choose requests. Each fault returns a `Rule`:

    with fault_proxy.hold_events(path="/jobs$") as held:
        ...
        await held.wait()
"""

from reconciler.loadtest.proxy.control import Proxy, every_event
from reconciler.loadtest.proxy.rules import Match
from tests.support.waiting import eventually


class FaultProxy(Proxy):
    """Adds the faults that only tests use to those of the load tests."""

    # The record.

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

    # Faults of events, on watches that are open now or opened later. `event` is given {"type": ..., "object": ...}.

    def drop_events(self, *, event=every_event, **match):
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

"""What lies between one controller process and the model server, with all that can go wrong there."""

import asyncio
import math
from collections import deque
from contextlib import asynccontextmanager, suppress

import msgspec

from reconciler.kube.client import JSON, Reply
from reconciler.kube.connection import Connection
from reconciler.kube.errors import ApiError, TransportError
from tests.simulation import api
from tests.simulation.server import with_metadata

CONNECTION = Connection("https://simulated.invalid")
_FIXED = {"/version": b'{"gitVersion": "v1.34.0"}', "/readyz": b"ok"}
_DISCOVERY = {path: msgspec.json.encode(api.discovery(path)) for path in ("/api", "/apis")}
_EXPIRED = b'{"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}'


class Client:
    """Stands in for KubeClient. It calls `crash` to end its process, and sends nothing after that."""

    connection = CONNECTION

    def __init__(self, world, crash):
        self.watches = []
        self._world = world
        self._crash = crash
        self._dead, self.crashed_at = False, 0.0

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass

    def crash(self):
        self._world.note("CRASH")
        self._dead, self.crashed_at = True, asyncio.get_running_loop().time()
        self._crash()

    async def get_if_changed(self, path, etag, **_):
        if path not in _DISCOVERY:
            raise ApiError(404, "NotFound")
        return Reply(200, {}, _DISCOVERY[path])

    async def json(self, method, path, **options):
        return msgspec.json.decode(await self.request(method, path, **options))

    async def request(self, method, path, *, params=None, body=None, content_type=JSON, **_):
        if path in _FIXED:
            return _FIXED[path]
        world, place, params = self._world, api.Place.of(path), params or {}
        writes = method != "GET" and not params.get("dryRun")
        what = f"{method} {place.kind}/{place.name or params.get('fieldSelector', '').partition('=')[2]}"
        await self._travel(place, what, "lost request", writes)
        world.before_request(method, place, body)
        try:
            body = msgspec.json.decode(msgspec.json.encode(body))
            reply = msgspec.json.encode(api.answer(world.server, method, place, params, body, content_type))
        except ApiError as error:
            world.note(f"{what} is refused: {error}")
            raise
        await self._travel(place, what, "lost reply", writes)
        return reply

    async def _travel(self, place, what, loss, writes):
        world = self._world
        if writes and world.strikes("crash"):
            self.crash()
        await asyncio.sleep(world.random.uniform(0, 2) if world.strikes("slow request") else 0.003)
        if self._dead:
            await asyncio.sleep(math.inf)
        if place.kind in world.unavailable:
            raise ApiError(503, "ServiceUnavailable")
        if world.strikes(loss):
            world.note(f"{loss}: {what}")
            raise TransportError(loss)

    @asynccontextmanager
    async def stream(self, path, params, *, idle_timeout, **_):
        place, server = api.Place.of(path), self._world.server
        await self._travel(place, f"WATCH {place.kind}", "lost request", writes=False)
        watch = Watch(self._world, place, int(params["timeoutSeconds"]), idle_timeout)
        for change in server.history[int(params["resourceVersion"]) :]:
            watch.send(change)
        server.observers.append(watch.send)
        self.watches.append(watch)
        try:
            yield watch.lines()
        finally:
            server.observers.remove(watch.send)
            self.watches.remove(watch)


class Watch:
    def __init__(self, world, place, seconds, idle_timeout):
        self.kind = place.kind
        self._world = world
        self._place = place
        self._loop = asyncio.get_running_loop()
        self._ends_at = self._loop.time() + seconds
        self._idle_timeout = idle_timeout
        self._backlog = deque()  # each line with the time of its arrival
        self._fault = ""
        self._news = self._loop.create_future()

    def send(self, change):
        world, obj = self._world, change.new or change.old
        if not self._place.holds(obj):
            return
        # Nothing reads an idle Application directly, so only a broken watch may lose its events.
        if self.kind != "Application" and world.strikes("missed event"):
            world.note(f"missed event: {change.key} @{change.version}")
            return
        event = {"type": "MODIFIED" if change.new else "DELETED"}
        event["object"] = change.new or with_metadata(obj, resourceVersion=str(change.version))
        self._backlog.append((self._loop.time() + world.lag_of(self.kind), msgspec.json.encode(event)))
        self._stir()

    def break_down(self, fault):
        """`fault` is "410", "cut" or "silence"."""
        self._fault = fault
        self._stir()

    def _stir(self):
        with suppress(asyncio.InvalidStateError):
            self._news.set_result(None)

    async def lines(self):
        while not self._fault and (now := self._loop.time()) < self._ends_at:
            if self._backlog and self._backlog[0][0] <= now:
                yield self._backlog.popleft()[1]
                continue
            await self._wait_for_news(self._backlog[0][0] if self._backlog else self._ends_at)
        given_up_at = self._loop.time() + self._idle_timeout
        while self._fault == "silence" and self._loop.time() < given_up_at:
            await self._wait_for_news(given_up_at)
        if self._fault == "410":
            yield _EXPIRED
        elif self._fault:
            raise TransportError(f"the watch broke: {self._fault}")

    async def _wait_for_news(self, deadline):
        self._news = self._loop.create_future()
        timer = self._loop.call_at(deadline, self._stir)
        await self._news
        timer.cancel()

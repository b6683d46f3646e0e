"""What lies between one controller process and the model server, with all that can go wrong there."""

import asyncio
import functools
import math
from collections import deque
from contextlib import asynccontextmanager, suppress

import msgspec

from cache.informer import History
from reconciler.kube.client import JSON, Reply, write_fence
from reconciler.kube.connection import Connection
from reconciler.kube.errors import ApiError, TransportError
from tests.simulation import api
from tests.simulation.kinds import APPLICATION, APPLICATION_SET
from tests.simulation.server import now, with_metadata

CONNECTION = Connection("https://simulated.invalid")
_FIXED = {"/apis/simulation.example.com/v1": b"{}", "/version": b'{"gitVersion": "v1.34.0"}', "/readyz": b"ok"}
_EXPIRED = b'{"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}}'


@functools.cache
def _discovery(path, kinds):
    return msgspec.json.encode(api.discovery(path, kinds))


class Client:
    """Stands in for KubeClient. It calls `on_end` to end its process, and sends nothing after that."""

    connection = CONNECTION

    def __init__(self, world, name, on_end):
        self.name = name
        self.history = History()
        self.watches = []
        self.ended_at = None
        self.cut_off_until = 0
        self._world = world
        self._on_end = on_end

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        pass

    def end(self, how="CRASHES"):
        if self.ended_at is None:
            self._world.note(f"{self.name} {how}")
            self.ended_at = now()
            self._on_end()

    async def get_if_changed(self, path, etag, **_):
        if path not in ("/api", "/apis"):
            raise ApiError(404, "NotFound")
        kinds = api.served_kinds(self._world.server)
        tag = str(len(kinds))
        return Reply(304, {}, b"") if etag == tag else Reply(200, {"ETag": tag}, _discovery(path, kinds))

    async def json(self, method, path, **options):
        return msgspec.json.decode(await self.request(method, path, **options))

    async def request(self, method, path, *, params=None, body=None, content_type=JSON, **_):
        if path in _FIXED:
            return _FIXED[path]
        world, body = self._world, msgspec.json.decode(body if isinstance(body, bytes) else msgspec.json.encode(body))
        request = api.Request(method, api.key_at(path), params or {}, body, content_type, path.endswith("/status"))
        writes = method != "GET" and not request.dry_run
        if writes and (fence := write_fence.get()):
            fence()
        await self._travel(request, "lost request", writes)
        world.before_request(request)
        try:
            reply = msgspec.json.encode(api.answer(world.server, request))
        except ApiError as error:
            world.note(f"{request} is refused: {error}")
            raise
        await self._travel(request, "lost reply", writes)
        return reply

    async def _travel(self, request, loss, writes):
        world = self._world
        if writes and request.key.kind != "Lease" and world.strikes("crash"):
            self.end()
        await (world.stall(world.random.uniform(0, 2)) if world.strikes("slow request") else asyncio.sleep(0.003))
        if self.ended_at is not None:
            await asyncio.sleep(math.inf)
        if request.key.kind in world.unavailable or now() < self.cut_off_until:
            raise ApiError(503, "ServiceUnavailable")
        if world.strikes(loss):
            world.note(f"{loss}: {request}")
            raise TransportError(loss)

    @asynccontextmanager
    async def stream(self, path, params, *, idle_timeout, **_):
        request, server = api.Request("WATCH", api.key_at(path), params), self._world.server
        await self._travel(request, "lost request", writes=False)
        api.check_served(server, request.key.kind)
        watch = Watch(self, self._world, request, idle_timeout)
        if int(params["resourceVersion"]) < self._world.compacted_to:
            watch.break_down("410")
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
    def __init__(self, client, world, request, idle_timeout):
        self.kind = request.key.kind
        self._client = client
        self._world = world
        self._request = request
        self._loop = asyncio.get_running_loop()
        self._ends_at = self._loop.time() + int(request.params["timeoutSeconds"])
        self._idle_timeout = idle_timeout
        self._backlog = deque()  # each line with the time of its arrival
        self._fault = ""
        self._news = self._loop.create_future()

    def send(self, change):
        world, obj = self._world, change.new or change.old
        if (
            change.key.kind != self.kind
            or change.version <= int(self._request.params["resourceVersion"])
            or self._client.ended_at is not None
            or not self._request.selects(change.key, obj)
        ):
            return
        # Nothing reads an idle Application or a Lease directly, so only a broken watch may lose their events.
        if self.kind not in (APPLICATION, APPLICATION_SET, "Lease") and world.strikes("missed event"):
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
        while not self._fault and (time := self._loop.time()) < self._ends_at:
            if self._backlog and self._backlog[0][0] <= time:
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

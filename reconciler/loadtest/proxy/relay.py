"""The server side of the fault proxy. It runs in the proxy's own thread."""

import json
import socket
import ssl
from collections import deque
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import Any

import aiohttp
import anyio
from aiohttp import web
from yarl import URL

from reconciler.loadtest.proxy.rules import Request, Rule
from reconciler.model.objects import Obj

_HOP_BY_HOP = {"host", "connection", "content-length", "transfer-encoding", "accept-encoding", "content-encoding"}
_ENDED, _BROKEN = object(), object()


class _Disconnect(Exception):
    """The client's connection is to be cut."""


def _status(code: int, reason: str, message: str) -> Obj:
    outcome = {"status": "Failure", "code": code, "reason": reason, "message": message}
    return {"kind": "Status", "apiVersion": "v1", "metadata": {}, **outcome}


def _event_in(line: bytes) -> Any:
    try:
        return json.loads(line)
    except RecursionError:
        return {}


def _end_to_end(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in _HOP_BY_HOP]


class Relay:
    def __init__(self, upstream_url: str, session: aiohttp.ClientSession) -> None:
        self.rules: list[Rule] = []
        self.history: list[Request] = []
        self.watches: list[Request] = []
        self._upstream_url = upstream_url
        self._session = session

    @asynccontextmanager
    async def serving(self, listener: socket.socket, tls: ssl.SSLContext | None) -> AsyncIterator[None]:
        self._changed = anyio.Event()
        server = web.Server(self._handle, access_log=None)
        runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await runner.setup()
        await web.SockSite(runner, listener, ssl_context=tls).start()
        try:
            yield
        finally:
            for connection in server.connections:  # a polite close would wait for each client
                if connection.transport:
                    connection.transport.abort()
            await runner.cleanup()

    def notify(self) -> None:
        self._changed.set()
        self._changed = anyio.Event()

    async def _handle(self, incoming: web.BaseRequest) -> web.StreamResponse:
        try:
            body = await incoming.content.read()
            request = Request(incoming.method, incoming.path, dict(incoming.query), body, incoming.headers)
            self.history.append(request)
            refusal = await self._before(request)
            return await self._forward(incoming, request) if refusal is None else refusal
        except (_Disconnect, aiohttp.ClientError, OSError):
            if incoming.transport:
                incoming.transport.abort()
            return web.Response()

    def _caught(self, request: Request, *faults: str, event: Obj | None = None) -> Iterator[Rule]:
        return (rule for rule in list(self.rules) if rule.fault in faults and rule.catches(request, event))

    async def _until_removed(self, rule: Rule) -> None:
        while not rule.removed:
            await self._changed.wait()

    async def _before(self, request: Request) -> web.Response | None:
        """A reply that stands in for the API server's, if a rule gives one."""
        for rule in self._caught(request, "delay", "hold", "drop", "fail"):
            match rule.fault:
                case "delay" | "hold":
                    with anyio.move_on_after(rule.details.get("seconds")):
                        await self._until_removed(rule)
                case "drop":
                    raise _Disconnect
                case "fail":
                    request.status = code = rule.details["status"]
                    reason = rule.details["reason"] or HTTPStatus(code).phrase.replace(" ", "")
                    status = _status(code, reason, rule.details["message"])
                    return web.json_response(status, status=code, headers=rule.details["headers"])
        return None

    async def _forward(self, incoming: web.BaseRequest, request: Request) -> web.StreamResponse:
        url = URL(self._upstream_url + incoming.raw_path, encoded=True)
        request.forwarded = True
        async with self._session.request(
            request.method, url, headers=_end_to_end(request.headers), data=request.body or None, allow_redirects=False
        ) as reply:
            streams = (request.watch or request.query.get("follow") == "true") and reply.status == HTTPStatus.OK
            body = None if streams else await reply.read()
            request.status = reply.status
            for rule in self._caught(request, "hold_reply", "lose_reply"):
                if rule.fault == "lose_reply":
                    raise _Disconnect
                await self._until_removed(rule)
            if streams:
                return await self._stream(incoming, request, reply)
            return web.Response(status=reply.status, headers=_end_to_end(reply.headers), body=body)

    async def _stream(
        self, incoming: web.BaseRequest, request: Request, reply: aiohttp.ClientResponse
    ) -> web.StreamResponse:
        response = web.StreamResponse(headers=_end_to_end(reply.headers))
        backlog, whole = deque[Any](), False
        self.watches.append(request)
        try:
            await response.prepare(incoming)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._read_events, reply, backlog)
                with suppress(_Disconnect, OSError):
                    await self._deliver(incoming, request, backlog, response)
                    whole = True
                tasks.cancel_scope.cancel()
        finally:
            self.watches.remove(request)
        if not whole:
            raise _Disconnect
        return response

    async def _read_events(self, reply: aiohttp.ClientResponse, backlog: deque[Any]) -> None:
        partial = b""
        try:
            async for chunk in reply.content.iter_any():
                if reply.content_type == "application/json":
                    *lines, partial = (partial + chunk).split(b"\n")
                    backlog.extend((line + b"\n", _event_in(line)) for line in lines)
                else:  # protobuf, which rules cannot look into
                    backlog.append((chunk, {}))
                self.notify()
            backlog.append(_ENDED)
        except aiohttp.ClientError:
            backlog.append(_BROKEN)
        self.notify()

    async def _deliver(
        self, incoming: web.BaseRequest, request: Request, backlog: deque[Any], response: web.StreamResponse
    ) -> None:
        """Events keep their order: one that is held keeps back all that follow it."""
        holders: list[Rule] | None = None
        silent = False
        while incoming.transport and not incoming.transport.is_closing():
            ending = None if silent else next(self._caught(request, "cut", "expire", "silence"), None)
            match ending and ending.fault:
                case "cut":
                    raise _Disconnect
                case "expire":
                    event = {"type": "ERROR", "object": _status(410, "Expired", "too old resource version")}
                    return await response.write(json.dumps(event).encode() + b"\n")
                case "silence":
                    silent = True
            if silent or not backlog or not all(rule.removed for rule in holders or ()):
                with anyio.move_on_after(0.2):  # nothing tells us when the client leaves
                    await self._changed.wait()
            elif backlog[0] is _ENDED:
                return None
            elif backlog[0] is _BROKEN:
                raise _Disconnect
            elif holders is None:
                holders = list(self._caught(request, "hold_events", event=backlog[0][1]))
            else:
                holders, (data, event) = None, backlog.popleft()
                if not any(self._caught(request, "drop_events", event=event)):
                    await response.write(data)
        raise _Disconnect

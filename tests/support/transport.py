"""Loopback servers and credential plugins for the tests of the Kubernetes client."""

import json
import socket
from contextlib import asynccontextmanager, suppress

import anyio
from aiohttp import web
from anyio.abc import SocketAttribute

from reconciler.kube.client import KubeClient
from reconciler.kube.config import load_connection

EXEC_V1 = "client.authentication.k8s.io/v1"


def client_for(target, **options):
    """`target` is a sandbox or a fault proxy."""
    return KubeClient(load_connection(target.kubeconfig), **options)


async def identity(client):
    review = await client.json("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", body={})
    return review["status"]["userInfo"]


async def whoami(client):
    return (await identity(client))["username"]


async def user_of(connection):
    async with KubeClient(connection) as client:
        return await whoami(client)


def write_kubeconfig(path, cluster, user=None, **context):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "k", "user": "u", **context}}],
        "clusters": [{"name": "k", "cluster": cluster}],
        "users": [{"name": "u", "user": user or {}}],
    }
    path.write_text(json.dumps(config))
    return path


async def concurrently(function, count):
    """The results of `count` calls, with an exception standing for a result."""
    results = []

    async def call():
        try:
            results.append(await function())
        except Exception as error:
            results.append(error)

    async with anyio.create_task_group() as tasks:
        for _ in range(count):
            tasks.start_soon(call)
    return results


class Plugin:
    """A shell script that runs `prelude`, notes its arguments, and prints what `answer` last set."""

    def __init__(self, path, prelude=""):
        self.path = path
        path.write_text(f'#!/bin/sh\necho "$*" >> "$0.runs"\n{prelude}\nread -r answer < "$0.out"\nprintf %s "$answer"')
        path.chmod(0o755)
        self.user = {"exec": {"apiVersion": EXEC_V1, "command": str(path)}}

    def answer(self, api_version=EXEC_V1, **status):
        credential = {"apiVersion": api_version, "kind": "ExecCredential", "status": status}
        self.path.with_suffix(".out").write_text(json.dumps(credential))
        return self

    @property
    def runs(self):
        return self.path.with_suffix(".runs").read_text().splitlines()


@asynccontextmanager
async def http_server(handler):
    """Yields its URL."""
    runner = web.ServerRunner(web.Server(handler, access_log=None), shutdown_timeout=0.01)
    await runner.setup()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        await web.SockSite(runner, listener).start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            await runner.cleanup()


@asynccontextmanager
async def tunnel_proxy(port, *, refuse=False):
    """An HTTP proxy whose every tunnel leads to `port` on loopback. Yields its address, and the requests so far."""
    requests = []

    async def pump(source, sink, scope):
        with suppress(anyio.BrokenResourceError):
            async for chunk in source:
                await sink.send(chunk)
        scope.cancel()

    async def serve(client):
        async with client:
            requests.append((await client.receive()).decode())
            if refuse:
                return await client.send(b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n")
            async with await anyio.connect_tcp("127.0.0.1", port) as server, anyio.create_task_group() as tasks:
                await client.send(b"HTTP/1.1 200 OK\r\n\r\n")
                tasks.start_soon(pump, client, server, tasks.cancel_scope)
                tasks.start_soon(pump, server, client, tasks.cancel_scope)
        return None

    async with await anyio.create_tcp_listener(local_host="127.0.0.1") as listener, anyio.create_task_group() as tasks:
        tasks.start_soon(listener.serve, serve)
        yield f"127.0.0.1:{listener.extra(SocketAttribute.local_port)}", requests
        tasks.cancel_scope.cancel()


def custom_resource_definition(group, kind, versions=("v1",), schema=None):
    plural = f"{kind.lower()}s"
    served = {"served": True, "schema": {"openAPIV3Schema": schema or {"type": "object"}}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": name, "storage": name == versions[0], **served} for name in versions],
        },
    }

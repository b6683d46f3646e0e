"""A kubelet's log endpoint on loopback, which the real API server calls for the sandbox's Node."""

import ssl
from contextlib import asynccontextmanager, suppress

import anyio
import trustme
from aiohttp import web

from reconciler.kube.client import MERGE_PATCH
from reconciler.sandbox.kubelet import NODE_NAME
from reconciler.web.server import listen


class KubeletLogs:
    def __init__(self, text):
        self.text = text
        self.asked = []  # the Pod and the query of each request
        self.following = 0

    async def serve(self, request):
        self.asked.append((request.match_info["pod"], dict(request.query)))
        response = web.StreamResponse()
        await response.prepare(request)
        with suppress(ConnectionError):
            await response.write(self.text)
        if request.query.get("follow") == "true":
            self.following += 1
            try:
                await anyio.sleep_forever()
            finally:
                self.following -= 1
        return response


@asynccontextmanager
async def serving_logs(kube, text):
    async def point_node(addresses, port):
        status = {"addresses": addresses, "daemonEndpoints": {"kubeletEndpoint": {"Port": port}}}
        path = f"/api/v1/nodes/{NODE_NAME}/status"
        await kube.client.request("PATCH", path, body={"status": status}, content_type=MERGE_PATCH)

    logs, app, tls = KubeletLogs(text), web.Application(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(tls)
    app.router.add_get("/containerLogs/{namespace}/{pod}/{container}", logs.serve)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    with listen("127.0.0.1", 0) as listener:
        await web.SockSite(runner, listener, ssl_context=tls).start()
        try:
            await point_node([{"type": "InternalIP", "address": "127.0.0.1"}], listener.getsockname()[1])
            yield logs
        finally:
            with anyio.CancelScope(shield=True):
                await point_node(None, 0)
                await runner.cleanup()

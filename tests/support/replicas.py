"""Real `lockstep run` processes that share the control namespace of a World."""

import json
import os
import signal
from contextlib import ExitStack, asynccontextmanager

import aiohttp
from anyio import to_thread
from prometheus_client.parser import text_string_to_metric_families

from reconciler.manager.startup import CACHE_KEY_SECRET
from reconciler.sandbox.processes import LOOPBACK, Workspace, python_module
from tests.support.controller import open_world
from tests.support.faultproxy import FaultProxy
from tests.support.waiting import eventually

SHORT_LEASE = "--lease-duration=2s"


def is_for_apps(request):
    """Any replica may write Leases and Events, and create the cache key: it does that before it runs for a Lease."""
    creates_key = request.path.endswith("/secrets") and CACHE_KEY_SECRET.encode() in request.body
    return request.write and not (creates_key or "/leases" in request.path or request.path.endswith("/events"))


class Samples:
    """A parsed `/metrics`."""

    def __init__(self, text):
        self.text = text
        self.all = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def find(self, metric, /, **labels):
        return [each for each in self.all if each.name == metric and labels.items() <= each.labels.items()]

    def total(self, metric, /, **labels):
        return sum(each.value for each in self.find(metric, **labels))


class Endpoints:
    def __init__(self, port):
        self.url = f"http://{LOOPBACK}:{port}"

    async def ask(self, path, method="GET", **request):
        """The status and the text of the reply, or 0 while nothing listens."""
        try:
            async with aiohttp.request(method, self.url + path, **request) as reply:
                return reply.status, await reply.text()
        except aiohttp.ClientConnectionError:
            return 0, ""

    async def answers(self, path, status):
        async def check():
            reply = await self.ask(path)
            assert reply[0] == status, reply
            return reply[1]

        return await eventually(check)

    async def metrics(self):
        return Samples(await self.answers("/metrics", 200))

    async def reports(self, value, metric, /, **labels):
        """Waits, since the service learns of its own write later than a test that reads the API server."""

        async def check():
            assert (await self.metrics()).total(metric, **labels) == value

        await eventually(check)

    async def push(self, repo):
        payload = {"ref": "refs/heads/main", "repository": {"html_url": repo.url, "default_branch": "main"}}
        status, text = await self.ask("/api/webhook", "POST", json=payload, headers={"X-GitHub-Event": "push"})
        assert status == 200, text
        return json.loads(text)["refreshed"]


class Replica(Endpoints):
    """`.proxy` sees its requests, and `.temp` is its folder for temporary files."""

    def __init__(self, workspace, proxy, flags):
        port = workspace.reserve_port()
        super().__init__(port)
        self.proxy = proxy
        self.output = workspace.folder / f"{port}.log"
        self.temp = workspace.folder / str(port)
        self.temp.mkdir()
        environment = {name: value for name, value in os.environ.items() if not name.startswith("LOCKSTEP_")}
        fixed = [f"--kubeconfig={proxy.kubeconfig}", f"--listen={LOOPBACK}:{port}"]
        command = python_module("reconciler.cli", "run", *fixed, *flags)
        self.process = workspace.spawn(command, self.output, environment | {"TMPDIR": str(self.temp)})

    def logs(self, event=""):
        lines = map(json.loads, self.output.read_text().split("\n")[:-1])
        return [line for line in lines if event in line["event"]]

    async def ready(self):
        await self.answers("/readyz", 200)
        return self

    async def shards(self):
        return {int(each.labels["shard"]) for each in (await self.metrics()).find("lockstep_lease_held") if each.value}

    async def holds(self, count=1):
        async def check():
            assert len(await self.shards()) == count

        await eventually(check)
        return self

    async def end(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return await self.exit_code()

    async def exit_code(self):
        return await to_thread.run_sync(self.process.wait, 120)

    def writes(self):
        return self.proxy.requests(when=is_for_apps)


class Fleet:
    def __init__(self, world, workspace, proxies):
        self.world = world
        self.replicas = []
        self._workspace = workspace
        self._proxies = proxies

    def new_proxy(self):
        return self._proxies.enter_context(FaultProxy(self.world.kube.sandbox))

    def launch(self, *flags, proxy=None):
        """Behind a proxy of its own, unless one is given."""
        flags = [f"--namespace={self.world.home}", *flags]
        self.replicas.append(Replica(self._workspace, proxy or self.new_proxy(), flags))
        return self.replicas[-1]

    async def leader(self):
        async def find():
            for replica in self.replicas:
                if replica.process.poll() is None and await replica.shards():
                    return replica
            return None

        return await eventually(find)


@asynccontextmanager
async def open_fleet(kube, repo, proxy):
    """Fails the test if a replica logged a crash."""
    async with open_world(kube, repo, proxy, start=False) as world:
        with ExitStack() as proxies, Workspace() as workspace:
            fleet = Fleet(world, workspace, proxies)
            yield fleet
            for replica in fleet.replicas:
                output = replica.output.read_text()
                assert "Traceback" not in output, output

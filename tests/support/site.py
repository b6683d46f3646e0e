"""The service's HTTP server, and users with real ServiceAccount tokens."""

import json
from contextlib import asynccontextmanager

import aiohttp

from reconciler.kube.config import load_connection
from reconciler.web.server import listen, serving
from tests.support.waiting import eventually

READ = ("get", "list")
CHANGE = (*READ, "update")
_RBAC = "rbac.authorization.k8s.io"


class Visitor:
    """Calls the API with a token. `path` follows /api/v1/."""

    def __init__(self, site, account="", token=""):
        self.account = account
        self.name = f"system:serviceaccount:{site.world.home}:{account}"
        self.token = token
        self._site = site

    def open(self, method, path, headers=None, **options):
        sent = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        return self._site.http.request(method, f"/api/v1/{path}", headers=sent | (headers or {}), **options)

    async def call(self, method, path, **options):
        """The status and the JSON."""
        async with self.open(method, path, **options) as reply:
            return reply.status, await reply.json()

    async def get(self, path, *, expect=200, **options):
        status, body = await self.call("GET", path, **options)
        assert status == expect, body
        return body

    async def post(self, path, body=None, *, expect=200, **options):
        status, reply = await self.call("POST", path, json=body or {}, **options)
        assert status == expect, reply
        return reply

    @asynccontextmanager
    async def stream(self, path):
        """Gives `until(holds)`, which reads up to the first such message and returns it."""
        async with self.open("GET", f"stream/{path}") as reply:
            assert reply.status == 200, await reply.text()

            async def until(holds):
                while line := await reply.content.readline():
                    if holds(message := json.loads(line)):
                        return message
                return None  # the stream has ended

            yield until


class DirectReader:
    def __init__(self, world, url, http):
        self.world = world
        self.url = url
        self.http = http

    async def user(self, account, verbs=(), **grant):
        connection = load_connection(await self.world.kube.kubeconfig_for(account, self.world.home))
        user = Visitor(self, account, connection.credentials.authorization.removeprefix("Bearer "))
        if verbs:
            await self.grant(user, verbs, **grant)
        return user

    async def grant(self, user, verbs, *, names=(), namespace=None, rights=(), kinds=("applications",)):
        """Returns once the cluster follows the new role, which replaces any earlier one of the user."""
        kube, namespace = self.world.kube, namespace or self.world.home
        head = {"apiVersion": f"{_RBAC}/v1", "metadata": {"name": user.account}}
        kind = {"apiGroups": ["argoproj.io"], "resources": list(kinds)}
        rule = kind | {"verbs": list(verbs), "resourceNames": list(names)}
        more = [rule | {"verbs": [each.value[0]], "resources": [f"{kinds[0]}/{each.value[1]}"]} for each in rights]
        await kube.apply(head | {"kind": "Role", "rules": [rule, *more]}, namespace)
        role = {"apiGroup": _RBAC, "kind": "Role", "name": user.account}
        subjects = [{"kind": "User", "name": user.name}]
        await kube.apply(head | {"kind": "RoleBinding", "roleRef": role, "subjects": subjects}, namespace)

        async def allowed():
            target = {"group": "argoproj.io", "resource": kinds[0], "namespace": namespace, "verb": verbs[-1]}
            spec = {"user": user.name, "resourceAttributes": target | {"name": next(iter(names), "")}}
            path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
            return (await kube.client.json("POST", path, body={"spec": spec}))["status"]["allowed"]

        await eventually(allowed)

    async def revoke(self, user):
        await self.world.kube.delete("RoleBinding", user.account, self.world.home)


@asynccontextmanager
async def open_site(world, port=0):
    service = world.controller.manager
    await eventually(lambda: not service.not_ready)
    with listen("127.0.0.1", port) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with serving(service, listener), aiohttp.ClientSession(url) as http:
            yield DirectReader(world, url, http)

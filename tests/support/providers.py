"""The APIs of GitHub, GitLab and Gitea, and a generator plugin, on loopback.

async with GitHub().serve() as github:
    shop = github.add_repository("shop")
    shop.open(1, "feature/cart", labels=["preview"])
    generator = {"pullRequest": github.pull_request_spec("shop")}
    github.fail("500")  # any name in FAULTS, until `github.heal()`
"""

import base64
import hashlib
import hmac
import json
import math
import ssl
import time
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from types import SimpleNamespace

import anyio
import jwt
from aiohttp import web

from reconciler.sandbox.processes import LOOPBACK

OWNER = "acme"


def sha_of(text):
    return hashlib.sha1(text.encode()).hexdigest()


def _message(status, text, headers=None):
    return web.json_response({"message": text}, status=status, headers=headers)


def _with_body(reply, body):
    return web.Response(status=reply.status, headers=reply.headers, body=body)


def _without_fields(reply):
    value = json.loads(reply.body)
    return _with_body(reply, json.dumps([{"id": 1} for _ in value] if isinstance(value, list) else {}).encode())


async def _cut(request, reply):
    stream = web.StreamResponse(headers={"Content-Length": str(len(reply.body) + 1)})
    await stream.prepare(request)
    await stream.write(reply.body)
    request.transport.close()
    return stream


# By name: what is sent in place of the right reply.
FAULTS = {
    "401": lambda _: _message(401, "Bad credentials"),
    "403": lambda _: _message(403, "Forbidden"),
    "404": lambda _: _message(404, "Not Found"),
    "500": lambda _: _message(500, "Internal Server Error"),
    "503": lambda _: web.Response(status=503, text="no healthy upstream"),
    "gateway 404": lambda _: web.Response(status=404, text="default backend - 404"),
    "maintenance page": lambda _: web.Response(text="<html>Back soon</html>", content_type="text/html"),
    "no content": lambda _: web.Response(status=204),
    "empty body": lambda _: web.Response(body=b""),
    "null": lambda _: web.json_response(None),
    "error as 200": lambda _: _message(200, "try again"),
    "half a body": lambda reply: _with_body(reply, reply.body[: len(reply.body) // 2]),
    "missing fields": _without_fields,
    "cut": None,
    "rate limit": lambda _: _message(429, "Too Many Requests", {"Retry-After": "1"}),  # the client then waits 1 s
}


class Server:
    def __init__(self, token=""):
        self.token = token  # if set, any other is refused
        self.url = ""
        self.requests = []
        self.before_reply = lambda request: None
        self.most_at_once = self._at_once = 0
        self.heal()

    def fail(self, fault, *, where=""):
        """For requests whose path and query hold `where`. A name in FAULTS, "hang", or a function of the reply."""
        self._fault, self._where = fault, where

    def heal(self):
        self._fault, self._where = None, ""

    @asynccontextmanager
    async def serve(self, authority=None):
        """With HTTPS if given a sandbox's `Authority`."""
        tls = authority and ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        if tls:
            tls.load_cert_chain(*authority.issue("provider"))
        app = web.Application(middlewares=[self._intercept])
        app.add_routes(self._routes())
        runner = web.AppRunner(app, shutdown_timeout=0.01, access_log=None, handler_cancellation=True)
        await runner.setup()
        try:
            await web.TCPSite(runner, LOOPBACK, 0, ssl_context=tls).start()
            self.url = f"{'https' if tls else 'http'}://{LOOPBACK}:{runner.addresses[0][1]}"
            yield self
        finally:
            await runner.cleanup()

    def _admits(self, request):
        return not self.token or request.headers.get("Authorization") == f"Bearer {self.token}"

    @web.middleware
    async def _intercept(self, request, handler):
        seen = SimpleNamespace(path=request.path_qs, headers=request.headers, body=await request.read(), status=None)
        self.requests.append(seen)
        self._at_once += 1
        self.most_at_once = max(self.most_at_once, self._at_once)
        await anyio.lowlevel.checkpoint()
        self._at_once -= 1
        self.before_reply(request)
        try:
            reply = await handler(request) if self._admits(request) else FAULTS["401"](None)
        except (web.HTTPNotFound, KeyError):
            reply = FAULTS["404"](None)
        if fault := self._where in request.path_qs and self._fault:
            if fault == "hang":
                await anyio.sleep_forever()
            reply = await _cut(request, reply) if fault == "cut" else FAULTS.get(fault, fault)(reply)
        seen.status = reply.status
        return reply


class Plugin(Server):
    def __init__(self, token="plugin-token"):
        super().__init__(token)
        self.parameters = []  # the answer, or a function from the request's JSON to it

    def objects(self, name="plugin"):
        """The ConfigMap and the Secret to create in the control namespace."""
        common = {"apiVersion": "v1", "metadata": {"name": name}}
        return [
            common | {"kind": "ConfigMap", "data": {"baseUrl": self.url, "token": f"${name}:token"}},
            common | {"kind": "Secret", "stringData": {"token": self.token}},
        ]

    def _routes(self):
        return [web.post("/api/v1/getparams.execute", self._execute)]

    async def _execute(self, request):
        found = self.parameters(await request.json()) if callable(self.parameters) else self.parameters
        return web.json_response({"output": {"parameters": found}})


@dataclass
class Repository:
    id: int
    name: str
    owner: str = OWNER  # on GitLab, `acme/team` is a subgroup
    branches: dict = field(default_factory=lambda: {"main": []})  # the files of each; none for an empty repository
    default_branch: str = "main"
    labels: list = field(default_factory=list)
    archived: bool = False
    shared: bool = False  # on GitLab: another group's, shared with ours
    url: str = ""  # to clone from, such as the sandbox's Git server
    shas: dict = field(default_factory=dict)  # by branch, in place of made-up ones
    pulls: dict = field(default_factory=dict)

    def open(self, number, branch="", *, title="", target="main", labels=(), author="ada", sha=""):
        branch = branch or f"change-{number}"
        self.pulls[number] = SimpleNamespace(
            number=number,
            title=title or f"Change {number}",
            branch=branch,
            target=target,
            labels=list(labels),
            author=author,
            sha=sha or self.sha(branch),
            state="opened",
        )
        return self.pulls[number]

    def close(self, number, state="closed"):
        self.pulls[number].state = state

    def sha(self, branch):
        return self.shas.get(branch) or sha_of(f"{self.name} {branch}")

    def entries(self, ref, path):
        """The path itself if it is a file, else the files below it."""
        files = {key: files for name, files in self.branches.items() for key in (name, self.sha(name))}[ref]
        return [file for file in files if f"{file}/".startswith(f"{path}/".lstrip("/"))]

    @property
    def path(self):
        return f"{self.owner}/{self.name}"


class Forge(Server):
    kind = ""
    page_size = 100  # the most that it gives, whatever is asked for
    _size_parameter, _default_size, _sha_field = "per_page", 30, "id"

    def __init__(self, token=""):
        super().__init__(token)
        self.repositories = {}  # by name
        self._last_id = 1_000_000

    def add_repository(self, name, **fields):
        self._last_id += 1
        self.repositories[name] = Repository(self._last_id, name, **fields)
        return self.repositories[name]

    def pull_request_spec(self, name, **fields):
        return {self.kind: {"api": self.url, "owner": OWNER, "repo": name, **fields}}

    def scm_provider_spec(self, **fields):
        return {self.kind: {"api": self.url, self._owner_field: OWNER, **fields}}

    def _repository(self, request):
        wanted = request.match_info.get("project") or "{owner}/{repo}".format_map(request.match_info)
        return {key: each for each in self.repositories.values() for key in (str(each.id), each.path)}[wanted]

    def _web_url(self, repository):
        return f"{self.url}/{repository.path}"

    def _clone_urls(self, repository):
        ssh, https = f"git@{LOOPBACK}:{repository.path}.git", f"{self._web_url(repository)}.git"
        return repository.url or ssh, repository.url or https

    def _page(self, request, items):
        size = min(int(request.query.get(self._size_parameter, self._default_size)), self.page_size)
        number, last = int(request.query.get("page", 1)), math.ceil(len(items) / size)
        following = number + 1 if number < last else ""
        headers = self._paging_headers(len(items), following)
        if following:
            headers["Link"] = f'<{request.url.update_query(page=following)}>; rel="next"'
        return web.json_response(items[(number - 1) * size : number * size], headers=headers)

    def _branch(self, repository, name):
        return {"name": name, "commit": {self._sha_field: repository.sha(name)}}

    async def _branches(self, request):
        repository = self._repository(request)
        return self._page(request, [self._branch(repository, name) for name in sorted(repository.branches)])

    async def _one_branch(self, request):
        repository, name = self._repository(request), request.match_info["branch"]
        if name not in repository.branches:
            raise web.HTTPNotFound
        return web.json_response(self._branch(repository, name))


class _GitHubLike(Forge):
    def _routes(self):
        repository = self._root + "/repos/{owner}/{repo}"
        return [
            web.get(self._root + "/orgs/{owner}/repos", self._list),
            web.get(repository + "/pulls", self._pulls),
            web.get(repository + "/branches", self._branches),
            web.get(repository + "/branches/{branch:.+}", self._one_branch),
            web.get(repository + "/contents{path:.*}", self._contents),
        ]

    def _describe(self, repository):
        ssh, https = self._clone_urls(repository)
        return {
            "id": repository.id,
            "name": repository.name,
            "full_name": repository.path,
            "owner": {"login": repository.owner},
            "html_url": repository.url or self._web_url(repository),
            "ssh_url": ssh,
            "clone_url": https,
            "default_branch": repository.default_branch,
            "archived": repository.archived,
            "topics": repository.labels if self.kind == "github" else [],
        }

    async def _list(self, request):
        if request.match_info["owner"] != OWNER:
            raise web.HTTPNotFound
        return self._page(request, [self._describe(each) for each in self.repositories.values() if each.owner == OWNER])

    async def _pulls(self, request):
        pulls = [
            {
                "id": 5000 + number,
                "number": number,
                "title": pull.title,
                "head": {"ref": pull.branch, "sha": pull.sha},
                "base": {"ref": pull.target, "sha": sha_of(pull.target)},
                "labels": [{"name": label} for label in pull.labels],
                "user": pull.author and {"login": pull.author},
            }
            for number, pull in sorted(self._repository(request).pulls.items(), reverse=True)
            if pull.state == "opened"
        ]
        return self._page(request, pulls)

    async def _contents(self, request):
        path = request.match_info["path"].removeprefix("/")
        if not (entries := self._repository(request).entries(request.query["ref"], path)):
            raise web.HTTPNotFound
        return web.json_response({"type": "file"} if entries == [path] else [{"type": "file"} for _ in entries])

    def _event(self, name, action, number):
        repository = self.repositories[name]
        described = self._describe(repository) | {"html_url": self._web_url(repository)}
        return json.dumps({"action": action, "number": number, "repository": described}).encode()


class GitHub(_GitHubLike):
    kind = "github"
    _root, _owner_field, _sha_field = "/api/v3", "organization", "sha"

    def __init__(self, token=""):
        super().__init__(token)
        self.app_key = None  # the public key of GitHub App 7, whose installation is 42

    def webhook(self, name, number, *, action="opened", secret=""):
        """The headers and the body of a pull request's event."""
        body = self._event(name, action, number)
        signature = hmac.new(secret.encode(), body, "sha256").hexdigest()
        return {"X-GitHub-Event": "pull_request", "X-Hub-Signature-256": f"sha256={signature}"}, body

    def _routes(self):
        return [
            *super()._routes(),
            web.get("/api/v3/app/installations", self._installations),
            web.post("/api/v3/app/installations/42/access_tokens", self._app_token),
        ]

    def _admits(self, request):
        if not request.path.startswith("/api/v3/app/"):
            return super()._admits(request)
        return jwt.decode(request.headers["Authorization"].removeprefix("Bearer "), self.app_key, ["RS256"], issuer="7")

    def _paging_headers(self, total, following):
        return {}

    def _page(self, request, items):
        reply = super()._page(request, items)
        etag = reply.headers["ETag"] = f'W/"{hashlib.sha1(reply.body).hexdigest()}"'
        return (
            web.Response(status=304, headers={"ETag": etag}) if request.headers.get("If-None-Match") == etag else reply
        )

    async def _installations(self, request):
        return self._page(
            request, [{"id": 41, "account": {"login": "other"}}, {"id": 42, "account": {"login": "Acme"}}]
        )

    async def _app_token(self, _):
        self.token = f"installation-token-{len(self.requests)}"
        expiry = datetime.fromtimestamp(time.time() + 3600, UTC)
        return web.json_response({"token": self.token, "expires_at": f"{expiry:%Y-%m-%dT%H:%M:%SZ}"}, status=201)


class Gitea(_GitHubLike):
    kind = "gitea"
    page_size = 50
    _root, _owner_field, _size_parameter = "/api/v1", "owner", "limit"

    def webhook(self, name, number, *, action="opened", secret=""):
        body = self._event(name, action, number)
        signature = hmac.new(secret.encode(), body, "sha256").hexdigest()
        return {"X-Gitea-Event": "pull_request", "X-GitHub-Event": "pull_request", "X-Gitea-Signature": signature}, body

    def _routes(self):
        return [*super()._routes(), web.get("/api/v1/repos/{owner}/{repo}/labels", self._labels)]

    def _admits(self, request):
        return not self.token or request.headers.get("Authorization") == f"token {self.token}"

    def _paging_headers(self, total, following):
        return {"X-Total-Count": str(total)}

    async def _branches(self, request):
        reply = await super()._branches(request)
        return reply if self._repository(request).branches else _with_body(reply, b"null")

    async def _labels(self, request):
        reply = self._page(
            request, [{"id": n, "name": name} for n, name in enumerate(self._repository(request).labels)]
        )
        reply.headers.pop("Link", None)  # this list has only a total
        return reply


class GitLab(Forge):
    kind = "gitlab"
    lists_absent_folders = False  # as empty, which it did before 17.7
    _owner_field, _default_size = "group", 20

    def pull_request_spec(self, name, **fields):
        """Asks for open ones, as the others do. GitLab's own default is every state."""
        return {"gitlab": {"api": self.url, "project": f"{OWNER}/{name}", "pullRequestState": "opened", **fields}}

    def webhook(self, name, number, *, action="open", secret=""):
        repository = self.repositories[name]
        event = {
            "object_kind": "merge_request",
            "project": {"web_url": self._web_url(repository), "path_with_namespace": repository.path},
            "object_attributes": {"iid": number, "target_project_id": repository.id, "action": action},
        }
        return {"X-Gitlab-Event": "Merge Request Hook", "X-Gitlab-Token": secret}, json.dumps(event).encode()

    def _routes(self):
        project = "/api/v4/projects/{project}"
        return [
            web.get("/api/v4/groups/{group}/projects", self._list),
            web.get(project + "/merge_requests", self._merge_requests),
            web.get(project + "/repository/branches", self._branches),
            web.get(project + "/repository/branches/{branch}", self._one_branch),
            web.get(project + "/repository/files/{path}", self._file),
            web.get(project + "/repository/tree", self._tree),
        ]

    def _paging_headers(self, total, following):
        return {"X-Total": str(total), "X-Next-Page": str(following)}

    async def _list(self, request):
        group, query = request.match_info["group"], request.query
        if group.partition("/")[0] != OWNER:
            raise web.HTTPNotFound
        projects = [
            {
                "id": each.id,
                "path": each.name,
                "namespace": {"full_path": each.owner},
                **dict(zip(("ssh_url_to_repo", "http_url_to_repo"), self._clone_urls(each), strict=True)),
                "default_branch": each.default_branch if each.branches else None,
                "topics": each.labels,
            }
            for each in self.repositories.values()
            if each.owner == group
            or (each.owner.startswith(f"{group}/") and query.get("include_subgroups") == "true")
            or (each.shared and query.get("with_shared") != "false")
            if query.get("archived") in (None, str(each.archived).lower())
            if query.get("topic") in (None, *each.labels)
        ]
        return self._page(request, projects)

    async def _merge_requests(self, request):
        labels = set(filter(None, request.query.get("labels", "").split(",")))
        found = [
            {
                "iid": number,
                "title": pull.title,
                "source_branch": pull.branch,
                "target_branch": pull.target,
                "sha": pull.sha,
                "labels": pull.labels,
                "author": pull.author and {"username": pull.author},
            }
            for number, pull in sorted(self._repository(request).pulls.items(), reverse=True)
            if request.query.get("state", "all") in ("all", pull.state) and labels <= set(pull.labels)
        ]
        return self._page(request, found)

    async def _file(self, request):
        path = request.match_info["path"]
        if self._repository(request).entries(request.query["ref"], path) != [path]:
            raise web.HTTPNotFound
        return web.json_response({"blob_id": sha_of(path), "content": base64.b64encode(b"text").decode()})

    async def _tree(self, request):
        entries = self._repository(request).entries(request.query["ref"], request.query["path"])
        if not entries and not self.lists_absent_folders:
            raise web.HTTPNotFound
        return self._page(request, [{"type": "blob"} for _ in entries])


FORGES = (GitHub, GitLab, Gitea)

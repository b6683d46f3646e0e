import base64
import hmac
import io
import json
import threading
from types import SimpleNamespace
from urllib.parse import urlencode

import anyio
import pytest
from aiohttp import web
from aiohttp.test_utils import TestClient, TestServer

from reconciler.web.common import HttpError
from reconciler.web.push import Push
from reconciler.web.server import build_app
from reconciler.web.webhook import MAX_PAYLOAD, parse, webhook_handler
from tests.support.waiting import eventually

URL = "https://git.example.com/team/shop"
MAIN = "refs/heads/main"
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
GITHUB = {"ref": MAIN, "repository": {"html_url": URL, "default_branch": "main"}, "commits": [{"message": "a + b & c"}]}
AZURE_REPOSITORY = {"remoteUrl": URL, "defaultBranch": MAIN}


def sign(key, body, algorithm="sha256"):
    return hmac.new(key.encode(), body, algorithm).hexdigest()


# By key in argocd-secret: the headers of a push, its payload, and the headers that prove a sender's secret.
PROVIDERS = {
    "webhook.github.secret": (
        {"X-GitHub-Event": "push"},
        GITHUB,
        lambda key, body: {"X-Hub-Signature-256": "sha256=" + sign(key, body)},
    ),
    "webhook.gitlab.secret": (
        {"X-Gitlab-Event": "Push Hook"},
        {"ref": MAIN, "project": {"web_url": URL, "default_branch": "main"}, "repository": {"name": "shop"}},
        lambda key, _: {"X-Gitlab-Token": key},
    ),
    "webhook.gogs.secret": (
        {"X-Gitea-Event": "push", "X-GitHub-Event": "push"},
        GITHUB,
        lambda key, body: {"X-Gitea-Signature": sign(key, body)},
    ),
    "webhook.bitbucket.uuid": (
        {"X-Event-Key": "repo:push", "X-Hook-UUID": "unknown"},
        {
            "repository": {"links": {"html": {"href": URL}}},
            "push": {"changes": [{"new": {"type": "branch", "name": "main"}}]},
        },
        lambda key, _: {"X-Hook-UUID": key},
    ),
    "webhook.bitbucketserver.secret": (
        {"X-Event-Key": "repo:refs_changed"},
        {
            "repository": {"links": {"clone": [{"href": f"{URL}.git"}], "self": [{}]}},
            "changes": [{"ref": {"id": MAIN}}],
        },
        lambda key, body: {"X-Hub-Signature": "sha256=" + sign(key, body)},
    ),
    "webhook.azuredevops.password": (
        {"X-Vss-ActivityId": "1"},
        {"eventType": "git.push", "resource": {"repository": AZURE_REPOSITORY, "refUpdates": [{"name": MAIN}]}},
        lambda key, _: {"Authorization": "Basic " + base64.b64encode(f":{key}".encode()).decode()},
    ),
}


def deliver(provider, secrets, signed_with=None, body=None):
    headers, payload, prove = PROVIDERS[provider]
    body = json.dumps(payload).encode() if body is None else body
    return parse(headers | ({} if signed_with is None else prove(signed_with, body)), body, secrets)


def status_of(*arguments, **options):
    with pytest.raises(HttpError) as caught:
        deliver(*arguments, **options)
    return caught.value.status


@pytest.mark.parametrize("provider", PROVIDERS)
def test_a_signed_push_affects_its_branch_alone(provider):
    push = deliver(provider, {provider: "right\n"}, signed_with="right")
    targets = ("main", "HEAD", "other")
    assert [push.affects({"repoURL": URL, "targetRevision": target}) for target in targets] == [True, True, False]


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("signed_with", [None, "", "wröng"])
def test_a_missing_or_wrong_signature_is_rejected(provider, signed_with):
    assert status_of(provider, {provider: "right"}, signed_with) == 401


@pytest.mark.parametrize("provider", PROVIDERS)
def test_unsigned_pushes_pass_only_while_no_provider_has_a_secret(provider):
    assert deliver(provider, {"server.secretkey": "unrelated", provider: ""}).refs == (MAIN,)
    for other in PROVIDERS.keys() - {provider}:
        assert status_of(provider, {other: "right"}) == status_of(provider, {other: "right"}, signed_with="") == 401


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("body", [b"", b"[]", b"{}", b'{"ref": 1}', b"\xff", b'{"a":' + b"[" * 100_000], ids=range(6))
def test_a_malformed_payload_is_a_bad_request(provider, body):
    assert status_of(provider, {}, body=body) == 400


def test_a_secret_may_refer_to_another_and_a_dangling_reference_lets_nobody_in():
    key = "webhook.gitlab.secret"
    assert deliver(key, {key: "$hooks:token", "hooks:token": "right"}, "right")
    assert status_of(key, {key: "$hooks:token", "hooks:token": "right"}, "$hooks:token") == 401
    assert status_of(key, {key: "$hooks:token"}, "$hooks:token") == 503


def test_github_signs_a_whole_form_and_gitea_only_its_payload():
    payload = json.dumps(GITHUB).encode()
    form, secrets = urlencode({"payload": payload}).encode(), {"webhook.github.secret": "key"}
    github = parse(
        FORM | {"X-GitHub-Event": "push", "X-Hub-Signature": "sha1=" + sign("key", form, "sha1")}, form, secrets
    )
    gogs = parse(FORM | {"X-Gogs-Event": "push", "X-Gogs-Signature": sign("key", payload)}, form, secrets)
    assert github == gogs == Push((URL,), (MAIN,), "main")


@pytest.mark.parametrize(
    "headers",
    [
        {"X-GitHub-Event": "ping"},
        {"X-Gitlab-Event": "System Hook"},
        {"X-Event-Key": "diagnostics:ping"},
        {"X-Vss-ActivityId": "1"},
    ],
)
def test_other_events_are_passed_over(headers):
    assert parse(headers, b'{"eventType": "build.complete"}', {}) is None


def test_deleted_refs_count_as_pushed():
    cloud = {"repository": {"links": {}}, "push": {"changes": [{"new": None, "old": {"type": "tag", "name": "v1"}}]}}
    assert deliver("webhook.bitbucket.uuid", {}, body=json.dumps(cloud).encode()).refs == ("refs/tags/v1",)
    gitea = json.dumps(GITHUB | {"ref": "v1", "ref_type": "tag"}).encode()
    assert parse({"X-Forgejo-Event": "delete"}, gitea, {}).refs == ("refs/tags/v1",)


@pytest.mark.parametrize(
    ("pushed", "url", "affected"),
    [
        (URL, "HTTPS://me@git.example.com:8443/Team/shop.git/", True),
        (URL, "git@git.example.com:team/shop.git", True),
        (URL, "ssh://git@ssh.git.example.com:443/team/shop", True),
        ("https://dev.azure.com/org/my%20team/_git/shop", "git@ssh.dev.azure.com:v3/org/my%20team/shop", True),
        (URL, f"{URL}-two", False),
        (URL, "https://example.com/team/shop", False),
        (URL, "oci://git.example.com/team/shop", False),
    ],
)
def test_a_repository_is_known_by_any_of_its_urls(pushed, url, affected):
    assert Push((pushed,), (MAIN,)).affects({"repoURL": url}) == affected


@pytest.mark.parametrize(
    ("ref", "source", "affected"),
    [
        (MAIN, {"targetRevision": MAIN}, True),
        (MAIN, {"targetRevision": "5d41402abc4b2a76b9719d911017c5925d41402a"}, False),
        (MAIN, {"targetRevision": "main", "chart": "web"}, False),
        ("refs/heads/feature/main", {"targetRevision": "main"}, False),
        ("refs/heads/feature", {}, False),
        ("refs/heads/1.x", {"targetRevision": "1.x"}, True),
        ("refs/heads/1.2.0", {"targetRevision": "1.x"}, False),
        ("refs/tags/main", {"targetRevision": "HEAD"}, False),
        ("refs/tags/v1.2.0", {"targetRevision": "v1.2.0"}, True),
        ("refs/tags/v1.2.0", {"targetRevision": "^1"}, True),
        ("refs/tags/v2.0.0", {"targetRevision": "^1"}, False),
        ("refs/tags/v1.2.0", {"targetRevision": "v1.2"}, False),
        ("refs/tags/shop/1.2.0", {"targetRevision": "1.x", "tagPrefix": "shop/"}, True),
        ("refs/tags/stable", {"targetRevision": "stable", "tagPrefix": "shop/"}, True),
        ("refs/tags/1.2.0", {"targetRevision": "1.x", "tagPrefix": "shop/"}, False),
    ],
)
def test_a_source_is_affected_if_its_revision_may_have_moved(ref, source, affected):
    assert Push((URL,), (ref,), "main").affects({"repoURL": URL, **source}) == affected


async def test_the_endpoint_answers_with_the_count_or_the_reason():
    secrets, pushes = {}, []

    async def on_push(push):
        pushes.append(push)
        return 3

    async def endless():
        for _ in range(MAX_PAYLOAD // 2**20 + 1):
            yield b" " * 2**20

    app = web.Application()
    app.router.add_post("/api/webhook", webhook_handler(lambda: secrets, on_push))
    async with TestClient(TestServer(app, host="127.0.0.1")) as client:

        async def post(data, event="push"):
            response = await client.post("/api/webhook", data=data, headers={"X-GitHub-Event": event})
            return response.status, await response.json()

        assert await post(io.BytesIO(json.dumps(GITHUB | {"padding": "x" * 2**21}).encode())) == (200, {"refreshed": 3})
        assert await post({"payload": json.dumps(GITHUB)}) == (200, {"refreshed": 3})
        assert await post("{}", event="ping") == (200, {"refreshed": 0})
        assert (await post("{}", event=""))[0] == 400
        assert (await post(endless()))[0] == 413
        secrets["webhook.github.secret"] = "key"
        status, answer = await post(json.dumps(GITHUB))
    assert (status, len(pushes)) == (401, 2)
    assert "webhook.github.secret" in answer["error"]


async def test_the_server_waits_for_its_secrets_and_then_parses_two_payloads_at_a_time(monkeypatch):
    manager, parsing, go_on = SimpleNamespace(settings=None), [], threading.Event()

    def slow_parse(*_):
        parsing.append(None)
        go_on.wait()

    monkeypatch.setattr("reconciler.web.webhook.parse", slow_parse)
    async with TestClient(TestServer(build_app(manager), host="127.0.0.1")) as client:
        assert (await client.post("/api/webhook")).status == 503
        manager.settings = SimpleNamespace(webhook_secrets={})
        async with anyio.create_task_group() as tasks:
            for _ in range(5):
                tasks.start_soon(client.post, "/api/webhook")
            await eventually(lambda: len(parsing) >= 2)
            await anyio.sleep(0.2)
            at_once = len(parsing)
            go_on.set()
    assert (at_once, len(parsing)) == (2, 5)

import json
from types import SimpleNamespace

import pytest
from aiohttp.test_utils import TestClient, TestServer

from reconciler.web.common import HttpError
from reconciler.web.push import Push
from reconciler.web.server import build_app
from reconciler.web.webhook import parse
from tests.support.providers import FORGES, GitHub, GitLab

URL = "https://git.example.com/acme/shop"
SECRETS = {f"webhook.{name}.secret": "right" for name in ("github", "gitlab", "gogs")}


def with_shop(forge, url="https://git.example.com"):
    forge.url = url
    forge.add_repository("shop")
    return forge


@pytest.fixture(params=FORGES)
def forge(request):
    return with_shop(request.param())


def test_a_pull_request_affects_its_repositorys_generators_and_plugins(forge):
    event = parse(*forge.webhook("shop", 1, secret="right"), SECRETS)
    for kind, spec, affected in [
        ("pullRequest", forge.pull_request_spec("Shop"), True),
        ("pullRequest", forge.pull_request_spec("{{ .repository }}"), True),
        ("pullRequest", forge.pull_request_spec("shop", api="{{ api }}"), True),
        ("pullRequest", forge.pull_request_spec("till"), False),
        ("pullRequest", forge.pull_request_spec("shop", api="https://other.example.com"), False),
        ("pullRequest", forge.pull_request_spec("shop", api=""), False),
        ("pullRequest", {"bitbucket": {"owner": "acme", "repo": "shop"}}, False),
        ("git", {"repoURL": URL}, False),
        ("plugin", {}, True),
    ]:
        assert event.affects_generator(kind, spec) == affected, spec


def test_it_needs_the_same_signature_as_a_push(forge):
    with pytest.raises(HttpError) as caught:
        parse(*forge.webhook("shop", 1, secret="wrong"), SECRETS)
    assert caught.value.status == 401


def test_an_action_that_changes_no_parameter_is_passed_over(forge):
    assert parse(*forge.webhook("shop", 1, action="assigned"), {}) is None


@pytest.mark.parametrize("body", [b"", b"[]", b"{}", b'{"action": "opened", "repository": null}'])
def test_a_malformed_event_is_a_bad_request(forge, body):
    with pytest.raises(HttpError) as caught:
        parse(forge.webhook("shop", 1)[0], body, {})
    assert caught.value.status == 400


def test_the_public_servers_are_the_default_and_a_project_may_be_named_by_its_id():
    github, gitlab = with_shop(GitHub(), "https://github.com"), with_shop(GitLab(), "https://gitlab.com")
    event = parse(*github.webhook("shop", 1), {})
    for api in ("", "https://api.github.com/"):
        assert event.affects_generator("pullRequest", github.pull_request_spec("shop", api=api))
    event = parse({"X-Gitlab-Event": "System Hook"}, gitlab.webhook("shop", 1)[1], {})
    assert event.affects_generator("pullRequest", {"gitlab": {"project": str(gitlab.repositories["shop"].id)}})


@pytest.mark.parametrize(
    ("kind", "spec", "affected"),
    [
        ("git", {"repoURL": f"{URL}.git", "revision": "HEAD"}, True),
        ("git", {"repoURL": URL, "revision": "other"}, False),
        ("git", {"repoURL": f"{URL}-two", "revision": "main"}, False),
        ("git", {"repoURL": URL, "revision": "{{ .branch }}"}, True),
        ("git", {"repoURL": f"{URL}-two", "revision": "{{ .branch }}"}, False),
        ("git", {"repoURL": "{{ url }}", "revision": "main"}, True),
        ("git", {"repoURL": "{{ url }}", "revision": "other"}, False),
        ("scmProvider", {"gitea": {"api": "https://git.example.com", "owner": "Acme"}}, True),
        ("scmProvider", {"gitlab": {"api": "https://git.example.com", "group": "42"}}, True),
        ("scmProvider", {"github": {"api": "https://git.example.com/api/v3", "organization": "acm"}}, False),
        ("scmProvider", {"github": {"organization": "acme"}}, False),
        ("plugin", {}, True),
        ("list", {}, False),
    ],
)
def test_a_push_affects_the_generators_that_read_its_repository(kind, spec, affected):
    assert Push((URL,), ("refs/heads/main",), "main").affects_generator(kind, spec) == affected


async def test_the_endpoint_counts_apps_and_sets():
    github = with_shop(GitHub())
    generators = [("git", {"repoURL": URL}), ("pullRequest", github.pull_request_spec("shop"))]

    async def refresh_apps(is_affected):
        return 10 * is_affected({"repoURL": URL})

    async def refresh_sets(is_affected):
        return sum(is_affected(*generator) for generator in generators)

    settings = SimpleNamespace(webhook_secrets={})
    manager = SimpleNamespace(settings=settings, refresh_apps=refresh_apps, refresh_sets=refresh_sets)
    push = {"X-GitHub-Event": "push"}, json.dumps({"ref": "refs/heads/main", "repository": {"html_url": URL}})
    async with TestClient(TestServer(build_app(manager), host="127.0.0.1")) as client:
        for (headers, body), count in [(push, 11), (github.webhook("shop", 1), 1)]:
            reply = await client.post("/api/webhook", headers=headers, data=body)
            assert await reply.json() == {"refreshed": count}

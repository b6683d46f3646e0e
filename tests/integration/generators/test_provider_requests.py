"""Rate limits, ETags, redirects, tokens and trust."""

import time
from dataclasses import replace
from email.utils import formatdate

import pytest
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from reconciler.generators.http import RateLimitedError
from reconciler.generators.providers import github as github_api
from reconciler.generators.providers.pull_requests import pull_requests
from reconciler.model.errors import InvalidSpecError, LockstepError
from reconciler.sandbox.certificates import Authority
from reconciler.settings import Settings
from reconciler.sources.credentials import Credentials
from tests.support.providers import GitLab
from tests.support.waiting import eventually

TOKEN_REF = {"secretName": "scm", "key": "token"}
THEN = 1_700_000_000  # the server's clock, which is far from ours
DATE = {"Date": formatdate(THEN, usegmt=True)}


def secret(name="scm", labels=None, **data):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "labels": labels}, "stringData": data}


def with_params(access, **params):
    named = {f"applicationsetcontroller.{key.replace('_', '.')}": value for key, value in params.items()}
    return replace(access, settings=Settings(params=named))


def shop(forge, **fields):
    forge.add_repository("shop").open(1)
    return forge.pull_request_spec("shop", **fields)


@pytest.mark.parametrize(
    ("status", "headers", "message", "wait"),
    [
        (429, {"Retry-After": "120"}, "", 120),
        (429, DATE | {"Retry-After": formatdate(THEN + 90, usegmt=True)}, "", 90),
        (429, DATE | {"RateLimit-Remaining": "0", "RateLimit-Reset": str(THEN + 45)}, "", 45),
        (429, {"Retry-After": "soon"}, "", 60),
        (429, {"Retry-After": "9" * 400}, "", 3700),
        (403, DATE | {"X-RateLimit-Remaining": "0", "X-RateLimit-Reset": str(THEN + 1800)}, "", 1800),
        (403, {"X-RateLimit-Remaining": "7", "X-RateLimit-Reset": "1"}, "You exceeded a secondary rate limit", 60),
        (503, {"Retry-After": "30"}, "", 30),
    ],
)
async def test_nothing_is_sent_until_a_rate_limit_ends(github, access, status, headers, message, wait):
    spec = shop(github)
    github.fail(lambda _: web.json_response({"message": message}, status=status, headers=headers))
    with pytest.raises(RateLimitedError) as first:
        await pull_requests(spec, access)
    github.heal()
    with pytest.raises(RateLimitedError) as second:
        await pull_requests(github.pull_request_spec("other"), replace(access, uncached=True))
    assert 0 < second.value.retry_after <= first.value.retry_after == wait
    assert (len(github.requests), str(first.value)) == (1, str(second.value))


async def test_the_last_allowed_request_counts_and_the_next_waits_for_the_reset(gitlab, access):
    spec = shop(gitlab)

    def used_up(reply):
        reply.headers.update({"RateLimit-Remaining": "0", "RateLimit-Reset": str(int(time.time()) + 1)})
        return reply

    async def is_allowed():
        try:
            return await pull_requests(spec, access)
        except RateLimitedError:
            return False

    gitlab.fail(used_up)
    assert await is_allowed()
    assert not await is_allowed()
    await eventually(is_allowed)
    assert len(gitlab.requests) == 2


async def test_a_rate_limit_holds_for_one_token_at_one_server(github, gitlab, cluster_access, kube, namespace):
    await kube.create(secret(token="one"), namespace)
    github.fail(lambda _: web.Response(status=429))
    with pytest.raises(RateLimitedError):
        await pull_requests(shop(github), cluster_access)
    github.heal()
    assert await pull_requests(shop(github, tokenRef=TOKEN_REF), cluster_access)
    assert await pull_requests(shop(gitlab), cluster_access)


async def test_github_is_asked_conditionally_unless_uncached(github, access):
    spec = shop(github)
    first = await pull_requests(spec, access)
    assert await pull_requests(spec, access) == await pull_requests(spec, replace(access, uncached=True)) == first
    github.repositories["shop"].open(2)
    assert len(await pull_requests(spec, access)) == 2
    assert [request.status for request in github.requests] == [200, 304, 200, 200]
    github.fail("500")
    with pytest.raises(LockstepError, match="HTTP 500"):
        await pull_requests(spec, access)


async def test_an_unchanged_first_page_does_not_say_how_many_follow(github, access):
    repository, spec = github.add_repository("shop"), github.pull_request_spec("shop")
    for number in range(2, 102):
        repository.open(number)
    assert len(await pull_requests(spec, access)) == 100
    repository.open(1)
    assert (
        len(await pull_requests(spec, access)) == len(await pull_requests(spec, replace(access, uncached=True))) == 101
    )
    repository.close(1)
    assert len(await pull_requests(spec, access)) == 100


async def test_neither_a_link_nor_a_redirect_leads_to_another_server(github, gitea, access):
    spec = shop(github)
    github.repositories["shop"].open(2)
    github.page_size = 1
    elsewhere = {"Link": f'<{gitea.url}/next>; rel="next"'}
    github.fail(lambda reply: web.Response(body=reply.body, headers=elsewhere), where="&page=1")
    assert len(await pull_requests(spec, access)) == 2
    github.fail(lambda _: web.Response(status=302, headers={"Location": f"{gitea.url}/moved"}))
    with pytest.raises(LockstepError, match="redirects to another server"):
        await pull_requests(spec, access)
    assert gitea.requests == []


async def test_a_renamed_repository_is_followed(github, access):
    shop(github)
    github.fail(lambda _: web.Response(status=301, headers={"Location": "../shop/pulls"}), where="/old/")
    assert await pull_requests(github.pull_request_spec("old"), access)


async def test_size_and_time_are_limited(github, access, monkeypatch):
    spec = shop(github)
    monkeypatch.setattr("reconciler.generators.providers.api.MAX_BODY", 50)
    with pytest.raises(LockstepError, match="larger than the limit of 50 bytes"):
        await pull_requests(spec, access)
    monkeypatch.setattr("reconciler.generators.providers.connect.DEADLINE", 0.05)
    github.fail("hang")
    with pytest.raises(LockstepError, match=r"within 0\.05 s"):
        await pull_requests(spec, access)


async def test_a_token_comes_from_the_sets_namespace(forge, cluster_access, kube, namespace):
    forge.token, spec = "s3cret", shop(forge, tokenRef=TOKEN_REF)
    access = with_params(replace(cluster_access, control_namespace="default"), allowed_scm_providers=forge.url)
    with pytest.raises(LockstepError, match=f"Secret {namespace}/scm does not exist"):
        await pull_requests(spec, access)
    await kube.apply(secret(token="\n"), namespace)
    with pytest.raises(LockstepError, match="has no value for 'token'"):
        await pull_requests(spec, access)
    assert forge.requests == []
    await kube.apply(secret(token="s3cret\n"), namespace)
    assert await pull_requests(spec, access)
    for wrong in ("s3cret-old", "s3cret\r\nX: y"):
        await kube.apply(secret(token=wrong), namespace)
        with pytest.raises(LockstepError, match="credentials") as caught:
            await pull_requests(spec, access)
        assert "s3cret" not in str(caught.value)


async def test_without_a_cluster_a_token_cannot_be_read(github, access):
    with pytest.raises(LockstepError, match="Secret argocd/scm, which cannot be read without a cluster"):
        await pull_requests(shop(github, tokenRef=TOKEN_REF), access)


async def test_strict_mode_needs_a_label_on_the_secret(github, cluster_access, kube, namespace):
    spec, access = shop(github, tokenRef=TOKEN_REF), with_params(cluster_access, enable_tokenref_strict_mode="true")
    await kube.apply(secret(token="one"), namespace)
    with pytest.raises(LockstepError, match="needs the label"):
        await pull_requests(spec, access)
    await kube.apply(secret(labels={"argocd.argoproj.io/secret-type": "scm-creds"}, token="one"), namespace)
    assert await pull_requests(spec, access)


async def test_settings_turn_providers_off_or_list_the_allowed_ones(github, access):
    spec = shop(github)
    for refusing, message in [
        (with_params(access, enable_scm_providers="false"), "turned off"),
        (with_params(access, allowed_scm_providers=f"{github.url}/other"), "not listed"),
        (replace(access, namespace="team"), "not listed"),
    ]:
        with pytest.raises(InvalidSpecError, match=message):
            await pull_requests(spec, refusing)
    assert github.requests == []
    assert await pull_requests(spec, with_params(access, allowed_scm_providers=f"{github.url}/other, {github.url}"))


@pytest.mark.parametrize("installation", [{}, {"githubAppInstallationID": "42"}])
async def test_a_github_app_keeps_its_token_until_it_is_refused(github, cluster_access, kube, namespace, installation):
    key = rsa.generate_private_key(65537, 2048)
    github.app_key, github.token = key.public_key(), "unknown"
    pem = key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    await kube.create(secret("app", githubAppID="7", githubAppPrivateKey=pem.decode(), **installation), namespace)
    spec = shop(github, appSecretName="app")
    assert await pull_requests(spec, cluster_access) == await pull_requests(spec, cluster_access) != []
    assert sum("access_tokens" in request.path for request in github.requests) == 1
    github.token = "revoked"
    with pytest.raises(LockstepError, match="HTTP 401"):
        await pull_requests(spec, cluster_access)
    assert await pull_requests(spec, cluster_access)


async def test_each_way_to_trust_a_private_authority(cluster_access, kube, namespace, tmp_path):
    authority, access = Authority(tmp_path, "provider CA"), cluster_access
    pem = authority.certificate.read_text()
    data = {"good": pem, "bad": "text"}
    await kube.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "ca"}, "data": data}, namespace)
    async with GitLab().serve(authority) as gitlab:
        spec = shop(gitlab)
        assert await pull_requests(shop(gitlab, insecure=True), access)
        assert await pull_requests(shop(gitlab, caRef={"configMapName": "ca", "key": "good"}), access)
        assert await pull_requests(spec, with_params(access, scm_root_ca_path=str(authority.certificate)))
        trusting = Settings(credentials=Credentials(tls_certs=(("127.0.0.1", pem),)))
        assert await pull_requests(spec, replace(access, settings=trusting))
        with pytest.raises(LockstepError, match="is not trusted"):
            await pull_requests(spec, with_params(access, scm_root_ca_path=str(tmp_path / "absent")))
        with pytest.raises(LockstepError, match="bad in ConfigMap ca is not a PEM certificate"):
            await pull_requests(shop(gitlab, caRef={"configMapName": "ca", "key": "bad"}), access)


@pytest.mark.parametrize(
    ("api", "base"),
    [
        ("", "https://api.github.com"),
        ("https://api.github.com/", "https://api.github.com"),
        ("https://git.example.com/", "https://git.example.com/api/v3"),
        ("https://git.example.com/api/v3/", "https://git.example.com/api/v3"),
    ],
)
def test_githubs_base_url(api, base):
    assert github_api.base_url(api) == base

import json
from types import SimpleNamespace

import pytest

from reconciler.model.errors import RenderError
from tests.support.chartservers import BASIC, LOGIN, Answer, digest_of, secret, tar_of

TAR = "application/vnd.oci.image.layer.v1.tar"
LAYER = tar_of({"a.yaml": "a"}, "w")


def manifest(*media_types):
    layers = [{"mediaType": media_type, "digest": digest_of(LAYER)} for media_type in media_types]
    return json.dumps({"layers": layers}).encode()


@pytest.fixture
def imitation(serve, authority):
    """For what the real registry will not do."""
    server = serve(authority=authority)
    server.routes["/v2/app/manifests/1.0.0"] = Answer(body=manifest(TAR))
    server.routes[f"/v2/app/manifests/{digest_of(manifest(TAR))}"] = Answer(body=manifest(TAR))
    server.routes[f"/v2/app/blobs/{digest_of(LAYER)}"] = Answer(body=LAYER)
    return server


@pytest.mark.parametrize("login", ["basic", "token"])
async def test_a_private_chart_needs_the_right_password(registry, pull, settings, login):
    url = f"{getattr(registry, login)}/charts"
    settings.use(secret(url=url, enableOCI="true", **LOGIN))
    revision, files = await pull(url, "1.x")
    assert revision == "1.10.0+build.7"
    assert "version: 1.10.0+build.7" in files["Chart.yaml"]
    for secrets in ([], [secret(url=url, username="reader", password="wrong-password")]):
        settings.use(*secrets)
        with pytest.raises(RenderError, match="HTTP 401") as caught:
            await pull(url, "1.10.0+build.7")
        assert "wrong-password" not in str(caught.value)


async def test_the_range_of_an_artifact_goes_back_by_digest(registry, store, settings):
    def source(target):
        return {"repoURL": f"oci://{registry.open}/charts/web", "targetRevision": target}

    settings.use(secret(url=f"oci://{registry.open}", type="oci", insecureOCIForceHttp="true"))
    first, second, third = [await store.resolve(source(tag), "default", 0) for tag in ("1.0.0", "1.2.0", "1.x")]
    assert await store.previous(source("1.x"), "default", third, first) == second
    assert await store.previous(source("1.x"), "default", second, first) == first
    assert await store.previous(source("1.x"), "default", first, "") == ""
    assert await store.previous(source("1.x"), "default", second, third) == ""
    assert await store.previous(source("1.2.0"), "default", second, "") == ""


async def test_a_public_chart_takes_one_anonymous_token(registry, pull):
    registry.token_server.seen.clear()
    assert (await pull(f"{registry.token}/public", "*"))[0] == "1.0.0"
    assert len(registry.token_server.seen) == 1


async def test_the_secret_of_a_registry_serves_the_paths_below_it(registry, pull, settings):
    settings.use(secret(url=registry.basic, enableOCI="true", **LOGIN))
    assert (await pull(f"{registry.basic}/charts", "*"))[0] == "2.0.0"


async def test_plain_http_is_used_only_when_forced(registry, pull, settings):
    with pytest.raises(RenderError, match="no TLS connection"):
        await pull(f"{registry.open}/charts", "*")
    settings.use(secret(url=f"{registry.open}/charts", insecureOCIForceHttp="true"))
    assert (await pull(f"{registry.open}/charts", "*"))[0] == "2.0.0"


async def test_a_generic_source_reports_the_digest_of_a_tag_a_range_or_a_digest(registry, pull, settings):
    url = f"oci://{registry.token}/apps/shop"
    settings.use(secret(url=url, type="oci", **LOGIN))
    digests = {
        tag: registry.push_files("apps/shop", tag, {"./base/a.yaml": tag}) for tag in ("1.0.0", "1.1.0", "latest")
    }
    for target, tag in {"1.0.0": "1.0.0", "1.x": "1.1.0", "": "latest", digests["1.1.0"]: "1.1.0"}.items():
        assert await pull(url, target, chart="") == (digests[tag], {"base/a.yaml": tag})
    moved = registry.push_files("apps/shop", "latest", {"b.yaml": "moved"})
    assert (await pull(url, "latest", chart="", not_before=0))[0] == digests["latest"]
    assert await pull(url, "latest", chart="") == (moved, {"b.yaml": "moved"})
    with pytest.raises(RenderError, match="absent answered HTTP 404"):
        await pull(url, "absent", chart="")


async def test_a_chart_as_a_generic_source_has_its_chart_file_at_the_root(registry, pull):
    revision, files = await pull(f"oci://{registry.token}/public/web", "1.0.0", chart="")
    assert revision.startswith("sha256:")
    assert "name: web" in files["Chart.yaml"]


async def test_tags_are_read_from_every_page(imitation, pull):
    def page(seen):
        if "last=" in seen.path:
            return Answer(body=b'{"tags": ["1.0.0"]}')
        return Answer(body=b'{"tags": ["0.1.0"]}', headers={"Link": '</v2/app/tags/list?last=0.1.0&n=1>; rel="next"'})

    imitation.routes["/v2/app/tags/list"] = page
    assert await pull(f"oci://{imitation.host}/app", "*", chart="") == (digest_of(manifest(TAR)), {"a.yaml": "a"})


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        (f"blobs/{digest_of(LAYER)}", tar_of({"a.yaml": "b"}, "w"), "layer .* does not have the digest"),
        (f"manifests/{digest_of(manifest(TAR))}", manifest(TAR) + b" ", "manifest .* does not have the digest"),
    ],
    ids=["layer", "manifest"],
)
async def test_content_that_does_not_match_its_digest_is_refused(imitation, pull, path, body, cause):
    imitation.routes[f"/v2/app/{path}"] = Answer(body=body)
    with pytest.raises(RenderError, match=cause):
        await pull(f"oci://{imitation.host}/app", "1.0.0", chart="")


@pytest.mark.parametrize(
    ("body", "cause"),
    [(manifest(TAR, TAR), "has 2"), (manifest("text/plain"), "has 0"), (b"<html>", "like an OCI registry")],
    ids=["two layers", "no tar layer", "not json"],
)
async def test_an_artifact_needs_exactly_one_tar_layer(imitation, pull, body, cause):
    imitation.routes[f"/v2/app/manifests/{digest_of(body)}"] = Answer(body=body)
    with pytest.raises(RenderError, match=cause):
        await pull(f"oci://{imitation.host}/app", digest_of(body), chart="")


async def test_blob_storage_sees_no_credentials_and_cannot_ask_for_them(imitation, serve, pull, settings, authority):
    storage, url = serve(authority=authority), f"oci://{imitation.host}/app"
    storage.routes["/blob"] = Answer(401, headers={"WWW-Authenticate": f'Bearer realm="{storage.url}/token"'})
    imitation.routes[f"/v2/app/blobs/{digest_of(LAYER)}"] = Answer(307, headers={"Location": f"{storage.url}/blob"})
    answer = imitation.answer
    challenge = Answer(401, headers={"WWW-Authenticate": "Basic"})
    imitation.answer = lambda seen: answer(seen) if seen.headers.get("Authorization") == BASIC else challenge
    settings.use(secret(url=url, **LOGIN))
    with pytest.raises(RenderError, match="blob answered HTTP 401"):
        await pull(url, "1.0.0", chart="")
    assert [(seen.path, seen.headers.get("Authorization")) for seen in storage.seen] == [("/blob", None)]


async def test_a_password_for_an_https_registry_never_travels_over_http(imitation, serve, pull, settings):
    plain, url = serve(), f"oci://{imitation.host}/app"
    imitation.routes["/v2/app/manifests/1.0.0"] = Answer(
        401, headers={"WWW-Authenticate": f'Bearer realm="{plain.url}"'}
    )
    settings.use(secret(url=url, **LOGIN))
    with pytest.raises(RenderError, match="plain HTTP"):
        await pull(url, "1.0.0", chart="")
    assert plain.seen == []


@pytest.mark.parametrize(("path", "target"), [("", "1.0.0"), ("/app:1.0.0", ""), ("/app/../x", "1"), ("/app", "../x")])
async def test_a_malformed_reference_is_refused_before_any_request(imitation, pull, path, target):
    with pytest.raises(RenderError, match=r"lower-case path|is not a tag"):
        await pull(f"oci://{imitation.host}{path}", target, chart="")
    assert imitation.seen == []


@pytest.fixture
def tokens(imitation):
    """Makes the imitation ask for a token. It takes those in `.valid`, and answers others with `.refusal`."""
    state, answer = SimpleNamespace(issued=0, valid=set(), refusal=400, fields={}), imitation.answer

    def guarded(seen):
        if seen.path.startswith("/token"):
            state.issued += 1
            state.valid.add(f"Bearer t{state.issued}")
            return Answer(body=json.dumps({"token": f"t{state.issued}", **state.fields}).encode())
        if "Authorization" not in seen.headers:
            return Answer(401, headers={"WWW-Authenticate": f'Bearer realm="{imitation.url}/token"'})
        if seen.headers["Authorization"] in state.valid:
            return answer(seen)
        return Answer(state.refusal)

    imitation.answer = guarded
    return state


@pytest.mark.parametrize("refusal", [400, 401, 403])
async def test_a_refused_token_is_renewed_once(imitation, tokens, pull, refusal):
    url, tokens.refusal = f"oci://{imitation.host}/app", refusal
    first = await pull(url, "1.0.0", chart="")
    tokens.valid.clear()
    assert await pull(url, "1.0.0", chart="") == first
    assert tokens.issued == 2
    imitation.routes["/v2/app/manifests/1.0.0"] = Answer(refusal)
    with pytest.raises(RenderError, match=f"HTTP {refusal}"):
        await pull(url, "1.0.0", chart="")
    assert tokens.issued == 3


@pytest.mark.parametrize(("fields", "lifetime"), [({"expires_in": 300}, 300), ({}, 60), ({"expires_in": "soon"}, 60)])
async def test_an_expired_token_is_not_sent(imitation, tokens, pull, monkeypatch, fields, lifetime):
    tokens.fields = fields
    for now, issued in ((0, 1), (lifetime - 1, 1), (lifetime, 2)):
        monkeypatch.setattr("reconciler.sources.charts.registry.current_time", lambda now=now: now)
        await pull(f"oci://{imitation.host}/app", "1.0.0", chart="")
        assert tokens.issued == issued

import gzip
import json
import socket
import threading

import anyio
import pytest

from reconciler.model.errors import RenderError, RepositoryUnavailableError
from reconciler.model.render import RenderRequest
from reconciler.sources.charts.store import ChartStore
from tests.support.chartservers import BASIC, LOGIN, Answer, chart_files, digest_of, secret


def web(server, target="1.0.0"):
    return {"repoURL": server.url, "chart": "web", "targetRevision": target}


def index_pointing_to(url):
    return Answer(body=f"apiVersion: v1\nentries:\n  web:\n  - version: 1.0.0\n    urls: ['{url}']\n".encode())


@pytest.mark.parametrize("target", ["*", "1.x", "~1.2", "^1.0.0", ">=2.0.0-0", "<1.2 || >3", "1.0 - 1.9", "1.2"])
async def test_a_range_gives_the_chart_that_helm_picks(serve, pull, helm, target):
    server = serve()
    _, files = await pull(server.url, target)
    assert (
        files["Chart.yaml"].strip() == helm("show", "chart", "web", "--repo", server.url, "--version", target).strip()
    )


async def test_an_exact_version_resolves_without_the_network(serve, store):
    server = serve()
    assert await store.resolve(web(server, "1.2.0"), "default", float("inf")) == "1.2.0"
    assert server.seen == []


async def test_a_version_is_found_with_or_without_its_v(serve, pull):
    _, files = await pull(serve().url, "0.3.0", chart="db")
    assert "version: v0.3.0" in files["Chart.yaml"]


async def test_an_index_is_reused_only_if_it_is_recent_enough(serve, store, helm):
    server, before = serve(), anyio.current_time()
    assert await store.resolve(web(server, "2.x"), "default", before) == "2.0.0"
    helm.publish(server.folder, chart_files("web", "2.5.0"))
    assert await store.resolve(web(server, "2.x"), "default", before) == "2.0.0"
    assert await store.resolve(web(server, "2.x"), "default", anyio.current_time()) == "2.5.0"
    assert server.count("index.yaml") == 2


async def test_a_version_newer_than_the_index_in_hand_is_found(serve, pull, helm):
    server = serve()
    await pull(server.url, "1.0.0")
    helm.publish(server.folder, chart_files("web", "3.0.0"))
    assert "version: 3.0.0" in (await pull(server.url, "3.0.0"))[1]["Chart.yaml"]


async def test_concurrent_callers_share_one_index_and_one_archive(serve, pull):
    server, now = serve(), anyio.current_time()
    async with anyio.create_task_group() as tasks:
        for _ in range(20):
            tasks.start_soon(lambda: pull(server.url, "1.x", not_before=now))
    assert (server.count("index.yaml"), server.count(".tgz")) == (1, 1)


async def test_a_failure_is_shared_by_those_who_waited_and_then_forgotten(serve, store):
    server, now = serve(), anyio.current_time()
    server.routes["/index.yaml"] = Answer(503)

    async def fails():
        with pytest.raises(RepositoryUnavailableError, match="HTTP 503"):
            await store.resolve(web(server, "*"), "default", now)

    async with anyio.create_task_group() as tasks:
        for _ in range(10):
            tasks.start_soon(fails)
    assert len(server.seen) == 1
    server.routes.clear()
    assert await store.resolve(web(server, "*"), "default", now) == "2.0.0"


async def test_a_hung_repository_delays_no_other_and_a_cancelled_download_leaves_nothing(
    serve, pull, eventually, tmp_path
):
    hung, release = serve(), threading.Event()
    hung.routes["/index.yaml"] = lambda _: release.wait() and Answer(503)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(pull, hung.url, "1.0.0")
        await eventually(lambda: hung.seen)
        assert (await pull(serve().url, "1.x"))[0] == "1.10.0+build.7"
        tasks.cancel_scope.cancel()
    release.set()
    assert len(list((tmp_path / "store").iterdir())) == 1


async def test_fresh_downloads_again_and_spares_the_copy_in_use(serve, store, helm):
    server = serve()
    async with store.open(web(server), "default", "1.0.0") as (old, old_digest):
        helm.publish(server.folder, chart_files("web", greeting="changed"))
        async with store.open(web(server), "default", "1.0.0") as cached:
            assert cached == (old, old_digest)
        async with store.open(web(server), "default", "1.0.0", fresh=True) as (new, digest):
            assert "changed" in (new / "values.yaml").read_text()
            assert digest == digest_of((server.folder / "web-1.0.0.tgz").read_bytes())
        assert "hello" in (old / "values.yaml").read_text()
    assert not old.exists()


async def test_the_disk_is_bounded_and_left_clean(serve, settings, tmp_path):
    server, folder = serve(), tmp_path / "small"
    async with ChartStore(folder, settings, capacity=20_000) as store:
        async with store.open(web(server), "default", "1.0.0") as (held, _):
            for version in ("1.2.0", "2.0.0", "1.2.0"):
                async with store.open(web(server), "default", version) as (content, _):
                    assert version in (content / "Chart.yaml").read_text()
            assert list(folder.iterdir()) == [held.parent]
        assert held.exists()
    assert list(folder.iterdir()) == []


async def test_https_needs_a_trusted_ca_or_insecure(serve, pull, settings, authority):
    server = serve(authority=authority)
    assert (await pull(server.url, "*"))[0] == "2.0.0"
    settings.use(trust=False)
    with pytest.raises(RenderError, match=r"not trusted.*argocd-tls-certs-cm") as caught:
        await pull(server.url, "*")
    assert not isinstance(caught.value, RepositoryUnavailableError)
    settings.use(secret(url=server.url, insecure="true"), trust=False)
    assert (await pull(server.url, "*"))[0] == "2.0.0"


async def test_a_client_certificate_is_presented(serve, pull, settings, authority):
    server, (certificate, key) = serve(authority=authority, wants_client_certificate=True), authority.issue("client")
    with pytest.raises(RenderError):
        await pull(server.url, "*")
    settings.use(secret(url=server.url, tlsClientCertData=certificate.read_text(), tlsClientCertKey=key.read_text()))
    assert (await pull(server.url, "*"))[0] == "2.0.0"
    settings.use(secret(url=server.url, tlsClientCertData="nonsense", tlsClientCertKey="nonsense"))
    with pytest.raises(RenderError, match="not a PEM certificate"):
        await pull(server.url, "*")


async def test_what_one_project_fetched_is_not_served_to_another(serve, pull, settings, authority):
    server = serve(authority=authority, authorization=BASIC)
    settings.use(secret(url=server.url, project="team", **LOGIN))
    await pull(server.url, "1.x", project="team")
    for target in ("1.x", "1.10.0+build.7"):
        with pytest.raises(RenderError, match="HTTP 401"):
            await pull(server.url, target, project="other", not_before=0)


async def test_credentials_in_the_url_work_and_stay_out_of_errors(serve, pull):
    server = serve(authorization=BASIC)
    assert (await pull(f"http://reader:{LOGIN['password']}@{server.host}", "*"))[0] == "2.0.0"
    for url in (f"http://reader:hidden@{server.host}", f"{server.url}?sig=hidden", f"ftp://a:hidden@{server.host}"):
        with pytest.raises(RenderError) as caught:
            await pull(url, "*")
        assert "hidden" not in str(caught.value)


@pytest.mark.parametrize("passes", [False, True])
async def test_another_host_gets_credentials_only_with_pass_credentials(serve, pull, settings, passes):
    server, other = serve(authorization=BASIC), serve()
    server.routes["/index.yaml"] = index_pointing_to(f"{other.url}/web-1.0.0.tgz")
    settings.use(secret(url=server.url, **LOGIN))
    await pull(server.url, "1.0.0", helm={"passCredentials": passes})
    assert [seen.headers.get("Authorization") for seen in other.seen] == [BASIC if passes else None]


async def test_a_redirect_keeps_its_signature_and_leaks_no_credentials(serve, pull, settings):
    server, other = serve(authorization=BASIC), serve()
    server.routes["/web-1.0.0.tgz"] = Answer(302, headers={"Location": "/moved"})
    server.routes["/moved"] = Answer(307, headers={"Location": f"{other.url}/web-1.0.0.tgz?sig=a%2Fb%3D"})
    settings.use(secret(url=server.url, **LOGIN))
    await pull(server.url, "1.0.0", helm={"passCredentials": True})
    assert [(seen.path, seen.headers.get("Authorization")) for seen in other.seen] == [
        ("/web-1.0.0.tgz?sig=a%2Fb%3D", None)
    ]


async def test_a_relative_url_starts_at_the_repository_and_keeps_its_query(serve, pull):
    server = serve()
    server.routes["/stable/index.yaml"] = index_pointing_to("../web-1.0.0.tgz")
    await pull(f"{server.url}/stable?sig=a%2Fb", "1.0.0")
    assert [seen.path for seen in server.seen] == ["/stable/index.yaml?sig=a%2Fb", "/web-1.0.0.tgz?sig=a%2Fb"]


async def test_the_proxy_is_used_unless_the_host_is_exempt(serve, pull, settings):
    server, proxy = serve(), serve()
    settings.use(secret(url=server.url, proxy=proxy.url))
    await pull(server.url, "1.0.0")
    assert ([seen.path for seen in proxy.seen], server.seen) == (
        [f"{server.url}/index.yaml", f"{server.url}/web-1.0.0.tgz"],
        [],
    )
    settings.use(secret(url=server.url, proxy=proxy.url, noProxy=".example.com, 127.0.0.0/8"))
    await pull(server.url, "1.0.0")
    assert (len(proxy.seen), len(server.seen)) == (2, 2)


@pytest.mark.parametrize(
    "index",
    [
        Answer(
            body=json.dumps(
                {"entries": {"gone": None, "web": [{"version": "1.0.0", "urls": ["web-1.0.0.tgz"]}]}}
            ).encode()
        ),
        Answer(body=gzip.compress(index_pointing_to("web-1.0.0.tgz").body), headers={"Content-Encoding": "gzip"}),
        Answer(
            body=b"entries:\n  a:\n  - &e {appVersion: &v 1.0.0, urls: [web-1.0.0.tgz]}\n"
            b"  web:\n  -\n  - {<<: *e, version: *v}"
        ),
    ],
    ids=["json", "compressed", "anchors"],
)
async def test_other_forms_of_index_are_read(serve, pull, index):
    server = serve()
    server.routes["/index.yaml"] = index
    assert (await pull(server.url, "*"))[0] == "1.0.0"


@pytest.mark.parametrize(
    ("index", "target", "kind", "cause"),
    [
        (None, "9.x", RenderError, "none of the 5 versions is in the range 9.x"),
        (None, "9.0.0", RenderError, "no version 9.0.0"),
        (None, "main", RenderError, "not a version or a version range"),
        (None, "", RenderError, "needs a targetRevision"),
        (Answer(404), "*", RenderError, "index.yaml answered HTTP 404"),
        (Answer(body=b"apiVersion: v1\nentries: {}"), "*", RenderError, "no such chart"),
        (Answer(body=b"<html>Sign in</html>"), "*", RenderError, "not the index of a chart repository"),
        (Answer(body=b"entries: [\n"), "*", RenderError, "not valid YAML at line 2"),
        (Answer(body=b"a: " + b"[" * 50_000), "*", RenderError, "not valid YAML"),
        (Answer(302, headers={"Location": "/index.yaml"}), "*", RenderError, "redirects more than"),
        (index_pointing_to("file:///web.tgz"), "*", RenderError, "not a valid http or https URL"),
        (index_pointing_to("index.yaml"), "*", RenderError, "not a tar file"),
        (Answer(429), "*", RepositoryUnavailableError, "HTTP 429"),
        (Answer(body=b"entries:", headers={"Content-Length": "99"}), "*", RepositoryUnavailableError, "cut short"),
    ],
)
async def test_a_failure_names_the_chart_and_the_cause(serve, pull, index, target, kind, cause):
    server = serve()
    server.routes["/index.yaml"] = index
    with pytest.raises(RenderError, match=f"chart web in {server.url}.*{cause}") as caught:
        await pull(server.url, target)
    assert isinstance(caught.value, RepositoryUnavailableError) == (kind is RepositoryUnavailableError)


async def test_a_refused_connection_is_unavailable(pull):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(RepositoryUnavailableError, match="cannot reach"):
            await pull(f"http://127.0.0.1:{closed.getsockname()[1]}", "*")


async def test_the_size_limit_applies_after_decompression(serve, settings, tmp_path):
    server = serve()
    server.routes["/index.yaml"] = Answer(body=gzip.compress(b"#" * 200_000), headers={"Content-Encoding": "gzip"})
    async with ChartStore(tmp_path / "small", settings, max_size=100_000) as store:
        with pytest.raises(RenderError, match="larger than the limit of 100,000 bytes"):
            await store.resolve(web(server, "*"), "default", 0)


async def test_a_value_file_gets_credentials_only_where_the_project_permits(serve, store, settings):
    server = serve(authorization=BASIC)
    server.routes["/prod.yaml"] = Answer(body=b"greeting: hi")
    server.routes["/huge.yaml"] = Answer(body=b"#" * 11 * 1024 * 1024)
    settings.use(secret("repo-creds", url=server.url, **LOGIN))

    def download(name, *permitted):
        return store.download(
            f"{server.url}/{name}", RenderRequest("a", "a", "team", "ns", (), permitted_repos=permitted)
        )

    assert await download("prod.yaml", f"{server.url}/*") == b"greeting: hi"
    with pytest.raises(RenderError, match="HTTP 401"):
        await download("prod.yaml", "https://example.com/*")
    with pytest.raises(RenderError, match="larger than the limit"):
        await download("huge.yaml", "*")

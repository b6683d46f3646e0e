"""The app commands with --server."""

import os
import ssl
from contextlib import asynccontextmanager

import anyio
import pytest
import trustme
from aiohttp import web

from reconciler.cli.api_http import server_url
from reconciler.cli.main import execute
from reconciler.cli.session import complete_app_names
from reconciler.explain.apps import watch_apps
from reconciler.kube.client import MERGE_PATCH, KubeClient
from reconciler.kube.config import load_connection
from reconciler.kube.errors import ApiError, ConfigError
from reconciler.kube.resource import APPLICATIONS
from reconciler.web.rest.rights import Right
from tests.support.controller import config_map
from tests.support.site import READ, open_site
from tests.support.waiting import eventually

TOKEN = "s3cr3t"
HERE = ["--server", "http://127.0.0.1:1", "--token", TOKEN]  # each use is refused before it connects


async def test_the_right_to_sync_runs_every_command_as_a_kubeconfig_does_and_allows_no_edit(world, cli):
    world.repo.commit({"a.yaml": config_map("a"), "other/b.yaml": config_map("b")})
    app = await world.app(automated=None)
    await app.patch({"metadata": {"labels": {"team": "shop"}}})
    async with open_site(world) as site:
        user = await site.user("team", READ, rights=[Right.SYNC])
        remote = cli.through(site, user)
        assert "ConfigMap a" in (await remote("sync", "-l", "team=shop")).out
        world.repo.commit({"a.yaml": config_map("a", "2")})
        assert "OutOfSync" in (await remote("refresh", app)).out
        for code, *line in [
            (0, "list", "-o", "json", "-l", "team in (shop)"),
            (0, "list", "-l", "team=none"),
            (0, "get", app, "-o", "json"),
            (0, "history", app, "-o", "json"),
            (0, "why", app, "-o", "json"),
            (1, "diff", app, "--revision", "main"),
            (1, "terminate", app),
            (1, "approve", app),
            (3, "wait", "absent", "--timeout", "1ms"),
            (2, "diff", "absent"),
        ]:
            ours, theirs = await remote(*line, code=code), await cli(*line, code=code)
            assert (ours.out, ours.err) == (theirs.out, theirs.err)
        await remote("pause", app, "--reason", "outage")
        assert (await remote("list", "-o", "json")).json[0]["pause"]["by"] == user.name
        await remote("resume", app)
        for reason in (" ", "x" * 501):
            await user.post(f"applications/{app.name}/pause", {"reason": reason}, expect=400)
        await remote("sync", app)
        await remote("rollback", app)
        assert (await world.get("ConfigMap", "a"))["data"] != config_map("a", "2")["data"]
        assert (await app.status())["operationState"]["operation"]["initiatedBy"] == {"username": user.name}
        await remote("wait", app, "--sync", "--timeout", "0.3s", code=3)
        flags = {"server": site.url, "token": user.token, "namespace": world.home}
        assert await anyio.to_thread.run_sync(complete_app_names, flags, "") == [app.name]

        await app.patch({"spec": {"source": {"path": "other"}}})
        assert "may not update or patch" in (await remote("rollback", app, "0", code=1)).err
        for field in ("source", "manifests", "syncOptions"):
            await user.post(f"applications/{app.name}/sync", {field: []}, expect=400)
    async with KubeClient(load_connection(await world.kube.kubeconfig_for("team", world.home))) as own:
        edit = {"body": {"spec": {"project": "other"}}, "content_type": MERGE_PATCH}
        with pytest.raises(ApiError, match="cannot patch"):
            await own.request("PATCH", APPLICATIONS.path(world.home, app.name), **edit)


@pytest.mark.slow
async def test_a_wait_outlasts_the_server_and_a_watch_ends_with_its_right(world, cli, monkeypatch):
    monkeypatch.setattr("reconciler.web.rest.access.REMEMBER", 0.05)
    monkeypatch.setattr("reconciler.web.rest.streams.HEARTBEAT", 0.05)
    app, doomed = [await world.app({"a.yaml": config_map("a")}, name=name, automated=None) for name in ("a", "b")]
    async with open_site(world) as site:
        user = await site.user("reader", READ)
    remote, port, stop = cli.through(site, user), int(site.url.rpartition(":")[2]), anyio.Event()

    async def serve(task_status):
        async with open_site(world, port):
            task_status.started()
            await stop.wait()

    async with anyio.create_task_group() as servers:
        await servers.start(serve)
        async with remote.running("list", "-w", code=1) as listing:
            await listing.prints("OutOfSync")
            async with remote.running("wait", app) as waiting:
                await eventually(lambda: "may not refresh" in waiting.err)
                stop.set()
                await waiting.prints("cannot be reached")
                await world.kube.delete("Application", doomed.name, world.home)
                await cli("sync", app)
                stop = anyio.Event()
                await servers.start(serve)
            await listing.prints("Gone")
            await site.revoke(user)
        stop.set()
    assert "may not list" in listing.err


@pytest.mark.slow
async def test_a_role_limited_to_names_lists_and_watches_those_apps(world, cli):
    mine, theirs = [
        await world.app({"a.yaml": config_map("a")}, name=name, automated=None) for name in ("mine", "theirs")
    ]
    for app in (mine, theirs):  # the API lists what the controller has seen
        await app.refresh()
    async with open_site(world) as site:
        user = await site.user("owner", (*READ, "watch"), names=[mine.name, "absent"])
        own = type(cli)(world, await world.kube.kubeconfig_for("owner", world.home))
        for each in (own, cli.through(site, user)):
            assert (await each("list", "-o", "name")).out.split() == [mine.name]
            assert (await each("list", "-o", "name", "-l", "team")).out == ""

    async with KubeClient(load_connection(own.kubeconfig)) as client, watch_apps(client, world.home) as watch:
        assert {key.name for key, _ in watch.drain()} == {mine.name}


@pytest.mark.parametrize(
    ("line", "code", "said"),
    [
        (["diff", "a", "--local", ".", *HERE], 2, "--local"),
        (["why", "a", "--allow-exec", *HERE], 2, "--allow-exec"),
        (["list", "--context", "a", *HERE], 2, "--context"),
        (["list", *HERE[:2]], 2, "--token"),
        (["list", *HERE[2:]], 2, "--server"),
        (["list", *HERE, "--server", ""], 1, "takes a URL"),
        (["list", *HERE, "--server", f"http://127.0.0.1:1/#token={TOKEN}"], 1, "takes a URL"),
        (["list", *HERE, "--token", f"{TOKEN}\nmore"], 1, "no token has"),
        (["list", *HERE[:2], "--token-file", TOKEN], 1, "cannot read --token-file"),
    ],
)
def test_what_cannot_work_is_refused_by_name(line, code, said, capsys, monkeypatch):
    monkeypatch.setattr("reconciler.cli.session.configure_logs", lambda level: None)
    monkeypatch.setenv("KUBECONFIG", os.devnull)

    assert execute(line) == code
    assert said in (error := capsys.readouterr().err)
    assert TOKEN not in error


def test_plain_http_is_only_for_loopback():
    for text in ("http://localhost:8082", "http://[::1]", "http://127.0.0.2/prefix", "https://lockstep.invalid"):
        server_url(text)
    for text in ("http://lockstep.invalid", "http://127.0.0.1.invalid", "http://192.0.2.1"):
        with pytest.raises(ConfigError, match="only to loopback"):
            server_url(text)


@asynccontextmanager
async def tls_server(handler, authority):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    runner = web.ServerRunner(web.Server(handler))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=context).start()
        yield f"https://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


async def test_a_token_goes_only_to_a_trusted_server_and_into_no_error(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("reconciler.cli.session.configure_logs", lambda level: None)
    monkeypatch.setenv("no_proxy", "*")
    authority, heard = trustme.CA(), []
    authority.cert_pem.write_to_path(tmp_path / "ca")
    (tmp_path / "token").write_text(f"{TOKEN}\n")
    replies = [
        web.Response(status=307, headers={"Location": "/elsewhere"}),
        web.Response(status=500, text=TOKEN),
        web.Response(text=TOKEN),
        web.json_response({"type": "problem", "status": 401, "error": f"bad {TOKEN}"}, status=401),
    ]

    async def handler(request):
        heard.append((request.path, request.headers["Authorization"]))
        return replies[len(heard) - 1]

    async def error_of(*flags):
        line = ["history", "a", "--server", f"{url}/prefix/", "--token-file", str(tmp_path / "token"), *flags]
        assert await anyio.to_thread.run_sync(execute, line) == 1
        return capsys.readouterr().err

    async with tls_server(handler, authority) as url:
        assert "--certificate-authority" in await error_of()
        errors = [await error_of("--certificate-authority", str(tmp_path / "ca")) for _ in replies]

    assert "redirect" in errors[0]
    assert TOKEN not in "".join(errors)
    assert heard == [("/prefix/api/v1/applications/a/object", f"Bearer {TOKEN}")] * len(replies)

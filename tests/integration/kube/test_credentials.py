"""Each way to sign in and to reach a server, with the real server saying who it saw."""

import base64
import json
import os
import time
from dataclasses import replace
from pathlib import Path

import anyio
import pytest
from aiohttp import web
from yarl import URL

from reconciler.kube import auth
from reconciler.kube.client import KubeClient
from reconciler.kube.clustersecret import connection_from_cluster_secret
from reconciler.kube.config import in_cluster_connection, load_connection
from reconciler.kube.connection import Connection
from reconciler.kube.errors import ApiError, ConfigError, CredentialError, TransportError
from reconciler.kube.execplugin import V1BETA1, ExecPlugin
from reconciler.sandbox.certificates import Authority
from tests.support.transport import (
    EXEC_V1,
    Plugin,
    concurrently,
    http_server,
    identity,
    tunnel_proxy,
    user_of,
    whoami,
    write_kubeconfig,
)

PAST, FUTURE = "2001-01-01T00:00:00Z", "2999-01-01T00:00:00Z"


def encoded(path):
    return base64.b64encode(path.read_bytes()).decode()


@pytest.fixture
def api(sandbox):
    return sandbox.api_server


@pytest.fixture
def connection(api, tmp_path):
    def load(user, **cluster):
        cluster = {"server": api.url, "certificate-authority": str(api.authority.certificate)} | cluster
        return load_connection(write_kubeconfig(tmp_path / "kubeconfig", cluster, user))

    return load


@pytest.fixture
def plugin(tmp_path):
    return Plugin(tmp_path / "plugin")


@pytest.fixture
def from_secret(api):
    def load(tls=(), **config):
        tls_config = {"caData": encoded(api.authority.certificate), **dict(tls)}
        return connection_from_cluster_secret(api.url, {"tlsClientConfig": tls_config, **config})

    return load


async def test_a_client_certificate_signs_in_and_is_read_again(api, connection, tmp_path, monkeypatch):
    def install(pair, *names):
        for name in names:
            (tmp_path / name).write_bytes(getattr(pair, name).read_bytes())

    monkeypatch.setattr(auth, "REREAD_SECONDS", 0)
    install(api.authority.issue("first"), "certificate", "key")
    async with KubeClient(connection({"client-certificate": "certificate", "client-key": "key"})) as client:
        assert await whoami(client) == "first"
        second = api.authority.issue("second")
        install(second, "certificate")
        assert await whoami(client) == "first"
        monkeypatch.setattr(time, "time", lambda now=time.time: now() + 10)
        install(second, "key")
        assert await whoami(client) == "second"


async def test_a_rotated_token_file_is_read_again_in_time(api, kube, namespace, connection, tmp_path, monkeypatch):
    monkeypatch.setattr(auth, "REREAD_SECONDS", 0)
    other = json.loads((await kube.kubeconfig_for("robot", namespace)).read_text())["users"][0]["user"]["token"]
    (tmp_path / "token").write_text(api.token + "\n")
    async with KubeClient(connection({"tokenFile": "token"})) as client:
        assert await whoami(client) == "admin"
        (tmp_path / "token").write_text(other)
        assert await whoami(client) == f"system:serviceaccount:{namespace}:robot"
        (tmp_path / "token").unlink()
        assert await whoami(client) == f"system:serviceaccount:{namespace}:robot"


async def test_in_a_pod_the_service_account_is_used_and_read_again_after_a_401(api, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(URL(api.url).port))
    with pytest.raises(ConfigError, match="no usable service account"):
        in_cluster_connection(tmp_path)
    for name, text in {"token": "old", "namespace": "argocd", "ca.crt": api.authority.certificate.read_text()}.items():
        (tmp_path / name).write_text(text)
    async with KubeClient(in_cluster_connection(tmp_path)) as client:
        assert client.connection.namespace == "argocd"
        with pytest.raises(ApiError, match="Unauthorized"):
            await whoami(client)
        (tmp_path / "token").write_text(api.token)
        assert await whoami(client) == "admin"


async def test_a_refused_fixed_token_is_sent_once(connection, fault_proxy):
    with pytest.raises(ApiError, match="Unauthorized"):
        await user_of(connection({"token": "wrong"}, server=fault_proxy.url))
    assert len(fault_proxy.requests()) == 1


async def test_a_kubeconfig_can_impersonate(api, connection):
    user = {
        "token": api.token,
        "as": "jane",
        "as-uid": "7",
        "as-groups": ["a", "b"],
        "as-user-extra": {"x.io/y": ["z"]},
    }
    async with KubeClient(connection(user)) as client:
        seen = await identity(client)
    assert seen == {
        "username": "jane",
        "uid": "7",
        "groups": ["a", "b", "system:authenticated"],
        "extra": {"x.io/y": ["z"]},
    }


async def test_a_password_is_sent_as_basic_auth(connection, from_secret, fault_proxy):
    user = {"username": "jane", "password": "pä:ss"}
    for loaded in (connection(user), from_secret(**user)):
        async with KubeClient(replace(loaded, server=fault_proxy.url)) as client:
            await client.request("GET", "/version")
    assert [request.headers["Authorization"] for request in fault_proxy.requests()] == ["Basic amFuZTpww6Q6c3M="] * 2


async def test_no_token_goes_over_plain_http_beyond_loopback():
    async def proxy(request):
        return web.json_response(dict(request.headers))

    async with http_server(proxy) as url:
        connection = Connection("http://cluster.invalid", credentials=auth.Stored("Bearer hunter2"), proxy_url=url)
        async with KubeClient(connection) as client:
            seen = await client.json("GET", "/api")
    assert seen["Host"] == "cluster.invalid"
    assert "Authorization" not in seen


async def test_a_plugin_runs_once_for_many_requests_and_once_more_after_a_401(api, connection, plugin):
    plugin.answer(token="revoked", expirationTimestamp=FUTURE)
    async with KubeClient(connection(plugin.user)) as client:
        with pytest.raises(ApiError, match="Unauthorized"):
            await whoami(client)
        runs = len(plugin.runs)
        plugin.answer(token=api.token, expirationTimestamp=FUTURE)
        assert await concurrently(lambda: whoami(client), 50) == ["admin"] * 50
    assert len(plugin.runs) == runs + 1


async def test_an_expired_token_is_replaced_before_it_is_refused(api, connection, plugin):
    plugin.answer(token=api.token, expirationTimestamp=PAST)
    async with KubeClient(connection(plugin.user)) as client:
        assert [await whoami(client), await whoami(client)] == ["admin", "admin"]
    assert len(plugin.runs) == 2


async def test_an_expired_certificate_of_a_plugin_is_replaced(api, connection, plugin):
    async with KubeClient(connection(plugin.user)) as client:
        for name in ("first", "second"):
            certificate, key = (path.read_text() for path in api.authority.issue(name))
            plugin.answer(clientCertificateData=certificate, clientKeyData=key, expirationTimestamp=PAST)
            assert await whoami(client) == name


async def test_a_plugin_is_found_beside_the_kubeconfig_and_told_of_the_cluster(api, connection, tmp_path):
    plugin = Plugin(tmp_path / "plugin", 'printf %s "$KUBERNETES_EXEC_INFO" > "$INFO"').answer(token=api.token)
    settings = {"apiVersion": EXEC_V1, "command": "./plugin", "args": ["a", "b"], "provideClusterInfo": True}
    settings["env"] = [{"name": "INFO", "value": str(tmp_path / "info")}]
    assert await user_of(connection({"exec": settings})) == "admin"
    assert plugin.runs == ["a b"]
    assert json.loads((tmp_path / "info").read_text())["spec"] == {
        "interactive": False,
        "cluster": {"server": api.url, "certificate-authority-data": encoded(api.authority.certificate)},
    }


async def test_all_who_wait_for_a_failing_plugin_share_its_error(connection, tmp_path):
    plugin = Plugin(tmp_path / "plugin", 'echo "session expired for $KEY, token=hunter2" >&2; exit 3')
    plugin.user["exec"]["env"] = [{"name": "KEY", "value": "opensesame"}]
    async with KubeClient(connection(plugin.user)) as client:
        errors = await concurrently(lambda: whoami(client), 10)
    assert {str(error) for error in errors} == {
        f"the credential plugin {plugin.path} exited with status 3: session expired for ***, ***"
    }
    assert len(plugin.runs) == 1


@pytest.mark.parametrize(
    ("prelude", "problem"),
    [
        ("echo hunter2; exit", "printed no valid ExecCredential"),
        (f"""echo '{{"apiVersion": "{V1BETA1}", "status": {{}}}}'; exit""", "neither a token nor"),
        ("""echo '{"apiVersion": "v0", "status": {"token": "hunter2"}}'; exit""", "another apiVersion"),
        ("head -c 3000000 /dev/zero >&2; exit 1", "exited with status 1"),
    ],
)
async def test_a_plugins_bad_answer_is_named_and_not_quoted(tmp_path, prelude, problem):
    with pytest.raises(CredentialError, match=problem) as raised:
        await ExecPlugin(str(Plugin(tmp_path / "plugin", prelude).path)).fetch()
    assert "hunter2" not in str(raised.value)


async def test_a_missing_plugin_gives_its_install_hint(tmp_path):
    with pytest.raises(CredentialError, match=r"is not installed\. Get it from your platform team"):
        await ExecPlugin(str(tmp_path / "absent"), install_hint="Get it from\nyour platform team").fetch()


async def test_a_hanging_plugin_meets_a_deadline(tmp_path):
    with pytest.raises(CredentialError, match=r"no answer within 0\.2 s"):
        await ExecPlugin(str(Plugin(tmp_path / "plugin", "sleep 600").path), timeout=0.2).fetch()


@pytest.mark.parametrize("while_starting", [False, True])
async def test_a_plugin_that_is_given_up_on_leaves_no_process(tmp_path, eventually, monkeypatch, while_starting):
    async def open_slowly(*arguments, **options):
        process = await open_process(*arguments, **options)
        await eventually(lambda: tasks.cancel_scope.cancel_called)
        return process

    def gone():
        try:
            return Path(f"/proc/{child}/stat").read_text().split()[2] == "Z"
        except OSError:
            return True

    plugin = Plugin(tmp_path / "plugin", 'sleep 600 & echo $! > "$0.pid"; wait')
    noted, open_process = tmp_path / "plugin.pid", anyio.open_process
    if while_starting:
        monkeypatch.setattr(anyio, "open_process", open_slowly)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(ExecPlugin(str(plugin.path)).fetch)
        child = int(await eventually(lambda: noted.exists() and noted.read_text()))
        os.kill(child, 0)
        tasks.cancel_scope.cancel()
    assert await eventually(gone)


async def test_the_id_token_of_an_oidc_provider_signs_in(api, connection):
    assert await user_of(connection({"auth-provider": {"name": "oidc", "config": {"id-token": api.token}}})) == "admin"


async def test_the_servers_certificate_is_checked_against_the_authority_and_the_name(api, connection, tmp_path):
    user = {"token": api.token}
    stranger = str(Authority(tmp_path, "stranger").certificate)
    assert await user_of(connection(user, **{"tls-server-name": "localhost"})) == "admin"
    for wrong in ({"tls-server-name": "other.invalid"}, {"certificate-authority": stranger}):
        with pytest.raises(TransportError, match="certificate is not trusted"):
            await user_of(connection(user, **wrong))
        assert await user_of(connection(user, **wrong, **{"insecure-skip-tls-verify": True})) == "admin"


@pytest.mark.parametrize("setting", ["proxy-url", "HTTPS_PROXY"])
async def test_requests_and_watches_go_through_a_proxy(api, connection, monkeypatch, setting):
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    async with tunnel_proxy(URL(api.url).port) as (address, requests):
        cluster = {"server": "https://cluster.invalid:6443", "tls-server-name": "localhost"}
        if setting == "proxy-url":
            cluster[setting] = f"http://jane:hunter2@{address}"
        else:
            monkeypatch.setenv(setting, f"jane:hunter2@{address}")
        async with (
            KubeClient(connection({"token": api.token}, **cluster)) as client,
            client.stream("/api/v1/namespaces", {"watch": True, "resourceVersion": "0"}) as lines,
        ):
            assert json.loads(await anext(lines))["type"] == "ADDED"
            assert await whoami(client) == "admin"
    assert len(requests) == 2
    for request in requests:
        assert request.startswith("CONNECT cluster.invalid:6443 ")
        assert "Proxy-Authorization: Basic amFuZTpodW50ZXIy" in request
        assert api.token not in request


async def test_a_refusing_proxy_is_named_without_its_password(from_secret):
    async with tunnel_proxy(0, refuse=True) as (address, _):
        with pytest.raises(TransportError, match=f"proxy {address}.*HTTP 407") as raised:
            await user_of(from_secret(proxyUrl=f"http://jane:hunter2@{address}"))
    assert "hunter2" not in str(raised.value)


async def test_a_cluster_secret_signs_in_with_a_token_a_certificate_or_a_plugin(api, from_secret, tmp_path):
    assert await user_of(from_secret(bearerToken=api.token, awsAuthConfig=None)) == "admin"
    certificate, key = map(encoded, api.authority.issue("jane"))
    assert await user_of(from_secret({"certData": certificate, "keyData": key, "serverName": "localhost"})) == "jane"
    plugin = Plugin(tmp_path / "plugin", 'echo "$ZONE $KUBERNETES_EXEC_INFO" >> "$0.runs"').answer(token=api.token)
    settings = plugin.user["exec"] | {
        "args": ["a"],
        "env": {"ZONE": "b"},
        "provideClusterInfo": True,
        "config": {"c": 1},
    }
    assert await user_of(from_secret(execProviderConfig=settings)) == "admin"
    arguments, zone, info = " ".join(plugin.runs).split()
    assert (arguments, zone, json.loads(info)["spec"]["cluster"]["config"]) == ("a", "b", {"c": 1})


async def test_a_cluster_secret_can_turn_compression_off():
    async def echo(request):
        return web.json_response(dict(request.headers))

    async with http_server(echo) as url:
        for disabled, encoding in ((False, "gzip"), (True, "identity")):
            async with KubeClient(connection_from_cluster_secret(url, {"disableCompression": disabled})) as client:
                assert (await client.json("GET", "/"))["Accept-Encoding"] == encoding


async def test_aws_auth_runs_the_best_program_on_the_path(api, from_secret, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    aws = {"clusterName": "prod", "roleARN": "arn:role"}
    assert from_secret(awsAuthConfig=aws).credentials.has_stand_in
    for program, arguments in (
        ("aws", "eks get-token --cluster-name prod --role-arn arn:role --output json"),
        ("argocd-k8s-auth", "aws --cluster-name prod --role-arn arn:role"),
    ):
        stand_in = Plugin(tmp_path / program).answer(V1BETA1, token=api.token)
        assert await user_of(from_secret(awsAuthConfig=aws)) == "admin"
        assert stand_in.runs == [arguments]


async def test_a_secret_for_the_in_cluster_address_takes_over_the_home_connection(api, connection):
    home, address = connection({"token": "wrong"}), "https://kubernetes.default.svc"
    assert connection_from_cluster_secret(address, {"tlsClientConfig": {"insecure": False}}, home=home) is home
    assert await user_of(connection_from_cluster_secret(address, {"bearerToken": api.token}, home=home)) == "admin"

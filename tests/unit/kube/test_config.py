"""Reading settings. Nothing here opens a connection."""

import json
import os

import pytest
from yarl import URL

from reconciler.kube.clustersecret import connection_from_cluster_secret
from reconciler.kube.config import load_connection, load_user_connection
from reconciler.kube.connection import proxy_from_environment
from reconciler.kube.errors import ConfigError
from tests.support.transport import write_kubeconfig

SERVER = {"server": "https://127.0.0.1:1/"}
SECRET = "hunter2"


@pytest.fixture(autouse=True)
def _no_surroundings(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)


def refusal(load, *arguments):
    with pytest.raises(ConfigError) as raised:
        load(*arguments)
    text = str(raised.value)
    assert "\n" not in text
    assert SECRET not in text
    return text


def test_the_service_never_falls_back_on_a_users_kubeconfig(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(write_kubeconfig(tmp_path / "config", SERVER)))
    assert "not running in a cluster" in refusal(load_connection, None)


def test_commands_look_where_kubectl_looks(tmp_path, monkeypatch):
    assert "no kubeconfig at" in refusal(load_user_connection, None, None)
    (tmp_path / ".kube").mkdir()
    write_kubeconfig(tmp_path / ".kube/config", SERVER)
    connection = load_user_connection(None, None)
    assert (connection.server, connection.namespace) == ("https://127.0.0.1:1", "default")
    monkeypatch.setenv("KUBECONFIG", str(write_kubeconfig(tmp_path / "listed", SERVER, namespace="listed")))
    assert load_user_connection(None, None).namespace == "listed"
    assert (
        load_user_connection(write_kubeconfig(tmp_path / "a:b", SERVER, namespace="given"), None).namespace == "given"
    )


def test_of_merged_files_the_first_to_say_something_wins(tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    (tmp_path / "unset").write_text('current-context: ""\nusers: null\n')
    write_kubeconfig(tmp_path / "first", SERVER, namespace="first")
    other = {"name": "other", "context": {"cluster": "k", "namespace": "other"}}
    clusters = [{"name": "k", "cluster": {"server": "https://127.0.0.1:2"}}]
    (tmp_path / "last").write_text(json.dumps({"current-context": "other", "contexts": [other], "clusters": clusters}))
    names = ("absent", "empty", "unset", "first", "last")
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(str(tmp_path / name) for name in names))
    assert load_user_connection(None, None).namespace == "first"
    chosen = load_user_connection(None, "other")
    assert (chosen.server, chosen.namespace) == ("https://127.0.0.1:1", "other")


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "cannot be read: No such file"),
        (b"", "no current-context"),
        (b"users:\n- user: {token: hunter2\n  x: [", "not valid YAML (line 3)"),
        (b"\xff\x00\x80", "not valid YAML"),
        (b"hunter2", "Expected `object`, got `str`"),
        (b"users: [{user: {token: hunter2}}]", "missing required field `name`"),
        (b"users: &loop [*loop]", "not valid YAML"),
        (b"current-context: prod\ncontexts: [{name: dev}]", "no context 'prod' (found: dev)"),
        (b"current-context: c\ncontexts: [{name: c, context: {cluster: k}}]", "no cluster 'k'"),
    ],
)
def test_a_bad_file_is_one_clear_line(tmp_path, content, problem):
    path = tmp_path / "config"
    if content is not None:
        path.write_bytes(content)
    text = refusal(load_connection, path)
    assert problem in text
    assert str(path) in text


@pytest.mark.parametrize(
    ("cluster", "user", "problem"),
    [
        ({"server": None}, {}, "missing required field `server`"),
        ({"server": "https://jane:hunter2@127.0.0.1"}, {}, "may not hold a user"),
        ({"server": "https://[oops"}, {}, "server is not a valid"),
        ({"proxy-url": "socks5://jane:hunter2@127.0.0.1"}, {}, "proxy is not a valid http"),
        ({"tls-server-name": "a..b"}, {}, "not a host name"),
        ({"certificate-authority": "absent"}, {}, "cannot read the certificate authority"),
        ({"certificate-authority-data": "!"}, {}, "certificate-authority-data is not valid base64"),
        ({"certificate-authority-data": "aHVudGVyMg=="}, {}, "not a PEM certificate"),
        ({}, {"token": [SECRET]}, "$.token"),
        ({}, {"token": "hunter2\nmore"}, "no HTTP header can carry"),
        ({}, {"tokenFile": "absent"}, "cannot read the token file"),
        ({}, {"client-key-data": "aHVudGVyMg=="}, "not a matching, unencrypted PEM pair"),
        ({}, {"exec": {"args": [SECRET]}}, "missing required field `command`"),
        ({}, {"exec": {"command": "x", "apiVersion": "v1"}}, "apiVersion must be"),
        ({}, {"auth-provider": {"name": "gcp"}}, "'gcp' cannot sign in by itself"),
        ({}, {"as-groups": ["a"]}, "need `as`"),
        ({}, {"as": "a\nb"}, "control characters"),
    ],
)
def test_a_bad_entry_is_one_clear_line(tmp_path, cluster, user, problem):
    assert problem in refusal(load_connection, write_kubeconfig(tmp_path / "config", SERVER | cluster, user))


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ([SECRET], "Expected `object`"),
        ({"bearerToken": {SECRET: 1}}, "$.bearerToken"),
        ({"tlsClientConfig": {"keyData": SECRET}}, "keyData is not valid base64"),
        ({"execProviderConfig": {"env": {"KEY": SECRET}}}, "missing required field `command`"),
    ],
)
def test_a_bad_cluster_secret_is_one_clear_line(config, problem):
    assert problem in refusal(connection_from_cluster_secret, SERVER["server"], config)


def test_connections_compare_by_their_settings_and_print_no_credential():
    def load(token):
        return connection_from_cluster_secret(
            SERVER["server"], {"bearerToken": token, "proxyUrl": "http://a:hunter2@b"}
        )

    assert load(SECRET) == load(SECRET) != load("rotated")
    assert SECRET not in repr(load(SECRET)) + repr(load(SECRET).credentials)


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("https://api.example.com", "", True),
        ("http://api.example.com", "", False),
        ("https://localhost", "", False),
        ("https://127.0.0.2", "", False),
        ("https://[::1]", "", False),
        ("https://api.example.com", "*", False),
        ("https://api.example.com", "other, EXAMPLE.com", False),
        ("https://badexample.com", "example.com", True),
        ("https://example.com", ".example.com", True),
        ("https://api.example.com", "*.example.com", False),
        ("https://api.example.com", "example.com:443", False),
        ("https://api.example.com:6443", "example.com:443", True),
        ("https://10.96.0.1", "10.96.0.0/12", False),
        ("https://10.200.0.1", "10.96.0.0/12", True),
        ("https://[fd00::1]:6443", "fd00::/8", False),
        ("https://[fd00::1]:6443", "[fd00::1]:6443", False),
    ],
)
def test_the_environment_chooses_a_proxy_as_for_kubectl(server, no_proxy, proxied):
    chosen = proxy_from_environment(URL(server), {"https_proxy": "proxy:3128", "NO_PROXY": no_proxy})
    assert chosen == ("http://proxy:3128" if proxied else "")

"""The built-in argocd-k8s-auth, with the clouds' real libraries, against mocks on loopback.

Left alone, those libraries call real hosts. So each test empties the environment, points every endpoint and the proxy
at the mock, and has the child refuse to look up or connect to any other address.
"""

import base64
import hashlib
import hmac
import json
import os
import ssl
import subprocess
import sys
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, urlsplit

import anyio
import jwt
import pytest
import trustme
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

from reconciler.kube.clustersecret import connection_from_cluster_secret
from reconciler.kube.errors import CredentialError
from reconciler.kube.execplugin import V1BETA1, ExecPlugin

slow = pytest.mark.slow

HIDDEN = "hunter2"
ROLE = "arn:aws:iam::111122223333:role/deployer"
AKS = "6dae42f8-4368-4678-94ff-3960e28e3630"
AZURE_TOKEN, AZURE_METADATA = "/tenant/token", "/metadata/identity/oauth2/token"
ACCOUNT = "/computeMetadata/v1/instance/service-accounts/"
TOKEN = {"access_token": "granted", "expires_in": 1800, "token_type": "Bearer"}
GUARD = """
import sys

def guard(event, args):
    if event in ("socket.getaddrinfo", "socket.gethostbyname", "socket.connect"):
        host = args[1][0] if event == "socket.connect" else args[0]
        if host != "127.0.0.1":
            with open({log!r}, "a") as log:
                print(host, file=log)
            raise OSError("not loopback")

sys.addaudithook(guard)
"""


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        cloud, url = self.server.cloud, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        fields = dict(parse_qsl(url.query) + parse_qsl(body))
        name = fields.get("Action", url.path)
        if self.command == "CONNECT" or url.netloc or name not in cloud.replies:
            cloud.unexpected.append(self.path)
            status, reply = 403, ""
        else:
            cloud.asked[name] = fields | {"authorization": self.headers.get("Authorization")}
            status, reply = cloud.replies[name]
        text = reply if isinstance(reply, str) else json.dumps(reply)
        self.send_response(status)
        self.send_header("Content-Type", "text/plain" if text is reply else "application/json")
        self.send_header("Metadata-Flavor", "Google")
        self.end_headers()
        self.wfile.write(text.encode())

    do_GET = do_POST = do_PUT = do_CONNECT = answer

    def log_message(self, *_):
        pass


class Cloud:
    def __init__(self, folder):
        self.folder, self.replies, self.asked, self.unexpected = folder, {}, {}, []
        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        self.ca_file = self.file("ca.pem", authority.cert_pem.bytes())
        self.servers[1].socket = context.wrap_socket(self.servers[1].socket, server_side=True)
        self.host = f"127.0.0.1:{self.servers[0].server_port}"
        self.url, self.tls_url = f"http://{self.host}", f"https://127.0.0.1:{self.servers[1].server_port}"
        for server in self.servers:
            server.cloud = self
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def file(self, name, content):
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return str(self.folder / name)

    def grant_role(self, action, key, seconds=3600):
        keys = f"<AccessKeyId>{key}</AccessKeyId><SecretAccessKey>{key}-secret</SecretAccessKey>"
        keys += f"<SessionToken>{key}-session</SessionToken><Expiration>{stamp(seconds)}</Expiration>"
        result = f"<{action}Result><Credentials>{keys}</Credentials></{action}Result>"
        self.replies[action] = 200, f"<{action}Response>{result}</{action}Response>"


def stamp(seconds):
    return datetime.fromtimestamp(time.time() + seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@pytest.fixture(autouse=True)
def cloud(tmp_path, monkeypatch):
    cloud, escapes = Cloud(tmp_path), tmp_path / "escapes"
    cloud.file("sitecustomize.py", GUARD.format(log=str(escapes)))
    for name in list(os.environ):
        monkeypatch.delenv(name)
    environment = {
        **dict.fromkeys(("HOME", "PATH", "PYTHONPATH"), str(tmp_path)),
        **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "AWS_ENDPOINT_URL"), cloud.url),
        **dict.fromkeys(("AWS_EC2_METADATA_SERVICE_ENDPOINT", "AZURE_POD_IDENTITY_AUTHORITY_HOST"), cloud.url),
        **dict.fromkeys(("GCE_METADATA_HOST", "GCE_METADATA_IP"), cloud.host),
        "NO_PROXY": "127.0.0.1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_REGION": "eu-west-1",
        "AZURE_AUTHORITY_HOST": cloud.tls_url + "/",
        "REQUESTS_CA_BUNDLE": cloud.ca_file,
        "TZ": "XXX-9",  # so that an expiry taken for local time shows
    }
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    endpoints = {"token_endpoint": AZURE_TOKEN, "authorization_endpoint": "/tenant/authorize", "issuer": "/tenant/v2.0"}
    endpoints = {name: cloud.tls_url + path for name, path in endpoints.items()}
    cloud.replies["/tenant/v2.0/.well-known/openid-configuration"] = 200, endpoints
    yield cloud
    for server in cloud.servers:
        server.shutdown()
        server.server_close()
    assert cloud.unexpected == []
    assert not escapes.exists(), escapes.read_text()


async def log_in(config):
    return await connection_from_cluster_secret("https://edge.invalid", config).credentials.fetch()


async def run(*args, command="argocd-k8s-auth", **env):
    return await log_in({"execProviderConfig": {"command": command, "args": args, "env": env, "apiVersion": V1BETA1}})


async def refusal(*args, **env):
    with pytest.raises(CredentialError) as raised:
        await run(*args, **env)
    assert HIDDEN not in str(raised.value)
    return str(raised.value).removeprefix("the credential plugin argocd-k8s-auth (built in) failed: ")


def lasts(credential, seconds):
    return seconds - 30 < credential.expires_at - time.time() <= seconds and credential.renew_at < credential.expires_at


def is_granted(credential):
    return credential.authorization == "Bearer granted" and lasts(credential, 1800)


def signer_of(credential, cluster="prod"):
    """Checks the token's Signature Version 4, as STS would."""
    encoded = credential.authorization.removeprefix("Bearer k8s-aws-v1.")
    assert "=" not in encoded
    url = urlsplit(base64.urlsafe_b64decode(encoded + "==").decode())
    query = dict(parse_qsl(url.query))
    signature = query.pop("X-Amz-Signature")
    key_id, scope = query["X-Amz-Credential"].split("/", 1)
    assert (query["Action"], query["X-Amz-Expires"]) == ("GetCallerIdentity", "60")
    assert query["X-Amz-Security-Token"] == f"{key_id}-session"
    assert scope.endswith("/eu-west-1/sts/aws4_request")
    ordered = "&".join(f"{name}={quote(value, safe='')}" for name, value in sorted(query.items()))
    headers = f"host:{url.netloc}\nx-k8s-aws-id:{cluster}\n\nhost;x-k8s-aws-id"
    request = f"GET\n/\n{ordered}\n{headers}\n{hashlib.sha256().hexdigest()}"
    signed = f"AWS4-HMAC-SHA256\n{query['X-Amz-Date']}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    digest = f"AWS4{key_id}-secret".encode()
    for part in (*scope.split("/"), signed):
        digest = hmac.digest(digest, part.encode(), "sha256")
    assert digest.hex() == signature
    return key_id


async def test_eks_with_irsa_and_a_role(cloud, monkeypatch):
    monkeypatch.setenv("AWS_ROLE_ARN", ROLE + "-pod")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", cloud.file("token", HIDDEN))
    cloud.grant_role("AssumeRoleWithWebIdentity", "POD")
    cloud.grant_role("AssumeRole", "ROLE")
    credential = await log_in({"awsAuthConfig": {"clusterName": "prod", "roleARN": ROLE}})
    assert signer_of(credential) == "ROLE"
    assert lasts(credential, 14 * 60)
    assert cloud.asked["AssumeRoleWithWebIdentity"]["WebIdentityToken"] == HIDDEN
    assert cloud.asked["AssumeRole"]["RoleArn"] == ROLE
    assert "Credential=POD/" in cloud.asked["AssumeRole"]["authorization"]


async def test_eks_with_pod_identity_expires_with_its_keys(cloud):
    keys = {"AccessKeyId": "POD", "SecretAccessKey": "POD-secret", "Token": "POD-session", "Expiration": stamp(300)}
    cloud.replies["/v1/credentials"] = 200, keys
    credential = await run(
        "aws",
        "--cluster-name=prod",
        AWS_CONTAINER_CREDENTIALS_FULL_URI=cloud.url + "/v1/credentials",
        AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE=cloud.file("token", HIDDEN),
    )
    assert signer_of(credential) == "POD"
    assert lasts(credential, 240)
    assert cloud.asked["/v1/credentials"]["authorization"] == HIDDEN


@slow
async def test_eks_with_a_profile(cloud, monkeypatch):
    profile = f"[profile edge]\nrole_arn = {ROLE}\nweb_identity_token_file = {cloud.file('token', HIDDEN)}\n"
    monkeypatch.setenv("AWS_CONFIG_FILE", cloud.file("config", profile))
    cloud.grant_role("AssumeRoleWithWebIdentity", "EDGE")
    assert signer_of(await log_in({"awsAuthConfig": {"clusterName": "prod", "profile": "edge"}})) == "EDGE"
    assert "profile is not in" in await refusal("aws", "--cluster-name", "prod", "--profile", "other")


@slow
async def test_eks_failures(cloud):
    assert "no AWS credentials" in await refusal("aws", "--cluster-name", "prod")
    error = f"<ErrorResponse><Error><Code>AccessDenied</Code><Message>{HIDDEN}</Message></Error></ErrorResponse>"
    cloud.replies["AssumeRoleWithWebIdentity"] = 403, error
    irsa = {"AWS_ROLE_ARN": ROLE, "AWS_WEB_IDENTITY_TOKEN_FILE": cloud.file("token", HIDDEN)}
    assert await refusal("aws", "--cluster-name=a", **irsa) == "AWS refused AssumeRoleWithWebIdentity: AccessDenied"


@slow
async def test_eks_with_no_region(cloud, monkeypatch):
    monkeypatch.delenv("AWS_REGION")
    keys = {"AWS_ACCESS_KEY_ID": "KEY", "AWS_SECRET_ACCESS_KEY": HIDDEN}
    assert "set AWS_REGION" in await refusal("aws", "--cluster-name=a", **keys)


async def test_gke_with_workload_identity(cloud):
    cloud.replies |= {
        "/": (200, ""),
        "/computeMetadata/v1/project/project-id": (200, "project"),
        "/computeMetadata/v1/universe/universe-domain": (200, "googleapis.com"),
        ACCOUNT + "default/": (200, {"email": "pod", "scopes": []}),
        ACCOUNT + "default/token": (200, TOKEN),
    }
    assert is_granted(await run("gcp", command="/nowhere/argocd-k8s-auth"))
    assert "userinfo.email" in cloud.asked[ACCOUNT + "default/token"]["scopes"]


def rsa_pair():
    issued = trustme.CA().issue_cert("app.invalid", key_type=trustme.KeyType.RSA)
    return issued.private_key_pem.bytes(), issued.cert_chain_pems[0].bytes()


@slow
async def test_gke_with_a_service_accounts_key(cloud):
    account = {"type": "service_account", "client_email": "a@b.invalid", "private_key": rsa_pair()[0].decode()}
    file = cloud.file("key.json", json.dumps(account | {"token_uri": cloud.url + "/token"}))
    cloud.replies["/token"] = 200, TOKEN
    assert is_granted(await run("gcp", GOOGLE_APPLICATION_CREDENTIALS=file))
    cloud.replies["/token"] = 400, {"error": "invalid_grant", "error_description": HIDDEN}
    assert await refusal("gcp", GOOGLE_APPLICATION_CREDENTIALS=file) == "Google gave no token: invalid_grant"
    assert "not valid" in await refusal("gcp", GOOGLE_APPLICATION_CREDENTIALS=cloud.file("bad.json", HIDDEN))


@slow
async def test_gke_with_workload_identity_federation(cloud):
    account = {
        "type": "external_account",
        "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/a/providers/b",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": cloud.url + "/token",
        "credential_source": {"file": cloud.file("token", HIDDEN)},
    }
    cloud.replies["/token"] = 200, TOKEN
    assert is_granted(await run("gcp", GOOGLE_APPLICATION_CREDENTIALS=cloud.file("pool.json", json.dumps(account))))
    assert cloud.asked["/token"]["subject_token"] == HIDDEN


async def test_aks_with_workload_identity(cloud):
    cloud.replies[AZURE_TOKEN] = 200, TOKEN
    file = cloud.file("token", HIDDEN)
    assert is_granted(
        await run("azure", AZURE_CLIENT_ID="a", AZURE_TENANT_ID="tenant", AZURE_FEDERATED_TOKEN_FILE=file)
    )
    asked = cloud.asked[AZURE_TOKEN]
    assert (asked["client_id"], asked["client_assertion"], asked["scope"]) == ("a", HIDDEN, f"{AKS}/.default")


SPN = {"AAD_LOGIN_METHOD": "spn", "AAD_SERVICE_PRINCIPAL_CLIENT_ID": "older", "AZURE_TENANT_ID": "tenant"}


async def test_a_clouds_error_shows_only_its_code(cloud):
    cloud.replies[AZURE_TOKEN] = 401, {"error": "invalid_client", "error_description": f"AADSTS7000215: {HIDDEN}"}
    problem = await refusal("azure", **SPN, AZURE_CLIENT_SECRET=HIDDEN)
    assert problem == "Azure gave no token: invalid_client AADSTS7000215"


@slow
async def test_aks_with_a_service_principals_secret(cloud):
    cloud.replies[AZURE_TOKEN] = 200, TOKEN
    env = SPN | {"AAD_SERVICE_PRINCIPAL_CLIENT_SECRET": HIDDEN, "AAD_SERVER_APPLICATION_ID": "own"}
    assert is_granted(await run("azure", **env, AZURE_CLIENT_ID="newer"))
    asked = cloud.asked[AZURE_TOKEN]
    assert (asked["client_id"], asked["client_secret"], asked["scope"]) == ("newer", HIDDEN, "own/.default")
    assert await refusal("azure", **SPN) == "AAD_LOGIN_METHOD spn needs AZURE_CLIENT_SECRET"
    cloud.replies[AZURE_TOKEN] = 200, f"not JSON {HIDDEN}"
    assert "JSONDecodeError" in await refusal("azure", **env)


@slow
async def test_aks_with_a_service_principals_certificate(cloud):
    key, pem = rsa_pair()
    certificate, locked = x509.load_pem_x509_certificate(pem), serialization.BestAvailableEncryption(HIDDEN.encode())
    pfx = pkcs12.serialize_key_and_certificates(
        None, serialization.load_pem_private_key(key, None), certificate, None, locked
    )
    cloud.replies[AZURE_TOKEN] = 200, TOKEN
    for content in (pem + key, pfx):
        env = SPN | {"AZURE_CLIENT_CERTIFICATE_PATH": cloud.file("certificate", content)}
        assert is_granted(await run("azure", **env, AZURE_CLIENT_CERTIFICATE_PASSWORD=HIDDEN))
        assertion, options = cloud.asked[AZURE_TOKEN]["client_assertion"], {"verify_aud": False}
        assert jwt.decode(assertion, certificate.public_key(), ["RS256", "PS256"], options, leeway=5)["sub"] == "older"
    assert "password is wrong" in await refusal("azure", **env)


@slow
@pytest.mark.parametrize("client_id", [None, "assigned"])
async def test_aks_with_a_managed_identity(cloud, client_id):
    cloud.replies[AZURE_METADATA] = 200, TOKEN | {"expires_in": "1800"}
    env = {"AZURE_CLIENT_ID": client_id} if client_id else {}
    assert is_granted(await run("azure", AAD_LOGIN_METHOD="msi", **env))
    assert (cloud.asked[AZURE_METADATA]["resource"], cloud.asked[AZURE_METADATA].get("client_id")) == (AKS, client_id)


async def test_what_is_not_supported_is_refused_by_name():
    assert "AAD_LOGIN_METHOD devicecode is not supported" in await refusal("azure", AAD_LOGIN_METHOD="devicecode")


async def test_without_the_extra_the_error_says_what_to_install(cloud):
    with (cloud.folder / "sitecustomize.py").open("a") as file:
        file.write("sys.modules['google'] = None\n")
    assert "pip install 'lockstep-cd[cloud]'" in await refusal("gcp")


async def test_few_logins_to_one_cloud_run_at_once(monkeypatch):
    running = []

    async def hang(plugin, built_in):
        running.append(plugin.args[0])
        await anyio.sleep_forever()

    monkeypatch.setattr(ExecPlugin, "_run", hang)
    async with anyio.create_task_group() as logins:
        for name in ["aws"] * 9 + ["gcp"]:
            logins.start_soon(run, name)
        await anyio.wait_all_tasks_blocked()
        logins.cancel_scope.cancel()
    assert sorted(running) == ["aws"] * 4 + ["gcp"]


def test_the_controller_loads_no_clouds_library():
    script = """
import sys, reconciler.kube.clustersecret
from reconciler.kube.cloudlogin import check_installed
for cloud in ("aws", "gcp", "azure"): check_installed(cloud)
assert not {"botocore", "google.auth", "msal", "requests"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)

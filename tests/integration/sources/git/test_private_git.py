import hashlib
import shutil

import anyio
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from reconciler.model.errors import RenderError, RepositoryUnavailableError
from reconciler.sandbox.processes import Workspace
from tests.support.engine import add_submodule, app, config_map, credentials, latest, names, resolve
from tests.support.gitservers import HttpsGit, SshGit, basic, ssh_key, tunnelling_proxy

PASSWORD = "hunter2 $(x) 'q' %s\\n"
LOGIN = {"username": "deploy", "password": PASSWORD}
AUTHORIZATION = basic("deploy", PASSWORD)


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("secret", "authorization"),
    [
        (LOGIN, AUTHORIZATION),
        (LOGIN | {"forceHttpBasicAuth": "true"}, AUTHORIZATION),
        ({"password": "hunter2"}, basic("x-access-token", "hunter2")),
        ({"bearerToken": "hunter2"}, "Bearer hunter2"),
    ],
    ids=["basic", "forced basic", "token", "bearer"],
)
async def test_credentials_work_and_leave_no_trace(renderer, https, repo, started, tmp_path, secret, authorization):
    url = https.private(repo, authorization)
    renderer.configure(credentials=credentials({"url": url} | secret, ca=https.ca))
    assert names(await latest(renderer, app(url))) == ["first"]
    for trace in ("hunter2", authorization.split()[1]):
        assert trace not in str(started)
        assert trace.encode() not in on_disk(tmp_path / "work")


async def test_credentials_in_a_url_work_and_are_never_shown(renderer, https, repo, started):
    url = https.private(repo, basic("deploy", "hunter2@"))
    renderer.configure(credentials=credentials(ca=https.ca))
    assert names(await latest(renderer, app(url.replace("//", "//deploy:hunter2%40@")))) == ["first"]
    with pytest.raises(RepositoryUnavailableError, match="Authentication failed") as raised:
        await latest(renderer, app(url.replace("//", "//deploy:hunter2@")))
    assert "hunter2" not in f"{raised.value} {started}"


@pytest.mark.parametrize("in_secret", ["//team@", "//"])
async def test_a_url_with_a_user_name_finds_its_secret(renderer, https, repo, in_secret):
    url = https.private(repo, AUTHORIZATION)
    renderer.configure(credentials=credentials({"url": url.replace("//", in_secret)} | LOGIN, ca=https.ca))
    assert names(await latest(renderer, app(url.replace("//", "//team@")))) == ["first"]


async def test_missing_and_wrong_credentials_are_explained_and_new_ones_apply_at_once(renderer, https, repo):
    url, began = https.private(repo, AUTHORIZATION), anyio.current_time()
    for secrets, message in [((), "it needs credentials"), (({"url": url, "password": "wrong"},), "Authentication")]:
        renderer.configure(credentials=credentials(*secrets, ca=https.ca))
        with pytest.raises(RepositoryUnavailableError, match=message):
            await latest(renderer, app(url), not_before=began)
    renderer.configure(credentials=credentials({"url": url} | LOGIN, ca=https.ca))
    assert names(await latest(renderer, app(url), not_before=began)) == ["first"]


async def test_an_unknown_ca_is_refused_unless_insecure(renderer, https, repo):
    url = https.url_of(repo)
    with pytest.raises(RepositoryUnavailableError, match="certificate"):
        await latest(renderer, app(url))
    renderer.configure(credentials=credentials({"url": url, "insecure": "true"}))
    assert names(await latest(renderer, app(url))) == ["first"]


async def test_a_client_certificate_is_presented(renderer, git_server, repo, tmp_path):
    async with HttpsGit(tmp_path, git_server).serve(client_certificates=True) as https:
        url, pair = https.url_of(repo), https.authority.issue("lockstep")
        renderer.configure(credentials=credentials(ca=https.ca))
        with pytest.raises(RepositoryUnavailableError):
            await latest(renderer, app(url))
        secret = {
            "url": url,
            "tlsClientCertData": pair.certificate.read_text(),
            "tlsClientCertKey": pair.key.read_text(),
        }
        renderer.configure(credentials=credentials(secret, ca=https.ca))
        assert names(await latest(renderer, app(url))) == ["first"]
    assert b"PRIVATE KEY" not in on_disk(tmp_path / "work")


@pytest.mark.parametrize("bypass", ["", "127.0.0.1"])
async def test_a_proxy_is_used_unless_no_proxy_names_the_host(renderer, https, repo, bypass):
    url = https.url_of(repo)
    async with tunnelling_proxy(int(https.url.rpartition(":")[2])) as (proxy, requests):
        renderer.configure(credentials=credentials({"url": url, "proxy": proxy, "noProxy": bypass}, ca=https.ca))
        assert names(await latest(renderer, app(url))) == ["first"]
    assert len(requests) == (0 if bypass else 2)


@pytest.mark.parametrize("secret", [LOGIN, {"bearerToken": "hunter2"}], ids=["basic", "bearer"])
async def test_credentials_do_not_follow_a_redirect_to_another_server(
    renderer, https, git_server, repo, tmp_path, secret
):
    async with HttpsGit(tmp_path, git_server).serve() as other:
        https.redirects[repo.path.name] = other.private(repo)
        renderer.configure(credentials=credentials({"url": https.url_of(repo)} | secret, ca=https.ca + other.ca))
        with pytest.raises(RepositoryUnavailableError):
            await latest(renderer, app(https.url_of(repo)))
        assert https.seen
        assert not any(other.seen)


@pytest.fixture(scope="module")
def rsa_key():
    return rsa.generate_private_key(65537, 2048)


@pytest.fixture
def github_app(https, rsa_key):
    https.app_key = rsa_key.public_key()
    pem = rsa_key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    return {"githubAppID": "7", "githubAppPrivateKey": pem.decode(), "githubAppEnterpriseBaseUrl": f"{https.url}/api"}


@pytest.mark.parametrize("installation", ["42", ""], ids=["given", "discovered"])
async def test_a_github_apps_token_is_kept_until_it_is_refused(renderer, https, repo, github_app, installation):
    url = https.private(repo)
    renderer.configure(
        credentials=credentials(github_app | {"url": url, "githubAppInstallationID": installation}, ca=https.ca)
    )
    assert names(await latest(renderer, app(url))) == ["first"]
    assert len(https.app_tokens) == 1
    https.private(repo)  # revokes it
    with pytest.raises(RepositoryUnavailableError, match="Authentication failed"):
        await resolve(renderer, app(url))
    await resolve(renderer, app(url))
    assert len(https.app_tokens) == 2


async def test_a_github_apps_token_fetches_a_remote_base_and_shows_in_no_failure(
    renderer, https, repo, new_repo, github_app, binaries, plugin
):
    base = new_repo({"kustomization.yaml": "resources: [a.yaml]", "a.yaml": config_map("base")})
    repo.commit({"overlay/kustomization.yaml": {"resources": [https.private(base)]}})
    url = https.private(repo)
    renderer.configure(credentials=credentials(github_app | {"url": url}, ca=https.ca))
    assert names(await latest(renderer, app(url, "overlay"))) == ["base"]
    talkative = plugin('echo "Authentication failed $REPO_PASSWORD" >&2; exit 1', discover="provideGitCreds: true")
    with pytest.raises(RenderError, match=r"Authentication failed \*\*\* \("):
        await latest(renderer, app(url, plugin=talkative))


@pytest.mark.parametrize("exempt", [False, True])
async def test_a_github_apps_token_takes_the_same_proxy_as_git(renderer, https, repo, github_app, exempt):
    url = https.private(repo)
    async with tunnelling_proxy(int(https.url.rpartition(":")[2])) as (proxy, requests):
        secret = {"url": url, "githubAppInstallationID": "42", "proxy": proxy, "noProxy": "127.0.0.1" if exempt else ""}
        renderer.configure(credentials=credentials(github_app | secret, ca=https.ca))
        await resolve(renderer, app(url))
    assert len(requests) == (0 if exempt else 2)


async def test_a_github_apps_token_is_renewed_before_it_expires(renderer, https, repo, github_app):
    url, https.app_token_lifetime = https.private(repo), 120
    renderer.configure(credentials=credentials(github_app | {"url": url}, ca=https.ca))
    await latest(renderer, app(url))
    assert len(https.app_tokens) == 2


@pytest.mark.parametrize(
    ("fault", "message"),
    [({"githubAppID": "8"}, "GitHub App 8: .* 401"), ({"githubAppPrivateKey": "junk"}, "an RSA key")],
)
async def test_a_github_app_that_gets_no_token_says_why(renderer, https, repo, github_app, fault, message):
    url = https.private(repo)
    renderer.configure(credentials=credentials(github_app | fault | {"url": url}, ca=https.ca))
    with pytest.raises(RenderError, match=message):
        await resolve(renderer, app(url))


@pytest.mark.parametrize(
    "key", ["gcpServiceAccountKey", "useAzureWorkloadIdentity", "azureServicePrincipalClientSecret"]
)
async def test_unsupported_credentials_are_refused_by_name(renderer, repo, key):
    renderer.configure(credentials=credentials({"url": repo.url, key: "true"}))
    with pytest.raises(RenderError, match=f"uses {key}, which Lockstep does not support"):
        await latest(renderer, app(repo.url))


async def test_a_project_cannot_read_what_only_another_can_fetch(renderer, https, repo):
    url = https.private(repo, AUTHORIZATION)
    renderer.configure(credentials=credentials({"url": url, "project": "bank"} | LOGIN, ca=https.ca))
    began = anyio.current_time()
    [commit] = (await latest(renderer, app(url, project="bank"))).revisions
    for revision in ("HEAD", commit, commit[:8]):
        with pytest.raises(RepositoryUnavailableError, match="it needs credentials"):
            await latest(renderer, app(url, project="shop", targetRevision=revision), not_before=began)


async def test_a_submodule_uses_its_own_secret_only_where_the_project_may(renderer, https, repo, new_repo):
    part = new_repo({"map.yaml": config_map("private")})
    url = https.private(part, AUTHORIZATION)
    add_submodule(repo, "vendor", url, part.git("rev-parse", "main"))
    renderer.configure(credentials=credentials({"url": url, "project": "bank"} | LOGIN, ca=https.ca))
    assert names(await latest(renderer, app(repo.url, "vendor", project="bank"))) == ["private"]
    for who in ({"project": "shop"}, {"project": "bank", "permitted": (repo.url,)}):
        with pytest.raises(RepositoryUnavailableError, match=r"submodule vendor: .*it needs credentials"):
            await latest(renderer, app(repo.url, "vendor", **who))


async def test_a_submodule_inherits_credentials_on_the_same_server_only(
    renderer, https, git_server, repo, new_repo, tmp_path
):
    part, url = new_repo({"map.yaml": config_map("private")}), https.private(repo, AUTHORIZATION)
    commit = part.git("rev-parse", "main")
    async with HttpsGit(tmp_path, git_server).serve() as other:
        renderer.configure(credentials=credentials({"url": url} | LOGIN, ca=https.ca + other.ca))
        add_submodule(repo, "vendor", https.private(part, AUTHORIZATION), commit)
        assert names(await latest(renderer, app(url, "vendor"))) == ["private"]
        add_submodule(repo, "vendor", other.private(part, AUTHORIZATION), commit)
        with pytest.raises(RepositoryUnavailableError, match="it needs credentials"):
            await latest(renderer, app(url, "vendor"))


@pytest.fixture
def lfs_url(renderer, https, repo):
    content = b"{apiVersion: v1, kind: ConfigMap, metadata: {name: large}}"
    https.large_files[oid := hashlib.sha256(content).hexdigest()] = content
    repo.commit(
        {"app/map.yaml": f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(content)}\n"}
    )
    url = https.private(repo, AUTHORIZATION)
    renderer.configure(credentials=credentials({"url": url, "enableLfs": "true"} | LOGIN, ca=https.ca))
    return url


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="git-lfs is not installed")
async def test_large_files_are_downloaded(renderer, lfs_url):
    assert names(await latest(renderer, app(lfs_url))) == ["large"]


async def test_large_files_without_git_lfs_are_a_clear_refusal(renderer, lfs_url, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    with pytest.raises(RenderError, match="has enableLfs set, but git-lfs is not installed"):
        await latest(renderer, app(lfs_url))


@pytest.fixture(scope="module")
def sshd():
    with Workspace() as workspace:
        server = SshGit(workspace)
        anyio.run(server.start)
        yield server


async def test_ssh_works_with_a_key_in_any_line_end_and_leaves_none_behind(renderer, sshd, repo, tmp_path):
    url, key = sshd.url_of(repo), sshd.private_key.replace("\n", "\r\n").strip()
    renderer.configure(credentials=credentials({"url": url, "sshPrivateKey": key}, known_hosts=sshd.known_hosts))
    assert names(await latest(renderer, app(url))) == ["first"]
    assert b"PRIVATE KEY" not in on_disk(tmp_path / "work")


async def test_ssh_refuses_an_unknown_or_changed_host_key_unless_insecure(renderer, sshd, repo, tmp_path):
    secret = {"url": sshd.url_of(repo), "sshPrivateKey": sshd.private_key}
    changed = f"{sshd.known_hosts.split()[0]} {ssh_key(tmp_path / 'other')[1]}"
    for known_hosts in ("", changed):
        renderer.configure(credentials=credentials(secret, known_hosts=known_hosts))
        with pytest.raises(RepositoryUnavailableError, match="add the host's key to argocd-ssh-known-hosts-cm"):
            await resolve(renderer, app(secret["url"]))
    renderer.configure(credentials=credentials(secret | {"insecure": "true"}))
    assert await resolve(renderer, app(secret["url"])) == repo.git("rev-parse", "main")


async def test_ssh_with_a_wrong_key_or_none_is_denied(renderer, sshd, repo, tmp_path):
    url = sshd.url_of(repo)
    for key in (ssh_key(tmp_path / "wrong")[0], ""):
        renderer.configure(credentials=credentials({"url": url, "sshPrivateKey": key}, known_hosts=sshd.known_hosts))
        with pytest.raises(RepositoryUnavailableError, match="Permission denied"):
            await resolve(renderer, app(url))


async def test_an_app_that_spells_its_url_otherwise_is_fetched_from_the_secrets(renderer, https, sshd, repo):
    over_https, over_ssh = https.private(repo, AUTHORIZATION), sshd.url_of(repo)
    secrets = {"url": over_https} | LOGIN, {"url": over_ssh, "sshPrivateKey": sshd.private_key}
    renderer.configure(credentials=credentials(*secrets, ca=https.ca, known_hosts=sshd.known_hosts))
    for written in (over_https.upper(), over_https.removesuffix(".git"), over_ssh.replace("/repo-", "/Repo-")):
        assert names(await latest(renderer, app(written))) == ["first"]

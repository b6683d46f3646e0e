"""A Git remote: which URLs are accepted, the credentials for one, and how git is given them.

Credentials travel in variables and private files, never in arguments or a clone's configuration, and only to the server
that they belong to.
"""

import hashlib
import os
import posixpath
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from reconciler.model.errors import InvalidSpecError, RenderError
from reconciler.model.repo_urls import normalize, redacted
from reconciler.sources.credentials import Credentials, RepoAccess, basic_auth
from reconciler.sources.git.command import environment

_HOST = r"(?:\w[\w.-]*|\[[0-9A-Fa-f:.]+\])"
_USER = r"\w[\w.+~-]*"
_FORMS = (
    ("file", re.compile(r"(?:file://)?/.+")),
    ("ssh", re.compile(rf"ssh://(?:{_USER}@)?{_HOST}(?::\d+)?/.+|{_USER}@{_HOST}:[^:-].*")),
    ("git", re.compile(rf"git://{_HOST}(?::\d+)?/.+")),
)
_HTTP = re.compile(rf"(https?)://(?:([^/?#]*)@)?({_HOST}(?::\d+)?(?:/.*)?)")
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
_TRUST_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH")
_CREDENTIAL_HELPER = """!f() { printf 'username=%s\\npassword=%s\\n' "$REPO_USERNAME" "$REPO_PASSWORD"; }; f"""


class Address(NamedTuple):
    url: str  # safe to show and to pass as an argument
    protocol: str  # https, http, ssh, git or file
    username: str = ""  # as written in an HTTP URL
    password: str = ""

    def __repr__(self) -> str:
        return self.url

    @property
    def origin(self) -> str:
        """The protocol, host and port: what a credential is good for."""
        url = self.url if "://" in self.url else f"{self.protocol}://{self.url.rpartition(':')[0]}"
        return f"{self.protocol}://{urlsplit(url).netloc.lower()}"


@lru_cache(maxsize=1024)
def parse_address(written: str) -> Address:
    url = written.strip().rstrip("/")
    if url.isprintable():
        if http := _HTTP.fullmatch(url):
            username, _, password = (http[2] or "").partition(":")
            return Address(f"{http[1]}://{http[3]}", http[1], unquote(username), unquote(password))
        for protocol, form in _FORMS:
            if form.fullmatch(url):
                return Address(url, protocol)
    # A malformed URL may hold a password anywhere before an "@".
    shown = redacted(url) if url.count("@") != 1 else "..." + url[url.index("@") :]
    raise InvalidSpecError(
        f"{shown!r} is not a Git URL: use http(s)://, ssh://, user@host:path, git://, file:// or an absolute path"
    )


def submodule_address(parent: Address, written: str) -> Address:
    try:
        address = _relative(parent, written) if written.startswith(("./", "../")) else parse_address(written)
    except InvalidSpecError as error:
        raise RenderError(str(error)) from None
    if address.protocol == "file" and parent.protocol != "file":
        raise RenderError(f"a remote repository cannot use the local path {address.url}")
    return address


def _relative(parent: Address, written: str) -> Address:
    found = re.match(r"[a-z]+://[^/]*/?|/|[^/]*:", parent.url)
    assert found
    path = posixpath.normpath(posixpath.join(parent.url[found.end() :], written))
    if path.partition("/")[0] == "..":
        raise RenderError(f"{written} climbs above the root of {parent.url}")
    return parent._replace(url=parse_address(found[0] + ("" if path == "." else path)).url)


@dataclass(frozen=True)
class Remote:
    address: Address
    access: RepoAccess

    @property
    def url(self) -> str:
        return self.address.url

    @cached_property
    def identity(self) -> str:
        """Names the clone. Other credentials get another, so nobody reads what they could not have fetched."""
        return hashlib.sha256(ascii((*self.address, self.access.identity)).encode()).hexdigest()[:32]

    @property
    def is_http(self) -> bool:
        return self.address.protocol in ("http", "https")

    def login(self, app_token: str) -> tuple[str, str]:
        if app_token:
            return "x-access-token", app_token
        if self.access.password:
            return self.access.username or "x-access-token", self.access.password
        return self.address.username or self.access.username, self.address.password

    def check_supported(self) -> None:
        access = self.access
        unsupported = {
            "gcpServiceAccountKey": access.gcp_service_account_key,
            "useAzureWorkloadIdentity": access.use_azure_workload_identity,
            "azureServicePrincipalClientSecret": access.azure_service_principal_client_secret,
            "a proxy with SSH": access.proxy and self.address.protocol == "ssh",
            "a line break or NUL in a credential": set("\r\n\0") & set("".join((*self.login(""), access.bearer_token))),
        }
        for name, used in unsupported.items():
            if used:
                raise RenderError(f"the Secret for {self.url} uses {name}, which Lockstep does not support")


def remote_for(url: str, credentials: Credentials, project: str) -> Remote:
    """As in Argo CD, the URL of a matching repository Secret replaces the app's spelling of it.

    The two are equal after `normalize`, which is also what sourceRepos go by. A Secret may give the URL with its user
    name, as Azure DevOps writes it, or without.
    """
    url = _as_in_secret(url, credentials, project)
    address, access = parse_address(url), credentials.lookup(url, project)
    if not access.url:
        address = address._replace(url=parse_address(_as_in_secret(address.url, credentials, project)).url)
        access = credentials.lookup(address.url, project)
    return Remote(address, access)


def _as_in_secret(url: str, credentials: Credentials, project: str) -> str:
    if (secret := credentials.repository(url, project)) and secret.url != url:
        with suppress(InvalidSpecError):  # of the two spellings, only the app's may be one that git takes
            parse_address(secret.url)
            return secret.url if normalize(secret.url) == normalize(url) else url
    return url


def remote_environment(remote: Remote, git_dir: Path | None, app_token: str, folder: Path) -> dict[str, str]:
    """Keys go into files in `folder`, a private one that lasts as long as the command."""
    protocol = remote.address.protocol
    settings = {"remote.origin.url": remote.url}
    env = {"GIT_ALLOW_PROTOCOL": "http:https" if protocol == "http" else protocol}
    if remote.is_http:
        username, password = remote.login(app_token)
        settings |= _http_settings(remote, username, password)
        env |= {"REPO_USERNAME": username, "REPO_PASSWORD": password}
        env |= _proxy_variables(remote.access) | _tls_variables(remote.access, folder)
    elif protocol == "ssh":
        env |= {"GIT_SSH_COMMAND": _ssh_command(remote.access, folder), "GIT_SSH_VARIANT": "ssh"}
    return environment(git_dir, settings) | env


def _http_settings(remote: Remote, username: str, password: str) -> dict[str, str]:
    origin = remote.address.origin
    settings = {"http.lowSpeedLimit": "1", "http.lowSpeedTime": "60"}
    if remote.access.bearer_token and not password:
        authorization = f"Bearer {remote.access.bearer_token}"
    elif remote.access.force_http_basic_auth and password:
        authorization = basic_auth(username, password)
    else:
        return settings | ({f"credential.{origin}.helper": _CREDENTIAL_HELPER} if username or password else {})
    # git would send a fixed header on to wherever a redirect points.
    return settings | {f"http.{origin}.extraHeader": f"Authorization: {authorization}", "http.followRedirects": "false"}


def _proxy_variables(access: RepoAccess) -> dict[str, str]:
    if access.proxy:
        return {"http_proxy": access.proxy, "https_proxy": access.proxy, "no_proxy": access.no_proxy}
    return {name: value for name in _PROXY_VARIABLES if (value := os.getenv(name) or os.getenv(name.upper()))}


def _tls_variables(access: RepoAccess, folder: Path) -> dict[str, str]:
    env = {name: os.environ[name] for name in _TRUST_VARIABLES if name in os.environ}
    if access.insecure:
        env["GIT_SSL_NO_VERIFY"] = "true"
    if access.ca_data:
        env["GIT_SSL_CAINFO"] = _private_file(folder / "ca", access.ca_data)
    if access.tls_client_cert_data:
        env["GIT_SSL_CERT"] = _private_file(folder / "cert", access.tls_client_cert_data)
        env["GIT_SSL_KEY"] = _private_file(folder / "key", access.tls_client_cert_key)
    return env


def _ssh_command(access: RepoAccess, folder: Path) -> str:
    options = {
        "BatchMode": "yes",
        "LogLevel": "ERROR",
        "ConnectTimeout": "20",
        "ServerAliveInterval": "15",
        "IdentityAgent": "none",
        "IdentitiesOnly": "yes",
        "IdentityFile": _ssh_file(folder / "key", access.ssh_private_key) if access.ssh_private_key else "none",
        "StrictHostKeyChecking": "no" if access.insecure else "yes",
        "UserKnownHostsFile": os.devnull if access.insecure else _ssh_file(folder / "hosts", access.known_hosts),
        "GlobalKnownHostsFile": os.devnull,
        "UpdateHostKeys": "no",
    }
    return shlex.join(["ssh", "-F", os.devnull, *(f"-o{name}={value}" for name, value in options.items())])


def _ssh_file(path: Path, text: str) -> str:
    return '"' + _private_file(path, text).replace("%", "%%") + '"'


def _private_file(path: Path, text: str) -> str:
    try:
        path.touch(mode=0o600)
        path.write_text(text.replace("\r\n", "\n").strip() + "\n")  # ssh refuses a key with any other line end
    except OSError as error:
        raise RenderError(f"cannot write to the work folder: {error.strerror}") from None
    return str(path)

"""Finds the credentials for a repository in Argo CD's repository and repo-creds Secrets.

A project gets only its own Secrets and the unscoped ones. `Credentials.redact` takes every known secret out of a
message before a user sees it.
"""

import base64
import dataclasses
import hashlib
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple, Self
from urllib.parse import quote

from reconciler.model.decoding import parse_bool
from reconciler.model.errors import RenderError
from reconciler.model.objects import ARGO, Obj, dig, labels_of
from reconciler.model.repo_urls import climbs, host_of, is_proxy_url, normalize, redacted

SECRET_TYPE_LABEL = ARGO + "secret-type"

_MASK = "***"
_URL_USERINFO = re.compile(r"\b((?:https?|oci|socks5h?)://)[^/\s]+@", re.IGNORECASE)
_QUOTED_PROXY = re.compile(r"(?<=Unsupported proxy syntax) in '.*'")  # git quotes a malformed HTTPS_PROXY
_SHORTEST_MASKED = 4  # masking anything shorter would spell the secret out in ordinary words


def _key(name: str, default: Any = "", *, secret: bool = False) -> Any:
    return field(default=default, metadata={"key": name, "secret": secret})


@dataclass(frozen=True, repr=False)
class RepoAccess:
    """Everything needed to reach one repository. The default is anonymous access with the system's CAs."""

    url: str = _key("url")  # of the Secret that matched, which for repo-creds is a prefix
    type: str = _key("type")  # git, helm, oci, or empty
    name: str = _key("name")
    project: str = _key("project")
    username: str = _key("username")
    password: str = _key("password", secret=True)
    bearer_token: str = _key("bearerToken", secret=True)
    ssh_private_key: str = _key("sshPrivateKey", secret=True)
    tls_client_cert_data: str = _key("tlsClientCertData")
    tls_client_cert_key: str = _key("tlsClientCertKey", secret=True)
    github_app_id: str = _key("githubAppID")
    github_app_installation_id: str = _key("githubAppInstallationID")
    github_app_private_key: str = _key("githubAppPrivateKey", secret=True)
    github_app_enterprise_base_url: str = _key("githubAppEnterpriseBaseUrl")
    gcp_service_account_key: str = _key("gcpServiceAccountKey", secret=True)
    use_azure_workload_identity: bool = _key("useAzureWorkloadIdentity", False)
    azure_service_principal_client_id: str = _key("azureServicePrincipalClientId")
    azure_service_principal_client_secret: str = _key("azureServicePrincipalClientSecret", secret=True)
    azure_service_principal_tenant_id: str = _key("azureServicePrincipalTenantId")
    insecure: bool = _key("insecure", False)
    enable_lfs: bool = _key("enableLfs", False)
    enable_oci: bool = _key("enableOCI", False)
    insecure_oci_force_http: bool = _key("insecureOCIForceHttp", False)
    force_http_basic_auth: bool = _key("forceHttpBasicAuth", False)
    proxy: str = _key("proxy")
    no_proxy: str = _key("noProxy")
    depth: int = _key("depth", 0)
    ca_data: str = ""  # PEM, from argocd-tls-certs-cm, for this repository's host
    known_hosts: str = ""

    def __repr__(self) -> str:
        return f"RepoAccess({redacted(self.url)!r}, has_credentials={self.has_credentials})"

    @property
    def has_credentials(self) -> bool:
        return bool(self.username or self.tls_client_cert_data or self.use_azure_workload_identity or self._secrets)

    @property
    def authorization(self) -> str:
        """The HTTP header's value, or nothing."""
        return f"Bearer {self.bearer_token}" if self.bearer_token else basic_auth(self.username, self.password)

    @cached_property
    def identity(self) -> str:
        """Equal for equal credentials and trust. What was fetched under one identity is not shown to another."""
        labels = {"url", "type", "name", "project", "known_hosts"}
        values = [(name, value) for name, value in dataclasses.asdict(self).items() if name not in labels]
        return hashlib.sha256(repr(values).encode()).hexdigest()[:32]

    @property
    def _secrets(self) -> list[str]:
        return [value for each in _KEYED_FIELDS if each.metadata["secret"] and (value := getattr(self, each.name))]

    def secret_forms(self) -> Iterator[str]:
        """Each secret in every form in which a tool or a server may repeat it."""
        for secret in self._secrets:
            yield from (secret, quote(secret, safe=""), *secret.splitlines())
        if self.password:
            yield basic_auth(self.username, self.password).removeprefix("Basic ")


_KEYED_FIELDS = [each for each in dataclasses.fields(RepoAccess) if each.metadata]


class _Malformed(NamedTuple):
    problem: str
    prefix: str  # of the URLs that the Secret was meant for
    project: str


@dataclass(frozen=True, repr=False)
class Credentials:
    repositories: tuple[RepoAccess, ...] = ()
    templates: tuple[RepoAccess, ...] = ()  # repo-creds
    known_hosts: str = ""
    tls_certs: tuple[tuple[str, str], ...] = ()  # host, PEM
    malformed: tuple[_Malformed, ...] = ()  # the Secrets that were left out

    @classmethod
    def from_secrets(
        cls, secrets: Iterable[Obj], known_hosts: str = "", tls_certs: Mapping[str, str] = MappingProxyType({})
    ) -> Self:
        """Reads Secrets as the API returns them. Those of other types are ignored."""
        found: dict[str, list[RepoAccess]] = {"repository": [], "repo-creds": []}
        malformed = []
        for secret in sorted(secrets, key=_name_of):
            if (same_type := found.get(labels_of(secret).get(SECRET_TYPE_LABEL, ""))) is None:
                continue
            try:
                same_type.append(_read_secret(secret))
            except ValueError as error:
                malformed.append(_malformed(secret, error))
        certs = tuple(sorted((host.lower(), pem) for host, pem in tls_certs.items()))
        return cls(tuple(found["repository"]), tuple(found["repo-creds"]), known_hosts, certs, tuple(malformed))

    @property
    def problems(self) -> tuple[str, ...]:
        return tuple(each.problem for each in self.malformed)

    def __repr__(self) -> str:
        return f"Credentials({len(self.repositories)} repositories, {len(self.templates)} templates)"

    def lookup(self, url: str, project: str) -> RepoAccess:
        """The project's own Secret for this URL, else an unscoped one. The longest template fills in if it has none.

        Raises RenderError if a malformed Secret was meant for the URL, and no other takes its place.
        """
        if (known := self._looked_up.get((url, project))) is None:
            known = self._looked_up[url, project] = self._complete(url, project, self.repository(url, project))
        return known

    def lookup_registry(self, url: str, project: str) -> RepoAccess:
        """Like `lookup`, but the Secret of an OCI repository also serves the paths below it."""
        path = _comparable(url)
        while path and not climbs(url):
            found = self.repository(path, project)
            if found and (path == _comparable(url) or found.enable_oci or found.type == "oci"):
                return self._complete(url, project, found)
            path = path.rpartition("/")[0]
        return self.lookup(url, project)

    def named(self, name: str, project: str) -> RepoAccess | None:
        """The repository that a chart's dependency calls `@name`."""
        return _closest_scope([each for each in self.repositories if each.name == name], project)

    def anonymous(self, url: str) -> RepoAccess:
        """No credentials, only the trust in this URL's host."""
        return RepoAccess(ca_data=dict(self.tls_certs).get(host_of(url), ""), known_hosts=self.known_hosts)

    def redact(self, text: str) -> str:
        """The text without any known secret, and without the userinfo of any HTTP URL."""
        for secret in self._masked:
            text = text.replace(secret, _MASK)
        return _URL_USERINFO.sub(r"\1", _QUOTED_PROXY.sub("", text))

    def repository(self, url: str, project: str) -> RepoAccess | None:
        """The repository Secret alone, with nothing from a template."""
        return _closest_scope(self._by_url.get(_comparable(url), []), project)

    def _complete(self, url: str, project: str, repository: RepoAccess | None) -> RepoAccess:
        access = repository or RepoAccess()
        if not access.has_credentials:
            fitting = [each for each in self.templates if each.project in ("", project) and _is_below(url, each.url)]
            if template := max(fitting, key=lambda each: (len(_comparable(each.url)), each.project), default=None):
                unset = [each.name for each in _KEYED_FIELDS if not getattr(access, each.name)]
                access = dataclasses.replace(access, **{name: getattr(template, name) for name in unset})
        for problem, prefix, scope in self.malformed:
            is_needed = not access.has_credentials or (not repository and _comparable(prefix) == _comparable(url))
            if is_needed and prefix and scope in ("", project) and _is_below(url, prefix):
                raise RenderError(problem)
        trust = self.anonymous(url)
        return dataclasses.replace(access, ca_data=trust.ca_data, known_hosts=trust.known_hosts)

    @cached_property
    def _looked_up(self) -> dict[tuple[str, str], RepoAccess]:
        return {}

    @cached_property
    def _by_url(self) -> dict[str, list[RepoAccess]]:
        by_url: dict[str, list[RepoAccess]] = {}
        for repository in self.repositories:
            by_url.setdefault(_comparable(repository.url), []).append(repository)
        return by_url

    @cached_property
    def _masked(self) -> list[str]:
        forms = {form.strip() for each in self.repositories + self.templates for form in each.secret_forms()}
        return sorted((form for form in forms if len(form) >= _SHORTEST_MASKED), key=len, reverse=True)


def basic_auth(username: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode() if username or password else ""


def _name_of(secret: Obj) -> str:
    return str(dig(secret, "metadata", "name"))


def _comparable(url: str) -> str:
    return normalize(url).removeprefix("oci://")


def _closest_scope(repositories: list[RepoAccess], project: str) -> RepoAccess | None:
    return next((each for scope in (project, "") for each in repositories if each.project == scope), None)


def _is_below(url: str, prefix: str) -> bool:
    """A prefix of the text, except that `example.com` does not cover `example.com.evil.net`."""
    slash = "/" if prefix.endswith("/") else ""
    return (
        (_comparable(url) + "/").startswith(_comparable(prefix) + slash)
        and host_of(url) == host_of(prefix)
        and not climbs(url)
    )


def _read_secret(secret: Obj) -> RepoAccess:
    data = secret.get("data") or {}
    values = {
        each.name: _read_value(key, data[key], each.default)
        for each in _KEYED_FIELDS
        if data.get(key := each.metadata["key"])
    }
    if "insecureIgnoreHostKey" in data and _read_value("insecureIgnoreHostKey", data["insecureIgnoreHostKey"], False):
        values["insecure"] = True
    access = RepoAccess(**values)
    if not access.url:
        raise ValueError("it has no url")
    if bool(access.tls_client_cert_data) != bool(access.tls_client_cert_key):
        raise ValueError("tlsClientCertData and tlsClientCertKey must be set together")
    if access.proxy and not is_proxy_url(access.proxy):
        raise ValueError("proxy is not a valid URL; percent-encode its user and password")
    return access


def _malformed(secret: Obj, error: ValueError) -> _Malformed:
    url = project = ""
    with suppress(ValueError):
        url, project = (_read_value(key, dig(secret, "data", key) or "", "") for key in ("url", "project"))
    is_exact = url and labels_of(secret)[SECRET_TYPE_LABEL] == "repository"
    return _Malformed(f"Secret {_name_of(secret)} is ignored: {error}", url + "/" if is_exact else url, project)


def _read_value(key: str, encoded: str, default: object) -> Any:
    """Decodes one value to the type of `default`. Errors name the key and never the value."""
    try:
        text = base64.b64decode(encoded, validate=True).decode()
    except (ValueError, TypeError):
        raise ValueError(f"{key} is not base64-encoded text") from None
    if isinstance(default, bool):
        if (flag := parse_bool(text.strip() or "false")) is None:
            raise ValueError(f"{key} must be true or false")
        return flag
    if isinstance(default, int):
        if not text.strip().isdecimal():
            raise ValueError(f"{key} must be a whole number")
        return int(text)
    # `echo token | base64` leaves a line break that no server expects. Keys in PEM form need theirs.
    return text if "\n" in text.strip() else text.strip("\r\n")

"""The address, TLS settings, proxy and credentials of one cluster, wherever they came from.

Without a proxy of its own, a connection follows HTTPS_PROXY and NO_PROXY as kubectl does.
"""

import os
import re
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network

from yarl import URL

from reconciler.kube.auth import Credential, CredentialSource, Stored
from reconciler.kube.errors import ConfigError
from reconciler.model.objects import comma_list
from reconciler.model.repo_urls import is_proxy_url

_HOST_NAME = re.compile(r"[\w:*-]{1,63}(\.[\w-]{1,63})*\.?", re.ASCII)


@dataclass(frozen=True)
class Tls:
    authority: bytes = field(default=b"", repr=False)  # PEM; without it the system's authorities are trusted
    insecure: bool = False
    server_name: str = ""

    def context(self, credential: Credential) -> ssl.SSLContext:
        """Blocks for some milliseconds."""
        # Not create_default_context: from Python 3.13 on it refuses the certificates of many older clusters.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as for kubectl, an intermediate can be the authority
        if self.insecure:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif self.authority:
            try:
                context.load_verify_locations(cadata=self.authority.decode("ascii", errors="ignore"))
            except (ssl.SSLError, ValueError):
                raise ConfigError("the certificate authority is not a PEM certificate") from None
        else:
            context.load_default_certs()
        credential.load_certificate(context)
        return context


@dataclass(frozen=True)
class Connection:
    """Equal for equal settings, so that a change to them can be told from a rewrite."""

    server: str
    namespace: str = "default"
    credentials: CredentialSource = field(default_factory=Stored, repr=False)
    tls: Tls = Tls()
    proxy_url: str = field(default="", repr=False)  # may hold a password
    impersonation: tuple[tuple[str, str], ...] = ()  # request headers
    compress: bool = True

    def __post_init__(self) -> None:
        server = self.server if "://" in self.server else f"https://{self.server}"
        url = _http_url(server, "the server")
        if url.user or url.password or url.query_string or url.fragment:
            raise ConfigError("the server's URL may not hold a user, a password or a query")
        object.__setattr__(self, "server", server.rstrip("/"))
        if self.tls.server_name and not _HOST_NAME.fullmatch(self.tls.server_name):
            raise ConfigError("the TLS server name is not a host name")
        if not all(value.isprintable() for _, value in self.impersonation):
            raise ConfigError("a name to impersonate holds control characters")
        self.proxy()

    def proxy(self) -> URL | None:
        chosen = self.proxy_url or proxy_from_environment(URL(self.server), os.environ)
        if chosen and not is_proxy_url(chosen):
            raise ConfigError("the proxy is not a valid URL; percent-encode its user and password")
        return _http_url(chosen, "the proxy") if chosen else None

    def check(self) -> None:
        """Finds unreadable files and broken certificates now, not at the first request."""
        self.tls.context(self.credentials.read() if isinstance(self.credentials, Stored) else Credential())


def _http_url(text: str, what: str) -> URL:
    try:
        url = URL(text)
        valid = url.scheme in ("http", "https") and url.host and url.port and " " not in url.host
    except ValueError:
        valid = False
    if not valid:
        raise ConfigError(f"{what} is not a valid http:// or https:// URL")
    return url


def proxy_from_environment(server: URL, environ: Mapping[str, str]) -> str:
    """The proxy's URL, or an empty string for a direct connection."""

    def setting(name: str) -> str:
        return environ.get(name.upper()) or environ.get(name) or ""

    proxy, host = setting(f"{server.scheme}_proxy"), server.host or ""
    if not proxy or is_loopback(host):
        return ""
    if any(_exempts(entry, host, server.port) for entry in comma_list(setting("no_proxy").lower())):
        return ""
    return proxy if "://" in proxy else f"http://{proxy}"


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _exempts(entry: str, host: str, port: int | None) -> bool:
    if entry == "*" or _within(host, entry):
        return True
    name, colon, wanted_port = entry.rpartition(":")
    if not colon:
        name = entry
    elif wanted_port != str(port):
        return False
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    return host == name or host.endswith(f".{name}") or _within(host, name.strip("[]"))


def _within(host: str, network: str) -> bool:
    try:
        return ip_address(host) in ip_network(network, strict=False)
    except ValueError:
        return False

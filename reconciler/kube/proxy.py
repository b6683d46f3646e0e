"""Which proxy the environment chooses for a server, by the rules that kubectl follows."""

from collections.abc import Mapping
from ipaddress import ip_address, ip_network

from yarl import URL

from reconciler.model.objects import comma_list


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

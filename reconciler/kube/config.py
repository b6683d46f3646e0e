"""Connections from the Pod's service account and from kubeconfig files."""

import os
from collections.abc import Sequence
from pathlib import Path

from reconciler.kube.auth import Stored, read_file
from reconciler.kube.connection import Connection, Tls
from reconciler.kube.errors import ConfigError, KubeError
from reconciler.kube.kubeconfig import connection_from_files
from reconciler.kube.library import ConfigException, Configuration, InClusterConfigLoader

__all__ = ["Connection", "in_cluster_connection", "load_connection", "load_user_connection"]

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def load_connection(kubeconfig: Path | None, context: str | None = None) -> Connection:
    """For the service: the given file, or else the cluster that it runs in. Never a cluster that was not named."""
    if kubeconfig is not None:
        return _from_kubeconfigs([kubeconfig], context, interactive=False)
    if context:
        raise ConfigError("a context needs a kubeconfig: pass --kubeconfig")
    return in_cluster_connection(SERVICE_ACCOUNT)


def load_user_connection(kubeconfig: Path | None = None, context: str | None = None) -> Connection:
    """For commands, as kubectl does it: the given file, $KUBECONFIG, ~/.kube/config, the Pod's service account."""
    if kubeconfig is not None:
        return _from_kubeconfigs([kubeconfig], context, interactive=True)
    listed = [Path(part).expanduser() for part in os.environ.get("KUBECONFIG", "").split(os.pathsep) if part]
    candidates = listed or [Path.home() / ".kube" / "config"]
    if found := [path for path in candidates if path.exists()]:
        return _from_kubeconfigs(found, context, interactive=True)
    if _in_pod() and not listed and not context:
        return in_cluster_connection(SERVICE_ACCOUNT)
    raise ConfigError(f"no kubeconfig at {', '.join(map(str, candidates))}: pass --kubeconfig or set KUBECONFIG")


def in_cluster_connection(account: Path) -> Connection:
    """`account` is the folder where the service account's token, ca.crt and namespace are mounted."""
    if not _in_pod():
        raise ConfigError("not running in a cluster (KUBERNETES_SERVICE_HOST is not set): pass --kubeconfig")
    token, authority, namespace = account / "token", account / "ca.crt", account / "namespace"
    found = Configuration()
    try:
        InClusterConfigLoader(str(token), str(authority), try_refresh_token=False).load_and_set(found)
    except (ConfigException, OSError, UnicodeError) as error:
        problem = str(error).rstrip(".")
        raise ConfigError(
            f"no usable service account in {account} ({problem}): mount one or pass --kubeconfig"
        ) from None
    return Connection(
        server=str(found.host),
        namespace=namespace.read_text().strip() if namespace.is_file() else "default",
        credentials=Stored(token_file=token),
        tls=Tls(read_file(authority, "certificate authority")),
    )


def _in_pod() -> bool:
    return bool(os.environ.get("KUBERNETES_SERVICE_HOST"))


def _from_kubeconfigs(paths: Sequence[Path], context: str | None, *, interactive: bool) -> Connection:
    try:
        connection = connection_from_files(paths, context, interactive=interactive)
        connection.check()
    except KubeError as error:
        raise ConfigError(f"kubeconfig {os.pathsep.join(map(str, paths))}: {error}") from None
    return connection

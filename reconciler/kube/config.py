"""Makes a `Connection` from kubeconfig files, read as kubectl reads them, or from the Pod's service account.

kubernetes-asyncio merges the files, but its errors quote whole entries, credentials included, and it drops several
settings. So entries are checked against types of our own, whose errors name a field and never its value.
"""

import base64
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec
import yaml

from reconciler.kube.auth import Stored, authorization_for, read_file
from reconciler.kube.connection import Connection, Tls
from reconciler.kube.errors import ConfigError, KubeError
from reconciler.kube.execplugin import ExecPlugin, cluster_info
from reconciler.kube.library import ConfigException, ConfigNode, Configuration, InClusterConfigLoader, KubeConfigMerger
from reconciler.model.objects import Obj, without_nulls

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
T = TypeVar("T")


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
        connection = _read_connection(paths, context, interactive=interactive)
        connection.check()
    except KubeError as error:
        raise ConfigError(f"kubeconfig {os.pathsep.join(map(str, paths))}: {error}") from None
    return connection


class _Named(msgspec.Struct):
    name: str
    value: str = ""
    extension: Any = None


class _File(msgspec.Struct, rename="kebab"):
    clusters: list[_Named] = []
    contexts: list[_Named] = []
    users: list[_Named] = []
    current_context: str = ""


class _Context(msgspec.Struct):
    cluster: str
    user: str = ""
    namespace: str = ""


class _Cluster(msgspec.Struct, rename="kebab"):
    server: str
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[_Named] = []


class _Exec(msgspec.Struct, rename="camel"):
    command: str
    api_version: str
    args: tuple[str, ...] = ()
    env: list[_Named] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = ""


class _Provider(msgspec.Struct):
    name: str
    config: Obj = {}


class _User(msgspec.Struct, rename="kebab"):
    token: str = ""
    token_file: str = msgspec.field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    exec: _Exec | None = None
    auth_provider: _Provider | None = None
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


def _read_connection(paths: Sequence[Path], context_name: str | None, *, interactive: bool) -> Connection:
    files = _Files(paths)
    context_name = context_name or files.current_context
    if not context_name:
        raise ConfigError("no current-context is set")
    context, _ = files.entry("context", context_name, _Context)
    cluster, folder = files.entry("cluster", context.cluster, _Cluster)
    user, user_folder = files.entry("user", context.user, _User) if context.user else (_User(), folder)
    authority = _inline_or_file(
        cluster.certificate_authority_data, cluster.certificate_authority, folder, "certificate-authority"
    )
    if isinstance(authority, Path):
        authority = read_file(authority, "certificate authority")

    stored = _stored(user, user_folder)
    connection = Connection(
        server=cluster.server,
        namespace=context.namespace or "default",
        credentials=stored,
        tls=Tls(authority, cluster.insecure_skip_tls_verify, cluster.tls_server_name),
        proxy_url=cluster.proxy_url,
        impersonation=tuple(_impersonation(user)),
        compress=not cluster.disable_compression,
    )
    if not user.exec or stored.authorization or stored.token_file:
        return connection
    extensions = {extension.name: extension.extension for extension in cluster.extensions}
    info = cluster_info(connection, extensions.get("client.authentication.k8s.io/exec"))
    return replace(connection, credentials=_plugin(user.exec, user_folder, info, stored, interactive))


def typed(value: object, kind: type[T], what: str) -> T:
    """Settings as Go reads them: a null is a missing field."""
    try:
        return msgspec.convert(without_nulls(value), kind)
    except msgspec.ValidationError as error:
        raise ConfigError(f"{what} is not valid: {error}") from None


def from_base64(data: str, what: str) -> bytes:
    try:
        return base64.b64decode("".join(data.split()), validate=True)
    except ValueError:
        raise ConfigError(f"{what} is not valid base64") from None


class _Files(KubeConfigMerger):
    """The first file to name an entry, or to set the current context, wins."""

    def __init__(self, paths: Sequence[Path]) -> None:
        # Not the library's constructor: it splits names at colons, and passes over missing files in silence.
        self.config_files, self.config_merged = {}, None
        self.current_context = ""
        for path in paths:
            self._add(path.absolute(), "the file" if len(paths) == 1 else str(path))

    def _add(self, path: Path, what: str) -> None:
        try:
            content = yaml.safe_load(path.read_bytes())
            if content is not None:
                checked = typed(content, _File, what)
                self.current_context = self.current_context or checked.current_context
                self.load_config(str(path))
        except OSError as error:
            raise ConfigError(f"{what} cannot be read: {error.strerror}") from None
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)  # the error's own text would quote the line
            raise ConfigError(f"{what} is not valid YAML" + (f" (line {mark.line + 1})" if mark else "")) from None

    def entry(self, section: str, name: str, kind: type[T]) -> tuple[T, Path]:
        """An entry, and the folder that its relative paths start from."""
        nodes: dict[str, ConfigNode] = {n["name"]: n for n in self.config.value[f"{section}s"]} if self.config else {}
        if name not in nodes:
            raise ConfigError(f"there is no {section} {name!r} (found: {', '.join(nodes) or 'none'})")
        node = nodes[name]
        return typed(node.value.get(section) or {}, kind, f"{section} {name!r}"), Path(node.path or "").parent


def _provider_token(provider: _Provider) -> str:
    # The library could renew the token, but would send the refresh token without checking the issuer's certificate.
    if provider.name != "oidc" or not provider.config.get("id-token"):
        raise ConfigError(f"the auth-provider {provider.name!r} cannot sign in by itself: use its exec plugin")
    return str(provider.config["id-token"])


def _inline_or_file(data: str, file: str, folder: Path, field: str) -> bytes | Path:
    return folder / file if file and not data else from_base64(data, f"{field}-data")


def _stored(user: _User, folder: Path) -> Stored:
    token = _provider_token(user.auth_provider) if user.auth_provider else user.token
    return Stored(
        authorization_for(token, user.username, user.password),
        folder / user.token_file if user.token_file else None,
        _inline_or_file(user.client_certificate_data, user.client_certificate, folder, "client-certificate"),
        _inline_or_file(user.client_key_data, user.client_key, folder, "client-key"),
    )


def _plugin(settings: _Exec, folder: Path, cluster: Obj, stored: Stored, interactive: bool) -> ExecPlugin:
    return ExecPlugin(
        command=str(folder / settings.command) if "/" in settings.command else settings.command,
        args=settings.args,
        env=tuple((variable.name, variable.value) for variable in settings.env),
        api_version=settings.api_version,
        install_hint=settings.install_hint,
        cluster=cluster if settings.provide_cluster_info else None,
        interactive=interactive and settings.interactive_mode != "Never",
        stored=stored,
    )


def _impersonation(user: _User) -> Iterator[tuple[str, str]]:
    if user.as_user:
        yield "Impersonate-User", user.as_user
    elif user.as_uid or user.as_groups or user.as_user_extra:
        raise ConfigError("as-uid, as-groups and as-user-extra need `as`")
    if user.as_uid:
        yield "Impersonate-Uid", user.as_uid
    yield from (("Impersonate-Group", group) for group in user.as_groups)
    for key, values in user.as_user_extra.items():
        yield from ((f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values)

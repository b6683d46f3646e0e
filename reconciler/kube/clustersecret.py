"""Connections from the `config` of Argo CD's cluster Secrets."""

import shutil
from dataclasses import replace

import msgspec

from reconciler.kube import cloudlogin
from reconciler.kube.auth import CredentialSource, Stored, authorization_for
from reconciler.kube.config import from_base64, typed
from reconciler.kube.connection import Connection, Tls
from reconciler.kube.errors import ConfigError, KubeError
from reconciler.kube.execplugin import ExecPlugin, cluster_info
from reconciler.model.decoding import match_fields
from reconciler.model.objects import Obj

_IN_CLUSTER = "https://kubernetes.default.svc"


class _TlsConfig(msgspec.Struct, rename="camel"):
    insecure: bool = False
    server_name: str = ""
    ca_data: str = ""
    cert_data: str = ""
    key_data: str = ""


class _AwsConfig(msgspec.Struct, rename={"cluster_name": "clusterName", "role_arn": "roleARN"}):
    cluster_name: str
    role_arn: str = ""
    profile: str = ""


class _ExecConfig(msgspec.Struct, rename="camel"):
    command: str
    api_version: str
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    install_hint: str = ""
    provide_cluster_info: bool = False
    config: object = None


class _Config(msgspec.Struct, rename="camel"):
    bearer_token: str = ""
    username: str = ""
    password: str = ""
    tls_client_config: _TlsConfig = msgspec.field(default_factory=_TlsConfig)
    aws_auth_config: _AwsConfig | None = None
    exec_provider_config: _ExecConfig | None = None
    proxy_url: str = ""
    disable_compression: bool = False


def config_problems(text: str) -> list[str]:
    """Names keys, never values."""
    try:
        return match_fields(msgspec.json.decode(text or "{}", type=dict), _Config)[1]
    except (msgspec.MsgspecError, RecursionError):
        return ["it is not a JSON object"]


def names_program(config: Obj) -> bool:
    return bool(match_fields(config, _Config)[0].get("execProviderConfig"))


def plugin_of(server: str, text: str) -> ExecPlugin | None:
    """The plugin that a Secret's config asks for, whatever is on the PATH. None too if the config is not valid."""
    if server.rstrip("/") == _IN_CLUSTER:
        return None
    try:
        settings = typed(match_fields(msgspec.json.decode(text or "{}", type=dict), _Config)[0], _Config, "it")
        if settings.aws_auth_config:
            return ExecPlugin(cloudlogin.COMMAND, ("aws", *_aws_flags(settings.aws_auth_config)))
        plugin = settings.exec_provider_config
        return ExecPlugin(plugin.command, plugin.args, tuple(plugin.env.items())) if plugin else None
    except (msgspec.MsgspecError, RecursionError, KubeError):
        return None


def connection_from_cluster_secret(server: str, config: Obj, *, home: Connection | None = None) -> Connection:
    """Raises ConfigError. Starts no program and opens no connection.

    `home` leads to the cluster that holds the Secret. A Secret for the in-cluster address takes it over, with no
    more than a token or password of its own.
    """
    try:
        settings = typed(match_fields(config, _Config)[0], _Config, "it")
        if home and server.rstrip("/") == _IN_CLUSTER:
            authorization = authorization_for(settings.bearer_token, settings.username, settings.password)
            return replace(home, credentials=Stored(authorization), impersonation=()) if authorization else home
        tls = settings.tls_client_config
        connection = Connection(
            server=server,
            tls=Tls(from_base64(tls.ca_data, "caData"), tls.insecure, tls.server_name),
            proxy_url=settings.proxy_url,
            compress=not settings.disable_compression,
        )
        connection = replace(connection, credentials=_credentials(settings, connection))
        connection.check()
    except KubeError as error:
        raise ConfigError(f"the cluster Secret's config: {error}") from None
    return connection


def _credentials(settings: _Config, connection: Connection) -> CredentialSource:
    tls = settings.tls_client_config
    pair = Stored(certificate=from_base64(tls.cert_data, "certData"), key=from_base64(tls.key_data, "keyData"))
    if settings.aws_auth_config:
        return ExecPlugin(*_aws_command(settings.aws_auth_config), stored=pair)
    if plugin := settings.exec_provider_config:
        return ExecPlugin(
            command=plugin.command,
            args=plugin.args,
            env=tuple(sorted(plugin.env.items())),
            api_version=plugin.api_version,
            install_hint=plugin.install_hint,
            cluster=cluster_info(connection, plugin.config) if plugin.provide_cluster_info else None,
            stored=pair,
        )
    return replace(pair, authorization=authorization_for(settings.bearer_token, settings.username, settings.password))


def _aws_flags(aws: _AwsConfig) -> list[str]:
    options = {"--cluster-name": aws.cluster_name, "--role-arn": aws.role_arn, "--profile": aws.profile}
    return [part for option in options.items() if option[1] for part in option]


def _aws_command(aws: _AwsConfig) -> tuple[str, tuple[str, ...]]:
    arguments = _aws_flags(aws)
    if shutil.which("aws") and not shutil.which(cloudlogin.COMMAND):
        return "aws", ("eks", "get-token", *arguments, "--output", "json")
    return cloudlogin.COMMAND, ("aws", *arguments)

"""From a generator's spec to its provider: whether it may be asked, with which token, and trusting whom."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

import anyio

from reconciler.generators.access import Access, parse_spec, value_of
from reconciler.generators.providers import gitea, github, gitlab
from reconciler.generators.providers.api import Api
from reconciler.generators.providers.provider import Config, Provider
from reconciler.kube.resource import CONFIG_MAPS, SECRETS
from reconciler.model.errors import InvalidSpecError, LockstepError, RepositoryUnavailableError
from reconciler.model.objects import Obj, comma_list, labels_of
from reconciler.model.repo_urls import redacted
from reconciler.settings import SECRET_TYPE, data_of
from reconciler.sources.credentials import RepoAccess
from reconciler.sources.transport import AccessDeniedError

DEADLINE = 600  # seconds, for all the requests of one generator

_SUPPORTED = ("github", "gitlab", "gitea")
_UNSUPPORTED = {
    "bitbucket": "Bitbucket Cloud",
    "bitbucketServer": "Bitbucket Server",
    "azuredevops": "Azure DevOps",
    "azureDevOps": "Azure DevOps",
    "awsCodeCommit": "AWS CodeCommit",
}
_ENABLED = "applicationsetcontroller.enable.scm.providers"
_ALLOWED = "applicationsetcontroller.allowed.scm.providers"
_STRICT = "applicationsetcontroller.enable.tokenref.strict.mode"
_ROOT_CA = "applicationsetcontroller.scm.root.ca.path"


@asynccontextmanager
async def connect(generator: str, spec: Obj, access: Access) -> AsyncIterator[Provider]:
    """Also limits the time of the block."""
    kind = _kind(generator, spec)
    config = parse_spec(spec[kind], Config, f"{generator}.{kind}")
    _check_allowed(config.api, access)
    with anyio.move_on_after(DEADLINE) as deadline:
        provider = await {"github": _github, "gitlab": _gitlab, "gitea": _gitea}[kind](config, access)
        try:
            yield provider
        except AccessDeniedError:
            github.forget_token(provider.api)
            raise
    if deadline.cancelled_caught:
        raise RepositoryUnavailableError(f"the {generator} generator did not get all its answers within {DEADLINE} s")


def _kind(generator: str, spec: Obj) -> str:
    if kind := next((each for each in _SUPPORTED if spec.get(each) is not None), None):
        return kind
    for key, name in _UNSUPPORTED.items():
        if spec.get(key) is not None:
            raise InvalidSpecError(f"{generator}.{key}: {name} is not supported, only GitHub, GitLab and Gitea")
    raise InvalidSpecError(f"the {generator} generator needs one of github, gitlab and gitea")


def _check_allowed(api: str, access: Access) -> None:
    params = access.settings.params
    if params.get(_ENABLED, "").lower() == "false":
        raise InvalidSpecError(f"pullRequest and scmProvider generators are turned off by {_ENABLED}")
    allowed = comma_list(params.get(_ALLOWED))
    # From another namespace, a set could have a GitHub App's credentials sent to a server of its author's.
    if api and api not in allowed and (allowed or access.namespace != access.control_namespace):
        raise InvalidSpecError(f"the API {redacted(api)} is not listed in {_ALLOWED} in argocd-cmd-params-cm")


async def _github(config: Config, access: Access) -> Provider:
    app = await _app(config.app_secret_name, access) if config.app_secret_name else None
    base = github.base_url(config.api or (app.github_app_enterprise_base_url if app else ""))
    # GitHub asks for one request at a time, and does not count one whose ETag still holds.
    api = replace(await _anonymous(base, config, access), at_once=1, conditional=True)
    if app:
        return github.GitHub(await github.as_installation(api, app, config.organization or config.owner), config)
    return github.GitHub(await _with_token(api, "Bearer", config, access), config)


async def _gitlab(config: Config, access: Access) -> Provider:
    api = await _anonymous(gitlab.base_url(config.api), config, access)
    return gitlab.GitLab(await _with_token(api, "Bearer", config, access), config)


async def _gitea(config: Config, access: Access) -> Provider:
    if not config.api:
        raise InvalidSpecError("gitea needs the URL of its server as api")
    api = replace(await _anonymous(gitea.base_url(config.api), config, access), size_parameter="limit")
    return gitea.Gitea(await _with_token(api, "token", config, access), config)


async def _anonymous(base: str, config: Config, access: Access) -> Api:
    authorities = [access.settings.credentials.anonymous(base).ca_data]
    if ref := config.ca_ref:
        pem = value_of(await access.read(CONFIG_MAPS, access.namespace, ref.config_map_name), ref.key)
        authorities.append(_checked_pem(pem, f"{ref.key} in ConfigMap {ref.config_map_name}"))
    if path := access.settings.params.get(_ROOT_CA):
        with suppress(OSError):  # it may be mounted only in Argo CD's pod; a server that needs it is then not trusted
            authorities.append(_checked_pem(await anyio.Path(path).read_text(errors="replace"), _ROOT_CA))
    trust = RepoAccess(ca_data="\n".join(authorities).strip(), insecure=config.insecure)
    return Api(access.http, base, trust, access.uncached)


def _checked_pem(pem: str, origin: str) -> str:
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem.encode("ascii", "ignore").decode())
    except (ssl.SSLError, ValueError):
        raise LockstepError(f"{origin} is not a PEM certificate") from None
    return pem


async def _with_token(api: Api, scheme: str, config: Config, access: Access) -> Api:
    if not (ref := config.token_ref):
        return api
    secret = await access.read(SECRETS, access.namespace, ref.secret_name)
    is_strict = access.settings.params.get(_STRICT, "").lower() == "true"
    if is_strict and labels_of(secret).get(SECRET_TYPE) != "scm-creds":
        raise LockstepError(f"Secret {ref.secret_name} needs the label {SECRET_TYPE}=scm-creds, since {_STRICT} is on")
    return replace(api, authorization=f"{scheme} {value_of(secret, ref.key)}")


async def _app(name: str, access: Access) -> RepoAccess:
    secret = await access.read(SECRETS, access.control_namespace, name)
    data = data_of(secret)
    return RepoAccess(
        github_app_id=value_of(secret, "githubAppID"),
        github_app_private_key=value_of(secret, "githubAppPrivateKey"),
        github_app_installation_id=data.get("githubAppInstallationID", "").strip().lstrip("0"),
        github_app_enterprise_base_url=data.get("githubAppEnterpriseBaseUrl", "").strip(),
    )

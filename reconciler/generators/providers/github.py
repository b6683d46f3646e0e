"""GitHub and GitHub Enterprise."""

from dataclasses import replace
from datetime import datetime
from typing import Any

from anyio import to_thread
from msgspec import Struct

from reconciler.generators.http import AppToken
from reconciler.generators.providers.api import Api, segment, segments
from reconciler.generators.providers.provider import Branch, Name, Provider, PullRequest, Repository
from reconciler.model.errors import LockstepError
from reconciler.model.repo_urls import host_of
from reconciler.sources.credentials import RepoAccess
from reconciler.sources.git.github_app import app_jwt
from reconciler.sources.transport import NotFoundError


class Numbered(Struct):
    id: int

    @property
    def key(self) -> int:
        return self.id


class _User(Struct):
    login: str


class _Label(Struct):
    name: str


class _Ref(Struct):
    ref: Name
    sha: str


class _Pull(Numbered):
    number: int
    title: str
    head: _Ref
    base: _Ref
    labels: list[_Label] | None
    user: _User | None  # null once the account is deleted


class _Repository(Numbered):
    name: Name
    owner: _User
    ssh_url: Name
    clone_url: Name
    default_branch: str
    archived: bool
    topics: list[str]


class _Entry(Struct):
    type: str


_FILE_OR_FOLDER: Any = _Entry | list[_Entry]


class _Account(Struct):
    login: str = ""  # an enterprise has none


class _Installation(Numbered):
    account: _Account | None


class _Token(Struct):
    token: Name
    expires_at: datetime


class GitHub(Provider):
    async def pull_requests(self) -> list[PullRequest]:
        path = f"repos/{segment(self.config.owner)}/{segment(self.config.repo)}/pulls"
        found = [
            PullRequest(
                pull.number,
                pull.title,
                pull.head.ref,
                pull.base.ref,
                pull.head.sha,
                [label.name for label in pull.labels or ()],
                pull.user.login if pull.user else "",
            )
            for pull in await self.api.every(path, _Pull, state="open")
        ]
        return [pull for pull in found if set(self.config.labels) <= set(pull.labels)]

    async def repositories(self) -> list[Repository]:
        return [
            Repository(
                each.id, each.owner.login, each.name, each.ssh_url, each.clone_url, each.default_branch, each.topics
            )
            for each in await self.api.every(f"orgs/{segment(self.config.organization)}/repos", _Repository)
            if not (each.archived and self.config.exclude_archived_repos)
        ]

    def _branches_path(self, repository: Repository) -> str:
        return f"{path_of(repository)}/branches"

    async def _finds_path(self, repository: Repository, branch: Branch, path: str) -> bool:
        contents = f"{path_of(repository)}/contents/{segments(path)}".rstrip("/")
        return await self.api.find(contents, _FILE_OR_FOLDER, ref=branch.sha) is not None


def path_of(repository: Repository) -> str:
    return f"repos/{segment(repository.organization)}/{segment(repository.name)}"


def base_url(api: str) -> str:
    """GitHub Enterprise Server has its API below /api/v3, which users may leave out."""
    api = api.rstrip("/") or "https://api.github.com"
    return api if api.endswith("/api/v3") or ".api." in f".{host_of(api)}" else f"{api}/api/v3"


async def as_installation(api: Api, app: RepoAccess, owner: str) -> Api:
    """`api` with a token of the GitHub App's installation for `owner`."""
    account = f"{app.identity} {app.github_app_installation_id or owner.lower()}"
    key = api.base, account
    if (token := api.http.app_tokens.get(key)) is None:
        as_app = replace(api, authorization=f"Bearer {await to_thread.run_sync(app_jwt, app)}", account=app.identity)
        try:
            installation = app.github_app_installation_id or await _installation(as_app, owner)
            reply = await as_app.post(f"app/installations/{segment(installation)}/access_tokens", _Token)
        except NotFoundError as error:
            raise LockstepError(f"cannot get a token for GitHub App {app.github_app_id}: {error}") from None
        token = api.http.app_tokens[key] = AppToken(reply.token, reply.expires_at.timestamp())
    return replace(api, authorization=f"Bearer {token.value}", account=account)


def forget_token(api: Api) -> None:
    """A token holds the rights that the installation had when it was made, and may be revoked."""
    api.http.app_tokens.pop((api.base, api.account), None)


async def _installation(as_app: Api, owner: str) -> str:
    for each in await as_app.every("app/installations", _Installation):
        if each.account and each.account.login.lower() == owner.lower():
            return str(each.id)
    raise NotFoundError(f"it is not installed for {owner}")

"""What the generators need of a provider, and what GitHub, GitLab and Gitea have in common."""

from abc import ABC, abstractmethod
from typing import Annotated, NamedTuple

from msgspec import Meta, Struct

from reconciler.generators.providers.api import Api, segment
from reconciler.model.errors import RepositoryUnavailableError

Name = Annotated[str, Meta(min_length=1)]


class SecretRef(Struct, rename="camel"):
    secret_name: str
    key: str


class ConfigMapRef(Struct, rename="camel"):
    config_map_name: str
    key: str


class Config(Struct, rename="camel"):
    """The value of `github:`, `gitlab:` or `gitea:`, in either generator. Each reads the fields that it has."""

    api: str = ""
    token_ref: SecretRef | None = None
    app_secret_name: str = ""
    insecure: bool = False
    ca_ref: ConfigMapRef | None = None
    organization: str = ""
    owner: str = ""
    repo: str = ""
    group: str = ""
    project: str = ""
    labels: list[str] = []
    pull_request_state: str = ""
    all_branches: bool = False
    exclude_archived_repos: bool = False
    include_archived_repos: bool = False
    include_subgroups: bool = False
    include_shared_projects: bool = True
    topic: str = ""


class PullRequest(NamedTuple):
    number: int
    title: str
    branch: str
    target_branch: str
    head_sha: str
    labels: list[str]
    author: str


class Repository(NamedTuple):
    id: int
    organization: str
    name: str
    ssh_url: str
    https_url: str
    default_branch: str
    labels: list[str]


class _Commit(Struct):
    sha: str = ""  # GitHub's name for it
    id: str = ""

    def __post_init__(self) -> None:
        if not self.sha and not self.id:
            raise ValueError("a commit has no SHA")


class Branch(Struct):
    name: Name
    commit: _Commit

    @property
    def key(self) -> str:
        return self.name

    @property
    def sha(self) -> str:
        return self.commit.sha or self.commit.id


class Provider(ABC):
    def __init__(self, api: Api, config: Config) -> None:
        self.api = api
        self.config = config

    @abstractmethod
    async def pull_requests(self) -> list[PullRequest]:
        """Those with the labels and the state that the generator asks for."""

    @abstractmethod
    async def repositories(self) -> list[Repository]: ...

    async def labels(self, repository: Repository) -> list[str]:
        return repository.labels

    async def branches(self, repository: Repository) -> list[Branch]:
        """The default branch or all of them. An empty repository has none."""
        path, default = self._branches_path(repository), repository.default_branch
        if self.config.all_branches:
            return await self.api.every(path, Branch)
        if default and (branch := await self.api.find(f"{path}/{segment(default)}", Branch)):
            return [branch]
        # A 404 is also the answer for a repository that is out of reach. Only a list proves that the branch is absent.
        branches = await self.api.every(path, Branch)
        if branches and not default:
            raise RepositoryUnavailableError(f"{repository.name} has branches, but the provider names no default one")
        return [branch for branch in branches if branch.name == default]

    async def has_path(self, repository: Repository, branch: Branch, path: str) -> bool:
        if await self._finds_path(repository, branch, path):
            return True
        # The path is absent only if the 404 was not about the branch or the repository.
        await self.api.get(f"{self._branches_path(repository)}/{segment(branch.name)}", Branch)
        return False

    @abstractmethod
    def _branches_path(self, repository: Repository) -> str: ...

    @abstractmethod
    async def _finds_path(self, repository: Repository, branch: Branch, path: str) -> bool: ...

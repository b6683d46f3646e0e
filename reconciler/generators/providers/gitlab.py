"""GitLab."""

from msgspec import Struct

from reconciler.generators.providers.api import segment
from reconciler.generators.providers.provider import Branch, Name, Provider, PullRequest, Repository


class _User(Struct):
    username: str


class _MergeRequest(Struct):
    iid: int
    title: str
    source_branch: Name
    target_branch: Name
    sha: str | None  # null while its branch has no commit
    labels: list[str]
    author: _User | None

    @property
    def key(self) -> int:
        return self.iid


class _Namespace(Struct):
    full_path: Name


class _Project(Struct):
    id: int
    path: Name
    namespace: _Namespace
    ssh_url_to_repo: str
    http_url_to_repo: str
    default_branch: str | None = None  # left out for one who may not read the code
    repository_access_level: str = ""
    topics: list[str] | None = None
    tag_list: list[str] | None = None  # their name before GitLab 14

    def __post_init__(self) -> None:
        if self.topics is None and self.tag_list is None:
            raise ValueError("a project has no list of topics")

    @property
    def key(self) -> int:
        return self.id


class _File(Struct):
    blob_id: str


class _Entry(Struct):
    type: str


class GitLab(Provider):
    async def pull_requests(self) -> list[PullRequest]:
        query = _given(labels=",".join(self.config.labels), state=self.config.pull_request_state)
        return [
            PullRequest(
                each.iid,
                each.title,
                each.source_branch,
                each.target_branch,
                each.sha or "",
                each.labels,
                each.author.username if each.author else "",
            )
            for each in await self.api.every(
                f"projects/{segment(self.config.project)}/merge_requests", _MergeRequest, **query
            )
        ]

    async def repositories(self) -> list[Repository]:
        config = self.config
        path = f"groups/{segment(config.group)}/projects"
        query = _given(
            include_subgroups=str(config.include_subgroups).lower(),
            with_shared=str(config.include_shared_projects).lower(),
            topic=config.topic,
        )
        projects = await self.api.every(path, _Project, **query)
        if config.include_archived_repos:  # `archived=true` lists only those, so it cannot take the other list's place
            projects += await self.api.every(path, _Project, **query, archived="true")
        return [
            Repository(
                each.id,
                each.namespace.full_path,
                each.path,
                each.ssh_url_to_repo,
                each.http_url_to_repo,
                each.default_branch or "",
                each.topics or each.tag_list or [],
            )
            for each in {each.id: each for each in projects}.values()
            if each.repository_access_level != "disabled"
        ]

    def _branches_path(self, repository: Repository) -> str:
        return f"projects/{repository.id}/repository/branches"

    async def _finds_path(self, repository: Repository, branch: Branch, path: str) -> bool:
        root = f"projects/{repository.id}/repository"
        is_root = path in ("", ".")
        if not is_root and await self.api.find(f"{root}/files/{segment(path)}", _File, ref=branch.sha) is not None:
            return True
        # For a folder that is absent, GitLab before 17.7 gives an empty list and no 404. Git has no empty folders.
        return bool(await self.api.find(f"{root}/tree", list[_Entry], path=path, ref=branch.sha, per_page="1"))


def base_url(api: str) -> str:
    return (api.rstrip("/").removesuffix("/api/v4") or "https://gitlab.com") + "/api/v4"


def _given(**query: str) -> dict[str, str]:
    return {name: value for name, value in query.items() if value}

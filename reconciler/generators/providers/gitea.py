"""Gitea and Forgejo. Their API is GitHub's, but for how it describes a repository."""

from reconciler.generators.providers.api import segment
from reconciler.generators.providers.github import GitHub, Numbered, path_of
from reconciler.generators.providers.provider import Name, Repository


class _Repository(Numbered):
    name: Name
    ssh_url: str
    html_url: Name
    default_branch: str
    archived: bool


class _Label(Numbered):
    name: str


class Gitea(GitHub):
    async def repositories(self) -> list[Repository]:
        owner = self.config.owner
        return [
            Repository(each.id, owner, each.name, each.ssh_url, each.html_url, each.default_branch, [])
            for each in await self.api.every(f"orgs/{segment(owner)}/repos", _Repository)
            if not (each.archived and self.config.exclude_archived_repos)
        ]

    async def labels(self, repository: Repository) -> list[str]:
        """As in Argo CD, these are the labels for its issues, and not its topics."""
        return [label.name for label in await self.api.every(f"{path_of(repository)}/labels", _Label)]


def base_url(api: str) -> str:
    return api.rstrip("/").removesuffix("/api/v1") + "/api/v1"

"""A change to a pull or merge request: how each provider reports it, and which generators it affects."""

from dataclasses import dataclass

from msgspec import Struct

from reconciler.model.objects import Obj, dig, text
from reconciler.model.repo_urls import host_of
from reconciler.web.push import decode, is_on_server, is_template

_LONGEST = 2048
# Those that can change a generator's parameters. An edit may be of the title or the target branch.
_GITHUB_ACTIONS = ("opened", "closed", "reopened", "edited", "synchronize", "labeled", "unlabeled")
_GITEA_ACTIONS = ("opened", "closed", "reopened", "edited", "synchronized", "label_updated", "label_cleared")
_GITLAB_ACTIONS = ("open", "close", "reopen", "update", "merge")


@dataclass(frozen=True)
class PullRequestEvent:
    provider: str  # as a generator names it
    url: str  # of the repository's web page
    path: str  # owner/name
    project_id: str = ""

    def __post_init__(self) -> None:
        if max(len(self.url), len(self.path)) > _LONGEST:  # each is compared with every generator
            raise ValueError(f"its repository's name or URL is over the limit of {_LONGEST:,} characters")

    def affects_generator(self, kind: str, spec: Obj) -> bool:
        if kind != "pullRequest":
            return kind == "plugin"
        if not (config := dig(spec, self.provider)) or not is_on_server(host_of(self.url), self.provider, config):
            return False
        if self.provider == "gitlab":
            return _may_be(text(config, "project"), self.project_id) or _may_be(text(config, "project"), self.path)
        owner, _, name = self.path.partition("/")
        return _may_be(text(config, "owner"), owner) and _may_be(text(config, "repo"), name)


def _may_be(field: str, value: str) -> bool:
    return is_template(field) or field.lower() == value.lower()


class _Repository(Struct):
    html_url: str
    full_name: str


class _PullEvent(Struct):
    action: str
    repository: _Repository


class _Project(Struct):
    web_url: str
    path_with_namespace: str


class _MergeRequest(Struct):
    target_project_id: int
    action: str = "update"  # the test button sends none


class _MergeEvent(Struct):
    project: _Project
    object_attributes: _MergeRequest


class _SystemEvent(Struct):
    object_kind: str = ""


def github(payload: bytes) -> PullRequestEvent | None:
    return _github_like("github", payload, _GITHUB_ACTIONS)


def gitea(payload: bytes) -> PullRequestEvent | None:
    return _github_like("gitea", payload, _GITEA_ACTIONS)


def gitlab(payload: bytes) -> PullRequestEvent | None:
    event = decode(payload, _MergeEvent)
    project, request = event.project, event.object_attributes
    if request.action not in _GITLAB_ACTIONS:
        return None
    return PullRequestEvent("gitlab", project.web_url, project.path_with_namespace, str(request.target_project_id))


def gitlab_system(payload: bytes) -> PullRequestEvent | None:
    return gitlab(payload) if decode(payload, _SystemEvent).object_kind == "merge_request" else None


def _github_like(provider: str, payload: bytes, actions: tuple[str, ...]) -> PullRequestEvent | None:
    event = decode(payload, _PullEvent)
    if event.action not in actions:
        return None
    return PullRequestEvent(provider, event.repository.html_url, event.repository.full_name)

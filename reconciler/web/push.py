"""A push to a Git repository: how each provider reports it, and which sources and generators it may have changed.

Only the few fields that matter are decoded. The rest of a payload, up to 50 MB, is skipped unread.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar
from urllib.parse import unquote

import msgspec
from msgspec import Struct

from reconciler.model.objects import Obj, text
from reconciler.model.repo_urls import host_of, normalize
from reconciler.sources import semver

T = TypeVar("T")

_MAX_JSON_OBJECTS = 500_000
_MAX_REFS = 10_000
_MAX_URLS = 20
_LONGEST_URL = 2048
_BRANCHES, _TAGS = "refs/heads/", "refs/tags/"
_DEFAULT_HOSTS = {"github": "github.com", "gitlab": "gitlab.com"}
_OWNER_FIELDS = {"github": "organization", "gitlab": "group", "gitea": "owner"}
_SSH_HOST_PREFIX = re.compile(r"^(?:alt)?ssh\.")


@dataclass(frozen=True)
class Push:
    urls: tuple[str, ...]  # the repository, in each form that the sender gave
    refs: tuple[str, ...]  # full names; created, moved or deleted
    default_branch: str = ""  # if the sender does not say, any branch may be HEAD

    def __post_init__(self) -> None:
        # Each is compared with every app's sources.
        if len(self.refs) > _MAX_REFS:
            raise ValueError(f"it has more than the limit of {_MAX_REFS:,} refs")
        if len(self.urls) > _MAX_URLS or any(len(url) > _LONGEST_URL for url in self.urls):
            raise ValueError(f"its URLs are over the limit of {_MAX_URLS}, with {_LONGEST_URL:,} characters each")

    def affects(self, source: Obj) -> bool:
        """Whether the source's revision may now resolve to another commit."""
        url = str(source.get("repoURL") or "")
        if source.get("chart") or url.startswith("oci://") or _location(url) not in self._locations:
            return False
        target = str(source.get("targetRevision") or "HEAD")
        if target == "HEAD":
            return self._moves_head()
        prefix = str(source.get("tagPrefix") or "")
        if semver.is_range(target):
            versions = [ref.removeprefix(_TAGS + prefix) for ref in self.refs if ref.startswith(_TAGS + prefix)]
            if semver.highest(versions, target):
                return True
        names = (target, f"refs/{target}", _BRANCHES + target, _TAGS + target, _TAGS + prefix + target)
        return any(name in self.refs for name in names)

    def affects_generator(self, kind: str, spec: Obj) -> bool:
        """Nobody knows what a plugin reads, so every event affects it."""
        if kind == "scmProvider":
            return any(self._is_in_organization(provider, spec.get(provider)) for provider in _OWNER_FIELDS)
        if kind != "git":
            return kind == "plugin"
        url, revision = text(spec, "repoURL"), text(spec, "revision")
        if is_template(url):
            url = next(filter(None, self.urls), "")
        if is_template(revision):
            return _location(url) in self._locations
        return self.affects({"repoURL": url, "targetRevision": revision})

    def _is_in_organization(self, provider: str, config: Obj | None) -> bool:
        owner = text(config, _OWNER_FIELDS[provider]).lower()
        may_be_any = is_template(owner) or owner.isdecimal()  # a push does not name the ID of its GitLab group
        return bool(config) and any(
            is_on_server(host, provider, config) and (may_be_any or path.startswith(f"{owner}/"))
            for host, path in self._locations
        )

    def _moves_head(self) -> bool:
        if self.default_branch:
            return _BRANCHES + self.default_branch.removeprefix(_BRANCHES) in self.refs
        return any(ref.startswith(_BRANCHES) for ref in self.refs)

    @cached_property
    def _locations(self) -> frozenset[tuple[str, str]]:
        return frozenset(_location(url) for url in self.urls if url)


def is_template(field: str) -> bool:
    """In a matrix, the first generator fills in fields of the second. Until then such a field may be anything."""
    return "{{" in field


def is_on_server(host: str, provider: str, config: Obj | None) -> bool:
    """Whether a repository on that host may be one that a generator's provider serves."""
    api = text(config, "api") or _DEFAULT_HOSTS.get(provider, "")
    return is_template(api) or host in (host_of(api), host_of(api).removeprefix("api."))


def _location(url: str) -> tuple[str, str]:
    """Host and path, which a repository's web, HTTPS and SSH addresses have in common. Ports and users differ."""
    host = host_of(url)
    path = unquote(normalize(url).rpartition("://")[2].partition("/")[2]).strip("/")
    if host == "ssh.dev.azure.com":
        path = "/_git/".join(path.removeprefix("v3/").rsplit("/", 1))
    return _SSH_HOST_PREFIX.sub("", host), path


class _Repository(Struct):
    html_url: str | None = None
    clone_url: str | None = None
    ssh_url: str | None = None
    web_url: str | None = None
    git_http_url: str | None = None
    git_ssh_url: str | None = None
    default_branch: str | None = None


class _RefEvent(Struct):
    ref: str = ""
    ref_type: str = ""  # set where `ref` is a short name
    object_kind: str = ""
    repository: _Repository | None = None
    project: _Repository | None = None


class _Link(Struct):
    href: str = ""


class _Links(Struct):
    html: _Link | None = None
    clone: list[_Link] = []


class _NamedRef(Struct):
    name: str = ""
    type: str = ""


class _BitbucketRepository(Struct):
    links: _Links
    mainbranch: _NamedRef | None = None


class _CloudChange(Struct):
    new: _NamedRef | None = None
    old: _NamedRef | None = None


class _CloudPush(Struct):
    changes: list[_CloudChange]


class _CloudEvent(Struct):
    repository: _BitbucketRepository
    push: _CloudPush


class _ServerRef(Struct):
    id: str


class _ServerChange(Struct):
    ref: _ServerRef


class _ServerEvent(Struct):
    repository: _BitbucketRepository
    changes: list[_ServerChange]


class _AzureRepository(Struct, rename="camel"):
    remote_url: str = ""
    ssh_url: str = ""
    default_branch: str = ""


class _AzureResource(Struct, rename="camel"):
    repository: _AzureRepository | None = None
    ref_updates: list[_NamedRef] = []


class _AzureEvent(Struct, rename="camel"):
    event_type: str
    resource: _AzureResource | None = None


def github_like(payload: bytes) -> Push | None:
    """GitHub, GitLab, Gitea, Gogs and Forgejo."""
    event = decode(payload, _RefEvent)
    if not (repository := event.project or event.repository) or not event.ref:
        raise ValueError("it names no repository or no ref")
    *urls, default_branch = msgspec.structs.astuple(repository)
    ref = event.ref if event.ref.startswith("refs/") else _full_name(event.ref, event.ref_type)
    return Push(tuple(url for url in urls if url), (ref,), default_branch or "")


def gitlab_system(payload: bytes) -> Push | None:
    """A system hook reports every kind of event under one header."""
    is_push = decode(payload, _RefEvent).object_kind in ("push", "tag_push")
    return github_like(payload) if is_push else None


def bitbucket_cloud(payload: bytes) -> Push | None:
    event = decode(payload, _CloudEvent)
    refs = [_full_name(ref.name, ref.type) for change in event.push.changes if (ref := change.new or change.old)]
    return _bitbucket_push(event.repository, refs)


def bitbucket_server(payload: bytes) -> Push | None:
    event = decode(payload, _ServerEvent)
    return _bitbucket_push(event.repository, [change.ref.id for change in event.changes])


def azure_devops(payload: bytes) -> Push | None:
    event = decode(payload, _AzureEvent)
    if event.event_type != "git.push":
        return None
    if not event.resource or not (repository := event.resource.repository):
        raise ValueError("it names no repository")
    refs = tuple(update.name for update in event.resource.ref_updates)
    return Push((repository.remote_url, repository.ssh_url), refs, repository.default_branch)


def decode(payload: bytes, shape: type[T]) -> T:
    if payload.count(b"{") > _MAX_JSON_OBJECTS:  # as a Struct, `{}` takes 20 times its size
        raise ValueError(f"it has more than the limit of {_MAX_JSON_OBJECTS:,} JSON objects")
    return msgspec.json.decode(payload, type=shape)


def _bitbucket_push(repository: _BitbucketRepository, refs: list[str]) -> Push:
    urls = tuple(link.href for link in (repository.links.html, *repository.links.clone) if link)
    return Push(urls, tuple(refs), repository.mainbranch.name if repository.mainbranch else "")


def _full_name(name: str, kind: str) -> str:
    return f"refs/tags/{name}" if kind.endswith("tag") else f"refs/heads/{name}"

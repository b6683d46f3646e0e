"""What goes into a render, and what comes out."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import msgspec

from reconciler.model.objects import Obj


class Templating(IntEnum):
    """How far the objects of a render can be from the text of its files."""

    NONE = 0  # plain manifests
    PATCHES = 1  # Kustomize moves text between files, all of which are known
    TEMPLATES = 2  # a tool computes text, or takes it from elsewhere


@dataclass(frozen=True)
class Capabilities:
    """What a chart or a plugin may ask about the destination cluster."""

    kube_version: str = ""  # x.y.z
    api_versions: tuple[str, ...] = ()  # sorted; every group/version and group/version/Kind


@dataclass(frozen=True)
class RenderRequest:
    app_name: str
    instance: str  # the app's name in tracking ids
    project: str
    destination_namespace: str
    sources: tuple[Obj, ...]  # as written in the Application
    capabilities: Capabilities = Capabilities()
    permitted_repos: tuple[str, ...] = ("*",)  # the project's sourceRepos, which limit credentials for dependencies


@dataclass(frozen=True)
class SourceRender:
    revision: str
    source_type: str  # Directory, Helm, Kustomize or Plugin; empty for a source that is only a `ref`
    manifests: tuple[bytes, ...]  # one JSON object each, since bytes take a fifth of the memory of dicts
    cache_key: str = ""
    took_whole_commit: bool = False  # the tool needed a file that could not be foreseen


@dataclass(frozen=True)
class Render:
    """The objects of every source of an app, as the sources gave them: no tracking, no default namespace."""

    sources: tuple[SourceRender, ...]

    @property
    def revisions(self) -> tuple[str, ...]:
        return tuple(source.revision for source in self.sources)

    @cached_property
    def digest(self) -> str:
        """Equal for renders of the same objects, whatever their revisions."""
        content = hashlib.sha256()
        for source in self.sources:
            for manifest in source.manifests:
                content.update(manifest)
            content.update(b"\0")
        return content.hexdigest()[:32]

    def objects(self, mentioning: str = "") -> Iterator[Obj]:
        """Only those whose JSON has the word `mentioning` are decoded."""
        word = mentioning.encode()
        for source in self.sources:
            yield from (msgspec.json.decode(manifest) for manifest in source.manifests if word in manifest)


def encode_manifests(objects: Iterable[Obj]) -> tuple[bytes, ...]:
    return tuple(msgspec.json.encode(obj, order="sorted") for obj in objects)

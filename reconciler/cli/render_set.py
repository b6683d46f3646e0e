"""`lockstep render FILE`: the Applications of ApplicationSets, with no cluster."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import anyio
import msgspec

from cache.manifests import open_manifest_cache
from reconciler.generators.generate import Generators, schema_of_template
from reconciler.generators.http import Http
from reconciler.model.application import convert
from reconciler.model.application_set import ApplicationSet
from reconciler.model.errors import LockstepError
from reconciler.model.objects import Obj, dig, mappings, without_nulls
from reconciler.model.repo_urls import normalize, redacted
from reconciler.sets.plan import Planner
from reconciler.settings import Settings, cluster_secrets_among
from reconciler.sources.local import WorkTree, read_file
from reconciler.sources.options import RenderOptions
from reconciler.sources.renderer import Renderer

_CONTROL_NAMESPACE = "argocd"


class _Metadata(msgspec.Struct):
    name: str
    namespace: str = _CONTROL_NAMESPACE
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Secret(msgspec.Struct, rename="camel"):
    metadata: _Metadata
    data: dict[str, bytes] = {}
    string_data: dict[str, str] = {}


@dataclass
class Repositories:
    """The folders that stand in for the repositories of Git generators."""

    main: Path | None  # for the one repository that `by_url` does not name
    by_url: Mapping[str, Path]
    warn: Callable[[str], object]
    _main_url: str = field(default="", init=False)

    def tree(self, url: str) -> WorkTree:
        for known, folder in self.by_url.items():
            if normalize(known) == normalize(url):
                return WorkTree(folder)
        if self.main is None or (self._main_url and normalize(self._main_url) != normalize(url)):
            raise LockstepError(f"say where {redacted(url)} is checked out, with --repo URL=DIR")
        if not self._main_url:
            self._main_url = url
            self.warn(f"reading {redacted(url)} from {self.main}")
        return WorkTree(self.main)


async def render_sets(file: Path, clusters: Path | None, repositories: Repositories) -> list[Obj]:
    objects = _objects(file)
    sets = [_application_set(each) for each in objects if each.get("kind") == "ApplicationSet"]
    if not sets:
        raise LockstepError(f"{file} is not a folder, and holds no ApplicationSet")
    settings = _settings(objects + (_objects(clusters) if clusters else []))
    apps: list[Obj] = []
    with tempfile.TemporaryDirectory(prefix="lockstep-render-") as work:
        async with (
            open_manifest_cache(None, b"") as cache,
            Renderer(cache, Path(work), RenderOptions()) as renderer,
            Http() as http,
        ):
            generators = Generators(renderer, http, None, _CONTROL_NAMESPACE, repositories.tree)
            for appset in sets:
                try:
                    if "clusters" in dict(appset.leaves()) and not (clusters or settings.cluster_secrets):
                        raise LockstepError("the clusters generator needs the cluster Secrets: give --clusters FILE")
                    apps += await _applications(generators, appset, settings, repositories.warn)
                except LockstepError as error:
                    raise LockstepError(f"ApplicationSet {appset.key.name}: {error}") from None
    return apps


async def _applications(
    generators: Generators, appset: ApplicationSet, settings: Settings, warn: Callable[[str], object]
) -> list[Obj]:
    generation = await generators.generate(appset, settings, not_before=anyio.current_time(), uncached=False)
    plan = Planner(appset, settings.params, schema_of_template(), check=lambda _: None).plan(generation, {})
    for name, reason in plan.invalid.items():
        raise LockstepError(f"{name}: {reason}" if name else reason)
    for reason in sorted(generation.unseen):
        warn(reason)
    if not plan.creations:
        warn(f"ApplicationSet {appset.key.name} gives no Applications")
    return [app.with_metadata(ownerReferences=None).raw for app in plan.creations]


def _objects(file: Path) -> list[Obj]:
    documents = [each for each in read_file(file) if isinstance(each, dict)]
    return [obj for each in documents for obj in (mappings(each, "items") if each.get("kind") == "List" else [each])]


def _application_set(obj: Obj) -> ApplicationSet:
    metadata = convert(obj.get("metadata") or {}, _Metadata, "ApplicationSet.metadata")
    return ApplicationSet(obj | {"metadata": msgspec.to_builtins(metadata)})


def _settings(objects: Sequence[Obj]) -> Settings:
    params: dict[str, str] = {}
    secrets = []
    for obj in objects:
        name = dig(obj, "metadata", "name")
        if obj.get("kind") == "ConfigMap" and name == "argocd-cmd-params-cm":
            params = convert(obj.get("data") or {}, dict[str, str], name)
        elif obj.get("kind") == "Secret":
            secret = convert(without_nulls(obj), _Secret, f"Secret {name}")
            secret.data |= {key: value.encode() for key, value in secret.string_data.items()}
            secrets.append(msgspec.to_builtins(secret))
    return Settings(params=params, cluster_secrets=cluster_secrets_among(secrets))

"""Follows a kustomization to every file that it reads, and refuses those outside the repository."""

import posixpath
import re
from collections.abc import Callable, Iterator
from typing import Any

from reconciler.model.errors import RenderError
from reconciler.model.objects import Obj
from reconciler.sources.tools import paths
from reconciler.sources.tree import OutsideRepositoryError, Tree
from reconciler.sources.yamlread import decode, read_documents, read_mapping

KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")

_REMOTE = re.compile(r"git::|[a-z][a-z0-9+.-]*://|[\w.-]+@[\w.-]+[:/]|github\.com[:/]", re.IGNORECASE)
_LOCAL_URL = re.compile(r"(?:git::)?file:", re.IGNORECASE)
_MERGE_OR_TAG = re.compile(r"<<|![!<]|%TAG")  # Kustomize reads these unlike kubectl
_GENERATOR_FILES = ("files", "envs", "env")
_CHART_FILES = ("valuesFile", "additionalValuesFiles", "values")
_FILES = (
    ("crds",),
    ("configurations",),
    ("openapi", "path"),
    ("patches",),
    ("patches", "path"),
    ("patchesStrategicMerge",),
    ("patchesJson6902", "path"),
    ("replacements", "path"),
    *((kind, field) for kind in ("configMapGenerator", "secretGenerator") for field in _GENERATOR_FILES),
)
_PLUGIN_FILES = (("path",), ("paths",), ("replacements", "path"), ("targetFilePath",), *zip(_GENERATOR_FILES))
# What a kustomization of plugin settings can hold without changing the paths in them.
_INERT_FIELDS = {"apiversion", "kind", "metadata", "resources", "bases", "namespace", "nameprefix", "namesuffix"}


class InputScanner:
    """What one build reads. `resolve` follows the symlinks in a path, where the tree can tell."""

    def __init__(self, tree: Tree, resolve: Callable[[str], str] = posixpath.normpath) -> None:
        self.paths: set[str] = set()
        self.remote = False
        self.has_chart = False
        self.unknown: str | None = None  # a file whose plugin settings are computed, so their paths are not known
        self._tree, self._resolve = tree, resolve
        self._visited: set[tuple[str, str | None]] = set()
        self._resources: set[str] = set()
        self._copies_fields = False

    @property
    def manifests(self) -> frozenset[str]:
        """The files of resources, unless a field of one object may be copied to another."""
        return frozenset(() if self._copies_fields else self._resources)

    async def walk(self, folder: str, kustomization: Obj | None = None, plugins_of: str | None = None) -> None:
        """`kustomization` replaces the folder's own. With `plugins_of`, its resources set up that folder's plugins."""
        folder = self._confined("", folder, folder)
        if (folder, plugins_of) in self._visited:
            return
        self._visited.add((folder, plugins_of))
        for name in KUSTOMIZATIONS:
            file = paths.join(folder, name)
            if (data := await self._tree.read(file)) is not None:
                self.paths.add(file)
                fields = read_mapping(data, file) if kustomization is None else kustomization
                if plugins_of is not None and not {key.casefold() for key in fields} <= _INERT_FIELDS:
                    self.unknown = file
                await self._kustomization(fields, folder, file, plugins_of)

    async def _kustomization(self, fields: Obj, folder: str, file: str, plugins_of: str | None) -> None:
        self._copies_fields |= any(any(_values(fields, kind)) for kind in ("replacements", "vars", "transformers"))
        for kind in ("resources", "bases", "components"):
            for entry in _strings(fields, kind):
                await self._resource(entry, folder, file, plugins_of)
        for kind in ("generators", "transformers", "validators"):
            for entry in _strings(fields, kind):
                if "\n" in entry or "{" in entry:  # may be the settings themselves
                    self._plugins(entry.encode(), folder, file)
                await self._resource(entry, folder, file, plugins_of=folder)
        self._files(fields, _FILES, folder, file)
        for kind in ("helmCharts", "helmChartInflationGenerator"):
            for chart in _values(fields, kind):
                self._chart([chart, *_values(fields, "helmGlobals")], folder, file)

    async def _resource(self, entry: str, folder: str, file: str, plugins_of: str | None) -> None:
        path = self._reference(entry, folder, file)
        if plugins_of is not None and _REMOTE.match(entry):
            self.unknown = file
        if await self._tree.is_dir(path):
            await self.walk(path, plugins_of=plugins_of)
            return
        self._add(path)
        if plugins_of is None:
            self._resources.add(path)
        elif data := await self._tree.read(path):
            self._plugins(data, plugins_of, path)

    def _plugins(self, data: bytes, folder: str, file: str) -> None:
        """The settings of built-in plugins name files too, as seen from the kustomization that uses them."""
        if _MERGE_OR_TAG.search(decode(data).content):
            self.unknown = file
        todo = [document.value for document in read_documents(data, file)]
        while todo:
            settings = todo.pop()
            todo += _values(settings, "items")
            self._files(settings, _PLUGIN_FILES, folder, file)
            if "HelmChartInflationGenerator" in _strings(settings, "kind"):
                self._chart([settings], folder, file)

    def _chart(self, settings: list[Any], folder: str, file: str) -> None:
        self.has_chart = True
        self.remote |= any(_strings(settings, "repo")) or any(_strings(settings, "chartRepoUrl"))
        self._files(settings, tuple(zip((*_CHART_FILES, "configHome", "helmHome"))), folder, file)
        for home in [home for home in _strings(settings, "chartHome") if home] or ["charts"]:
            for name in (*_strings(settings, "name"), *_strings(settings, "chartName")):
                for version in ("", *_strings(settings, "version"), *_strings(settings, "chartVersion")):
                    # Kustomize pulls what it does not find here, so a copy that was left out would go unnoticed.
                    chart = f"{home}/{name}-{version}/{name}" if version else f"{home}/{name}"
                    self.paths.add(self._reference(chart, folder, file))

    def _files(self, settings: Any, places: tuple[tuple[str, ...], ...], folder: str, file: str) -> None:
        for place in places:
            for entry in _strings(settings, *place):
                name = entry.split("=", 1)[-1] if place[-1] == "files" else entry
                if name:
                    self._add(self._reference(name, folder, file))

    def _add(self, path: str) -> None:
        if "\n" not in path:  # otherwise it is inline YAML
            self.paths.add(path)

    def _reference(self, entry: str, folder: str, file: str) -> str:
        self.remote |= bool(_REMOTE.match(entry))
        return self._confined(folder, entry, f"{file}: {entry.partition(chr(10))[0]}")

    def _confined(self, folder: str, entry: str, shown: str) -> str:
        if entry.startswith("/") or _LOCAL_URL.match(entry):
            raise OutsideRepositoryError(shown)
        try:
            return paths.join("", self._resolve(paths.join(folder, entry)))
        except OutsideRepositoryError:
            raise OutsideRepositoryError(shown) from None
        except RenderError:
            raise RenderError(f"{shown!r} is not a path") from None


def _values(value: Any, *place: str) -> Iterator[Any]:
    """Everything at `place`, through lists. Like Kustomize, this ignores the case of keys."""
    if isinstance(value, list):
        for item in value:
            yield from _values(item, *place)
    elif not place:
        yield value
    elif isinstance(value, dict):
        for key, item in value.items():
            if key.casefold() == place[0].casefold():
                yield from _values(item, *place[1:])


def _strings(value: Any, *place: str) -> list[str]:
    return [item for item in _values(value, *place) if isinstance(item, str)]

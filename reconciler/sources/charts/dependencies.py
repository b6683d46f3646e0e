"""Finds which dependencies a chart needs, by the rules of `helm dependency build`.

A `file://` dependency is packed, as Helm does it: a plain copy would fall under its parent's .helmignore, not its own.
"""

import re
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from reconciler.model.errors import RenderError
from reconciler.model.globs import matches
from reconciler.sources import semver
from reconciler.sources.charts.archives import read_chart_file
from reconciler.sources.charts.yaml_fields import Shape, read_fields

_SHAPE: dict[str, Shape] = {
    "apiVersion": str,
    "name": str,
    "version": str,
    "dependencies": [{"name": str, "version": str, "repository": str}],
}
_CHART_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]*")
_ALWAYS_IGNORED = "templates/.?*"
_MAX_FILES = 100_000


class Dependency(NamedTuple):
    name: str
    version: str  # a range, unless `exact`
    repository: str
    exact: bool = False

    @property
    def repository_name(self) -> str:
        """The name in `@name` or `alias:name`. Empty for a URL."""
        return next((self.repository[len(mark) :] for mark in ("@", "alias:") if self.repository.startswith(mark)), "")

    @property
    def is_local(self) -> bool:
        return self.repository.startswith("file://")

    def accepts(self, version: str) -> bool:
        return version == self.version or semver.highest([version], self.version or "*") is not None


class Plan(NamedTuple):
    fetch: tuple[Dependency, ...] = ()
    outdated: tuple[Path, ...] = ()  # archives in charts/ that make way


def plan(chart_dir: Path, root: Path, limit: int) -> Plan:
    """Nothing if every dependency is in charts/ already. Otherwise all are fetched, the vendored archives too."""
    chart = _read_metadata(chart_dir / "Chart.yaml", root)
    legacy = _read_metadata(chart_dir / "requirements.yaml", root)
    wanted = _listed(legacy) or _listed(chart)
    vendored = _vendored(confined(chart_dir / "charts", root), root, limit)
    missing = [dependency for dependency in wanted if dependency.name not in vendored.values()]
    if not missing:
        return Plan()
    if nowhere := next((dependency for dependency in missing if not dependency.repository), None):
        raise RenderError(f"dependency {nowhere.name} has no repository and is not in the charts folder")
    lock_name = "requirements.lock" if _listed(legacy) or chart.get("apiVersion", "v1") == "v1" else "Chart.lock"
    fetch = [dependency for dependency in wanted if dependency.repository]
    if lock := _listed(_read_metadata(chart_dir / lock_name, root)):
        fetch = [pinned for dependency in fetch for pinned in _pin(dependency, lock, lock_name)]
    kept = {dependency.name for dependency in wanted if not dependency.repository}
    outdated = [path for path, name in vendored.items() if name not in kept and not path.is_dir()]
    return Plan(tuple(dict.fromkeys(fetch)), tuple(outdated))


def confined(path: Path, root: Path) -> Path:
    """The path with its links followed, which must lie within `root`."""
    with suppress(OSError, RuntimeError, ValueError):
        if (real := path.resolve()).is_relative_to(root.resolve()):
            return real
    raise RenderError(f"{path.name} lies outside the repository")


def _read_metadata(file: Path, root: Path) -> dict[str, Any]:
    """A chart's name, version and dependencies. Empty if there is no such file."""
    return read_fields(file.read_bytes(), _SHAPE, file.name) if confined(file, root).is_file() else {}


def _listed(metadata: dict[str, Any]) -> list[Dependency]:
    listed = [
        Dependency(entry.get("name", ""), entry.get("version", ""), entry.get("repository", ""))
        for entry in metadata.get("dependencies", ())
    ]
    if odd := next((dependency for dependency in listed if not _CHART_NAME.fullmatch(dependency.name)), None):
        raise RenderError(f"{odd.name!r} is not a valid name for a dependency")
    return listed


def _vendored(charts: Path, root: Path, limit: int) -> dict[Path, str]:
    """The name of each chart in the folder, by its path."""
    names = {}
    for path in sorted(charts.glob("[!._]*")):
        if confined(path, root).is_dir():
            names[path] = _read_metadata(path / "Chart.yaml", root).get("name", "")
        elif path.suffix == ".tgz":
            try:
                names[path] = read_fields(read_chart_file(path, limit), _SHAPE, "Chart.yaml").get("name", "")
            except RenderError as error:
                raise RenderError(f"charts/{path.name}: {error}") from None
    return names


def _pin(dependency: Dependency, lock: list[Dependency], lock_name: str) -> list[Dependency]:
    """The locked versions of a dependency: more than one if the chart uses it under several aliases."""
    if dependency.is_local:
        return [dependency]
    pinned = [
        dependency._replace(version=entry.version, exact=True)
        for entry in lock
        if entry.name == dependency.name
        and dependency.accepts(entry.version)
        # A lock holds the URL that a repository's name stood for.
        and (dependency.repository_name or entry.repository.rstrip("/") == dependency.repository.rstrip("/"))
    ]
    if not pinned:
        raise RenderError(
            f"{lock_name} is out of sync with dependency {dependency.name} {dependency.version}; "
            "run `helm dependency update` and commit the result"
        )
    return pinned


def pack_local(dependency: Dependency, chart_dir: Path, root: Path, archive: Path, limit: int) -> str:
    """Writes the archive and returns the chart's version."""
    folder = confined(chart_dir / dependency.repository.removeprefix("file://"), root)
    if not (metadata := _read_metadata(folder / "Chart.yaml", root)):
        raise RenderError(f"there is no chart at {dependency.repository}")
    version: str = metadata.get("version", "")
    if not semver.is_version(version) or not dependency.accepts(version):
        raise RenderError(f"the chart at {dependency.repository} has version {version!r}, not {dependency.version}")
    ignore_file = confined(folder / ".helmignore", root)
    lines = ignore_file.read_text(errors="replace").splitlines() if ignore_file.is_file() else []
    rules = [rule for line in [*lines, _ALWAYS_IGNORED] if (rule := line.strip()) and not rule.startswith("#")]
    with tarfile.open(archive, "w:gz", compresslevel=1, dereference=True) as tar:
        for count, (name, path) in enumerate(_walk(folder, "", rules, root, frozenset())):
            if count > _MAX_FILES or tar.offset + path.stat().st_size > limit:
                raise RenderError(f"the chart at {dependency.repository} is too large")
            if path.is_file():
                tar.add(path, f"{dependency.name}/{name}")
    return version


def _walk(
    folder: Path, prefix: str, rules: list[str], root: Path, above: frozenset[Path]
) -> Iterator[tuple[str, Path]]:
    if folder in above:
        raise RenderError(f"the link {prefix.rstrip('/')} leads in a circle")
    for entry in sorted(folder.iterdir()):
        name, path = prefix + entry.name, confined(entry, root)
        if any(_ignores(rule, name, path.is_dir()) for rule in rules):
            continue
        yield name, path
        if path.is_dir():
            yield from _walk(path, name + "/", rules, root, above | {folder})


def _ignores(rule: str, name: str, is_dir: bool) -> bool:
    """In Helm, `!rule` ignores whatever it does not match."""
    pattern = rule.removeprefix("!")
    anchored = "/" in pattern.rstrip("/")
    glob = pattern.strip("/").replace("{", r"\{").replace("[^", "[!")
    fits = matches(glob, name if anchored else name.rpartition("/")[2], separator="/")
    return (fits and (is_dir or not pattern.endswith("/"))) != rule.startswith("!")

"""Packs a `file://` dependency, as Helm does. A plain copy would fall under its parent's .helmignore, not its own."""

import tarfile
from collections.abc import Iterator
from pathlib import Path

from reconciler.model.errors import RenderError
from reconciler.model.globs import matches
from reconciler.sources import semver
from reconciler.sources.charts.dependencies import Dependency, confined, read_metadata

_ALWAYS_IGNORED = "templates/.?*"
_MAX_FILES = 100_000


def pack_local(dependency: Dependency, chart_dir: Path, root: Path, archive: Path, limit: int) -> str:
    """Writes the archive and returns the chart's version."""
    folder = confined(chart_dir / dependency.repository.removeprefix("file://"), root)
    if not (metadata := read_metadata(folder / "Chart.yaml", root)):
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

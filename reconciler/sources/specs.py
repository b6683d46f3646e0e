"""The shape of an Application's sources, and the rules for `ref`."""

import json
import re
from collections.abc import Sequence

from reconciler.model.errors import InvalidSpecError
from reconciler.model.objects import Obj, dig

_TEXT_FIELDS = ("repoURL", "path", "chart", "targetRevision", "ref", "tagPrefix")
_REF_NAME = re.compile(r"[A-Za-z0-9_-]+")


def is_packaged(source: Obj) -> bool:
    """Whether the source is a chart or an OCI artifact, and not in Git."""
    return bool(source.get("chart")) or source["repoURL"].startswith("oci://")


def is_only_ref(source: Obj) -> bool:
    return bool(source.get("ref")) and not source.get("path") and not source.get("chart")


def check_sources(sources: Sequence[Obj]) -> None:
    if not sources:
        raise InvalidSpecError("the app has no source")
    for index, source in enumerate(sources):
        _check_source(source, "source" if len(sources) == 1 else f"sources[{index}]")
    if len(sources) == 1 and is_only_ref(sources[0]):
        raise InvalidSpecError("the only source needs a path or a chart")
    names = [source["ref"] for source in sources if source.get("ref")]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise InvalidSpecError(f"two sources have the ref {repeated!r}")
    for source in sources:
        if source.get("ref") and source.get("chart") and any(_mentions(each, source["ref"]) for each in sources):
            raise InvalidSpecError(f"${source['ref']} refers to a chart; a ref must be on a Git source")


def _check_source(source: object, name: str) -> None:
    if not isinstance(source, dict):
        raise InvalidSpecError(f"{name} must be a mapping")
    for field in _TEXT_FIELDS:
        if not isinstance(source.get(field), str | None):
            raise InvalidSpecError(f"{name}.{field} must be a string")
    if not source.get("repoURL"):
        raise InvalidSpecError(f"{name} needs a repoURL")
    if not (source.get("path") or source.get("ref") or is_packaged(source)):
        raise InvalidSpecError(f'{name} needs a path or a chart; the root of a repository is path "."')
    if source.get("chart") and not source.get("targetRevision"):
        raise InvalidSpecError(f"{name} has a chart, so it needs a targetRevision")
    if source.get("ref") and not _REF_NAME.fullmatch(source["ref"]):
        raise InvalidSpecError(f"{name}.ref may hold only letters, digits, '_' and '-'")


def _mentions(source: Obj, ref: str) -> bool:
    files, parameters = dig(source, "helm", "valueFiles"), dig(source, "helm", "fileParameters")
    paths = list(files) if isinstance(files, list) else []
    paths += [dig(each, "path") for each in parameters] if isinstance(parameters, list) else []
    return any(str(path).startswith(f"${ref}/") for path in paths)


def as_text(sources: Sequence[Obj]) -> str:
    """To search, with inline values and patches in lines, as a file would have them."""
    return json.dumps(sources).replace("\\n", "\n").replace('\\"', '"')

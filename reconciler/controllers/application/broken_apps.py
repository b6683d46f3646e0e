"""Tells from the text of its files whether objects may have moved to an app that does not render."""

import posixpath
import re
from collections.abc import Iterable, Set
from dataclasses import replace

from reconciler.model.errors import RenderError
from reconciler.model.objects import ObjectKey
from reconciler.model.render import RenderRequest
from reconciler.sources.renderer import Renderer
from reconciler.sources.specs import is_packaged

_VALUE = r"""["']?[ \t]*[:=][ \t]*["']?([\w.:-]+)"""
_NAME = re.compile("name(?:override)?" + _VALUE, re.IGNORECASE)
_TEMPLATED_NAME = re.compile(r"""name: *["']?([\w.-]*)\{\{.*\}\}([\w.-]*)""")  # what stands before and after
_NAMESPACE = re.compile("namespace(?:override)?" + _VALUE, re.IGNORECASE)
_RELATIVE_PATH = re.compile(r"\.\./[\w./-]+")
_MOST_PATHS = 200


async def text_gained(
    renderer: Renderer, request: RenderRequest, revisions: tuple[str, ...], since: tuple[str, ...]
) -> str:
    """The added lines, and all of each path that they refer to, such as a Kustomize base. Raises LockstepError."""
    texts = [await renderer.added_lines(request, revisions, since)]
    if len(paths := sorted(set(_RELATIVE_PATH.findall(texts[0])))) > _MOST_PATHS:
        raise RenderError(f"its new lines refer to more than {_MOST_PATHS} paths")
    for source, revision in zip(request.sources, revisions, strict=True):
        for path in paths if source.get("path") and not is_packaged(source) else ():
            other = {"repoURL": source["repoURL"], "path": posixpath.normpath(f"{source['path']}/{path}")}
            if other["path"].split("/")[0] != "..":
                texts.append(await renderer.added_lines(replace(request, sources=(other,)), (revision,), ("",)))
    return "\n".join(texts)


def names_any(text: str, keys: Iterable[ObjectKey], namespaces: Set[str]) -> bool:
    """In one of these namespaces, or in one that the text names."""
    names, places = set(_NAME.findall(text)), {"", *namespaces, *_NAMESPACE.findall(text)}
    ends = {each for each in _TEMPLATED_NAME.findall(text) if any(each)}  # a template alone would match every name

    def is_named(key: ObjectKey) -> bool:
        fits = any(key.name.startswith(start) and key.name.endswith(end) for start, end in ends)
        return key.name in names or (fits and f"kind: {key.kind}" in text)

    return any(key.namespace in places and is_named(key) for key in keys)

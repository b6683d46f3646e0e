"""Tells from the text of its files whether objects may have moved to an app that does not render."""

import posixpath
import re
from collections.abc import Collection, Iterable, Set
from dataclasses import replace

from reconciler.deletion.cascade import holds_data
from reconciler.model.errors import RenderError
from reconciler.model.objects import ObjectKey
from reconciler.model.render import RenderRequest, Templating
from reconciler.sources.renderer import Renderer
from reconciler.sources.specs import as_text, is_packaged

_VALUE = r"""["']?[ \t]*[:=][ \t]*["']?([\w.:-]+)"""
_NAME = re.compile("name(?:override)?" + _VALUE, re.IGNORECASE)
_TEMPLATED_NAME = re.compile(r"""name: *["']?([\w.-]*)\{\{.*\}\}([\w.-]*)""")  # what stands before and after
_NAMESPACE = re.compile("namespace(?:override)?" + _VALUE, re.IGNORECASE)
# What a chart begins its names with. The second form is that of a Helm parameter.
_RELEASE = re.compile(r"(?:releasename|nameoverride|\bchart)\W+(?:value\W+)?([\w.-]+)", re.IGNORECASE)
_WORD = re.compile(r"[a-z0-9]+")
_RELATIVE_PATH = re.compile(r"\.\./[\w./-]+")
_MOST_PATHS = 200


async def may_have_gained(
    renderer: Renderer,
    request: RenderRequest,
    revisions: tuple[str, ...],
    since: tuple[str, ...],
    keys: Collection[ObjectKey],
    namespaces: Set[str],
) -> bool:
    """One of the objects, in a namespace that it may deploy to. Raises LockstepError."""
    gained = await _text_gained(renderer, request, revisions, since)
    if names_any(gained, keys, namespaces):
        return True
    is_edited = gained or await renderer.added_lines(request, revisions, since, or_removed=True)
    if not is_edited or await renderer.templating(request, revisions) == Templating.NONE:
        return False
    # Any edit may switch on an object that the files have had all along.
    files = await renderer.added_lines(request, revisions, ("",) * len(revisions))
    whole = "\n".join([gained, files, as_text(request.sources), f"releaseName: {request.app_name}"])
    return names_any(whole, keys, namespaces) or may_build_any(whole, keys, namespaces)


async def _text_gained(
    renderer: Renderer, request: RenderRequest, revisions: tuple[str, ...], since: tuple[str, ...]
) -> str:
    """The added lines, and all of each path that they refer to, such as a Kustomize base."""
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
    names = set(_NAME.findall(text))
    ends = {each for each in _TEMPLATED_NAME.findall(text) if any(each)}  # a template alone would match every name

    def is_named(key: ObjectKey) -> bool:
        fits = any(key.name.startswith(start) and key.name.endswith(end) for start, end in ends)
        return key.name in names or (fits and f"kind: {key.kind}" in text)

    return any(map(is_named, _within_reach(text, keys, namespaces)))


def may_build_any(text: str, keys: Iterable[ObjectKey], namespaces: Set[str]) -> bool:
    """Whether a tool could put one of the names together. A volume cannot be made again, so any name counts."""
    words, prefixes = _words(text), tuple(f"{release}-" for release in _RELEASE.findall(text))
    return any(
        holds_data(key) or f"{key.name}-".startswith(prefixes) or _words(f"{key.kind} {key.name}") <= words
        for key in _within_reach(text, keys, namespaces)
    )


def _within_reach(text: str, keys: Iterable[ObjectKey], namespaces: Set[str]) -> list[ObjectKey]:
    """Those in one of these namespaces, in one that the text names, or in none."""
    places = {"", *namespaces, *_NAMESPACE.findall(text)}
    return [key for key in keys if key.namespace in places]


def _words(text: str) -> set[str]:
    return set(_WORD.findall(text.lower()))

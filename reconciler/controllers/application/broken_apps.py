"""Tells from the text of its files which objects may have moved to an app that does not render."""

import posixpath
import re
from collections.abc import Callable, Set
from dataclasses import replace
from typing import NamedTuple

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
# What a chart begins its names with. A Helm parameter has "value" in between.
_RELEASE = re.compile(r"""(?:releasename|nameoverride|\bchart)(?:", "value)?""" + _VALUE, re.IGNORECASE)
_DOWNLOAD = re.compile(r"""(dependencies|helmChart\w+)"?:|[-\[,]\s*["']?(git::|\w+://|git@|github\.com[:/])""")
_GENERATED_SUFFIX = re.compile(r"-[2456789bcdfghkmt]{10}$")  # Kustomize's hash
_WORD = re.compile(r"[a-z0-9]+")
_RELATIVE_PATH = re.compile(r"\.\./[\w./-]+")
_MOST_PATHS = 200


class AppText(NamedTuple):
    """What may have changed the objects of an app since its last sync. Empty if nothing has."""

    text: str
    is_templated: bool = False  # a tool makes its names
    is_partial: bool = False  # the tool also reads a chart or a base that is not among the files


async def read_changes(
    renderer: Renderer, request: RenderRequest, revisions: tuple[str, ...], since: tuple[str, ...]
) -> AppText:
    """Where `since` is "", every line is new. Raises LockstepError."""
    gained = await _text_gained(renderer, request, revisions, since)
    is_edited = gained or await renderer.added_lines(request, revisions, since, or_removed=True)
    if not is_edited or await renderer.templating(request, revisions) == Templating.NONE:
        return AppText(gained)
    # Any edit may switch on an object that the files have had all along.
    files = await renderer.added_lines(request, revisions, ("",) * len(revisions))
    text = "\n".join([gained, files, as_text(request.sources), f"releaseName: {request.app_name}"])
    is_partial = any(map(is_packaged, request.sources)) or bool(_DOWNLOAD.search(text))
    return AppText(text, is_templated=True, is_partial=is_partial)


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


def names_in(text: str) -> set[str]:
    return set(_NAME.findall(text))


def possibly_wanted(app: AppText, namespaces: Set[str], home: str) -> Callable[[ObjectKey], bool]:
    """The app deploys to `namespaces`, and to those that it names. The objects' present app deploys to `home`."""
    text, lowered = app.text, app.text.lower()
    places = {*namespaces, *_NAMESPACE.findall(text)}
    names, words = names_in(text), set(_WORD.findall(lowered))
    ends = {each for each in _TEMPLATED_NAME.findall(text) if any(each)}  # a template alone would match every name
    prefixes = tuple(f"{release}-" for release in _RELEASE.findall(text))

    def can_be_made(key: ObjectKey, name: str) -> bool:
        fits = any(name.startswith(start) and name.endswith(end) for start, end in ends)
        has_parts = fits or words.issuperset(_WORD.findall(name))
        return f"{name}-".startswith(prefixes) or (has_parts and key.kind.lower() in lowered)

    def is_wanted(key: ObjectKey) -> bool:
        if key.namespace and key.namespace not in places:
            return False
        if app.is_partial and (key.namespace or home) in places:
            return True
        name = _GENERATED_SUFFIX.sub("", key.name)
        # A volume cannot be made again, so any name counts.
        return key.name in names or (app.is_templated and (holds_data(key) or can_be_made(key, name)))

    return is_wanted

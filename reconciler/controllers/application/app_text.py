"""Tells from the text of its files which objects may have moved to an app that does not render."""

import posixpath
import re
from collections.abc import Set
from dataclasses import replace
from typing import NamedTuple

from reconciler.deletion.cascade import holds_data
from reconciler.model.errors import RenderError
from reconciler.model.objects import CRD, NAMESPACE, ObjectKey
from reconciler.model.render import RenderRequest, Templating
from reconciler.sources.renderer import Renderer
from reconciler.sources.specs import as_text, is_packaged

_VALUE = r"""(?:", "value)?["']?[ \t]*[:=][ \t]*["']?([\w.:-]+)"""  # a Helm parameter has "value" in between
_NAME = re.compile("name(?:override)?" + _VALUE, re.IGNORECASE)
_TEMPLATED_NAME = re.compile(r"""name"?: *["']?([\w.-]*)\{\{.*\}\}([\w.-]*)""")
_NAMESPACE = re.compile("namespace(?:override)?" + _VALUE, re.IGNORECASE)
_MADE_NAMESPACE = re.compile(
    r"""namespace"?:\ *["']?
        (?!\{\{[^}]*[."][\w.]*namespace(override)?(?![\w.])[^}]*\}\}(?![\w{-]))  # `_NAMESPACE` finds such a value
        [\w-]*\{\{
    |namespaces"?:([>\s]|\#.*\n)*(\[[>\s]*["'\w]|-\ )  # a list to range over""",
    re.IGNORECASE | re.VERBOSE,
)
_RELEASE = re.compile(r"(?:releasename|nameoverride|\bchart)" + _VALUE, re.IGNORECASE)  # begins a chart's names
_DOWNLOAD = re.compile(r"""(dependencies|helmChart\w+)"?:|[-\[,]\s*["']?(git::|\w+://|git@|github\.com[:/])""")
_GENERATED_SUFFIX = re.compile(r"-[2456789bcdfghkmt]{10}$")  # Kustomize's hash
_WORD = re.compile(r"[a-z0-9]+")
_RELATIVE_PATH = re.compile(r"\.\./[\w./-]+")
_COMMENT_OR_LINK = re.compile(r"[>\s]#.*|\]\([\w./-]*\)")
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
    gained = await renderer.added_lines(request, revisions, since)
    edited = await renderer.added_lines(request, revisions, since, or_removed=True)
    is_templated = bool(edited) and await renderer.templating(request, revisions) != Templating.NONE
    # An edit to a template or to a namespace may bring an object whose name the files have had all along.
    if is_templated or len(_NAMESPACE.findall(edited)) > len(_NAMESPACE.findall(gained)):
        gained += "\n" + await renderer.added_lines(request, revisions, ("",) * len(revisions))
    files = await _with_bases(renderer, request, revisions, gained)  # also if plain: a kustomization may be misnamed
    if not is_templated:
        return AppText(files)
    release = f"releaseName: {request.app_name}\nnamespace: {request.destination_namespace}"
    text = "\n".join([files, as_text(request.sources), release])
    is_partial = any(map(is_packaged, request.sources)) or bool(_DOWNLOAD.search(text))
    return AppText(text, is_templated=True, is_partial=is_partial)


async def _with_bases(renderer: Renderer, request: RenderRequest, revisions: tuple[str, ...], text: str) -> str:
    """Adds what the text refers to, and so on. A kustomization that does not parse hides its bases from a render."""
    texts = [text]
    for source, revision in zip(request.sources, revisions, strict=True):
        is_folder = source.get("path") and not is_packaged(source)
        found = paths_in(text, posixpath.normpath(source["path"])) if is_folder else set()
        read: set[str] = set()
        while unread := found - read:
            if len(found) > _MOST_PATHS:
                raise RenderError(f"its files refer to more than {_MOST_PATHS} paths")
            read.add(path := min(unread))
            base = replace(request, sources=({"repoURL": source["repoURL"], "path": path},))
            texts.append(await renderer.added_lines(base, (revision,), ("",)))
            found |= paths_in(texts[-1], path)
    return "\n".join(texts)


def paths_in(text: str, folder: str) -> set[str]:
    """Where its relative paths may lead, from any depth of the folder. A base cannot lie above what uses it."""
    written = _RELATIVE_PATH.findall(_COMMENT_OR_LINK.sub("", text))
    ways = {path[up.start() :] for path in written for up in re.finditer(r"\.\./", path)}
    paths = {posixpath.normpath(f"{folder}/{way}") for way in ways}
    return {path for path in paths if path.split("/")[0] not in (".", "..") and not f"{folder}/".startswith(f"{path}/")}


def names_in(text: str) -> set[str]:
    return set(_NAME.findall(text))


class Mentions(NamedTuple):
    """What an app's text spells out, which is much smaller to keep than the text."""

    names: Set[str]
    namespaces: Set[str]
    words: Set[str]
    name_ends: Set[tuple[str, str]]  # what stands before and after a template
    releases: tuple[str, ...]  # each with a dash
    makes_namespaces: bool
    is_templated: bool
    is_partial: bool

    @classmethod
    def of(cls, app: AppText) -> "Mentions":
        text = app.text
        return cls(
            names_in(text),
            set(_NAMESPACE.findall(text)),
            set(_WORD.findall(text.lower())),
            {each for each in _TEMPLATED_NAME.findall(text) if any(each)},  # a template alone would match every name
            tuple({f"{release}-" for release in _RELEASE.findall(text)}),
            app.is_templated and bool(_MADE_NAMESPACE.search(text)),
            app.is_templated,
            app.is_partial,
        )

    def may_want(self, key: ObjectKey, namespaces: Set[str], home: str) -> bool:
        """The app deploys to `namespaces`, and to those that it names. The object's present app deploys to `home`."""
        is_there = (place := key.namespace or home) in namespaces or self._names_namespace(place)
        if key.namespace and not is_there:
            return False
        if self.is_partial and is_there:
            return True
        # A volume cannot be made again, so any name counts.
        return key.name in self.names or (self.is_templated and (holds_data(key) or self._can_make(key)))

    def may_use(self, key: ObjectKey) -> bool:
        """Whether it may want something in the object's namespace, in this Namespace, or of this CRD's kind."""
        if key.group_kind == CRD:
            return self.is_partial or self._has_words_of(key.name.partition(".")[2])
        return self._names_namespace(key.name if key.group_kind == NAMESPACE else key.namespace)

    def _names_namespace(self, name: str) -> bool:
        return name in self.namespaces or (bool(name) and self.makes_namespaces and self._has_words_of(name))

    def _can_make(self, key: ObjectKey) -> bool:
        name, kind = _GENERATED_SUFFIX.sub("", key.name), key.kind.lower()
        fits = any(name.startswith(start) and name.endswith(end) for start, end in self.name_ends)
        has_parts = fits or self._has_words_of(name)
        return f"{name}-".startswith(self.releases) or (has_parts and any(kind in word for word in self.words))

    def _has_words_of(self, name: str) -> bool:
        return self.words >= set(_WORD.findall(name))

"""Sorts the text of a failed run's inputs into names, which `masking` may show, and values, which it may not.

What is not understood counts as a value.
"""

import base64
import io
import os
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from reconciler.model.errors import RenderError
from reconciler.model.objects import dig
from reconciler.sources.charts.archives import read_files
from reconciler.sources.options import MIB
from reconciler.sources.tools.kustomize_inputs import KUSTOMIZATIONS
from reconciler.sources.tools.masking import Known
from reconciler.sources.yamlread import Reader, decode

_MAX_BYTES = 4 * MIB  # of larger inputs the rest is not read, and so more is masked
_MAX_ARCHIVE = 16 * MIB

_STRING = r'"(?:[^"\\]|\\.)*+"'
_ACTION = re.compile(r"\{\{(.*?)(?:\}\}|\Z)", re.DOTALL)
_KEY = re.compile(r"^[ -]*+[\w./-]++:(?=\s)", re.MULTILINE)
_TEMPLATE_TOKEN = re.compile(
    r"/\*.*?(?:\*/|\Z)"
    rf"|(?:required|fail)\s+(?:\(\s*printf?\s+)?(?P<message>{_STRING}|`[^`]*`)"
    r'|(?P<call>include|template|define)\s+"(?P<defined>[\w./-]+)"'
    rf'|(?P<value>{_STRING}|`[^`]*`|["`].*|\d\w*)|(?P<name>[$.]?[^\W\d][\w.]*|\$\.[\w.]+)',
    re.DOTALL,
)
_QUOTED = rf"(?:{_STRING}|'(?:[^'\\]|\\.)*+')"
_JSONNET_TOKEN = re.compile(
    r"(?://|#)[^\n]*|/\*.*?(?:\*/|\Z)"
    rf"|(?:error|assert\b[^;:'\"\n]{{1,200}}:)\s*(?P<message>{_QUOTED})"
    rf"|import(?:str|bin)?\s*(?P<path>{_QUOTED})"
    r"|(?P<call>extVar)\(['\"](?P<defined>[\w.-]+)['\"]"
    r"|(?P<name>\.[^\W\d]\w*|[^\W\d]\w*+(?=\s*[:(=.+]))"
    rf"|(?P<value>\|\|\|.*?(?:\|\|\||\Z)|{_QUOTED}|['\"].*|\w+)",
    re.DOTALL,
)
_FORMAT_VERB = re.compile(r"%[-+#.\d]*[a-zA-Z]|\\[nt]")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{2,}={0,2}")
_RELATIVE_PATH = re.compile(r"[\w./-]+")
_PATH_FIELDS = ("resources", "bases", "components", "crds", "patchesStrategicMerge", "path", "envs", "files")


@dataclass(frozen=True)
class Reads:
    """What a tool is given, besides the staged files."""

    paths: Collection[str]  # files and folders of the checkout
    variables: Collection[tuple[str, str]] = ()  # name and value
    complete: bool = True  # False if it may get values from elsewhere, as a plugin or a remote base does


class Staged(NamedTuple):
    label: str  # what users call the file
    is_yaml: bool


def known_inputs(root: Path, reads: Reads, staged: Mapping[Path, Staged]) -> Known:
    known = Known(complete=reads.complete)
    for name, value in reads.variables:
        known.names.add(name)
        _add_value(known, value)
        known.values.append(value.replace("\\", ""))  # as Helm reads it
    reader = _InputReader(known)
    try:
        for path, (label, is_yaml) in staged.items():
            _add_path(known, label)
            known.messages.update([label] if "://" in label else [])
            reader.read(path, "values.yaml" if is_yaml else "")
        for name, path in _files(root.resolve(), reads.paths):
            _add_path(known, name)
            reader.read(path, name)
    except (OSError, RuntimeError):  # the second is a loop of symlinks
        known.complete = False
    return known


def _files(root: Path, paths: Iterable[str]) -> Iterator[tuple[str, Path]]:
    todo, seen = sorted(paths), set()
    while todo:
        path = (root / (name := todo.pop())).resolve()
        if path.is_relative_to(root) and os.path.isfile(path):  # noqa: PTH113 (a name may be too long for Path)
            yield name, path
        elif path.is_relative_to(root) and os.path.isdir(path) and path not in seen:  # noqa: PTH112
            seen.add(path)
            todo += sorted(posixpath.join(name, child.name) for child in path.iterdir())


class _InputReader:
    def __init__(self, known: Known) -> None:
        self._known = known
        self._yaml = Reader()
        self._room = _MAX_BYTES

    def read(self, path: Path, name: str) -> None:
        if self._fits(name, path.stat().st_size):
            self._add(name, path.read_bytes())

    def _fits(self, name: str, size: int) -> bool:
        if name.endswith(".md"):  # prose would make every plain word a value
            return False
        if size > self._room:
            self._known.complete = False
            return False
        self._room -= size
        return True

    def _add(self, name: str, data: bytes) -> None:
        file = posixpath.basename(name)
        if file.endswith(".tgz"):
            self._add_archive(data)
        elif file.endswith((".jsonnet", ".libsonnet")):
            _add_code(self._known, _JSONNET_TOKEN, decode(data).content)
        elif "/templates/" in f"/{name}" and b"{{" in data:
            _add_template(self._known, decode(data).content)
        elif file.endswith((".yaml", ".yml", ".json")) or file in KUSTOMIZATIONS:
            try:
                for document in self._yaml.yaml(decode(data), name):
                    _add_document(self._known, file, document.value)
            except RenderError:
                _add_value(self._known, decode(data).content)
        else:
            _add_value(self._known, decode(data).content)

    def _add_archive(self, data: bytes) -> None:
        try:
            files, _ = read_files(io.BytesIO(data), _MAX_ARCHIVE, lambda _: True)
        except RenderError:
            self._known.complete = False
            return
        for name, content in files:
            _add_path(self._known, name)
            if self._fits(name, len(content)):
                self._add(name, content)


def _add_path(known: Known, path: str) -> None:
    known.file_names.update(path.split("/"))


def _add_value(known: Known, value: str) -> None:
    known.values.append(value)
    if _BASE64.fullmatch(value.strip()):
        with suppress(ValueError):
            known.values.append(base64.b64decode(value).decode())


def _add_template(known: Known, source: str) -> None:
    parts = _ACTION.split(source)
    known.values += [_KEY.sub("", text) for text in parts[::2]]
    for action in parts[1::2]:
        _add_code(known, _TEMPLATE_TOKEN, action)


def _add_code(known: Known, tokens: re.Pattern[str], source: str) -> None:
    for token in tokens.finditer(source):
        match token.lastgroup:
            case "name":
                known.names.add(token["name"])
            case "defined":
                known.names.update((token["call"], token["defined"]))
            case "path":
                _add_path(known, token["path"][1:-1])
            case "message":
                pieces = _FORMAT_VERB.split(re.sub(r"\\(['\"])", r"\1", token["message"][1:-1]))
                known.messages.update(" ".join(piece.split()) for piece in pieces if re.search(r"\w", piece))
            case "value":
                _add_value(known, token["value"].strip("'\"`"))


def _add_document(known: Known, file: str, document: Any) -> None:
    is_schema = file == "values.schema.json" or dig(document, "kind") == "CustomResourceDefinition"
    for key, text in _scalars(known, document):
        if file == "Chart.yaml":
            known.file_names.update([text, "charts"] if key in ("name", "alias") else [])
            known.messages.update([text] if key == "kubeVersion" and text else [])
        elif is_schema:
            known.names.update([text] if key in ("required", "enum") else [])
        elif file in KUSTOMIZATIONS and key in _PATH_FIELDS and _RELATIVE_PATH.fullmatch(text):
            _add_path(known, text)
        elif file in KUSTOMIZATIONS and key in _PATH_FIELDS and re.fullmatch(r"\w+://[^@\s]+", text):
            known.messages.add(re.split(r"(?<!:)//|\?", text)[0])
        else:
            _add_value(known, text)
    if identifier := _kustomize_id(document):
        known.messages.add(identifier)


def _scalars(known: Known, document: Any) -> Iterator[tuple[str, str]]:
    """Each with its key, or that of its list. All keys are added to the names."""
    todo: list[tuple[str, Any]] = [("", document)]
    while todo:
        key, node = todo.pop()
        if isinstance(node, dict):
            known.names.update(node)
            known.values += [name for name, value in node.items() if value is None]  # as in `password: {word}`
            todo += node.items()
        elif isinstance(node, list):
            todo += [(key, item) for item in node]
        elif node is not None:
            yield key, str(node)


def _kustomize_id(document: Any) -> str:
    """How Kustomize names an object."""
    api_version, kind, name = dig(document, "apiVersion"), dig(document, "kind"), dig(document, "metadata", "name")
    if not (isinstance(api_version, str) and kind and name):
        return ""
    group, _, version = api_version.rpartition("/")
    return f"{kind}.{version}.{group or '[noGrp]'}/{name}.{dig(document, 'metadata', 'namespace') or '[noNs]'}"

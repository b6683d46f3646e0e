"""A folder of YAML, JSON and Jsonnet files."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from anyio import to_thread

from reconciler.model import globs
from reconciler.model.errors import RenderError
from reconciler.model.render import Templating
from reconciler.sources.options import MIB
from reconciler.sources.tools import paths
from reconciler.sources.tools.context import Context, Inputs
from reconciler.sources.tools.jsonnet import Jsonnet
from reconciler.sources.tools.manifests import Encoder, objects_in, parse_in_thread
from reconciler.sources.tools.spec import DirectorySpec
from reconciler.sources.tree import FolderTree
from reconciler.sources.yamlread import Reader, Text, YamlError, YamlLimitError, decode

_EXTENSIONS = (".yaml", ".yml", ".json", ".jsonnet")
_FILE_WEIGHT = 1024  # opening a file costs about as much as parsing this many bytes
_SKIP_MARKER = "+argocd:skip-file-rendering"
_LFS_POINTER = "version https://git-lfs."
_FIELDS = ("apiVersion", "kind", "metadata")
_TOP_LEVEL_FIELD = re.compile(r"""^["']?(apiVersion|kind|metadata)(?![\w./-])""", re.MULTILINE)


@dataclass(frozen=True)
class DirectoryRecipe:
    inputs: Inputs
    files: list[str]
    jsonnet: Jsonnet
    context: Context
    source_type = "Directory"

    async def generate(self, root: Path, refs: object, scratch: Path) -> list[bytes]:
        size = await to_thread.run_sync(_weight, root, self.files)
        by_file, programs = await parse_in_thread(partial(self._read, FolderTree(root)), size)
        if programs:
            by_file |= await self.jsonnet.evaluate(programs, self.context.runner(root, scratch))
        return [obj for file in self.files for obj in by_file.get(file, ())]

    async def locate(self, api_version: str, kind: str, name: str) -> str:
        """The file and line of the first YAML or JSON document that holds such an object, or ""."""
        room = self.context.options.max_directory_size
        for file in (file for file in self.files if not file.endswith(".jsonnet")):
            data = await self.context.tree.read(file) or b""
            if (room := room - len(data)) < 0:
                break
            if line := await parse_in_thread(partial(_line_of, (api_version, kind, name), data, file), len(data)):
                return f"{file}:{line}"
        return ""

    def _read(self, folder: FolderTree) -> tuple[dict[str, list[bytes]], list[str]]:
        """The objects of each YAML and JSON file, and the Jsonnet files that are left to evaluate."""
        texts, programs = {}, []
        limit = room = self.context.options.max_directory_size
        for file in self.files:
            data = folder.read_now(file)
            if data is None:
                if (folder.root / file).is_symlink():  # to a folder, or to a file that was deleted
                    continue
                raise RenderError(f"{file} is missing from the copy of the repository")
            text = decode(data)
            if _SKIP_MARKER in text.content:
                continue
            if file.endswith(".jsonnet"):
                programs.append(file)
                continue
            room -= len(data)
            if room < 0:
                raise RenderError(f"{file}: the directory's manifests are larger than the limit of {limit / MIB:g} MiB")
            texts[file] = text
        reader, encoder = Reader(), Encoder()
        return {
            file: (_json_objects if file.endswith(".json") else _yaml_objects)(reader, encoder, text, file)
            for file, text in texts.items()
        }, programs


async def prepare_directory(context: Context) -> DirectoryRecipe:
    spec = context.source.directory or DirectorySpec()
    files, miscased = _select(await context.tree.files(context.path), context.path, spec)
    if miscased:
        others = f" and {len(miscased) - 1} more" if miscased[1:] else ""
        problem = f"{miscased[0]}{others}: not read, since the extension is not in lower case; rename or exclude it"
        if not files:
            raise RenderError(problem)
        context.warn(problem)
    if not context.options.jsonnet_enabled:
        files = [file for file in files if not file.endswith(".jsonnet")]
    jsonnet = Jsonnet.of(spec.jsonnet, context)
    programs = [file for file in files if file.endswith(".jsonnet")]
    imports = await jsonnet.imports(programs, context.tree) if programs else frozenset()
    inputs = Inputs(
        paths=None if imports is None else imports.union(files),
        fingerprint={"files": files, "jsonnet": jsonnet.fingerprint() if programs else None},
        templating=Templating.TEMPLATES if programs else Templating.NONE,
        manifests=frozenset(() if programs else files),
    )
    return DirectoryRecipe(inputs, files, jsonnet, context)


def _select(files: Sequence[str], folder: str, spec: DirectorySpec) -> tuple[list[str], list[str]]:
    """The files to read, and those that Argo CD skips only for the case of their extension."""
    include, exclude = paths.checked_glob(spec.include or "*"), paths.checked_glob(spec.exclude)

    def wanted(file: str) -> bool:
        name = paths.relative(file, folder)
        return (
            (spec.recurse or "/" not in name)
            and (spec.disable_extension_filter or name.lower().endswith(_EXTENSIONS))
            and globs.matches(include, name)
            and not globs.matches(exclude, name)
        )

    chosen: list[str] = []
    miscased: list[str] = []
    for file in sorted(filter(wanted, files), key=lambda file: file.split("/")):  # the order of a walk
        (chosen if spec.disable_extension_filter or file.endswith(_EXTENSIONS) else miscased).append(file)
    return chosen, miscased


def _weight(root: Path, files: Sequence[str]) -> int:
    total = _FILE_WEIGHT * len(files)
    for file in files:
        with suppress(OSError):  # reading it says why
            total += (root / file).stat().st_size
    return total


def _line_of(wanted: tuple[str, str, str], data: bytes, file: str) -> int | None:
    text, reader = decode(data), Reader()
    if _SKIP_MARKER in text.content or wanted[1] not in text.content:
        return None
    with suppress(YamlError):  # a file that is no manifest
        for document in (reader.json if file.endswith(".json") else reader.yaml)(text, file):
            for obj in objects_in([document], file):
                names = (obj["metadata"].get("name"), obj["metadata"].get("generateName"))
                if any((obj["apiVersion"], obj["kind"], name) == wanted for name in names):
                    return document.line
    return None


def _json_objects(reader: Reader, encoder: Encoder, text: Text, file: str) -> list[bytes]:
    documents = list(islice(reader.json(text, file), 2))
    if len(documents) != 1:
        raise YamlError(file, documents[1].line if documents else 1, "a JSON file must hold exactly one object")
    value = documents[0].value
    return encoder.encode(documents, file) if _claims_to_be_object(value) or not isinstance(value, dict) else []


def _yaml_objects(reader: Reader, encoder: Encoder, text: Text, file: str) -> list[bytes]:
    """Other YAML may sit beside manifests and is passed over. A damaged manifest never is: that would prune it."""
    if text.content.startswith(_LFS_POINTER):
        raise YamlError(file, 1, "this is a Git LFS pointer, and LFS content is not fetched")
    manifests: list[bytes] = []
    has_object, invalid = False, None
    try:
        for document in reader.yaml(text, file):
            has_object = has_object or _claims_to_be_object(document.value)
            try:
                manifests += () if invalid else encoder.encode([document], file)
            except YamlError as error:  # a syntax error further on would explain it better
                invalid = error.line, "".join(error.parts)
    except YamlError as error:
        if isinstance(error, YamlLimitError) or has_object or _looks_like_manifest(text):
            raise
        return []
    if invalid and (has_object or _looks_like_manifest(text)):
        raise YamlError(file, *invalid)
    return manifests


def _looks_like_manifest(text: Text) -> bool:
    return (
        all(f"{field}:" in text.content for field in _FIELDS)
        or (text.content.lstrip().startswith(("{", "[")) and sum(f'"{f}"' in text.content for f in _FIELDS) > 1)
        or len(set(_TOP_LEVEL_FIELD.findall(text.content))) > 1
    )


def _claims_to_be_object(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    return isinstance(value.get("kind"), str) or value.keys() >= {"apiVersion", "metadata"}

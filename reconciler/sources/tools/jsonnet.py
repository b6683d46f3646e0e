"""Jsonnet files of a directory source."""

import posixpath
import re
import sys
from dataclasses import dataclass
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from typing import Self

import msgspec

from reconciler.sources.tools import paths
from reconciler.sources.tools.context import Context
from reconciler.sources.tools.known_inputs import Reads
from reconciler.sources.tools.manifests import Encoder, parse_in_thread
from reconciler.sources.tools.masking import OutputError
from reconciler.sources.tools.spec import JsonnetSpec, JsonnetVariable
from reconciler.sources.tools.toolbox import ToolRunner
from reconciler.sources.tree import FolderTree, OutsideRepositoryError, Tree
from reconciler.sources.yamlread import Document, Reader, Text, YamlError

# Jsonnet allows only literals after `import`. `odd` is a spelling that this pattern cannot follow.
_IMPORT = re.compile(
    r"""\bimport(?P<data>str|bin)?\b(?=\s*+(?:(?P<quote>['"])(?P<path>[^'"\\\n]*+)(?P=quote)|(?P<odd>['"@|/#])))"""
)


@dataclass(frozen=True)
class Jsonnet:
    search: list[str]  # the folders to try, in order, after that of the importing file
    arguments: dict[str, dict[str, str]]  # named as the evaluator takes them

    @classmethod
    def of(cls, spec: JsonnetSpec, context: Context) -> Self:
        def values(variables: tuple[JsonnetVariable, ...], *, code: bool) -> dict[str, str]:
            last = {variable.name: variable for variable in variables}
            return {name: context.expand(variable.value) for name, variable in last.items() if variable.code == code}

        arguments = {
            "ext_vars": values(spec.ext_vars, code=False),
            "ext_codes": values(spec.ext_vars, code=True),
            "tla_vars": values(spec.tlas, code=False),
            "tla_codes": values(spec.tlas, code=True),
        }
        return cls([*(paths.join("", lib) for lib in reversed(spec.libs)), context.path], arguments)

    def fingerprint(self) -> object:
        return [_evaluator_version(), self.search, self.arguments]

    async def imports(self, programs: list[str], tree: Tree) -> frozenset[str] | None:
        """Every file that the programs may import, or None if that cannot be told."""
        found: dict[str, bool] = {}  # no content is kept, since each file may be large
        scanned, codes = set(programs), (*self.arguments["ext_codes"].values(), *self.arguments["tla_codes"].values())
        todo = [*((file, "") for file in programs), *(("", code) for code in codes)]
        while todo:
            importer, code = todo.pop()
            folder = posixpath.dirname(importer) if importer else self.search[0]
            names = _imported((await tree.read(importer) or b"").decode(errors="replace") if importer else code)
            if names is None:
                return None
            for name, is_code in names:
                file = await self._locate(name, folder, tree, found)
                if file and is_code and file not in scanned:
                    scanned.add(file)
                    todo.append((file, ""))
        return frozenset(file for file, exists in found.items() if exists)

    async def _locate(self, name: str, folder: str, tree: Tree, found: dict[str, bool]) -> str | None:
        for base in (folder, *self.search):
            try:
                file = paths.join(base, name)
            except OutsideRepositoryError:
                continue  # perhaps only a comment; the evaluator refuses a real one
            if file not in found:
                found[file] = await tree.read(file) is not None
            if found[file]:
                return file
        return None

    async def evaluate(self, programs: list[str], runner: ToolRunner) -> dict[str, list[bytes]]:
        """In a process of its own, since nothing else can stop a program that never ends."""
        imports = await self.imports(programs, FolderTree(runner.root))
        variables = [pair for kind in self.arguments.values() for pair in kind.items()]
        reads = Reads({*programs, *(imports or ())}, variables, complete=imports is not None)
        output = await runner.run(
            {"Jsonnet": [sys.executable, "-S", "-P", Path(__file__).with_name("jsonnet_worker.py")]},
            reads=reads,
            env={"PYTHONPATH": str(distribution("gojsonnet").locate_file(""))},
            stdin=msgspec.json.encode({"files": programs, "search": self.search, "arguments": self.arguments}),
        )
        return await runner.parsed(parse_in_thread(lambda: _objects_by_file(output), len(output)), reads)


def _imported(code: str) -> set[tuple[str, bool]] | None:
    """Each imported name, and whether it is imported as code. None if that cannot be told."""
    names = set()
    for match in _IMPORT.finditer(code):
        if match["odd"]:
            return None
        names.add((match["path"], not match["data"]))
    return names


def _objects_by_file(output: bytes) -> dict[str, list[bytes]]:
    by_file, reader, encoder = {}, Reader(), Encoder()
    for file, result in msgspec.json.decode(output, type=dict[str, str]).items():
        try:
            values = [value for value, _ in reader.json(Text(result, damaged=False), file)]
            items = values[0] if values and isinstance(values[0], list) else values
            by_file[file] = encoder.encode((Document(item, 1) for item in items if item is not None), file)
        except YamlError as error:
            raise OutputError(f"the output of {file}: ", *error.parts) from None
    return by_file


@cache
def _evaluator_version() -> str:
    return distribution("gojsonnet").version

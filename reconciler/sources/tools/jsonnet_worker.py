"""A script that evaluates Jsonnet files of the repository in its working folder. It imports nothing of Lockstep's."""

import codecs
import json
import os
import resource
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import _gojsonnet

_MAX_MEMORY = 2 << 30


def main() -> None:
    with suppress(ValueError, OSError):  # a lower limit is in force already
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY, _MAX_MEMORY))  # Go reserves far more than it uses
    job = json.load(sys.stdin.buffer)
    root = Path.cwd()

    def find(name: str, folders: list[str]) -> tuple[str, bytes]:
        """The path starts at the repository's root, so that `std.thisFile` is the same in every run."""
        problem = "is not found"
        for folder in folders:
            path = Path(os.path.normpath(root / folder / name))
            if not Path(os.path.realpath(path)).is_relative_to(root):
                problem = "leads outside the repository"
            elif path.is_file():
                content = path.read_bytes()
                is_code = path.suffix in (".jsonnet", ".libsonnet")
                return f"./{os.path.relpath(path, root)}", content.removeprefix(codecs.BOM_UTF8) if is_code else content
        raise LookupError(problem)

    def load(folder: str, name: str) -> tuple[str, bytes]:
        try:
            return find(name, [folder, *job["search"]] if folder else job["search"])  # a variable's code has no folder
        except (LookupError, OSError, ValueError) as error:
            # The binding would garble the text of an exception. No Jsonnet program can recover from this anyway.
            _fail(f"{file}: {name}, imported in {folder or 'a variable'}, {error}")

    results = {}
    for file in job["files"]:
        try:
            path, code = find(file, [""])
            text = code.decode(errors="replace")
            results[file] = _gojsonnet.evaluate_snippet(path, text, import_callback=load, **job["arguments"])
        except (RuntimeError, LookupError, ValueError) as error:
            _fail(f"{file}: {error}")
    json.dump(results, sys.stdout)


def _fail(message: str) -> NoReturn:
    print(message, file=sys.stderr, flush=True)
    os._exit(1)


if __name__ == "__main__":
    main()

"""A script that evaluates Jsonnet files of the repository in its working folder. It imports nothing of Lockstep's."""

import json
import os
import resource
import sys
from contextlib import suppress
from pathlib import Path

import rjsonnet

_MAX_MEMORY = 2 << 30


def main() -> None:
    with suppress(ValueError, OSError):  # a lower limit is in force already
        resource.setrlimit(resource.RLIMIT_AS, (_MAX_MEMORY, _MAX_MEMORY))
    job = json.load(sys.stdin.buffer)
    root = Path.cwd()

    def load(folder: str, name: str) -> tuple[str, str]:
        escapes = False
        for base in (folder, *job["search"]):
            path = Path(os.path.normpath(root / base / name))
            if not Path(os.path.realpath(path)).is_relative_to(root):
                escapes = True
            elif path.is_file():
                return str(path), path.read_bytes().decode("utf-8-sig")
        raise LookupError(f"{name} leads outside the repository" if escapes else f"{name} is not found")

    results = {}
    for file in job["files"]:
        try:
            path, code = load("", file)
            results[file] = rjsonnet.evaluate_snippet(path, code, import_callback=load, **job["arguments"])
        except (RuntimeError, LookupError, ValueError) as error:
            sys.exit(f"{file}: {error}")
    json.dump(results, sys.stdout)


if __name__ == "__main__":
    main()

"""Stand-ins on the PATH that note each start of a tool, and then become the tool."""

import os
import shlex
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from reconciler.loadtest.errors import LoadTestError

_RENDERS = ("helm template", "kustomize build")
_SCRIPT = """#!/bin/sh
echo "{name} $1" >> {log}
if [ "$1" = build ] && [ -e {output} ]; then exec cat {output}; fi
exec {program} "$@"
"""


class Tools:
    """`path` is a PATH that leads to them. The real ones are looked for in `preferred` first."""

    def __init__(self, folder: Path, preferred: Path, names: Sequence[str] = ("helm", "kustomize")) -> None:
        folder.mkdir()
        usual = os.environ.get("PATH", os.defpath)
        self.path = f"{folder}{os.pathsep}{usual}"
        self._log, self._output = folder / "starts", folder / "output"
        self._log.touch()
        for name in names:
            if not (program := shutil.which(name, path=f"{preferred}{os.pathsep}{usual}")):
                raise LoadTestError(f"{name} is not installed")
            paths = {"log": self._log, "output": self._output, "program": program}
            quoted = {key: shlex.quote(str(path)) for key, path in paths.items()}
            (folder / name).write_text(_SCRIPT.format(name=name, **quoted))
            (folder / name).chmod(0o755)

    def starts(self) -> list[str]:
        return self._log.read_text().splitlines()

    def renders(self) -> int:
        return sum(start in _RENDERS for start in self.starts())

    @contextmanager
    def kustomize_printing(self, output: str) -> Iterator[None]:
        """Meanwhile, every build exits 0 with this output."""
        draft = self._output.with_suffix(".new")
        draft.write_text(output)
        draft.replace(self._output)
        try:
            yield
        finally:
            self._output.unlink()

"""Where the `lockstep` process begins.

Typer and what it loads to parse flags take 15 MiB, which the service would carry for ever. So once the flags of `run`
are parsed, the process becomes a new interpreter with the same command line, and that one loads no parser.
"""

import json
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from reconciler.cli.exits import exit_code_of
from reconciler.cli.launch import RunFlags, launch

_PARSED = "_LOCKSTEP_PARSED_FLAGS"


def main() -> NoReturn:
    if parsed := os.environ.pop(_PARSED, None):
        with suppress(OSError):  # for top and pkill, which would find only "python"
            Path("/proc/self/comm").write_text("lockstep")
        sys.exit(exit_code_of(partial(launch, RunFlags(**json.loads(parsed)))))
    from reconciler.cli.main import execute

    sys.exit(execute(sys.argv[1:], launcher=_launch_afresh))


def _launch_afresh(flags: RunFlags) -> None:
    if not flags.shadow:  # its report is printed as any command's is
        with suppress(OSError):  # then it runs in this interpreter
            parsed = {_PARSED: json.dumps(flags._asdict())}
            os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | parsed)
    launch(flags)

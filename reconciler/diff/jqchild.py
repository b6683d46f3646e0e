"""Runs one jq program on the JSON of standard input. It is started as a script, and the kernel enforces its limits."""

import contextlib
import json
import resource
import signal
import sys

import jq

CPU_SECONDS = 1
_MEMORY_BYTES = 1 << 30


def _run() -> None:
    with contextlib.suppress(ValueError, OSError):  # not every system lets a process limit its memory
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    program, inputs = json.load(sys.stdin.buffer)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        compiled = jq.compile(program)
    except ValueError as error:
        json.dump({"invalid": str(error)}, sys.stdout)
    else:
        json.dump({"results": compiled.input_values(inputs).all()}, sys.stdout)


if __name__ == "__main__":
    _run()

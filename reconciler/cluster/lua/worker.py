"""The script process. It answers each request in a new interpreter, and ends when its input does."""

import re
import signal
import sys
from importlib import import_module, resources
from typing import Any

import msgspec

from reconciler.cluster.lua.protocol import CPU_SECONDS, LONGEST_MESSAGE, MEMORY_BYTES, Reply, Request

_SANDBOX = resources.files(__package__).joinpath("sandbox.lua").read_bytes()
_GOTO = re.compile(r"\bgoto\s+\w")


def serve() -> None:
    # Its default action ends the process even inside a C function, and no `pcall` can catch it.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGPROF})
    for line in sys.stdin.buffer:
        reply = _answer(msgspec.json.decode(line, type=Request))
        signal.setitimer(signal.ITIMER_PROF, 0)  # only now: closing the interpreter can run the script's finalizers
        sys.stdout.buffer.write(msgspec.json.encode(reply) + b"\n")
        sys.stdout.buffer.flush()


def _answer(request: Request) -> Reply:
    compiled, reply = _run("lupa.lua51", request)
    # Argo CD's Lua 5.1 has `goto`. The nearest to it is 5.2, the last version in which every number is a float.
    if not compiled and _GOTO.search(request.source):
        _, reply = _run("lupa.lua52", request)
    return reply


def _run(module: str, request: Request) -> tuple[bool, Reply]:
    lupa = import_module(module)
    lua = lupa.LuaRuntime(encoding=None, register_eval=False, register_builtins=False, max_memory=0)
    run, obj = lua.execute(_SANDBOX), lua.table_from(_for_lua(request.obj), recursive=True)
    lua.set_max_memory(lua.get_memory_used() + MEMORY_BYTES)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        compiled, error, status, message = run(request.source.encode(), request.open_libs, obj)
    except lupa.LuaError as failure:
        compiled, error, status, message = True, str(failure).encode() or b"not enough memory", None, None
    finally:
        lua.set_max_memory(0)
    return compiled, Reply(None if status is None else _text(status), _text(message), _text(error))


def _for_lua(value: Any) -> Any:
    """A null is left out, also from a list, where it would end `ipairs` early."""
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, dict):
        return {key.encode(): _for_lua(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_for_lua(item) for item in value if item is not None]
    return value if isinstance(value, bool) else float(value)


def _text(value: bytes | None) -> str:
    return (value or b"")[:LONGEST_MESSAGE].decode(errors="replace")


if __name__ == "__main__":
    serve()

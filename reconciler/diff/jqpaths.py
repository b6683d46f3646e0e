"""The paths that a jq expression selects.

jq cannot be interrupted, and can read the environment. So only expressions that match a small grammar, whose work is
linear in the size of the object, run in this process. The rest run in a child with limits and no environment.
"""

import re
import signal
import subprocess
import sys
from functools import lru_cache
from typing import Any

import jq
import msgspec

from reconciler.diff import jqchild
from reconciler.model.errors import InvalidSpecError
from reconciler.model.objects import Obj

_STRING = r'"(?:[^"\\]|\\["\\/nt])*+"'
_FIELD = rf"(?:\.[A-Za-z_]\w*+|\.{_STRING}|\.?\[(?:{_STRING}|\d{{1,6}})\])\??"
_EACH = r"\.?\[\]\??"
_VALUE = rf"(?=\.)(?:(?:{_FIELD})++|\.)"
_LITERAL = rf"(?:{_STRING}|\d{{1,9}}|true|false|null)"
_CALL = rf"(?:startswith|endswith|contains|has)\({_STRING}\)"
_TEST = rf"(?:{_VALUE}\s*+(?:[=!]=\s*+{_LITERAL}|\|\s*+{_CALL})|{_CALL})"
_STAGE = rf"(?:(?=\.)|select\(\s*+{_TEST}(?:\s++(?:and|or)\s++{_TEST})*+\s*+\))(?:{_FIELD}|{_EACH})*+"
_SIMPLE = re.compile(rf"\s*+{_STAGE}(?:\s*+\|\s*+{_STAGE})*+\s*+", re.ASCII)
_LONGEST_SIMPLE = 1000
_WALL_SECONDS = 20  # the limit proper is on CPU time, so that a busy machine fails no expression


def runs_in_process(expression: str) -> bool:
    return len(expression) <= _LONGEST_SIMPLE and _SIMPLE.fullmatch(expression) is not None


def check(expression: str) -> None:
    if problem := _syntax_problem(expression):
        raise _error(expression, f"is not valid: {problem}")


def selected_paths(expression: str, obj: Obj) -> list[list[Any]]:
    """An expression that does not fit this object, as when it iterates over a missing list, selects no further."""
    if runs_in_process(expression):
        results = _compiled(expression).input_text(msgspec.json.encode(obj).decode()).all()
    else:
        results = _ask_child(expression, [obj]).get("results", [])
    if any(isinstance(result, str) and result.startswith("Invalid path expression") for result in results):
        raise _error(expression, "computes a value; it must select fields")
    return [result for result in results if isinstance(result, list)]


@lru_cache(maxsize=1024)
def _syntax_problem(expression: str) -> str:
    if runs_in_process(expression):
        try:
            _compiled(expression)
        except ValueError as error:
            return _first_line(str(error))
        return ""
    return _first_line(_ask_child(expression, []).get("invalid", ""))


def _first_line(complaint: str) -> str:
    return complaint.partition("\n")[0].removeprefix("jq: error: ").partition(" at <top-level>")[0]


def _program(expression: str) -> str:
    return f"try path({expression}\n) catch tostring"


@lru_cache(maxsize=256)
def _compiled(expression: str) -> Any:
    return jq.compile(_program(expression))


def _ask_child(expression: str, inputs: list[Obj]) -> Obj:
    try:
        child = subprocess.run(
            [sys.executable, "-P", jqchild.__file__],
            input=msgspec.json.encode([_program(expression), inputs]),
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # jq's complaints quote the object
            env={"PYTHONPATH": jq.__file__.rpartition("/")[0]},
            timeout=_WALL_SECONDS,
            check=False,
        )
    except (subprocess.TimeoutExpired, OSError) as error:
        raise _error(expression, f"could not be run ({type(error).__name__})") from None
    if child.returncode == -signal.SIGPROF:
        raise _error(expression, f"ran for more than {jqchild.CPU_SECONDS} s")
    if child.returncode:
        raise _error(expression, "failed or ran out of memory")
    return msgspec.json.decode(child.stdout, type=dict)


def _error(expression: str, problem: str) -> InvalidSpecError:
    return InvalidSpecError(f"ignoreDifferences: the jq expression {expression!r} {problem}")

"""Waiting for conditions instead of for seconds."""

import ast
import functools
import inspect
import os
import textwrap
import time

import anyio

TIMEOUT = float(os.environ.get("LOCKSTEP_TEST_TIMEOUT", 90))


async def eventually(check, *, timeout=TIMEOUT):
    """Calls `check`, which is sync or async, until it holds, and returns its result.

    It holds when it returns something truthy. A function that asserts and returns no value holds when it comes to
    its end. A failed assertion, or a subscript of what is not there yet, means "not yet".
    """
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    pause = 0.025
    while True:
        try:
            result = check()
            code = getattr(result, "cr_code", None) or getattr(getattr(check, "func", check), "__code__", None)
            if inspect.isawaitable(result):
                result = await result
            if result or (result is None and _returns_no_value(code)):
                return result
            failure = AssertionError(f"it returned {result!r}")
        except (AssertionError, LookupError, TypeError) as error:
            failure = error
        if time.monotonic() > deadline:
            raise AssertionError(f"still not so after {timeout} s: {type(failure).__name__}: {failure}") from failure
        await anyio.sleep(pause)
        pause = min(pause * 1.5, 0.2)


@functools.cache
def _returns_no_value(code):
    """Tells a check that only asserts from one whose None means "not found", which must not pass."""
    if code is None or code.co_name == "<lambda>":
        return False
    pending = list(ast.parse("if True:\n" + textwrap.indent(inspect.getsource(code), " ")).body[0].body[0].body)
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Return) and node.value is not None:
            return False
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            pending.extend(ast.iter_child_nodes(node))
    return True

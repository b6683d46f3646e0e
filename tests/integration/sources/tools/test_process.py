import os
from pathlib import Path

import anyio
import pytest

from reconciler.sources.process import DeadlineError, OutputLimitError, ProcessError, run

WITH_CHILD = "sleep 600 & echo $! > child.tmp; mv child.tmp child; "


async def shell(script, folder, **limits):
    limits = {"timeout": 120, "max_output": 1 << 20} | limits
    return await run(["sh", "-c", script], cwd=folder, env={"PATH": os.defpath}, **limits)


def child_is_gone(folder):
    try:
        return " Z " in Path(f"/proc/{(folder / 'child').read_text().strip()}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


async def test_a_program_gets_exactly_the_given_environment(tmp_path):
    done = await run(["/usr/bin/env"], cwd=tmp_path, env={"ONLY": "this"}, timeout=120, max_output=100)
    assert done == (0, b"ONLY=this\n", b"")


async def test_input_output_and_exit_code_come_through(tmp_path):
    data = b"x" * 500_000
    assert await shell("cat; echo no >&2; exit 3", tmp_path, stdin=data) == (3, data, b"no\n")
    assert (await shell("exit 4", tmp_path, stdin=data)).returncode == 4


async def test_the_deadline_stops_a_program(tmp_path):
    with pytest.raises(DeadlineError, match=r"sh did not finish within 0\.1 s"):
        await shell("sleep 600 & wait", tmp_path, timeout=0.1)


async def test_cancellation_kills_the_whole_group(tmp_path, eventually):
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(shell, WITH_CHILD + "wait", tmp_path)
        await eventually((tmp_path / "child").exists)
        tasks.cancel_scope.cancel()
    await eventually(lambda: child_is_gone(tmp_path))


async def test_a_child_left_in_the_background_neither_blocks_nor_survives(tmp_path, eventually):
    assert (await shell(WITH_CHILD + "echo done", tmp_path)).stdout == b"done\n"
    await eventually(lambda: child_is_gone(tmp_path))


async def test_endless_output_is_stopped_at_the_cap(tmp_path, eventually):
    with pytest.raises(OutputLimitError, match="1,000 bytes"):
        await shell(WITH_CHILD + "yes", tmp_path, max_output=1000)
    await eventually(lambda: child_is_gone(tmp_path))


async def test_a_missing_program_is_named(tmp_path):
    with pytest.raises(ProcessError, match="cannot start absent: No such file"):
        await run(["absent"], cwd=tmp_path, env={"PATH": str(tmp_path)}, timeout=120, max_output=1)

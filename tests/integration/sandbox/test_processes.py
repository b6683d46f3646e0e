import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import anyio
import pytest
from redis.asyncio import Redis

from reconciler.sandbox.errors import SandboxError
from reconciler.sandbox.processes import Component, Workspace
from tests.support.waiting import eventually


@pytest.fixture
def temp(tmp_path):
    (tmp_path / "temp").mkdir()
    return tmp_path / "temp"


@contextmanager
def command(temp, *arguments):
    line = [sys.executable, "-m", "reconciler.cli", *arguments]
    environment = os.environ | {"TMPDIR": str(temp)}
    with subprocess.Popen(line, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def processes_in(temp):
    """Names by id, of the processes that were started with `temp` as their temporary folder."""
    found = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            # Redis overwrites its environment with its title.
            if bytes(temp) in (entry / "environ").read_bytes() or (entry / "cwd").readlink().is_relative_to(temp):
                found[int(entry.name)] = (entry / "comm").read_text().strip()
    return found


async def started(temp, name):
    return await eventually(lambda: next((pid for pid, found in processes_in(temp).items() if found == name), None))


@pytest.mark.slow
def test_the_command_says_how_to_use_it_and_cleans_up_on_sigterm(binaries, temp):
    with command(temp, "sandbox") as process:
        welcome = ""
        while "Ctrl-C" not in welcome:
            line = process.stdout.readline()
            assert line, process.stderr.read()
            welcome += line
        assert "runs no containers" in welcome and "redis://127.0.0.1:" in welcome
        kubeconfig = re.search(r"export KUBECONFIG=(.+)", welcome)[1]
        options = [f"--kubeconfig={kubeconfig}", f"--cache-dir={temp.parent / 'cache'}"]
        subprocess.run([binaries.kubectl, *options, "get", "applications", "-n", "argocd"], check=True)

        process.terminate()
        assert (process.wait(), process.stderr.read()) == (0, "")
    assert (processes_in(temp), list(temp.iterdir())) == ({}, [])


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
async def test_a_signal_during_the_start_leaves_nothing_behind(binaries, temp, number, status):
    with command(temp, "demo", "--once") as process:
        os.kill(await started(temp, "redis-server"), signal.SIGSTOP)
        process.send_signal(number)
        output, error = process.communicate()
    assert (process.returncode, error) == (status, "")
    assert "no containers" in output and "\x1b" not in output

    def clean():
        assert (processes_in(temp), list(temp.iterdir())) == ({}, [])

    await eventually(clean)


def test_the_demo_ends_quietly_when_its_reader_has_gone(binaries, temp):
    with command(temp, "demo") as process:
        process.stdout.close()
        assert (process.wait(), process.stderr.read()) == (141, "")
    assert (processes_in(temp), list(temp.iterdir())) == ({}, [])


def test_a_folder_without_programs_is_one_clear_line(temp):
    with command(temp, "sandbox", "--bin-dir", temp) as process:
        _, error = process.communicate()
    assert process.returncode == 1
    assert re.fullmatch(r"lockstep: .* lacks programs that the sandbox needs: etcd, .*\n", error)


async def test_a_server_that_dies_at_the_start_is_quoted():
    async def never():
        return False

    with Workspace() as workspace, pytest.raises(SandboxError, match="broken exited with status 3: bad flag"):
        await Component(workspace, "broken", ["sh", "-c", "echo bad flag; exit 3"], never).start()


async def test_redis_keeps_its_port_while_stopped_and_comes_back_empty(redis_server):
    async with Redis.from_url(redis_server.url) as redis:
        await redis.set("key", "value")
    await redis_server.stop()
    with socket.socket() as other, pytest.raises(OSError, match="in use"):
        other.bind(("127.0.0.1", urlsplit(redis_server.url).port))

    await redis_server.start()
    async with Redis.from_url(redis_server.url) as redis:
        assert await redis.get("key") is None


async def test_a_paused_server_answers_only_once_it_is_resumed(redis_server):
    async with await anyio.connect_tcp("127.0.0.1", urlsplit(redis_server.url).port) as stream:
        redis_server.pause()
        await stream.send(b"PING\r\n")
        with anyio.move_on_after(0.1) as wait:
            await stream.receive()
        assert wait.cancelled_caught

        redis_server.resume()
        assert await stream.receive() == b"+PONG\r\n"

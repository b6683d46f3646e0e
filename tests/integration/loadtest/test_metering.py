import itertools
import json
import os
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

from reconciler.loadtest import probe, usage
from reconciler.loadtest.metering import AuditLog, Meter
from reconciler.loadtest.scenarios import scale
from reconciler.loadtest.trial import contains

FAMILY = """
import subprocess, sys
subprocess.run([sys.executable, "-c", "import time\\nwhile time.process_time() < 0.3: pass"])
subprocess.run([sys.executable, "-c", "held = b'x' * (64 << 20); print(flush=True); input()"])
"""


def test_cpu_includes_children_that_have_ended_and_memory_those_that_run():
    with subprocess.Popen([sys.executable, "-c", FAMILY], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        used = usage.measure([parent.pid])
        parent.communicate(b"\n")
    assert used.cpu_seconds >= 0.25
    assert 64 < used.mib < 128
    assert usage.measure([parent.pid]) == (0, 0)


def test_the_file_pages_of_a_program_count_once():
    processes = [usage.Process(name, 1, 1024, files) for name, files in (("a", 2048), ("a", 4096), ("b", 1024))]
    assert usage.total(processes) == (3, 3 + 4 + 1)


def test_a_stall_lasts_until_a_request_is_answered():
    requests = [(1, True), (2, False), (3, True), (4, True)]  # how long each takes, and whether it is answered
    now = 0

    def ask():
        nonlocal now
        seconds, is_answered = requests.pop(0)
        now += seconds
        return is_answered

    clocks = {"wall": lambda: now, "busy": lambda: now / 2}
    assert probe.worst_waits(lambda: bool(requests), ask, clocks) == {"wall": 5000, "busy": 2500}


async def test_a_scenario_that_fails_keeps_its_error_and_its_stalls(capfd):
    outcome = SimpleNamespace(figures={})
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        side = SimpleNamespace(port=deaf.getsockname()[1], components=[SimpleNamespace(pid=os.getpid())])
        with pytest.raises(TimeoutError):
            async with scale._watching_for_stalls(SimpleNamespace(controller=side), outcome):
                raise TimeoutError
    assert outcome.figures.keys() == {"longest_stall_ms", "longest_busy_ms"}
    assert not capfd.readouterr().err


def entry(verb, namespace, *, stage="ResponseComplete", uri="/"):
    subject = {"namespace": namespace, "resource": "configmaps"}
    return json.dumps({"stage": stage, "verb": verb, "requestURI": uri, "objectRef": subject}) + "\n"


async def test_a_watch_counts_once_a_dry_run_is_no_write_and_half_a_line_waits(tmp_path):
    audit = AuditLog(tmp_path)
    watch = entry("watch", "", stage="ResponseStarted") + entry("watch", "")
    whole = watch + entry("patch", "apps", uri="/?dryRun=All") + entry("patch", "home") + entry("delete", "apps")
    audit.path.write_text(whole[:-9])
    assert await audit.totals({"apps"}) == {"requests": 3, "writes": 1, "managed_writes": 0}
    audit.path.write_text(whole)
    assert await audit.totals({"apps"}) == {"requests": 4, "writes": 2, "managed_writes": 1}


def test_a_result_is_right_if_it_has_every_desired_value():
    assert contains({"ports": [{"port": 80, "protocol": "TCP"}], "more": 1}, {"ports": [{"port": 80}]})
    assert not contains({"ports": [{"port": 81}]}, {"ports": [{"port": 80}]})
    assert not contains({"ports": []}, {"ports": [{"port": 80}]})
    assert not contains({}, {"data": {"value": "1"}})


def meter_that_counts(requests):
    async def totals(_):
        return {"requests": next(requests)}

    return Meter(
        controller=SimpleNamespace(cpu_seconds=lambda: 0),
        counter=SimpleNamespace(totals=totals),
        sandbox=None,
        tools=SimpleNamespace(renders=lambda: 0),
        namespaces=SimpleNamespace(made=[], home=""),
    )


async def test_a_side_is_not_quiet_while_requests_trickle_out_at_no_cpu_time():
    requests = iter([0, 5, 5, 6, 6, 6])
    assert await meter_that_counts(requests).wait_until_idle()
    assert list(requests) == [6, 6]


async def test_a_side_that_stays_busy_is_told_from_a_quiet_one():
    assert not await meter_that_counts(itertools.count(step=5)).wait_until_idle(timeout=0.6)

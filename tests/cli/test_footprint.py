"""What keeps the service's process small, and its pauses short."""

import gc
import subprocess
import sys
import weakref

import pytest

from reconciler.cli.collector import Collector


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture
def heap():
    """A collector whose clock and heap size the test sets. `collect()` is one full collection."""

    class Heap:
        now, size = 0, 100

        def collect(self):
            gc.collect()
            collector("stop", {"generation": 2})

    heap = Heap()
    collector = Collector(lambda: heap.now, lambda: heap.size)
    yield heap
    gc.unfreeze()


def test_old_cycles_are_swept_only_once_the_heap_has_grown_since_an_hourly_check(heap):
    old = Cycle()
    heap.collect()
    garbage = weakref.ref(old)
    del old
    for heap.now, heap.size in ((10, 1000), (3600, 1000), (3700, 2000), (7200, 1400), (7300, 1400)):
        heap.collect()
    assert garbage()

    heap.now, heap.size = 10_800, 1600
    heap.collect()
    heap.collect()
    assert not garbage()
    assert gc.get_freeze_count()


def test_the_service_keeps_its_name_and_carries_no_flag_parser_or_terminal_library(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import sys
from reconciler.cli import entry

def launch(flags):
    import reconciler.cli.logs, reconciler.cli.serve
    print(flags.namespace, flags.listen[1], *sorted({"typer", "pydantic", "rich", "pygments"} & sys.modules.keys()))
    print(open("/proc/self/comm").read(), end="")
    import rich.console

entry.launch = launch
entry.main()
""")
    command = [sys.executable, script, "run", f"--kubeconfig={tmp_path / 'none'}", "-n", "ops", "--listen=:1"]
    assert subprocess.run(command, capture_output=True, check=True).stdout == b"ops 1\nlockstep\n"

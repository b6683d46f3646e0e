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
    """A collector whose clock and heap size (in 1,000 blocks) the test sets. `collect()` is one full collection."""

    class Heap:
        now, size = 0, 100

        def collect(self):
            gc.collect()
            collector("stop", {"generation": 2})

    heap = Heap()
    collector = Collector(lambda: heap.now, lambda: heap.size * 1000)
    yield heap
    gc.unfreeze()


def test_old_cycles_in_a_small_heap_are_swept_within_minutes(heap):
    old = Cycle()
    heap.collect()
    garbage = weakref.ref(old)
    del old
    heap.collect()
    assert garbage()

    heap.now = 300
    heap.collect()
    heap.collect()
    assert not garbage()


def test_old_cycles_in_a_large_heap_are_swept_only_once_the_heap_has_grown_since_an_hourly_check(heap):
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


def test_the_service_loads_neither_pydantic_nor_the_generated_kubernetes_models(tmp_path):
    script = """
import sys
from reconciler.cli.main import execute

execute(sys.argv[1:])
print(*sorted({"reconciler.cli.serve", "pydantic", "kubernetes_asyncio.client.models.v1_pod"} & sys.modules.keys()))
"""
    command = [sys.executable, "-c", script, "run", f"--kubeconfig={tmp_path / 'none'}"]
    assert subprocess.run(command, capture_output=True, check=True).stdout == b"reconciler.cli.serve\n"

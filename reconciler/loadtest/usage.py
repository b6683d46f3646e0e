"""The CPU time and memory of whole process trees, from Linux's /proc."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_TICKS = os.sysconf("SC_CLK_TCK")
_FORKED_WITHOUT_EXEC = 0x40
_WORKER_CPU = 0.1  # seconds. A fork that has used more is a worker, and not a tool about to start


class Process(NamedTuple):
    program: str
    cpu_seconds: float  # with that of the children that it has waited for
    private_kib: int
    file_kib: int


class Usage(NamedTuple):
    cpu_seconds: float
    mib: float


def total(processes: Iterable[Process]) -> Usage:
    """Processes of one program share its file pages, so those count once."""
    cpu, private, files = 0.0, 0, dict[str, int]()
    for process in processes:
        cpu += process.cpu_seconds
        private += process.private_kib
        files[process.program] = max(files.get(process.program, 0), process.file_kib)
    return Usage(cpu, (private + sum(files.values())) / 1024)


def measure(roots: Iterable[int]) -> Usage:
    return total(process for root in roots for process in _tree(root, is_root=True))


def first_thread_seconds(pid: int) -> float:
    """The CPU time of the thread that runs Lockstep's event loop. Zero once the process has ended."""
    try:
        return sum(map(int, _stat(Path(f"/proc/{pid}/task/{pid}"))[1][11:13])) / _TICKS
    except OSError:
        return 0


def stolen_seconds() -> float:
    """For how long a hypervisor has kept this machine's cores from running, all cores together."""
    return int(Path("/proc/stat").read_text().split()[8]) / _TICKS


def children_of(pid: int) -> list[int]:
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_bytes().split()]


def _tree(pid: int, *, is_root: bool = False) -> Iterator[Process]:
    """A parent is read before its children, so that one that ends meanwhile is never counted twice."""
    folder = Path(f"/proc/{pid}")
    with suppress(OSError):  # it has ended
        yield _read(folder, is_root)
        for thread in (folder / "task").iterdir():
            with suppress(OSError):
                for child in (thread / "children").read_bytes().split():
                    yield from _tree(int(child))


def _stat(folder: Path) -> tuple[str, list[str]]:
    name, _, rest = (folder / "stat").read_text().partition("(")[2].rpartition(")")
    return name, rest.split()


def _read(folder: Path, is_root: bool) -> Process:
    name, fields = _stat(folder)
    cpu = sum(map(int, fields[11:15])) / _TICKS
    if (
        int(fields[6]) & _FORKED_WITHOUT_EXEC and cpu < _WORKER_CPU and not is_root
    ):  # it still shows its parent's memory
        return Process(name, cpu, 0, 0)
    resident = {kind: int(kib) for kind, kib in re.findall(r"Rss(\w+):\s+(\d+)", (folder / "status").read_text())}
    with suppress(OSError):  # a zombie has no program
        name = str((folder / "exe").readlink())
    return Process(name, cpu, resident.get("Anon", 0) + resident.get("Shmem", 0), resident.get("File", 0))

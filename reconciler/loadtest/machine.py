"""The hardware and the versions that a run's figures belong to."""

import os
import platform
import re
import subprocess
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from reconciler.loadtest.errors import LoadTestError
from reconciler.sandbox.binaries import Binaries


def describe(binaries: Binaries, peer: Path | None) -> dict[str, str]:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    versions = {
        "Lockstep": version("lockstep-cd"),
        "Python": platform.python_version(),
        "Helm": _version(binaries.helm, "version", "--short"),
        "Kustomize": _version(binaries.kustomize, "version"),
        "Git": _version("git", "version"),
        "Redis": _version(binaries.redis_server, "--version"),
    } | ({"Argo CD": _version(peer, "version", "--client", "--short")} if peer else {})
    cores = len(os.sched_getaffinity(0))
    return {
        "started": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC, at a load average of {os.getloadavg()[0]:.2f}",
        "hardware": f"{cores} x {model[1] if model else platform.machine()}, {memory:.0f} GiB",
        "system": f"{platform.system()} {platform.release()}",
        "versions": ", ".join(f"{name} {number}" for name, number in versions.items()),
    }


def _version(program: str | Path, *arguments: str) -> str:
    environment = os.environ | {"ARGOCD_BINARY_NAME": "argocd", "KUBECONFIG": os.devnull}
    try:
        done = subprocess.run([program, *arguments], capture_output=True, env=environment, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError) as error:
        raise LoadTestError(f"cannot get the version of {program}: {error}") from None
    found = re.search(rb"\d+\.\d+\.\d+", done.stdout)
    return found[0].decode() if found else "of an unknown version"

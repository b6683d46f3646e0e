"""Runs git, untouched by the machine's and the user's configuration."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

from reconciler.sources.process import Completed, run

MAX_OUTPUT = 100 << 20

_SETTINGS = {
    "core.hooksPath": os.devnull,
    # The defaults let one long-lived reader keep hundreds of megabytes.
    "core.deltaBaseCacheLimit": "16m",
    "core.packedGitLimit": "128m",
    "core.packedGitWindowSize": "16m",
    # A pack appears all at once. Loose objects arrive commit first, so a reader could find one without its files.
    "fetch.unpackLimit": "1",
    "gc.autoPackLimit": "200",
    # Housekeeping must end with the fetch that started it, whose process group is killed.
    "gc.autoDetach": "false",
    "maintenance.autoDetach": "false",
}
_NOTHING: Mapping[str, str] = MappingProxyType({})


def environment(git_dir: Path | None, settings: Mapping[str, str] = _NOTHING) -> dict[str, str]:
    """Settings travel in variables, so that they are neither in arguments nor on disk."""
    env = {
        "PATH": os.environ.get("PATH", os.defpath),
        "HOME": os.devnull,
        "LC_ALL": "C",
        "GIT_DIR": str(git_dir or os.devnull),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_NO_REPLACE_OBJECTS": "1",
        "GIT_ALLOW_PROTOCOL": "",
    }
    everything = {**_SETTINGS, **settings}
    for index, (key, value) in enumerate(everything.items()):
        env[f"GIT_CONFIG_KEY_{index}"], env[f"GIT_CONFIG_VALUE_{index}"] = key, value
    return env | {"GIT_CONFIG_COUNT": str(len(everything))}


async def git(
    arguments: Sequence[str], env: Mapping[str, str], *, timeout: float = 90, stdin: bytes | None = None
) -> Completed:
    return await run(["git", *arguments], cwd=Path("/"), env=env, stdin=stdin, timeout=timeout, max_output=MAX_OUTPUT)


def complaint(completed: Completed) -> str:
    """What git said, on one line."""
    lines = (line.strip() for line in completed.stderr.decode(errors="replace").splitlines())
    noise = ("hint:", "Please make sure", "and the repository exists", "@")
    kept = [line.removeprefix("fatal: ") for line in lines if line and not line.startswith(noise)]
    return "; ".join(kept[-6:]) or f"git exited with status {completed.returncode}"

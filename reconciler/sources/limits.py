"""Bounds on what the renderer uses. Those of a single tool are in `RenderOptions`."""

import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    renders: int = min(8, max(2, os.cpu_count() or 1))  # at once
    git_commands: int = 16  # at once
    patience: float = 3  # seconds after which a render or command no longer counts against those two
    list_timeout: float = 30
    fetch_timeout: float = 600
    renderer_timeout: float = 20  # for an answer of `lockstep renderer`, besides the time that its tool may take
    clone_bytes: int = 10 << 30  # all clones together
    export_bytes: int = 1 << 30  # the files of one render

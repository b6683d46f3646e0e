"""How the service was asked to run."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from reconciler.kube.connection import Connection


@dataclass(frozen=True)
class Config:
    connection: Connection
    namespace: str = "argocd"
    redis_url: str | None = field(default=None, repr=False)
    plugins: Path | None = None
    health_scripts: Path | None = None
    work_dir: Path | None = None  # for clones and scratch folders; a temporary one by default
    sync_timeout: float = 0  # seconds; 0 for none
    clock: Callable[[], float] = time.time

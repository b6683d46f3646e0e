"""How the controller was asked to run."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from reconciler.controllers.application.dependencies import Dependencies
from reconciler.controllers.application.reconciler import ApplicationReconciler
from reconciler.kube.connection import Connection


class ReconcilerFactory(Protocol):
    def reconciler(self, dependencies: Dependencies) -> ApplicationReconciler: ...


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
    renderer_socket: Path | None = None  # where `lockstep renderer` listens; without it, tools run here
    shadow: ReconcilerFactory | None = None  # with one, nothing is written anywhere
    leader_election: bool = True
    shards: int = 1
    lease_duration: int = 15  # seconds
    argocd_redis_url: str | None = field(default=None, repr=False)
    application_sets: bool = False

    @property
    def elects(self) -> bool:
        return self.leader_election and self.shadow is None

    @property
    def shares_cache(self) -> bool:
        """A shadow does not: it would have to create the Secret that protects the entries."""
        return bool(self.redis_url) and self.shadow is None

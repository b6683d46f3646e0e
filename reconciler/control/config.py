"""How the service was asked to run."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from reconciler.kube.connection import Connection
from reconciler.model.application import AppKey, Application
from reconciler.model.errors import LockstepError

if TYPE_CHECKING:
    from reconciler.control.context import AppContext
    from reconciler.control.live.cluster import Cluster
    from reconciler.control.runtime import Runtime


class Examiner(Protocol):
    """Takes the place of a refresh in shadow mode."""

    async def examine(
        self, runtime: "Runtime", app: Application, found: "tuple[AppContext, Cluster] | LockstepError"
    ) -> None: ...

    def forget(self, key: AppKey) -> None: ...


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
    shadow: Examiner | None = None  # with one, nothing is written anywhere
    leader_election: bool = True
    shards: int = 1
    lease_duration: int = 15  # seconds

    @property
    def elects(self) -> bool:
        return self.leader_election and self.shadow is None

    @property
    def shares_cache(self) -> bool:
        """A shadow does not: it would have to create the Secret that protects the entries."""
        return bool(self.redis_url) and self.shadow is None

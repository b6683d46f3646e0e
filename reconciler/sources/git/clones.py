"""All clones on disk, kept within their bounds."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import anyio
import structlog
from anyio import to_thread

from reconciler.model.errors import RenderError
from reconciler.sources.concurrency import Flights
from reconciler.sources.git.clone import Clone
from reconciler.sources.git.network import Network
from reconciler.sources.git.remote import Remote
from reconciler.sources.git.repository import Repository
from reconciler.sources.workspace import Workspace, disk_usage

log = structlog.get_logger()

_MOST_CLONES = 5000
_MOST_IDLE_READERS = 8
_READER_IDLE_SECONDS = 60


class Clones:
    def __init__(self, workspace: Workspace, network: Network, flights: Flights, budget: int) -> None:
        self._workspace = workspace
        self._network = network
        self._flights = flights
        self._budget = budget
        self._used = anyio.Event()
        self._repositories: dict[str, Repository] = {}
        with suppress(FileNotFoundError):
            for folder in workspace.clones.iterdir():  # from an earlier run
                self._repository(folder.name)

    @contextmanager
    def use(self, remote: Remote) -> Iterator[Repository]:
        """The clone stays on disk while it is in use."""
        repository = self._repository(remote.identity)
        repository.users += 1
        try:
            yield repository
        finally:
            repository.users -= 1
            repository.last_used = anyio.current_time()
            self._used.set()

    async def keep_tidy(self) -> None:
        while True:
            self._used = anyio.Event()
            await self._close_idle_readers()
            try:
                await self._evict()
            except (RenderError, OSError) as error:
                log.warning("Cannot remove an old clone", error=str(error))
            await anyio.sleep(0.25)
            with anyio.move_on_after(_READER_IDLE_SECONDS):
                await self._used.wait()

    async def close(self) -> None:
        for repository in list(self._repositories.values()):
            await repository.clone.reader.close()

    def _repository(self, name: str) -> Repository:
        if name not in self._repositories:
            clone = Clone(self._workspace.clones / name, self._workspace)
            self._repositories[name] = Repository(clone, self._network, self._flights)
        return self._repositories[name]

    def _newest_first(self) -> list[Repository]:
        return sorted(self._repositories.values(), key=lambda each: each.last_used, reverse=True)

    async def _close_idle_readers(self) -> None:
        reading = [each for each in self._newest_first() if each.is_idle and each.clone.reader.is_open]
        for rank, repository in enumerate(reading):
            if rank >= _MOST_IDLE_READERS or anyio.current_time() > repository.last_used + _READER_IDLE_SECONDS:
                await repository.clone.reader.close()

    async def _evict(self) -> None:
        """Least recently used first. The newest always stays: it would only be fetched again at once."""
        for repository in self._newest_first():
            if repository.size is None:
                repository.size = 0
                size = await to_thread.run_sync(disk_usage, repository.clone.folder)
                repository.size = None if repository.size is None else size  # unless a fetch ended meanwhile
        repositories = self._newest_first()
        total = sum(each.size or 0 for each in repositories)
        for repository in reversed(repositories[1:]):
            if total <= self._budget and len(self._repositories) <= _MOST_CLONES:
                break
            if repository.is_idle:
                total -= repository.size or 0
                del self._repositories[repository.clone.folder.name]
                await repository.clone.discard()

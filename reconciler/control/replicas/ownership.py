"""What the rest of the service asks about replicas, and the answer where there is no election."""

from collections.abc import Mapping
from typing import Protocol

from reconciler.control.replicas.tenure import Tenure
from reconciler.model.application import AppKey


class Ownership(Protocol):
    @property
    def tenures(self) -> Mapping[int, Tenure]:
        """By shard, those that are winding down included."""

    def tenure_for(self, key: AppKey) -> Tenure | None:
        """None unless this replica may begin work for the app."""

    async def leave(self) -> None:
        """Hands everything over, once the work under way has ended."""


class SoleOwner:
    def __init__(self) -> None:
        self.tenures = {1: Tenure()}

    def tenure_for(self, key: AppKey) -> Tenure | None:
        return self.tenures[1] if self.tenures[1].open else None

    async def leave(self) -> None:
        await self.tenures[1].wind_down(margin=0)

"""Delays that grow with each failure."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Backoff:
    first: float
    limit: float
    factor: float = 2

    def delay(self, failures: int) -> float:
        """The wait after this many failures in a row."""
        if failures <= 0:
            return 0
        try:
            return min(self.limit, self.first * float(self.factor) ** (failures - 1))
        except OverflowError:
            return self.limit

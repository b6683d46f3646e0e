from reconciler.model.errors import LockstepError


class LoadTestError(LockstepError):
    """A run cannot be set up, or a side gave a wrong result."""


class TimedOutError(LoadTestError):
    """A wait reached its bound. The text says how far the side got."""

from reconciler.model.errors import LockstepError


class SandboxError(LockstepError):
    """The sandbox could not be installed, started or used as asked."""

"""Errors that are shown to users. Their text names the cause and never holds a secret."""


class LockstepError(Exception):
    """A problem that a user can act on: one line on the command line, a condition on an app."""


class InvalidSpecError(LockstepError):
    """An Application asks for something that is malformed or not permitted."""


class RenderError(LockstepError):
    """A source gave no objects that can be trusted."""


class RevisionNotFoundError(RenderError):
    """A Git repository has answered, and has no such branch, tag or commit."""


class RepositoryUnavailableError(RenderError):
    """A repository could not be reached, which may pass by itself. `git_url` is set if all of a Git one is affected."""

    def __init__(self, message: str, *, git_url: str = "") -> None:
        super().__init__(message)
        self.git_url = git_url


def internal_error(error: Exception) -> str:
    """Only its type, since the text of an unexpected exception may hold a secret."""
    return f"internal error ({type(error).__name__}); see the controller's log"

"""How a command's failure reaches the user."""

from collections.abc import Callable

from reconciler.model.errors import LockstepError

INTERRUPTED = 130


def exit_code_of(command: Callable[[], int | None]) -> int:
    try:
        return command() or 0
    except LockstepError as error:
        return fail(str(error), code=1)
    except KeyboardInterrupt:
        return INTERRUPTED


def fail(message: str, *, code: int) -> int:
    from reconciler.cli.terminal import print_error

    print_error(message)
    return code

"""The entry point. Command modules import the heavy parts inside their functions, so that `--help` stays quick."""

import sys
from importlib import import_module

import typer
from typer.core import TyperGroup, TyperOption

from reconciler.model.errors import LockstepError

# Each is the function of that name in the module of that name.
COMMANDS = (
    "run",
    "demo",
    "sandbox",
    "crds",
    "render",
    "health",
    "approve",
    "renderer",
    "loadtest",
)


def build() -> TyperGroup:
    app = typer.Typer(
        name="lockstep",
        help="A GitOps controller for Kubernetes. Each flag also reads LOCKSTEP_<FLAG> from the environment.",
        pretty_exceptions_enable=False,  # its tracebacks print local variables, which may hold Secrets
        rich_markup_mode=None,
    )
    for name in COMMANDS:
        app.command(name)(getattr(import_module(f"reconciler.cli.{name}"), name))
    group = typer.main.get_group(app)
    for command in group.commands.values():
        for option in command.params:
            if isinstance(option, TyperOption):
                option.envvar = "LOCKSTEP_" + max(option.opts, key=len).lstrip("-").replace("-", "_").upper()
    return group


def main() -> None:
    try:
        sys.exit(build().main(sys.argv[1:] or ["--help"], prog_name="lockstep", standalone_mode=False))
    except typer.TyperException as error:
        _fail(error.format_message(), code=2)
    except LockstepError as error:
        _fail(str(error), code=1)
    except (typer.Abort, KeyboardInterrupt):
        sys.exit(130)


def _fail(message: str, *, code: int) -> None:
    print(f"lockstep: {message}", file=sys.stderr)
    sys.exit(code)

"""The commands. Their modules import the heavy parts inside their functions, so that `--help` stays quick."""

import os
import signal
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup, TyperOption

from reconciler.cli.exits import INTERRUPTED, exit_code_of, fail
from reconciler.cli.launch import RunFlags, launch

# Each is the function of that name in the module of that name.
COMMANDS = (
    "list",
    "get",
    "why",
    "diff",
    "sync",
    "wait",
    "refresh",
    "terminate",
    "approve",
    "history",
    "rollback",
    "run",
    "demo",
    "sandbox",
    "crds",
    "render",
    "health",
    "renderer",
    "loadtest",
    "soak",
)
_LEADING_FLAGS = ("-n", "--namespace", "--context", "--kubeconfig")


class _Group(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
            raise typer.Exit(128 + signal.SIGPIPE) from None


def build() -> TyperGroup:
    app = typer.Typer(
        name="lockstep",
        cls=_Group,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
        help="A GitOps controller for Kubernetes. Each flag also reads LOCKSTEP_<FLAG> from the environment.",
        pretty_exceptions_enable=False,  # its tracebacks print local variables, which may hold Secrets
        rich_markup_mode=None,
    )
    for name in COMMANDS:
        app.command(name)(getattr(import_module(f"reconciler.cli.{name}"), name))
    group = typer.main.get_command(app)
    assert isinstance(group, TyperGroup)
    for command in group.commands.values():
        for option in command.params:
            if isinstance(option, TyperOption):
                option.envvar = "LOCKSTEP_" + max(option.opts, key=len).lstrip("-").replace("-", "_").upper()
                option.show_envvar = False
    return group


def execute(arguments: list[str], launcher: Callable[[RunFlags], None] = launch) -> int:
    """Gives the exit code. `launcher` starts the service for `run`."""
    parse_and_run = partial(build().main, _command_first(arguments) or ["--help"], "lockstep")
    try:
        return exit_code_of(partial(parse_and_run, standalone_mode=False, obj=launcher))
    except typer.TyperException as error:
        return fail(error.format_message(), code=2)
    except typer.Abort:
        return INTERRUPTED


def _command_first(arguments: list[str]) -> list[str]:
    """As with kubectl, the flags that say where may come before the command."""
    at = 0
    while at < len(arguments) and arguments[at].partition("=")[0] in _LEADING_FLAGS:
        at += 1 if "=" in arguments[at] else 2
    return [*arguments[at : at + 1], *arguments[:at], *arguments[at + 1 :]]

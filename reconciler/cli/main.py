"""The commands. Their modules import the heavy parts inside their functions, so that `--help` stays quick."""

import os
import signal
import sys
from collections.abc import Callable
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup, TyperOption

from reconciler import installed_version
from reconciler.cli import demo, health, loadtest, operating, pod_logs, render, sandbox, service, soak, viewing
from reconciler.cli.target import FLAGS, with_target_flags
from reconciler.model.errors import LockstepError

COMMANDS: dict[str, Callable[..., None]] = {
    "list": viewing.list_,
    "get": viewing.get,
    "why": viewing.why,
    "logs": pod_logs.logs,
    "diff": viewing.diff,
    "sync": operating.sync,
    "wait": operating.wait,
    "refresh": operating.refresh,
    "terminate": operating.terminate,
    "approve": operating.approve,
    "history": viewing.history,
    "rollback": operating.rollback,
    "pause": operating.pause,
    "resume": operating.resume,
    "run": service.run,
    "demo": demo.demo,
    "sandbox": sandbox.sandbox,
    "crds": service.crds,
    "render": render.render,
    "health": health.health,
    "renderer": service.renderer,
    "loadtest": loadtest.loadtest,
    "soak": soak.soak,
}
_INTERRUPTED = 128 + signal.SIGINT
_LEADING_FLAGS = ("-n", "--namespace", *("--" + name.replace("_", "-") for name in FLAGS))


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


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"lockstep {installed_version()}")
        raise typer.Exit


def _global_flags(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def build() -> TyperGroup:
    app = typer.Typer(
        name="lockstep",
        cls=_Group,
        callback=_global_flags,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
        help="A GitOps controller for Kubernetes. Each flag also reads LOCKSTEP_<FLAG> from the environment.",
        pretty_exceptions_enable=False,  # its tracebacks print local variables, which may hold Secrets
        rich_markup_mode=None,
    )
    for name, function in COMMANDS.items():
        app.command(name)(with_target_flags(function))
    group = typer.main.get_command(app)
    assert isinstance(group, TyperGroup)
    for command in group.commands.values():
        for option in command.params:
            if isinstance(option, TyperOption):
                option.envvar = "LOCKSTEP_" + max(option.opts, key=len).lstrip("-").replace("-", "_").upper()
                option.show_envvar = False
    return group


def main() -> NoReturn:
    sys.exit(execute(sys.argv[1:]))


def execute(arguments: list[str]) -> int:
    """Runs a command, and returns its exit code."""
    try:
        return build().main(_command_first(arguments) or ["--help"], "lockstep", standalone_mode=False) or 0
    except LockstepError as error:
        return _fail(str(error), code=1)
    except typer.TyperException as error:
        return _fail(error.format_message(), code=2)
    except (typer.Abort, KeyboardInterrupt):
        return _INTERRUPTED


def _fail(message: str, *, code: int) -> int:
    from reconciler.cli.terminal import print_error

    print_error(message)
    return code


def _command_first(arguments: list[str]) -> list[str]:
    """As with kubectl, the flags that say where may come before the command."""
    at = 0
    while at < len(arguments) and arguments[at].partition("=")[0] in _LEADING_FLAGS:
        at += 1 if "=" in arguments[at] else 2
    return [*arguments[at : at + 1], *arguments[:at], *arguments[at + 1 :]]

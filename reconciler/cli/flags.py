"""Flags that several commands share, and the parsing of their values."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from reconciler.model.times import parse_duration

Namespace = Annotated[str, typer.Option("--namespace", "-n", metavar="NAME", help="The namespace of the Applications.")]


def duration(text: str) -> float:
    try:
        return parse_duration(str(text))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    if not colon or not port.isdecimal() or int(port) > 65535:
        raise typer.BadParameter(f"{text!r} is not HOST:PORT, such as 127.0.0.1:8082", param_hint="--listen")
    return host.strip("[]") or "0.0.0.0", int(port)


def _app_names(ctx: typer.Context, incomplete: str) -> list[str]:
    from reconciler.cli.session import complete_app_names

    return complete_app_names(ctx.params, incomplete)


App = Annotated[str, typer.Argument(metavar="APP", help="NAME or NAMESPACE/NAME.", autocompletion=_app_names)]
AppOrSet = Annotated[
    str, typer.Argument(metavar="APP", help="NAME, NAMESPACE/NAME or appset/NAME.", autocompletion=_app_names)
]
Apps = Annotated[
    list[str] | None,
    typer.Argument(metavar="APP...", help="NAME or NAMESPACE/NAME.", autocompletion=_app_names, show_default=False),
]
Selector = Annotated[
    str,
    typer.Option("--selector", "-l", metavar="LABELS", help="Apps with these labels: team=shop.", show_default=False),
]
Timeout = Annotated[float, typer.Option(parser=duration, metavar="DURATION", help="Then exit with 3. 0 is never.")]
Async = Annotated[bool, typer.Option("--async", help="Make the request, and do not wait for it.")]
NoChildren = Annotated[bool, typer.Option("--no-children", help="Leave out the child apps of an app of apps.")]
Prune = Annotated[bool, typer.Option("--prune", help="Also delete what the source does not have.")]
Watch = Annotated[bool, typer.Option("--watch", "-w", help="Keep printing changes.")]
Output = Annotated[Literal["json", "yaml", "wide", "name"] | None, typer.Option("--output", "-o", help="The format.")]
ControlNamespace = Annotated[
    str,
    typer.Option(
        metavar="NAME", help="Where the controller's settings are. By default the app tells.", show_default=False
    ),
]
AllowExec = Annotated[
    bool, typer.Option("--allow-exec", help="Run the programs that cluster Secrets and argocd-cm name.")
]
Plugins = Annotated[Path | None, typer.Option(metavar="DIR", help="Plugins to render with, as DIR/*/plugin.yaml.")]
Revision = Annotated[
    str,
    typer.Option(metavar="REF", help="A branch, tag, commit or version, in place of the target.", show_default=False),
]

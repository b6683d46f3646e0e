"""Flags that several commands share, and the parsing of their values."""

from pathlib import Path
from typing import Annotated

import typer

from reconciler.model.times import parse_duration

UserKubeconfig = Annotated[Path | None, typer.Option(help="As for kubectl: by default $KUBECONFIG or ~/.kube/config.")]
Context = Annotated[str | None, typer.Option(help="The kubeconfig context to use.")]
Namespace = Annotated[str, typer.Option("--namespace", "-n", help="The namespace of the Applications.")]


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

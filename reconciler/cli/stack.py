"""`python -m reconciler.cli.stack`: what the services of docker-compose.yml run, where no `lockstep` command fits."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import anyio
import typer

from reconciler.cli.interrupts import until_interrupted
from reconciler.model.errors import LockstepError
from reconciler.sandbox import stack

app = typer.Typer(pretty_exceptions_enable=False, add_completion=False)

Kubeconfig = Annotated[Path, typer.Option(help="Is written once the cluster is ready.")]
RepoUrl = Annotated[str, typer.Option(help="Where the sample Applications find their repository.")]
Host = Annotated[str, typer.Option()]
Port = Annotated[int, typer.Option()]


@app.command()
def control_plane(
    host: Host,
    port: Port,
    kubeconfig: Kubeconfig,
    repo_url: RepoUrl,
    bin_dir: Annotated[Path | None, typer.Option(envvar="LOCKSTEP_BIN_DIR")] = None,
) -> None:
    """Run the sandbox's cluster, with the sample Applications."""
    anyio.run(until_interrupted, partial(stack.control_plane, host, port, kubeconfig, repo_url, bin_dir))


@app.command()
def attach(
    kubeconfig: Kubeconfig,
    repo_url: RepoUrl,
    content: Annotated[str, typer.Option(envvar="KIND_KUBECONFIG", help="The text of the cluster's kubeconfig.")],
) -> None:
    """Put the CRDs and the sample Applications into a cluster that runs elsewhere."""
    anyio.run(until_interrupted, partial(stack.attach, content, kubeconfig, repo_url))


@app.command()
def git(host: Host, port: Port, webhook: Annotated[str, typer.Option(help="Is called for each push.")]) -> None:
    """Serve the sample repository as /apps.git."""
    anyio.run(until_interrupted, partial(stack.git, host, port, webhook))


if __name__ == "__main__":
    try:
        app()
    except LockstepError as error:
        sys.exit(f"lockstep: {error}")

"""`lockstep renderer`: runs the tools for a controller that was given `--renderer`."""

from pathlib import Path
from typing import Annotated

import typer


def renderer(
    socket: Annotated[Path, typer.Option(metavar="PATH", help="The Unix socket to listen on.")],
    plugins: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="Holds */plugin.yaml. Default: the controller's.")
    ] = None,
    work_dir: Annotated[Path | None, typer.Option(help="For the files of each run. Default: a temporary one.")] = None,
    check: Annotated[bool, typer.Option("--check", help="Only ask whether a renderer answers on the socket.")] = False,
) -> None:
    """Run Helm, Kustomize, Jsonnet and plugins for a controller, away from its credentials."""
    import anyio

    if check:
        anyio.run(_check, socket)
    else:
        anyio.run(_serve, socket, plugins, work_dir)


async def _check(socket: Path) -> None:
    from reconciler.sources.options import Limits
    from reconciler.sources.remote.client import RemoteToolbox

    await RemoteToolbox(socket, Limits().renderer_timeout).plugins(None)


async def _serve(socket: Path, plugins: Path | None, work_dir: Path | None) -> None:
    import signal
    import tempfile
    from contextlib import nullcontext

    import anyio
    import structlog

    from reconciler.cli.logs import configure_logs
    from reconciler.sources.remote.server import serving

    configure_logs()
    with (
        anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals,
        nullcontext(work_dir) if work_dir else tempfile.TemporaryDirectory(prefix="lockstep-renderer-") as folder,
    ):
        async with serving(socket, Path(folder), plugins):
            structlog.get_logger().info("listening", socket=str(socket))
            await anext(signals)

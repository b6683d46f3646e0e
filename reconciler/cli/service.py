"""The commands that make up an installation: the controller, its renderer and its CRDs."""

import gc
import signal
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Literal

import typer

from reconciler.cli.flags import Namespace, address, duration

Folder = Path | None


def run(
    kubeconfig: Annotated[Path | None, typer.Option(help="Without it, the cluster that Lockstep runs in.")] = None,
    namespace: Namespace = "argocd",
    redis_url: Annotated[str | None, typer.Option(help="A shared render cache. Without it, one in memory.")] = None,
    argocd_redis_url: Annotated[
        str | None, typer.Option(help="Argo CD's Redis, to keep its UI and CLI working.", show_default=False)
    ] = None,
    listen: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="For HTTP. By default 127.0.0.1:8082, or else a free port.")
    ] = None,
    plugins: Annotated[Folder, typer.Option(exists=True, file_okay=False, help="Holds */plugin.yaml.")] = None,
    health_scripts: Annotated[
        Folder, typer.Option(exists=True, file_okay=False, help="Holds <group>/<Kind>/health.lua.")
    ] = None,
    work_dir: Annotated[Folder, typer.Option(help="Keeps clones between runs. By default a temporary folder.")] = None,
    sync_timeout: Annotated[
        float, typer.Option(parser=duration, metavar="DURATION", help="A deadline for each sync. 0 is none.")
    ] = 0,
    renderer: Annotated[
        Path | None,
        typer.Option(metavar="SOCKET", help="Where `lockstep renderer` listens. Without it, tools run here."),
    ] = None,
    shards: Annotated[
        int | None, typer.Option(min=1, max=64, help="Spread the apps over this many Leases. By default one a worker.")
    ] = None,
    workers: Annotated[int, typer.Option(min=1, max=64, help="Processes that share the shards, one for a core.")] = 1,
    lease_duration: Annotated[
        float, typer.Option(parser=duration, metavar="DURATION", help="How long a crashed replica keeps its apps.")
    ] = 15,
    leader_election: Annotated[bool, typer.Option(help="Without it, no second replica may ever run.")] = True,
    application_sets: Annotated[
        bool, typer.Option(help="Generate the apps of ApplicationSets. Not while Argo CD's controller for them runs.")
    ] = False,
    shadow: Annotated[bool, typer.Option("--shadow", help="Compare and report, and write nothing.")] = False,
    once: Annotated[bool, typer.Option("--once", help="With --shadow: print one report, and exit.")] = False,
    output: Annotated[Literal["text", "json"], typer.Option("--output", "-o", help="For --shadow's report.")] = "text",
    log_level: Literal["debug", "info", "warning", "error"] = "info",
    log_format: Annotated[Literal["auto", "json", "text"], typer.Option(help="auto is text on a terminal.")] = "auto",
) -> None:
    """Run the controller."""
    if once and not shadow:
        raise typer.BadParameter("it needs --shadow", param_hint="--once")
    if workers > 1 and (shadow or not leader_election):
        raise typer.BadParameter("workers need leader election, and do not go with --shadow", param_hint="--workers")
    if (shards := shards or workers) < workers:
        raise typer.BadParameter(f"{workers} workers need at least as many shards", param_hint="--shards")
    if shards > 1 and not leader_election:
        raise typer.BadParameter("shards need leader election", param_hint="--shards")
    if lease_duration % 1 or not 2 <= lease_duration <= 3600:
        raise typer.BadParameter("give whole seconds, from 2s to 1h", param_hint="--lease-duration")
    listen_at = address(listen) if listen else None

    gc.disable()  # imports make no garbage, and `serve` turns it on again
    from reconciler.cli.logs import configure_logs
    from reconciler.cli.serve import serve
    from reconciler.kube.config import load_connection
    from reconciler.manager.config import Config

    configure_logs(log_level, log_format)
    config = Config(
        load_connection(kubeconfig),
        namespace,
        redis_url,
        plugins,
        health_scripts,
        work_dir,
        sync_timeout,
        renderer_socket=renderer,
        leader_election=leader_election,
        shards=1 if shadow else shards,
        lease_duration=int(lease_duration),
        argocd_redis_url=argocd_redis_url,
        application_sets=application_sets,
    )
    if shadow:
        from reconciler.cli.shadow import run_shadow

        run_shadow(config, listen_at, once=once, output=output)
    else:
        serve(config, listen_at, workers=workers)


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
        anyio.run(_check_renderer, socket)
    else:
        anyio.run(_serve_renderer, socket, plugins, work_dir)


async def _check_renderer(socket: Path) -> None:
    from reconciler.sources.options import Limits
    from reconciler.sources.remote.client import RemoteToolbox

    await RemoteToolbox(socket, Limits().renderer_timeout).plugins(None)


async def _serve_renderer(socket: Path, plugins: Path | None, work_dir: Path | None) -> None:
    import tempfile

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


def crds() -> None:
    """Print Lockstep's CRDs, for `kubectl apply -f -` on a cluster without Argo CD's."""
    import yaml

    from reconciler.kube.crds import manifests

    yaml.safe_dump_all(manifests(), sys.stdout, sort_keys=False, explicit_start=True)

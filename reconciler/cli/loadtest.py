import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from reconciler.cli.flags import duration
from reconciler.cli.sandbox import BinDir
from reconciler.loadtest import catalogue
from reconciler.loadtest.errors import LoadTestError

Count = int | None
_PEER_IS_EXPOSED = (
    "Outside the sandbox the peer gets no network of its own: its metrics port will listen on every address of "
    "this machine."
)


def loadtest(
    scenarios: Annotated[list[str] | None, typer.Argument(help="Scenarios or groups. By default a quick set.")] = None,
    show: Annotated[bool, typer.Option("--list", help="Show the scenarios, and run none.")] = False,
    out: Annotated[Path | None, typer.Option(file_okay=False, help="A folder for a table, JSON and a plot.")] = None,
    repeats: Annotated[Count, typer.Option(min=1, help="Runs of each side. By default 3 with --peer, else 1.")] = None,
    apps: Annotated[Count, typer.Option(min=1, help="Apps in a fleet. By default as --list says.")] = None,
    objects: Annotated[Count, typer.Option(min=1, help="Objects in big-app and in render.")] = None,
    pods: Annotated[Count, typer.Option(min=0, help="Unmanaged Pods in memory.")] = None,
    pods_per_app: Annotated[int, typer.Option(min=0, help="Replicas of each Deployment in a fleet.")] = 2,
    samples: Annotated[Count, typer.Option(min=1, help="Timings in each scenario that takes several.")] = None,
    idle: Annotated[Count, typer.Option(min=1, metavar="SECONDS", help="The length of idle.")] = None,
    timeout: Annotated[float, typer.Option(parser=duration, metavar="DURATION", help="The longest wait.")] = 1800,
    side: Annotated[
        list[str] | None, typer.Option(help="lockstep, floor, peer or peer-tuned. Repeatable. By default all.")
    ] = None,
    peer: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="An argocd binary, to run on the same work.")
    ] = None,
    crds: Annotated[
        list[Path] | None, typer.Option(exists=True, help="The peer's CRDs: a file or folder. Repeatable.")
    ] = None,
    kind: Annotated[bool, typer.Option("--kind", help="Create, use and delete a kind cluster.")] = False,
    kubeconfig: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="Use this cluster, in namespaces of its own.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Ask for no confirmation.")] = False,
    bin_dir: BinDir = None,
) -> None:
    """Measure the controller under load, beside a bare client and Argo CD."""
    if show:
        print(catalogue.listing())
        return
    import anyio

    from reconciler.cli.interrupts import until_interrupted
    from reconciler.cli.logs import configure_logs
    from reconciler.loadtest import clusters, report
    from reconciler.loadtest.isolation import isolate
    from reconciler.loadtest.results import Ending
    from reconciler.loadtest.runner import Run
    from reconciler.loadtest.trial import RunConfig
    from reconciler.sandbox.binaries import ensure_binaries

    sides = catalogue.choose_sides(side or (), has_peer=peer is not None)
    plans = catalogue.schedule(catalogue.choose(scenarios or ()), sides, repeats or (3 if peer else 1))
    with_peer = any(plan.side in catalogue.PEERS for plan in plans)
    _check_choices(plans, kind=kind, named=bool(kubeconfig), with_peer=with_peer, own_crds=bool(crds), timeout=timeout)
    crd_files = clusters.crd_files([path.absolute() for path in crds or ()])
    _confirm(kubeconfig, exposed=with_peer and bool(kind or kubeconfig), yes=yes)
    _make_folder(out)
    configure_logs("warning")
    binaries = anyio.run(ensure_binaries, bin_dir)  # first: it may need the network
    if with_peer and not (kind or kubeconfig):
        isolate()
    sizes = catalogue.Sizes(apps, objects, pods, idle, samples, pods_per_app, timeout)
    run = Run(RunConfig(binaries, sizes, crd_files, peer.absolute() if peer else None), out)
    named = clusters.Cluster("a cluster named by --kubeconfig", kubeconfig.absolute(), False) if kubeconfig else None

    async def work() -> None:
        async with clusters.kind_cluster(binaries, crd_files) if kind else nullcontext(named) as shared:
            await run.execute(plans, shared)

    finished = anyio.run(until_interrupted, work, backend_options={"use_uvloop": True})
    print(report.table(run.results, run.machine), end="")
    if not finished:
        raise typer.Exit(130)
    if any(each.ending is not Ending.FINISHED and each.side not in catalogue.PEERS for each in run.results.outcomes):
        raise LoadTestError("not every scenario finished: the table says why")


def _check_choices(
    plans: list[catalogue.Plan], *, kind: bool, named: bool, with_peer: bool, own_crds: bool, timeout: float
) -> None:
    has_faults = any(plan.setup == "faults" for plan in plans)
    problems = {
        "the load test needs Linux's /proc/PID/task/PID/children": not Path("/proc/thread-self/children").exists(),
        "choose one of --kind and --kubeconfig": kind and named,
        "--timeout must be more than 0": timeout <= 0,
        "the fault scenarios run on the sandbox only": has_faults and (kind or named),
        "--crds does not go with --kubeconfig: nothing is installed in that cluster": named and own_crds,
        "--peer needs Argo CD's own CRDs: pass its folder manifests/crds as --crds": (
            with_peer and not (own_crds or named)
        ),
    }
    for problem, applies in problems.items():
        if applies:
            raise LoadTestError(problem)


def _confirm(kubeconfig: Path | None, *, exposed: bool, yes: bool) -> None:
    from reconciler.kube.config import load_connection

    warnings = [_PEER_IS_EXPOSED] if exposed else []
    if kubeconfig:
        server = load_connection(kubeconfig).server
        warnings.append(f"This puts heavy load on {server}. It makes namespaces named loadtest-*, and deletes them.")
    for warning in warnings:
        print(warning, file=sys.stderr)
    if warnings and not yes:
        print("Go on? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise LoadTestError("not confirmed, so nothing was done. Pass --yes to confirm in a script")


def _make_folder(out: Path | None) -> None:
    try:
        if out:
            out.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise LoadTestError(f"cannot write to {out}: {error.strerror}") from None

import sys
from typing import Annotated

import typer

from reconciler.cli.flags import duration as parse_duration
from reconciler.cli.sandbox import BinDir
from reconciler.model.errors import LockstepError


def soak(
    duration: Annotated[float, typer.Option(parser=parse_duration, metavar="DURATION", help="Of the faults.")] = 1800,
    apps: Annotated[int, typer.Option(min=1)] = 200,
    interval: Annotated[float, typer.Option(min=0.05, help="Seconds between two commits, and between two drifts.")] = 2,
    replicas: Annotated[int, typer.Option(min=2, max=6, help="All but one get killed.")] = 2,
    seed: Annotated[int, typer.Option(help="Chooses the changes and the faults.")] = 1,
    bin_dir: BinDir = None,
) -> None:
    """Run a fleet on the sandbox under constant change and outages, and check that nothing goes wrong."""
    import anyio

    from reconciler.cli.interrupts import until_interrupted
    from reconciler.cli.logs import configure_logs
    from reconciler.loadtest.soak import run
    from reconciler.sandbox.binaries import ensure_binaries

    async def work() -> None:
        plan = run.Plan(apps, duration, replicas, seed, interval)
        report = await run.soak(await ensure_binaries(bin_dir), plan, lambda line: print(line, file=sys.stderr))
        print(report.text())
        if not report.passed:
            raise LockstepError("the soak found faults, or was too short to check for them")

    configure_logs("warning")
    if not anyio.run(until_interrupted, work):
        raise typer.Exit(130)

import os
import signal
import sys
from functools import partial
from typing import Annotated

import typer

from reconciler.cli.sandbox import BinDir


def demo(
    once: Annotated[bool, typer.Option("--once", help="Exit after the tour: with 0 only if all of it worked.")] = False,
    bin_dir: BinDir = None,
) -> None:
    """Deploy sample apps to a local sandbox, and show a rollout, a healed drift and a held prune."""
    import anyio

    from reconciler.cli.interrupts import until_interrupted
    from reconciler.sandbox.demo.run import run_demo

    status = 0
    try:
        if not anyio.run(until_interrupted, partial(run_demo, bin_dir, once=once)) and once:
            status = 128 + signal.SIGINT
    except* BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
        status = 128 + signal.SIGPIPE
    raise typer.Exit(status)

"""python -m tests.simulation --seeds 100000, or --replay SEED"""

import argparse
import json
import os
import sys
import time
from collections import Counter
from multiprocessing import Pool

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from tests.simulation.world import simulate

_MOST_SHOWN = 20


def _arguments():
    parser = argparse.ArgumentParser(
        "python -m tests.simulation", description="Runs the controller against a model cluster, under seeded faults."
    )
    parser.add_argument("--seeds", type=int, default=1000, help="how many to run (default: %(default)s)")
    parser.add_argument("--first", type=int, default=0, help="the seed to start at")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes (default: one per core)")
    parser.add_argument("--fail-fast", action="store_true", help="stop at the first violation")
    parser.add_argument("--replay", type=int, metavar="SEED", help="run one seed, and print all that happens")
    arguments = parser.parse_args()
    if arguments.seeds < 1 or arguments.jobs < 1:
        parser.error("--seeds and --jobs must be at least 1")
    return arguments


def _replay(seed):
    outcome = simulate(seed, tracing=True)
    print("\n".join(outcome.trace))
    print(f"seed {seed}: {outcome.violation or 'every oracle held'}")
    return bool(outcome.violation)


def _run(seeds, jobs, fail_fast):
    began, seen, failed = time.monotonic(), Counter(), []
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Pool(jobs) as pool, Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        outcomes = pool.imap(simulate, seeds, chunksize=10)
        for outcome in progress.track(outcomes, len(seeds), description="seeds"):
            seen.update(outcome.seen, seed=1)
            if outcome.violation:
                failed.append(outcome.seed)
                if len(failed) <= _MOST_SHOWN:
                    print(f"seed {outcome.seed}: {outcome.violation}", flush=True)
                if fail_fast:
                    break
    print(f"seen: {json.dumps(seen, sort_keys=True)}")
    print(f"{seen['seed']} seeds in {time.monotonic() - began:.0f} s, {len(failed)} failed")
    if failed:
        print(f"To see what happened: python -m tests.simulation --replay {failed[0]}")
    return bool(failed)


def main():
    arguments = _arguments()
    if os.environ.get("PYTHONHASHSEED") != "0":  # the controller iterates over sets
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    if arguments.replay is not None:
        return _replay(arguments.replay)
    return _run(range(arguments.first, arguments.first + arguments.seeds), arguments.jobs, arguments.fail_fast)


if __name__ == "__main__":
    sys.exit(main())

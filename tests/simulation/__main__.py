"""python -m tests.simulation --seeds 100000, or --replay SEED"""

import argparse
import gc
import json
import os
import sys
import time
from collections import Counter
from contextlib import contextmanager
from functools import partial
from multiprocessing import Pool

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from tests.simulation.process import CHECK_NAMES, take_out
from tests.simulation.scenarios import SCENARIOS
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
    parser.add_argument("--scenario", choices=SCENARIOS, help="run only this one (default: each seed picks its own)")
    parser.add_argument("--without", choices=CHECK_NAMES, help="take this check of deletions out, to see seeds fail")
    arguments = parser.parse_args()
    if arguments.seeds < 1 or arguments.jobs < 1:
        parser.error("--seeds and --jobs must be at least 1")
    return arguments


def _replay(run, seed):
    outcome = run(seed, tracing=True)
    print("\n".join(outcome.trace))
    print(f"seed {seed}: {outcome.violation or 'every oracle held'}")
    return bool(outcome.violation)


def _prepare(without):
    if without:
        take_out(without)
    gc.freeze()
    gc.set_threshold(50_000)


@contextmanager
def _mapper(jobs, without):
    if jobs == 1:
        yield map
    else:
        with Pool(jobs, _prepare, [without]) as pool:
            yield partial(pool.imap, chunksize=10)


def _run(run, arguments):
    seeds = range(arguments.first, arguments.first + arguments.seeds)
    began, cpu, seen, failed = time.monotonic(), 0, Counter(), []
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console = Console(stderr=True)
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    with _mapper(arguments.jobs, arguments.without) as each, bar as progress:
        for outcome in progress.track(each(run, seeds), len(seeds), description="seeds"):
            seen.update(outcome.seen, seed=1)
            cpu += outcome.cpu
            if outcome.violation:
                failed.append(outcome)
                if len(failed) <= _MOST_SHOWN:
                    print(f"seed {outcome.seed} ({outcome.scenario}): {outcome.violation}", flush=True)
                if arguments.fail_fast:
                    break
    print(f"seen: {json.dumps(+seen, sort_keys=True)}")
    took = f"{time.monotonic() - began:.0f} s ({1000 * cpu / seen['seed']:.0f} ms of CPU each)"
    print(f"{seen['seed']} seeds in {took}, {len(failed)} failed")
    if failed:
        print(f"by oracle: {json.dumps(Counter(each.violation.partition(':')[0] for each in failed), sort_keys=True)}")
        flags = "".join(f" --{name} {value}" for name in ("scenario", "without") if (value := getattr(arguments, name)))
        print(f"To see what happened: python -m tests.simulation --replay {failed[0].seed}{flags}")
    return bool(failed)


def main():
    arguments = _arguments()
    if os.environ.get("PYTHONHASHSEED") != "0":  # the controller iterates over sets
        os.execve(sys.executable, sys.orig_argv, os.environ | {"PYTHONHASHSEED": "0"})
    _prepare(arguments.without)
    run = partial(simulate, scenario=arguments.scenario)
    return _run(run, arguments) if arguments.replay is None else _replay(run, arguments.replay)


if __name__ == "__main__":
    sys.exit(main())

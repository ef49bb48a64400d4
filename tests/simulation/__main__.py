"""PYTHONPATH=tests python -m simulation --seeds 0:1000"""

import gc
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import click

from .running import simulate

_SHOWN = 20


def _seeds(context, parameter, text):
    first, colon, end = text.partition(":")
    try:
        seeds = range(int(first), int(end) if colon else int(first) + 1)
    except ValueError:
        seeds = None
    if not seeds or seeds.start < 0:
        raise click.BadParameter("give one seed, or A:B for those from A up to but not including B")
    return seeds


@click.command()
@click.option("--seeds", required=True, callback=_seeds, metavar="A[:B]", help="One seed, or from A up to B.")
@click.option("--jobs", default=1, type=click.IntRange(1), help="How many processes run them.")
@click.option("--trace", is_flag=True, help="Print every task, turn and fault.")
def main(seeds, jobs, trace):
    """Runs flows under faults, and exits with 1 if a checker fails."""
    began = time.perf_counter()
    gc.freeze()  # or each collection would go through all that was imported
    if trace or jobs == 1:
        failures = _report(simulate(seed, print if trace else None) for seed in seeds)
    else:
        with ProcessPoolExecutor(jobs) as pool:
            failures = _report(pool.map(simulate, seeds, chunksize=50))
    print(f"seconds: {time.perf_counter() - began:,.1f}")
    sys.exit(1 if failures else 0)


def _report(outcomes):
    workloads, faults, failures, turns = Counter(), Counter(), Counter(), Counter()
    for outcome in outcomes:
        workloads[outcome.workload] += 1
        faults += outcome.faults
        turns.update({"committed": outcome.commits, "not committed": outcome.turns - outcome.commits})
        if outcome.checker:
            failures[outcome.checker] += 1
            details = outcome.details if failures.total() <= _SHOWN else outcome.details[:100].partition("\n")[0]
            print(f"seed {outcome.seed} ({outcome.workload}) fails '{outcome.checker}': {details}", flush=True)
    for title, counts in {"seeds": workloads, "faults": faults, "turns": turns, "failures": failures}.items():
        print(f"{title}: {counts.total():,}")
        for name, number in sorted(counts.items()):
            print(f"  {name:<24}{number:>12,}")
    return failures


if __name__ == "__main__":
    main()

"""python -m benchmarks [WORKLOAD...]"""

from collections import defaultdict
from contextlib import ExitStack
from statistics import median

import click

from .rig import SERVERS, Pair, server_of
from .workloads import WORKLOADS, Workload

Samples = dict[str, dict[str, list[float]]]  # by figure and side


@click.command()
@click.argument("workloads", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--server", "servers", type=click.Choice(list(SERVERS)), multiple=True, help="By default, both.")
@click.option("--repeats", type=click.IntRange(1), default=5, show_default=True)
@click.option("--scale", type=click.FloatRange(0, 1, min_open=True), default=1.0, help="Shrinks every workload.")
def main(workloads: tuple[str, ...], servers: tuple[str, ...], repeats: int, scale: float) -> None:
    """Runs flowpost and its baselines in turn, and prints medians, ranges and ratios."""
    for server in servers or SERVERS:
        for name in workloads or WORKLOADS:
            print(f"\n{WORKLOADS[name].title} ({name}, {server} server)", flush=True)
            report(WORKLOADS[name], measure(WORKLOADS[name], server, repeats, scale))


def measure(workload: Workload, kind: str, repeats: int, scale: float) -> Samples:
    samples: Samples = defaultdict(lambda: defaultdict(list))
    with server_of(kind) as server, ExitStack() as running:
        pairs: list[Pair] = []
        for _ in range(repeats):
            if workload.cold or not pairs:
                running.close()
                pairs = [
                    running.enter_context(Pair(server, None if side.by_hand else "benchmarks.flows", side.traced))
                    for side in workload.sides
                ]
                for side, pair in zip(workload.sides, pairs, strict=True):
                    pair.run(side.driver, scale * (0.001 if workload.cold else 0.1))  # to warm up
            for side, pair in zip(workload.sides, pairs, strict=True):
                for figure, value in pair.run(side.driver, scale).items():
                    samples[figure][side.name].append(value)
    return samples


def report(workload: Workload, samples: Samples) -> None:
    for index, (figure, values) in enumerate(samples.items()):
        for side in workload.sides:
            if found := values.get(side.name):
                spread = f"({number(min(found))} to {number(max(found))})"
                line = f"  {side.name:<24}{number(median(found)):>8} {figure:<12}{spread:<22}"
                if side is not workload.sides[0]:
                    first = median(values[workload.sides[0].name])
                    ratio = median(found) / first if first else float("inf")
                    line += f"{number(ratio):>6}x" + (verdict(ratio, side.target) if side.target and not index else "")
                print(line.rstrip(), flush=True)


def verdict(ratio: float, target: str) -> str:
    sign, bound = target.split()
    met = ratio >= float(bound) if sign == ">=" else ratio <= float(bound)
    return f"   target {target}: {'met' if met else 'MISSED'}"


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


if __name__ == "__main__":
    main()

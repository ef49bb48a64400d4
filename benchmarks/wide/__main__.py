"""python -m benchmarks.wide [CASE...]"""

from functools import partial
from statistics import median

import click

from ..__main__ import number
from ..rig import SERVERS, Pair, server_of
from .cases import CASES, FLOWS, drive

VALUE_BYTES = (100, 100_000)


@click.command()
@click.argument("cases", nargs=-1, type=click.Choice(list(CASES)))
@click.option("--server", "kind", type=click.Choice(list(SERVERS)), default="tuned", show_default=True)
@click.option("--repeats", type=click.IntRange(1), default=3, show_default=True)
@click.option("--scale", type=click.FloatRange(0, 1, min_open=True), default=1.0, help="Shrinks every case.")
def main(cases: tuple[str, ...], kind: str, repeats: int, scale: float) -> None:
    """Prints a Markdown table of median milliseconds."""
    print("| Case | n | 100 B | 10n | n | 100 KB | 10n |\n| --- |" + " ---: |" * 6)
    for name in cases or CASES:
        with server_of(kind) as server, Pair(server, FLOWS) as pair:
            pair.run(partial(drive, name, 1, VALUE_BYTES[0]), scale)  # to warm up

            def cell(count: int, size: int, name: str = name) -> str:
                run = partial(drive, name, max(round(count * scale), 1), size)
                return number(1000 * median(pair.run(run, scale) for _ in range(repeats)))

            sizes = zip(CASES[name].counts, VALUE_BYTES, strict=False)
            cells = [text for n, size in sizes for text in (f"{n:,}", cell(n, size), cell(10 * n, size))]
            cells = cells or ["", cell(1, VALUE_BYTES[0])]
        print("|", " | ".join([CASES[name].title, *cells, *[""] * (6 - len(cells))]), "|", flush=True)


if __name__ == "__main__":
    main()

"""`flowpost describe`."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from .base import json_option, one_line_errors, sources_argument
from .text import as_json, plain, shell_line

if TYPE_CHECKING:
    from .description import Description


@click.command()
@sources_argument
@click.option("--flow", "names", multiple=True, metavar="NAME", help="Only this flow. May be repeated.")
@click.option("--task-queue", default="flowpost", show_default=True, help="For the start commands.")
@click.option("--mermaid", is_flag=True, help="Print only the diagram.")
@json_option
@one_line_errors()
def describe(
    sources: tuple[str, ...], names: tuple[str, ...], task_queue: str, mermaid: bool, for_scripts: bool
) -> None:
    """Show flows' schemas, Temporal CLI commands and diagrams."""
    from dataclasses import asdict

    from ...model.errors import UsageError
    from ...runtime.runner import hosted
    from ..sources import flows_in, load
    from . import description
    from .diagram import diagram

    if mermaid and for_scripts:
        raise click.UsageError("Give --mermaid or --json, which includes the diagram.")
    with os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8") as output:
        # Whatever the users' modules print, now or at exit, must stay out of the result.
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
        found = hosted(flows_in(load(sources)))
        if missing := [name for name in names if name not in found]:
            raise UsageError(f"There is no flow {missing[0]!r} there, only {', '.join(found)}")
        flows = [found[name] for name in names or found]
        described = (description.describe(flow, task_queue) for flow in flows)
        if mermaid:
            text = diagram(flows)
        elif for_scripts:
            text = json.dumps(list(map(asdict, described)), indent=2)
        else:
            text = "\n\n".join("\n".join(_lines(each)) for each in described)
        click.echo(text, output)


def _lines(flow: Description) -> Iterator[str]:
    yield click.style(plain(f"{flow.flow}: {flow.doc}" if flow.doc else flow.flow), bold=True)
    for entry in flow.entries:
        yield "\n" + click.style(plain(f"{entry.kind} {entry.name}"), fg="cyan")
        for label, schema in (("takes", entry.input_schema), ("gives", entry.output_schema)):
            if schema is not None:
                yield f"  {label} {as_json(schema)}"
        if not entry.example_is_valid:
            yield "  The type refuses this example, so edit it. Field(examples=[...]) gives a better one."
        for command in filter(None, (entry.setup, entry.command)):
            yield "  " + shell_line(["temporal", *command])
    yield f"\n```mermaid\n{flow.diagram}\n```"

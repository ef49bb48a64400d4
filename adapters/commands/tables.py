"""What a flow holds, as tables."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta

import click
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from ...model.views import DeadLetter, Inspection, LaneView, StepView
from .text import as_json, counted, plain

_VALUE_LENGTH = 300
_UNWRAPPED = 10_000


def table(title: str, headings: Sequence[str], rows: Iterable[Sequence[object]], total: int = 0) -> None:
    """Prints nothing if there are no rows, and leaves out the columns that are empty."""
    cells = [["" if cell is None else plain(str(cell)) for cell in row] for row in rows]
    if not cells:
        return
    used = [index for index in range(len(headings)) if any(row[index] for row in cells)]
    # An id is there to be copied, so it stays on one line.
    columns = [Column(headings[index], overflow="fold", no_wrap=headings[index] == "Id") for index in used]
    grid = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in cells:
        grid.add_row(*(Text(row[index]) for index in used))
    if title:
        click.secho(f"\n{title}" + (f" ({len(cells):,} of {total:,})" if total > len(cells) else ""), bold=True)
    Console(width=None if sys.stdout.isatty() else _UNWRAPPED).print(grid)


def brief(value: object) -> str:
    text = as_json(value)
    return text if len(text) <= _VALUE_LENGTH else text[:_VALUE_LENGTH] + "… (--json has it all)"


def inspection(view: Inspection) -> None:
    click.secho(plain(f"{view.type} {view.id}: {view.status}"), bold=True)
    facts = {
        "Running": view.call_running,
        "Calls queued": view.calls_queued,
        "Awaiting admission": view.awaiting_admission,
        "Awaiting the commit of": view.transaction,
        "Reruns after conflicts": view.reruns,
        "Stored notifications": view.notifications_stored,
        "Parent": view.parent,
        "Courier": view.courier,
        "State": f"{counted(view.state_bytes, 'byte')}, run {view.runs}",
    }
    for label, fact in facts.items():
        if fact:
            click.echo(plain(f"{label}: {fact}"))
    table("Steps", ["Step", "State", "Since", "Waits for", "Holds", "Retries"], map(_step, view.steps), view.step_count)
    table("Channels", ["Channel", "Pending"], view.channels.items())
    table("Attributes", ["Attribute", "Value"], ((name, brief(value)) for name, value in view.attributes.items()))
    table("Entities", ["Entity", "Value"], ((name, brief(value)) for name, value in view.entities.items()))
    lanes = ((lane.to, lane.pending, lane.next, _retries(lane)) for lane in view.outbox)
    table("Outbox", ["To", "Pending", "Next", "Retries"], lanes)
    table("Subscriptions", ["Event", "Subscriber"], ((each.event, each.subscriber) for each in view.subscriptions))
    dead_letters("Dead letters", view.dead_letters, view.dead_letter_count)


def dead_letters(title: str, letters: Sequence[DeadLetter], total: int = 0) -> None:
    rows = ((each.id, each.name, each.to, _relative(each.at), brief(each.value), each.reason) for each in letters)
    table(title, ["Id", "For", "To", "When", "Value", "Reason"], rows, total)


def _step(step: StepView) -> Sequence[object]:
    name = step.step if step.key is None else f"{step.step}[{step.key}]"
    waits_for = step.waits_for + (f" ({', '.join(step.flows)})" if step.flows else "")
    return name, step.state, _relative(step.since), waits_for, step.holds or None, _retries(step)


def _retries(work: StepView | LaneView) -> str:
    if not work.error:
        return ""
    due = f" {_relative(work.retry_at)}" if work.retry_at else ""
    return f"attempt {work.attempt}{due}, after {work.error}"


def _relative(moment: str) -> str:
    seconds = round((datetime.fromisoformat(moment) - datetime.now(UTC)).total_seconds())
    length = timedelta(seconds=abs(seconds))
    return f"in {length}" if seconds > 0 else f"{length} ago"

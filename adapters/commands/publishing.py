"""`flowpost publish`."""

from __future__ import annotations

import json
import sys
from typing import TYPE_CHECKING, BinaryIO

import click

from .base import Connected, json_option, with_flow
from .text import counted, plain

if TYPE_CHECKING:
    from ...runtime.references import FlowReference
    from .lines import Lines

_AGAIN = "To publish the same content again, give --again a new label."
_RESUME = "Run the same command again to send the rest: nothing is published twice."


@click.command(cls=Connected)
@click.argument("id")
@click.argument("channel")
@click.argument("file", type=click.File("rb"), default="-")
@click.option("--again", default="", metavar="LABEL", help="Publish the same content once more for each new label.")
@click.option("--no-check", is_flag=True, help="Needs no worker. A value of the wrong type becomes a dead letter.")
@json_option
def publish(id: str, channel: str, file: BinaryIO, again: str, no_check: bool, for_scripts: bool) -> None:
    """Publish each line of a JSON Lines file to a channel.

    Without FILE it reads standard input. For a ChannelMap, CHANNEL is NAME/KEY.

    Every line is checked before any is sent. Run again with the same content within a day, it sends only what
    the flow doesn't have yet.
    """
    from ...model.errors import CallTimeout, FlowFull
    from .lines import read_lines

    if file.isatty():
        if not no_check:  # before anything is typed, and for `publish ID FILE`, which would seem to hang
            with_flow(id, lambda flow: flow.check_raw(channel, []))
        click.echo("Type one JSON value a line, then Ctrl-D.", err=True)
    lines = read_lines(file.read())
    total, key = len(lines.values), f"{lines.digest}/{again}"

    async def send(flow: FlowReference) -> int | None:
        had = None if no_check else await flow.count_published(channel, key)
        if total and had == total:  # the flow may have closed since
            return had
        if not no_check:
            await _check(flow, channel, lines)
        with click.progressbar(length=total, show_pos=True, file=sys.stderr, hidden=not sys.stderr.isatty()) as bar:
            try:
                await flow.publish_raw(channel, lines.values, key, lambda sent: bar.update(sent - bar.pos))
            except (CallTimeout, FlowFull) as error:
                raise type(error)(f"{error} {_RESUME}") from None
        return had

    try:
        had = with_flow(id, send)
    except KeyboardInterrupt:
        raise click.ClickException(f"Interrupted. {_RESUME}") from None
    if for_scripts:
        click.echo(json.dumps({"messages": total, "already_published": had}))
    else:
        click.echo(plain(_summary(total, had, f"{channel} of {id}")))


async def _check(flow: FlowReference, channel: str, lines: Lines) -> None:
    from ...model.errors import InvalidValue

    if faults := await flow.check_raw(channel, lines.values):
        first, *others = sorted(faults)
        more = ", ".join(str(lines.numbers[index]) for index in others[:10]) + (", …" if others[10:] else "")
        also = f" Also wrong: line {more}." if more else ""
        raise InvalidValue(f"Line {lines.numbers[first]}: {faults[first].message}.{also} Nothing was sent.")


def _summary(total: int, had: int | None, where: str) -> str:
    if not total:
        return "Published nothing: the input is empty."
    if had is None:
        return f"Sent {counted(total, 'message')} to {where}. The flow skips any that it has already. {_AGAIN}"
    if had == total:
        return f"Published nothing: {where} has had this content already. {_AGAIN}"
    resumed = f" An earlier run published the first {had:,}." if had else ""
    return f"Published {counted(total - had, 'message')} to {where}.{resumed}"

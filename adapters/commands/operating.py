"""The commands that look into one flow: `inspect`, `messages`, `dead-letters` and `watch`."""

from __future__ import annotations

import json
import re
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from .base import Connected, json_option, require, with_flow
from .text import as_json, plain

if TYPE_CHECKING:
    from ...model.views import DeadLetter, Inspection
    from ...runtime.references import FlowReference

_AT_ONCE = 100
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


@click.command(cls=Connected)
@click.argument("id")
@json_option
def inspect(id: str, for_scripts: bool) -> None:
    """Show what a flow holds and waits for."""
    from .masking import Masks

    async def read(flow: FlowReference) -> Inspection:
        return (await Masks.of(flow)).inspection(await flow.inspect())

    _require_tables(for_scripts)
    view = with_flow(id, read)
    if for_scripts:
        _print_json(view)
    else:
        from . import tables

        tables.inspection(view)


@click.command(cls=Connected)
@click.argument("id")
@click.argument("channel")
@click.option("--delete", multiple=True, metavar="MESSAGE_ID", help="Delete this message. May be repeated.")
@click.option("--limit", type=click.IntRange(1), metavar="N", help="List only the first N.")
@json_option
def messages(id: str, channel: str, delete: tuple[str, ...], limit: int | None, for_scripts: bool) -> None:
    """List or delete a channel's pending messages.

    For a ChannelMap, CHANNEL is NAME/KEY.
    """
    from .masking import Masks

    async def read(flow: FlowReference) -> list[dict[str, Any]]:
        masks, found = await Masks.of(flow), []
        async for message in flow.raw_messages(channel):
            value = masks.received(channel, json.loads(bytes(message.value)), message.secrets)
            found.append({"id": message.id, "value": value})
            if len(found) == limit:
                break
        return found

    if delete:
        return with_flow(id, lambda flow: _each("deleted", partial(flow.delete_raw, channel), delete, for_scripts))
    _require_tables(for_scripts)
    found = with_flow(id, read)
    if for_scripts:
        return _print_json(found)
    from . import tables

    tables.table("", ["Id", "Value"], ((each["id"], tables.brief(each["value"])) for each in found))
    return None if found else click.echo("No messages are pending.")


@click.command("dead-letters", cls=Connected)
@click.argument("id")
@click.option("--redrive", multiple=True, metavar="LETTER_ID", help="Send this one again. May be repeated.")
@click.option("--redrive-all", is_flag=True, help="Send them all again.")
@click.option("--discard", multiple=True, metavar="LETTER_ID", help="Drop this one for good. May be repeated.")
@click.option("--discard-all", is_flag=True, help="Drop them all for good.")
@json_option
def dead_letters(
    id: str, redrive: tuple[str, ...], redrive_all: bool, discard: tuple[str, ...], discard_all: bool, for_scripts: bool
) -> None:
    """List, redrive or discard a flow's dead letters."""
    from .masking import Masks

    async def read(flow: FlowReference) -> list[DeadLetter]:
        return list(map((await Masks.of(flow)).dead_letter, await flow.dead_letters()))

    async def change(flow: FlowReference) -> None:
        ids = redrive or discard or [letter.id for letter in await flow.dead_letters()]
        done, action = ("redriven", flow.redrive) if redrive or redrive_all else ("discarded", flow.discard)
        await _each(done, action, ids, for_scripts)

    actions = sum(map(bool, (redrive, redrive_all, discard, discard_all)))
    if actions > 1:
        raise click.UsageError("Give only one of --redrive, --redrive-all, --discard and --discard-all.")
    if actions:
        return with_flow(id, change)
    _require_tables(for_scripts)
    letters = with_flow(id, read)
    if for_scripts:
        return _print_json(letters)
    from . import tables

    return tables.dead_letters("", letters) if letters else click.echo("There are no dead letters.")


def _moment(context: click.Context, option: click.Parameter, text: str | None) -> datetime | None:
    if text is None:
        return None
    with suppress(ValueError, OverflowError):
        if ago := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", text):
            return datetime.now(UTC) - timedelta(**{_UNITS[ago[2]]: float(ago[1])})
        if (moment := datetime.fromisoformat(text)).tzinfo:
            return moment
    raise click.BadParameter("give an age such as 90s, 10m, 2h or 1d, or a time with its zone: 2030-01-31T09:00Z")


@click.command(cls=Connected)
@click.argument("id")
@click.argument("types", nargs=-1, metavar="[TYPE]...")
@click.option("--since", callback=_moment, metavar="AGE_OR_TIME", help="First show the history from then, as in 10m.")
@json_option
def watch(id: str, types: tuple[str, ...], since: datetime | None, for_scripts: bool) -> None:
    """Print a flow's notifications until it closes.

    Each TYPE is an event's class name or a Stream's name. The default is all of them.
    """
    from .masking import Masks

    async def follow(flow: FlowReference) -> None:
        masks = await Masks.of(flow)
        async with flow.watch(*types, since=since) as notifications:
            click.echo(plain(f"Watching {id}. Ctrl-C stops."), err=True)
            async for each in notifications:
                value, at = masks.sent(each.value, each.message.secrets), each.published_at
                if for_scripts:
                    _print_json(
                        {"id": each.id, "type": each.name, "at": at, "retained": each.retained, "value": value},
                        indent=None,
                    )
                else:
                    click.echo(f"{at.astimezone():%Y-%m-%d %H:%M:%S}  {plain(each.name)}  {as_json(value)}")
        click.echo("The flow has closed.", err=True)

    with suppress(KeyboardInterrupt):
        with_flow(id, follow)


async def _each(done: str, action: Callable[[str], Awaitable[None]], ids: Sequence[str], for_scripts: bool) -> None:
    """In order, and in batches. It stops after a batch that has an error, and says all that was done."""
    import asyncio

    async def one(id: str) -> None:
        await action(id)
        finished.append(id)
        if not for_scripts:
            click.echo(plain(f"{done.capitalize()} {id}"))

    finished: list[str] = []
    try:
        for start in range(0, len(ids), _AT_ONCE):
            for error in await asyncio.gather(*map(one, ids[start : start + _AT_ONCE]), return_exceptions=True):
                if error:
                    raise error
    finally:
        if for_scripts:
            _print_json({done: finished})


def _require_tables(for_scripts: bool) -> None:
    if not for_scripts:
        require("rich", "Printing tables", ", or use --json")


def _print_json(value: object, indent: int | None = 2) -> None:
    import msgspec

    click.echo(json.dumps(msgspec.to_builtins(value), indent=indent))

"""Attributes and map entries: who changed them when, and who may change them now.

A name that ends in "/" stands for a whole map: as a read, its set of keys; as a lock, every entry.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable

from msgspec import Raw

from ..model.effects import Result
from ..model.records import weight
from .queues import is_map
from .state import Flight, State

_REMEMBERED = 5_000


def write(s: State, cell: str, value: Raw | None, flight: str = "") -> None:
    old = s.cells.get(cell)
    s.stored_bytes += size(cell, value) - size(cell, old)
    if value is None:
        s.cells.pop(cell, None)
    else:
        s.cells[cell] = value.copy()  # else it would keep the whole report in memory
    s.clock += 1
    s.changed[cell] = (s.clock, flight)
    if (old is None) != (value is None) and "/" in cell:
        keys = cell[: cell.index("/") + 1]
        # A flight may ignore its own changes, but not one that they hide.
        earlier = s.changed.get(keys)
        own = flight in s.flights and (not earlier or earlier[1] == flight or earlier[0] <= s.flights[flight].clock)
        s.changed[keys] = (s.clock, flight if own else "")


def size(cell: str, value: Raw | None) -> int:
    return 0 if value is None else weight(cell) + len(value) + 4


def growth(s: State, result: Result) -> int:
    new = sum(size(cell, value) for cell, value in result.writes.items())
    return new - sum(size(cell, s.cells.get(cell)) for cell in result.changed)


def conflicts(s: State, flight: Flight, result: Result, strict: bool) -> list[str]:
    """The cells that changed under a turn: those that it also wrote, or if `strict` any that it read."""
    lost = []
    written = set(result.changed)
    for cell in result.reads:
        if strict or cell in written:
            clock, writer = s.changed.get(cell, (s.forgotten, ""))
            if clock > flight.clock and writer != flight.id:
                lost.append(cell)
    return lost


def overlap(some: Iterable[str], others: Collection[str]) -> list[str]:
    if not others:
        return []
    names = others if isinstance(others, dict) else set(others)
    return [
        cell
        for cell in some
        if cell in names
        or cell[: cell.find("/") + 1] in names
        or (is_map(cell) and any(other.startswith(cell) for other in others))
    ]


def tidy(s: State) -> None:
    """Changes matter only to turns that are under way."""
    if not s.flights:
        s.changed.clear()
    elif len(s.changed) > _REMEMBERED:
        s.changed.clear()
        s.forgotten = s.clock

"""What a host of flows must offer. Temporal and the in-memory host both do.

A call raises `FlowNotFound` for an unknown id, and `Unavailable` when it may or may not have got through.
"""

from __future__ import annotations

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal, Protocol, runtime_checkable

from msgspec import Raw

from ..model.errors import Unavailable
from ..model.jobs import Carried
from ..model.records import Batch, Message, Options, Reply, Target


class Crowded(Unavailable):
    """A flow gets more updates at once than its host takes."""


@dataclass(frozen=True)
class Status:
    type: str
    uid: str
    state: Literal["open", "closed", "terminated"]
    full: bool = False  # its history has little room for more signals
    unattended: bool = False  # no worker is taking its tasks


@runtime_checkable
class Transport(Protocol):
    def now(self) -> float: ...

    async def start(self, target: Target, input: Raw, options: Options, *, reuse: bool) -> None:
        """Raises `FlowAlreadyStarted` if the id is open, or without `reuse` if it was ever used."""

    async def signal(self, id: str, batch: Batch) -> None:
        """Stores a batch. Raises `FlowClosed`."""

    async def update(self, id: str, batch: Batch) -> Reply:
        """Raises `FlowClosed` only if the flow certainly didn't get the batch. May raise `Crowded`."""

    async def query(self, id: str, name: str, argument: Raw) -> Raw: ...

    async def describe(self, id: str) -> Status: ...

    async def stop(self, id: str) -> None: ...

    async def result(self, id: str) -> Raw:
        """Waits for the close. Raises `FlowFailed`."""

    def follow(self, id: str, run: str) -> AsyncIterator[list[Message]]:
        """The notifications announced from the start of that run until the flow closes."""

    async def start_courier(self, id: str, carried: Carried) -> None:
        """Does nothing if it was started before."""

    async def put_page(self, owner: Target, page: str, content: Raw) -> None: ...

    async def get_page(self, page: str) -> Raw: ...

    async def drop_page(self, page: str) -> None: ...

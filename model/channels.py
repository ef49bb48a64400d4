"""Typed FIFO queues."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from typing_extensions import TypeForm

from .errors import DefinitionError, UsageError
from .fields import BoundField
from .policies import Headers, duration
from .values import check_name
from .waits import ChannelWait, Wait

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class ChannelMessage(Generic[T]):
    id: str
    value: T


class Takeable(BoundField):
    """The waits of a channel. On a ChannelMap they are for `each_key` steps, and mean that step's key."""

    def __init__(self, kind: Any, private: bool, name: str | None) -> None:
        super().__init__(kind, name)
        self.private = private

    @property
    def queue(self) -> str:
        return self.name

    def check_public(self) -> None:
        if self.private:
            raise UsageError(f"{self.label} is private: only the flow's own handlers publish to it")

    def for_one(self) -> Wait:
        return self._wait(1, 1)

    def for_n(self, n: int) -> Wait:
        return self._wait(n, n)

    def at_least(self, n: int) -> Wait:
        """Ready when n are queued. Takes all, up to one turn's input size."""
        return self._wait(n, None)

    def at_most(self, n: int) -> Wait:
        """Ready at once, even when the channel is empty."""
        return self._wait(0, n)

    def at_least_at_most(self, least: int, most: int) -> Wait:
        return self._wait(least, most)

    def for_batch(self, n: int, *, within: float | timedelta) -> Wait:
        """Ready when n are queued, or `within` after the oldest arrived. Takes up to n."""
        return self._wait(n, n, duration(within, "within="))

    def _wait(self, least: int, most: int | None, within: float | None = None) -> Wait:
        whole = type(least) is int and (most is None or type(most) is int)
        if not whole or least < 0 or (most is not None and most < max(least, 1)):
            raise DefinitionError(
                f"No wait can take at least {least!r} and at most {most!r} messages. "
                "Use whole numbers, with a maximum of 1 or more that isn't below the minimum."
            )
        return ChannelWait(self, least, most, within)


class Channel(Takeable, Generic[T]):
    """A durable queue of one flow. A `private` one takes messages only from the flow's own turns."""

    def __init__(self, kind: TypeForm[T], *, private: bool = False, name: str | None = None) -> None:
        super().__init__(kind, private, name)

    def publish(self, value: T, *, headers: Headers = ()) -> str:
        """Appends a message if this turn commits, and gives its id."""
        return self.turn.publish(self, value, headers)

    @property
    def results(self) -> list[T]:
        """The values that this step's wait consumed."""
        return [message.value for message in self.messages]

    @property
    def messages(self) -> list[ChannelMessage[T]]:
        return list(self.turn.consumed.get(self.queue, ()))

    @property
    def size(self) -> int:
        return self.turn.size(self.queue)

    def pending_messages(self) -> list[ChannelMessage[T]]:
        """The first page of the queue, which may be stale. The handler must name the channel in `load=`."""
        return [ChannelMessage(m.id, self.codec.decode(m.value, self.label)) for m in self.turn.pending(self)]

    def delete(self, id: str) -> None:
        """Removes a pending message. One that is gone is ignored, except in a transactional RPC."""
        self.turn.delete(self.queue, check_name(id, "A message id"))


class _KeyChannel(Channel[T]):
    # In a class body the map has no name yet, so the queue's name is worked out when it is needed.
    map: ChannelMap[T]
    key: str

    @property
    def queue(self) -> str:
        return self.map.queue + self.key


class ChannelMap(Takeable, Generic[T]):
    """An independent channel for each key."""

    def __init__(self, kind: TypeForm[T], *, private: bool = False, name: str | None = None) -> None:
        super().__init__(kind, private, name)

    @property
    def queue(self) -> str:
        return self.name + "/"

    def __getitem__(self, key: str) -> Channel[T]:
        channel: _KeyChannel[T] = object.__new__(_KeyChannel)
        channel.__dict__.update(self.__dict__, map=self, key=check_name(key, "A ChannelMap key"))
        return channel

    def keys(self) -> list[str]:
        """The keys that have messages pending."""
        return self.turn.queue_keys(self.queue)

    def __contains__(self, key: str) -> bool:
        return self[key].size > 0

    def __iter__(self) -> Any:
        return iter(self.keys())

    if not TYPE_CHECKING:  # mypy would otherwise accept every name

        def __getattr__(self, name):
            if name.startswith("_") or not hasattr(Channel, name):
                return object.__getattribute__(self, name)
            raise UsageError(f"{self.label} has a channel for each key. Choose one: self.{self.attribute}[key].{name}")

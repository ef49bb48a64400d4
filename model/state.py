"""A flow's attributes, the entities that its group shares, and its streams."""

from __future__ import annotations

from collections.abc import Callable, Iterator, MutableMapping
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar, overload

from msgspec import Raw
from typing_extensions import TypeForm

from .errors import DefinitionError, FlowpostError, UsageError
from .fields import BoundField, Field
from .turn import ABSENT, must_await
from .values import check_name

T = TypeVar("T")


@dataclass(frozen=True)
class Key:
    """One entry of an AttributeMap, for `locks=`."""

    map: Field
    key: str


class Defaulted(Field):
    def __init__(self, kind: Any, default: Any, name: str | None) -> None:
        super().__init__(kind, name)
        self.default: Raw | None = None
        try:
            self.default = self.codec.encode(None if default is ABSENT else default, "The default")
        except FlowpostError as error:
            if default is not ABSENT:
                raise DefinitionError(f"{type(self).__name__}({self.codec.name}): {error}") from None

    def unset(self) -> UsageError:
        return UsageError(f"{self.label} has no value yet. Assign it first, or declare it with default=.")


class Attribute(Defaulted, Generic[T]):
    """A durable value. Assigning it and changing it in place are both writes."""

    def __init__(self, kind: TypeForm[T], *, default: T = ABSENT, name: str | None = None) -> None:
        super().__init__(kind, default, name)

    @overload
    def __get__(self, flow: None, owner: type) -> Self: ...
    @overload
    def __get__(self, flow: object, owner: type | None = None) -> T: ...
    def __get__(self, flow: Any, owner: type | None = None) -> Any:
        if flow is None:
            return self
        value = flow._turn.read(self.name, self, self.default)
        if value is ABSENT:
            raise self.unset()
        return value

    def __set__(self, flow: Any, value: T) -> None:
        flow._turn.write(self.name, self, value)


class AttributeMap(BoundField, MutableMapping[str, T]):
    """A durable mapping. Turns that change different entries don't conflict."""

    __hash__ = object.__hash__

    def __init__(self, kind: TypeForm[T], *, name: str | None = None) -> None:
        super().__init__(kind, name)

    def key(self, key: str) -> Key:
        """Names one entry in `locks=`."""
        return Key(self, check_name(key, "An AttributeMap key"))

    def __getitem__(self, key: str) -> T:
        value: T = self.turn.read(self._cell(key), self, None)
        if value is ABSENT:
            raise KeyError(key)
        return value

    def __setitem__(self, key: str, value: T) -> None:
        self.turn.write(self._cell(key), self, value)

    def __delitem__(self, key: str) -> None:
        self[key]
        self.turn.write(self._cell(key), self, ABSENT)

    def __iter__(self) -> Iterator[str]:
        return iter(list(self.turn.map_keys(self.name)))

    def __len__(self) -> int:
        return len(self.turn.map_keys(self.name))

    def popitem(self) -> tuple[str, T]:
        """The last entry, as with a dict. The inherited one would list every key for each call."""
        for key in reversed(self.turn.map_keys(self.name)):
            return key, self.pop(key)
        raise KeyError(f"{self.label} is empty")

    def _cell(self, key: str) -> str:
        return f"{self.name}/{check_name(key, 'An AttributeMap key')}"


class Entity(Defaulted, BoundField, Generic[T]):
    """Data that a group of flows shares. It lives in the owner; each member declares it under one name."""

    def __init__(self, kind: TypeForm[T], *, default: T = ABSENT, name: str | None = None) -> None:
        super().__init__(kind, default, name)

    async def get(self) -> T:
        return self.decode(await self.turn.outside.read_entity(self.name))

    @must_await
    async def update(self, change: Callable[[T], T | None]) -> T:
        """Changes the value atomically and at once, whatever becomes of this turn, and gives the new one.

        `change` returns the new value or alters its argument. It is called again if another member got
        in between. A repeated attempt of this turn doesn't apply it twice.
        """

        def apply(stored: Raw | None) -> Raw:
            value = self.decode(stored)
            changed = change(value)
            return self.codec.encode(value if changed is None else changed, self.label)

        return self.decode(await self.turn.outside.change_entity(self.name, apply))

    @must_await
    async def set(self, value: T) -> None:
        raw = self.codec.encode(value, self.label)
        await self.turn.outside.change_entity(self.name, lambda _: raw)

    def decode(self, stored: Raw | None) -> T:
        raw = self.default if stored is None else stored
        if raw is None:
            raise self.unset()
        value: T = self.codec.decode(raw, self.label)
        return value


@dataclass(frozen=True, slots=True)
class StreamItem(Generic[T]):
    """Items with the same `turn` and a lower `attempt` came from an attempt that didn't commit."""

    value: T
    turn: str
    attempt: int


class Stream(BoundField, Generic[T]):
    """Live progress for watchers. Items are sent at once, kept nowhere, and may be lost."""

    def __init__(self, kind: TypeForm[T], *, name: str | None = None) -> None:
        super().__init__(kind, name)

    def write(self, value: T) -> None:
        self.turn.outside.write_stream(self, self.codec.encode(value, self.label))

"""The base of all that a flow declares as a class attribute."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

from .errors import UsageError
from .values import Codec

if TYPE_CHECKING:
    from .turn import Turn


class Field:
    """On the class it is a declaration. Read through `self`, it is bound to the running turn."""

    _turn: Turn | None = None

    def __init__(self, kind: Any, name: str | None) -> None:
        self.codec = Codec(kind)
        self.name = name or ""
        self.attribute = ""
        self.label = ""

    def __set_name__(self, owner: type, attribute: str) -> None:
        self.name = self.name or attribute
        self.attribute = attribute
        self.label = f"{owner.__name__}.{attribute}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__.strip('_')} {self.label}>"

    def bound(self, flow: Any) -> Self:
        if flow is None:
            return self
        copy = object.__new__(type(self))
        copy.__dict__.update(self.__dict__, _turn=flow._turn)
        return copy

    @property
    def turn(self) -> Turn:
        if self._turn is None:
            raise UsageError(
                f"{self.label} was used on the class. In a handler write self.{self.attribute}; "
                "from outside, go through a handle: client.flow(...)."
            )
        return self._turn


class BoundField(Field):
    def __get__(self, flow: object, owner: type | None = None) -> Self:
        return self.bound(flow)

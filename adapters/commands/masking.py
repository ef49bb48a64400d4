"""Hides secret fields in what the commands print."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from msgspec.structs import replace

from ...model.values import WHOLE, mask
from ...model.views import DeadLetter, Inspection
from ...runtime.references import FlowReference


class Masks:
    def __init__(self, fields: dict[str, list[str]]) -> None:
        self._fields = fields
        self._all = [field for each in fields.values() for field in each]

    @classmethod
    async def of(cls, flow: FlowReference) -> Self:
        return cls(await flow.secret_fields())

    def received(self, name: str, value: Any, own: Sequence[str] = ()) -> Any:
        """A name that the flow doesn't know may be a misspelling of any that it does."""
        return mask(value, [*own, *self._fields.get(name.partition("/")[0], self._all)])

    def sent(self, value: Any, own: Sequence[str]) -> Any:
        """What a flow sends knows its own type, so another type's being secret as a whole says nothing of it."""
        return mask(value, [*own, *(field for field in self._all if field != WHOLE)])

    def dead_letter(self, letter: DeadLetter) -> DeadLetter:
        if letter.to:
            return replace(letter, value=self.sent(letter.value, letter.secrets))
        return replace(letter, value=self.received(letter.name, letter.value, letter.secrets))

    def inspection(self, view: Inspection) -> Inspection:
        return replace(
            view,
            attributes={name: self.received(name, value) for name, value in view.attributes.items()},
            entities={name: self.received(name, value) for name, value in view.entities.items()},
            dead_letters=[self.dead_letter(letter) for letter in view.dead_letters],
        )

"""The classes that users derive from."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, ClassVar, Generic

from pydantic import BaseModel
from typing_extensions import TypeVar

from .definition import Definition
from .errors import UsageError
from .state import Attribute

if TYPE_CHECKING:
    from ..runtime.context import Context
    from .turn import Turn

In = TypeVar("In", default=Any)
Out = TypeVar("Out", default=Any)
Response = TypeVar("Response")


class Flow(Generic[In, Out]):
    """A durable flow. Each turn gets a new instance, so all its state lives in declared fields.

    `class Order(Flow, name="OldName")` keeps the stored name through a rename.
    """

    _definition: ClassVar[Definition]
    _turn: Turn
    context: Context

    def __init_subclass__(cls, name: str = "") -> None:
        super().__init_subclass__()
        # A class written in a function may be annotated with that function's local types.
        cls._definition = Definition(cls, name or cls.__name__, Flow, dict(sys._getframe(1).f_locals))

    if not TYPE_CHECKING:  # mypy would otherwise accept every assignment

        def __setattr__(self, name, value):
            declared = getattr(type(self), name, None)
            if not isinstance(declared, Attribute | property):
                fix = f"Declare it: {name} = Attribute({type(value).__name__})"
                if name in self._definition.attributes:
                    fix = f"It is a {type(declared).__name__}, which is changed through its own methods."
                raise UsageError(f"{self._turn.label} assigned self.{name}, which isn't an Attribute.\n{fix}")
            super().__setattr__(name, value)


class Request(BaseModel, Generic[Response]):
    """An event that has a response: `class GetStatus(Request[Status])`."""

    @classmethod
    def __flowpost_response__(cls) -> Any:
        for base in cls.__mro__:
            generic = getattr(base, "__pydantic_generic_metadata__", {})
            if generic.get("origin") is Request:
                return generic["args"][0]
        return Any


def definition_of(flow: object) -> Definition:
    if not (isinstance(flow, type) and issubclass(flow, Flow)) or flow is Flow:
        raise UsageError(f"Expected a class derived from Flow, not {flow!r}")
    return flow._definition

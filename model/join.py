"""Parallel branches whose results are collected."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic, TypeVar

from typing_extensions import TypeForm

from .decisions import Decision, go_to, go_to_many
from .errors import DefinitionError, Failure, UsageError
from .fields import BoundField
from .handlers import Step
from .policies import duration
from .waits import JoinWait, Wait

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class BranchFailure:
    index: int  # the branch's place in `fork`
    error: Failure


class Join(BoundField, Generic[T]):
    """Each `fork` is a round of its own. Branches still running when its wait ends are cancelled."""

    def __init__(self, kind: TypeForm[T], *, name: str | None = None) -> None:
        super().__init__(kind, name)

    def fork(self, *branches: Decision, then: Step[None] | Decision) -> Decision:
        """Starts the branches, and `then`, the step that waits for this Join."""
        collector = go_to_many(go_to(then) if isinstance(then, Step) else then).moves
        if len(collector) != 1:
            raise UsageError("then= takes one step, or one go_to(step, input)")
        return Decision(moves=go_to_many(*branches).moves + collector, join=self)

    def report(self, value: T) -> None:
        """Gives this branch's result. A branch that ends without one is reported as failed."""
        self.turn.report(self, value)

    def all(self, *, within: float | timedelta | None = None) -> Wait:
        return self._wait(None, within)

    def first(self, n: int = 1, *, within: float | timedelta | None = None) -> Wait:
        """Ready after n successes, or once n are out of reach."""
        if type(n) is not int or n < 1:
            raise DefinitionError(f"first() takes a whole number from 1 up, not {n!r}.")
        return self._wait(n, within)

    @property
    def results(self) -> list[T]:
        """The reported values, in the order of the branches."""
        return [each for each in self._collected() if not isinstance(each, BranchFailure)]

    @property
    def failures(self) -> list[BranchFailure]:
        return [each for each in self._collected() if isinstance(each, BranchFailure)]

    def _collected(self) -> list[Any]:
        return [message.value for message in self.turn.consumed.get(self.name, ())]

    def _wait(self, successes: int | None, within: float | timedelta | None) -> Wait:
        return JoinWait(self, successes, None if within is None else duration(within, "within="))

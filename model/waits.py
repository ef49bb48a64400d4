"""What a step can wait for."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Generic, NoReturn

from typing_extensions import TypeVar

from .errors import DefinitionError, Failure, FlowFailed
from .policies import duration

if TYPE_CHECKING:
    from .channels import Takeable
    from .flow import Flow
    from .join import Join

In = TypeVar("In")
Out = TypeVar("Out")


class Wait:
    """A condition. `a | b` is ready when either is, and `a & b` when both are."""

    def __or__(self, other: Wait) -> Wait:
        return Combination.of(False, self, other)

    def __and__(self, other: Wait) -> Wait:
        return Combination.of(True, self, other)

    def __bool__(self) -> NoReturn:
        raise DefinitionError("Combine waits with | and &, not with `or` and `and`.")

    def leaves(self) -> list[Wait]:
        return [self]


@dataclass(frozen=True, eq=False)
class Combination(Wait):
    every: bool
    parts: tuple[Wait, ...]

    @classmethod
    def of(cls, every: bool, *sides: Wait) -> Combination:
        parts: list[Wait] = []
        for side in sides:
            check_wait(side, "Each side of | and &")
            parts += side.parts if isinstance(side, Combination) and side.every == every else [side]
        return cls(every, tuple(parts))

    def leaves(self) -> list[Wait]:
        return [leaf for part in self.parts for leaf in part.leaves()]


@dataclass(frozen=True, eq=False)
class ChannelWait(Wait):
    channel: Takeable
    least: int
    most: int | None
    within: float | None = None


@dataclass(frozen=True, eq=False)
class JoinWait(Wait):
    join: Join[Any]
    successes: int | None
    within: float | None


class Timer(Wait):
    """Ready this long after the wait begins."""

    moment: float | None = None

    def __init__(
        self,
        *,
        weeks: float = 0,
        days: float = 0,
        hours: float = 0,
        minutes: float = 0,
        seconds: float = 0,
        milliseconds: float = 0,
        microseconds: float = 0,
    ) -> None:
        length = timedelta(days, seconds, microseconds, milliseconds, minutes, hours, weeks)
        self.seconds = duration(length, "Timer")

    @classmethod
    def at(cls, moment: datetime) -> Timer:
        """Ready at this moment, or at once if it has passed."""
        if moment.utcoffset() is None:
            raise DefinitionError("Timer.at needs a datetime with a time zone, such as datetime.now(UTC).")
        timer = cls()
        timer.moment = moment.timestamp()
        return timer


class SubFlow(Wait):
    """Starts another flow, and is ready when that closes. Read it with `context.sub_flow(FlowClass)`.

    The other flow is stopped if the step ends first.
    """

    def __init__(self, flow: type[Flow[In, Any]], input: In | None = None) -> None:
        self.flow: type[Flow[Any, Any]] = flow
        self.input: Any = input


@dataclass(frozen=True)
class SubFlowResult(Generic[Out]):
    flow_id: str
    failure: Failure | None
    _value: Out

    @property
    def result(self) -> Out:
        """Raises `FlowFailed` if the flow closed without one."""
        if self.failure:
            raise FlowFailed(f"{self.flow_id}: {self.failure}")
        return self._value


def check_wait(wait: object, what: str) -> None:
    if not isinstance(wait, Wait):
        raise DefinitionError(
            f"{what} must be a wait, such as channel.for_one() or Timer(seconds=5), not {type(wait).__name__}."
        )

"""What a step decides to do next."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, overload

from .effects import CloseReason
from .errors import UsageError
from .handlers import Step

if TYPE_CHECKING:
    from .channels import Takeable
    from .join import Join

In = TypeVar("In")


@dataclass(frozen=True, slots=True)
class Decision:
    """Made by `go_to`, `dead_end`, `graceful_complete` and their like; returned by a step."""

    moves: tuple[tuple[Step[Any], Any], ...] = ()
    closes: CloseReason | None = None
    value: Any = None
    graceful: bool = False
    if_empty: tuple[Takeable, ...] = ()
    join: Join[Any] | None = None  # the last move collects the others


@overload
def go_to(step: Step[None]) -> Decision: ...
@overload
def go_to(step: Step[In], input: In) -> Decision: ...
def go_to(step: Step[Any], input: Any = None) -> Decision:
    """Start a step once this turn is stored."""
    if not isinstance(step, Step):
        raise UsageError(f"go_to takes a method marked with @step, such as self.review, not {step!r}")
    return Decision(moves=((step, input),))


def go_to_many(*moves: Decision) -> Decision:
    """Start several steps, which run in parallel."""
    if not all(isinstance(move, Decision) and not move.closes and not move.join for move in moves):
        raise UsageError("Only go_to(...) decisions can be started together, each as an argument of its own")
    return Decision(moves=tuple(each for move in moves for each in move.moves))


def dead_end() -> Decision:
    """End this branch. The flow stays open."""
    return Decision()


def graceful_complete(result: Any = None) -> Decision:
    """End this branch, and close the flow once no step is left. The first such result stands."""
    return Decision(closes="completed", value=result, graceful=True)


def force_complete(result: Any = None) -> Decision:
    """Close the flow now. Other steps are cancelled, and the messages that they hold are dropped."""
    return Decision(closes="completed", value=result)


def force_fail(reason: str) -> Decision:
    """Fail the flow now. Other steps are cancelled, and the messages that they hold are dropped."""
    return Decision(closes="failed", value=reason)


def complete_if_empty(result: Any, *channels: Takeable, otherwise: Decision) -> Decision:
    """Close the flow as `force_complete` does if these channels are empty, in one atomic act."""
    if not channels:
        raise UsageError("complete_if_empty needs at least one channel, after the result")
    return Decision(go_to_many(otherwise).moves, "completed", result, if_empty=channels)

"""Errors, split by whose fault they are, and their form on the wire."""

from __future__ import annotations

from msgspec import Struct
from pydantic import ValidationError

from .limits import ERROR_LENGTH


class FlowpostError(Exception):
    """The base of every error that flowpost raises."""


class DefinitionError(FlowpostError):
    """A flow class is written wrongly. Raised at import."""


class UsageError(FlowpostError):
    """A call that can't be made here, or not like this."""


class InvalidValue(FlowpostError, ValueError):
    """A value doesn't fit its type, or couldn't be stored unchanged."""

    def __init__(self, message: str, fields: list[str] | None = None) -> None:
        super().__init__(message)
        self.fields = fields or []


class LimitExceeded(FlowpostError):
    """A stated limit was passed. Nothing was saved, and the flow goes on."""


class FinalError(FlowpostError):
    """Raise this in a handler when another attempt would be pointless."""


class FlowNotFound(FlowpostError):
    """No flow has this id."""


class FlowClosed(FlowpostError):
    """The flow has closed, and takes no more messages."""


class FlowAlreadyStarted(FlowpostError):
    """An open flow has this id."""


class WrongFlowType(FlowpostError):
    """The flow with this id is of another type than the handle."""


class UnknownFlowType(FlowpostError):
    """This worker hosts no such flow type."""


class FlowFull(FlowpostError):
    """The flow's backlog isn't being taken in, and more would endanger it. Nothing was sent."""


class FlowFailed(FlowpostError):
    """The flow closed without a result."""


class FlowStopped(FlowFailed):
    """The flow was stopped, cancelled or terminated."""


class FlowTimedOut(FlowFailed):
    """The flow reached its timeout."""


class MessageNotFound(FlowpostError):
    """No pending message or dead letter has this id."""


class CallFailed(FlowpostError):
    """A handler raised or its turn was refused, and nothing of it was saved."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(str(failure))
        self.failure = failure


class CallTimeout(FlowpostError, TimeoutError):
    """No answer came in time. The message may still take effect: repeat it under the same id."""


class CallCycle(FlowpostError):
    """A chain of awaited calls came back to a flow that waits for it."""


class TransactionAborted(FlowpostError):
    """A flow that joined this turn's transaction failed, so neither turn commits."""


class EventRefused(FlowpostError):
    """An event was not taken, or gave no response."""


class WatchLagged(FlowpostError):
    """A watcher fell too far behind, and missed notifications."""


class Unavailable(FlowpostError):
    """Temporal or the flow can't be reached just now. A message may or may not have arrived."""


class Failure(Struct, frozen=True, omit_defaults=True):
    """An exception as data: the name of its class, its message and any fields at fault."""

    type: str
    message: str
    fields: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type

    @classmethod
    def of(cls, error: BaseException) -> Failure:
        if isinstance(error, ValidationError):
            error = invalid(error.title, error)
        kind = FinalError if isinstance(error, FinalError) else type(error)
        fields = error.fields if isinstance(error, InvalidValue) else ()
        return cls(kind.__name__, printable(str(error)), tuple(fields))

    @property
    def final(self) -> bool:
        return self.type == FinalError.__name__

    def error(self) -> FlowpostError:
        """The exception that a caller gets."""
        if self.type == InvalidValue.__name__:
            return InvalidValue(self.message, list(self.fields))
        known = _RAISED_AS_THEMSELVES.get(self.type)
        return known(self.message) if known else CallFailed(self)


_RAISED_AS_THEMSELVES: dict[str, type[FlowpostError]] = {
    error.__name__: error
    for error in (
        CallCycle,
        FlowFailed,
        FlowStopped,
        FlowTimedOut,
        LimitExceeded,
        MessageNotFound,
        TransactionAborted,
        UsageError,
    )
}


def closed_with(id: str, failure: Failure) -> FlowFailed:
    kind = {"FlowStopped": FlowStopped, "FlowTimedOut": FlowTimedOut}.get(failure.type, FlowFailed)
    return kind(f"The flow {id!r} closed without a result: {failure.message}")


def printable(text: str) -> str:
    return text[:ERROR_LENGTH].encode(errors="backslashreplace").decode()


def invalid(what: str, error: ValidationError) -> InvalidValue:
    """Pydantic's complaint without the input that it quotes, since errors reach logs and spans."""
    faults = error.errors(include_input=False, include_url=False)[:10]
    fields = [".".join(map(str, fault["loc"]))[:100] for fault in faults]
    texts = [f"{field}: {f['msg']}" if field else f["msg"] for field, f in zip(fields, faults, strict=True)]
    return InvalidValue(f"{what} is invalid: {'; '.join(texts)}", [field for field in fields if field])

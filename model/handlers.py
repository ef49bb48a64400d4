"""The decorators that make a method a step, an RPC, a query or an event handler."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeAlias, TypeVar, overload

from .effects import Backoff
from .errors import DefinitionError
from .policies import duration
from .waits import SubFlow, Wait

if TYPE_CHECKING:
    from .channels import ChannelMap, Takeable
    from .decisions import Decision
    from .definition import Signature
    from .fields import Field
    from .flow import Flow
    from .state import Key

In = TypeVar("In")
Out = TypeVar("Out")
Function = TypeVar("Function", bound=Callable[..., Any])
Seconds: TypeAlias = float | timedelta
Locks: TypeAlias = "Sequence[Field | Key]"
Embed: TypeAlias = "type[Flow[Any, Any]] | SubFlow"
_Decides: TypeAlias = "Decision | Awaitable[Decision]"


@dataclass(frozen=True, kw_only=True)
class Retry:
    """How a failing step is retried. Crashes and conflicts don't count as attempts here."""

    max_attempts: int | None = None
    initial_interval: Seconds = 1.0
    backoff: float = 2.0
    max_interval: Seconds = 60.0

    def __post_init__(self) -> None:
        if (self.max_attempts is not None and self.max_attempts < 1) or not 1 <= self.backoff <= 100:
            raise DefinitionError("Retry needs max_attempts of 1 or more, and a backoff from 1 to 100.")
        self.record()

    def record(self) -> Backoff:
        first = duration(self.initial_interval, "initial_interval=")
        longest = duration(self.max_interval, "max_interval=")
        return Backoff(first, self.backoff, max(first, longest), self.max_attempts)


@dataclass(eq=False, repr=False)
class Handler:
    function: Callable[..., Any]
    name: str = ""
    load: Sequence[Takeable] = ()
    timeout: float | None = None
    signature: Signature = field(init=False)  # set with the class, whose scope its annotations need
    kind = "handler"

    def __post_init__(self) -> None:
        if not inspect.isfunction(self.function):
            decorator = self.decorator
            raise DefinitionError(
                f"@{decorator} goes directly on a method, and takes its options by keyword; it got {self.function!r}."
            )
        self.name = self.name or self.function.__name__
        self.label = ".".join(self.function.__qualname__.split(".")[-2:])
        self.is_async = inspect.iscoroutinefunction(self.function)

    @property
    def decorator(self) -> str:
        return {"event": "on", "close": "on_close"}.get(self.kind, self.kind)

    def __repr__(self) -> str:
        return f"<{self.kind} {self.label}>"


@dataclass(eq=False, repr=False)
class Step(Handler, Generic[In]):
    start: bool = False
    wait: Wait | None = None
    each_key: ChannelMap[Any] | None = None
    locks: Locks | Callable[[Any], Locks] = ()
    retry: Retry = field(default_factory=Retry)
    streamed: bool = False
    embeds: Sequence[Embed] = ()
    planner: Callable[..., Wait | None] | None = None
    recovery: Step[In] | None = None
    kind = "step"

    def wait_for(self, method: Function) -> Function:
        """Marks the method that computes this step's wait from its input, when the wait begins."""
        if self.wait is not None or self.planner:
            raise DefinitionError(f"{self.label} has two waits. Keep wait_for= or one @….wait_for method.")
        if inspect.iscoroutinefunction(method):
            raise DefinitionError(f"The wait of {self.label} must be computed by a plain def.")
        self.planner = method
        return self if self._replaces(method) else method  # type: ignore[return-value]

    def on_failure(self, method: Callable[[Any, In], _Decides] | Callable[[Any], _Decides]) -> Step[In]:
        """Marks the step that runs, with the same input and messages, when this one has failed for good."""
        if self.recovery:
            raise DefinitionError(f"{self.label} has two on_failure steps. Keep one.")
        unnamed = self._replaces(method) or method.__name__ == "_"
        self.recovery = Step(method, f"{self.name}.on_failure" if unnamed else "", self.load)
        return self if self._replaces(method) else self.recovery

    def _replaces(self, method: Callable[..., Any]) -> bool:
        return method.__name__ == self.function.__name__


@dataclass(eq=False, repr=False)
class Rpc(Handler, Generic[In, Out]):
    transactional: bool = False
    kind = "rpc"

    @overload
    def __get__(self, flow: None, owner: type) -> Self: ...
    @overload
    def __get__(self, flow: object, owner: type | None = None) -> Callable[..., Any]: ...
    def __get__(self, flow: object, owner: type | None = None) -> Any:
        return self if flow is None else self.function.__get__(flow)


class Query(Rpc[In, Out]):
    kind = "query"


@dataclass(eq=False, repr=False)
class EventHandler(Handler):
    during: Sequence[Step[Any]] = ()
    kind = "event"


class CloseHandler(Handler):
    kind = "close"


class _MakesStep(Protocol):
    @overload
    def __call__(self, method: Callable[[Any], _Decides], /) -> Step[None]: ...
    @overload
    def __call__(self, method: Callable[[Any, In], _Decides], /) -> Step[In]: ...


class _MakesRpc(Protocol):
    @overload
    def __call__(self, method: Callable[[Any], Coroutine[Any, Any, Out]], /) -> Rpc[None, Out]: ...
    @overload
    def __call__(self, method: Callable[[Any, In], Coroutine[Any, Any, Out]], /) -> Rpc[In, Out]: ...
    @overload
    def __call__(self, method: Callable[[Any], Out], /) -> Rpc[None, Out]: ...
    @overload
    def __call__(self, method: Callable[[Any, In], Out], /) -> Rpc[In, Out]: ...


@overload
def step(method: Callable[[Any], _Decides], /) -> Step[None]: ...
@overload
def step(method: Callable[[Any, In], _Decides], /) -> Step[In]: ...
@overload
def step(
    *,
    start: bool = False,
    wait_for: Wait | None = None,
    each_key: ChannelMap[Any] | None = None,
    load: Sequence[Takeable] = (),
    locks: Locks | Callable[[Any], Locks] = (),
    retry: Retry | None = None,
    timeout: Seconds | None = None,
    streamed: bool = False,
    embeds: Embed | Sequence[Embed] = (),
    name: str = "",
) -> _MakesStep: ...
def step(method: Any = None, /, *, wait_for: Any = None, retry: Any = None, embeds: Any = (), **options: Any) -> Any:
    """A unit of work that waits, runs and decides. Steps run in parallel, and are retried when they fail."""
    return _decorate(Step, method, wait=wait_for, retry=retry or Retry(), embeds=_listed(embeds), **options)


@overload
def rpc(method: Callable[[Any], Coroutine[Any, Any, Out]], /) -> Rpc[None, Out]: ...
@overload
def rpc(method: Callable[[Any, In], Coroutine[Any, Any, Out]], /) -> Rpc[In, Out]: ...
@overload
def rpc(method: Callable[[Any], Out], /) -> Rpc[None, Out]: ...
@overload
def rpc(method: Callable[[Any, In], Out], /) -> Rpc[In, Out]: ...
@overload
def rpc(
    *,
    load: Sequence[Takeable] = (),
    transactional: bool = False,
    timeout: Seconds | None = None,
    name: str = "",
) -> _MakesRpc: ...
def rpc(method: Any = None, /, **options: Any) -> Any:
    """A call that may change the flow. If it raises, the caller gets the error and nothing is saved."""
    return _decorate(Rpc, method, **options)


@overload
def query(method: Callable[[Any], Out], /) -> Rpc[None, Out]: ...
@overload
def query(method: Callable[[Any, In], Out], /) -> Rpc[In, Out]: ...
@overload
def query(*, name: str = "") -> _MakesRpc: ...
def query(method: Any = None, /, **options: Any) -> Any:
    """A quick read. It adds nothing to history, and works on a closed flow."""
    return _decorate(Query, method, **options)


@overload
def on(method: Callable[[Any, Any], Any], /) -> EventHandler: ...
@overload
def on(
    *,
    during: Step[Any] | Sequence[Step[Any]] = (),
    load: Sequence[Takeable] = (),
    timeout: Seconds | None = None,
    name: str = "",
) -> Callable[[Callable[[Any, Any], Any]], EventHandler]: ...
def on(method: Any = None, /, *, during: Any = (), **options: Any) -> Any:
    """Handles the event type that its parameter is annotated with; with `during`, while that step waits."""
    return _decorate(EventHandler, method, during=_listed(during), **options)


@overload
def on_close(method: Callable[[Any], Any], /) -> CloseHandler: ...
@overload
def on_close(
    *, load: Sequence[Takeable] = (), timeout: Seconds = 60
) -> Callable[[Callable[[Any], Any]], CloseHandler]: ...
def on_close(method: Any = None, /, *, timeout: Seconds = 60, **options: Any) -> Any:
    """One last turn. After three failed attempts it leaves a dead letter, and the flow closes anyway."""
    return _decorate(CloseHandler, method, timeout=timeout, **options)


def _decorate(
    handler: type[Handler], method: Any, timeout: Seconds | None = None, load: Any = (), **options: Any
) -> Any:
    seconds = None if timeout is None else duration(timeout, "timeout=")

    def make(function: Callable[..., Any]) -> Handler:
        try:
            return handler(function, timeout=seconds, load=_listed(load), **options)
        except TypeError as error:
            raise DefinitionError(f"{function.__qualname__} has a wrong option: {error}") from None

    return make if method is None else make(method)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]

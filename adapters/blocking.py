"""The client for code without an event loop. Every call runs the async client's own, on a background loop."""

from __future__ import annotations

import asyncio
import functools
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NoReturn, ParamSpec, TypeAlias, TypeVar, overload

from temporalio.runtime import Runtime, TelemetryConfig

from ..model.errors import UsageError
from ..model.flow import Flow
from ..model.handlers import Rpc
from ..model.policies import Headers
from ..model.state import Stream, StreamItem
from ..runtime.answers import Notification
from ..runtime.handles import FlowHandle, check_flow_id
from ..runtime.references import FlowReference
from .client import TASK_QUEUE, Client, connect

P = ParamSpec("P")
T = TypeVar("T")
In = TypeVar("In")
Out = TypeVar("Out")
_Watch: TypeAlias = AbstractContextManager[Iterator[T]]
_END: Any = object()


class _Background:
    """The event loop and the Temporal runtime.

    Their threads don't survive a fork, and a second runtime in the child would crash on the first one's locks.
    """

    def __init__(self) -> None:
        self.runtime = Runtime(telemetry=TelemetryConfig())
        self._pid = os.getpid()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, name="flowpost", daemon=True).start()

    @property
    def inherited(self) -> bool:
        return self._pid != os.getpid()

    def wait(self, work: Callable[[], Awaitable[T]]) -> T:
        """The work runs with the caller's context variables, and so in its trace. Ctrl-C cancels it."""
        if self.inherited:
            raise UsageError(
                "This process was forked after a blocking client's first call, which Temporal's runtime can't survive. "
                "Make that call after the fork, or start processes with spawn or forkserver."
            )

        async def run() -> T:
            return await work()

        future = asyncio.run_coroutine_threadsafe(run(), self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def iterate(self, items: AsyncIterator[T]) -> Iterator[T]:
        while (item := self.wait(lambda: anext(items, _END))) is not _END:
            yield item


_backgrounds: list[_Background] = []  # at most one
_starting = threading.Lock()


def _background() -> _Background:
    if not _backgrounds:  # a forked child may have inherited the lock while it was held
        with _starting:
            if not _backgrounds:
                _backgrounds.append(_Background())
    return _backgrounds[0]


def _blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]) -> Callable[Concatenate[Any, P], T]:
    @functools.wraps(method)
    def call(self: BlockingReference, /, *arguments: P.args, **options: P.kwargs) -> T:
        handle = self._handle()
        return _background().wait(lambda: method(handle, *arguments, **options))

    return call


def _iterating(method: Callable[Concatenate[Any, P], AsyncIterator[T]]) -> Callable[Concatenate[Any, P], Iterator[T]]:
    @functools.wraps(method)
    def call(self: BlockingReference, /, *arguments: P.args, **options: P.kwargs) -> Iterator[T]:
        return _background().iterate(method(self._handle(), *arguments, **options))

    return call


class _BlockingWatch(Generic[T]):
    def __init__(self, watch: AbstractAsyncContextManager[AsyncIterator[T]]) -> None:
        self._watch = watch

    def __enter__(self) -> Iterator[T]:
        return _background().iterate(_background().wait(self._watch.__aenter__))

    def __exit__(self, *_: object) -> None:
        if not _background().inherited:
            _background().wait(lambda: self._watch.__aexit__(None, None, None))

    def __iter__(self) -> NoReturn:
        raise UsageError("A watch must be entered first: with flow.watch(...) as changes: for change in changes: ...")


class BlockingReference:
    """`FlowReference`, without `await`."""

    def __init__(self, id: str, handle: Callable[[], FlowReference]) -> None:
        self.id = check_flow_id(id)
        self._handle = handle

    publish = _blocking(FlowReference.publish)
    send = _blocking(FlowReference.send)
    request = _blocking(FlowReference.request)
    inspect = _blocking(FlowReference.inspect)
    stop = _blocking(FlowReference.stop)
    checkpoint = _blocking(FlowReference.checkpoint)
    dead_letters = _blocking(FlowReference.dead_letters)
    redrive = _blocking(FlowReference.redrive)
    discard = _blocking(FlowReference.discard)

    if TYPE_CHECKING:  # a ParamSpec can't carry overloads

        @overload
        def call(
            self, rpc: Rpc[None, T], /, *, id: str | None = ..., headers: Headers = ..., timeout: float | None = ...
        ) -> T: ...
        @overload
        def call(
            self,
            rpc: Rpc[In, T],
            input: In,
            /,
            *,
            id: str | None = ...,
            headers: Headers = ...,
            timeout: float | None = ...,
        ) -> T: ...
        def call(self, *arguments: Any, **options: Any) -> Any: ...

        @overload
        def get_notifications(self, *kinds: type[T], since: datetime | None = None) -> list[T]: ...
        @overload
        def get_notifications(self, *names: str, since: datetime | None = None) -> list[Notification]: ...
        def get_notifications(self, *what: Any, since: datetime | None = None) -> list[Any]: ...

    else:
        call = _blocking(FlowReference.call)
        get_notifications = _blocking(FlowReference.get_notifications)

    @overload
    def watch(self, stream: Stream[T], /) -> _Watch[StreamItem[T]]: ...
    @overload
    def watch(self, kind: type[T], /, *, since: datetime | None = None) -> _Watch[T]: ...
    @overload
    def watch(self, *names: str, since: datetime | None = None) -> _Watch[Notification]: ...
    @overload
    def watch(self, *what: type | Stream[Any], since: datetime | None = None) -> _Watch[Any]: ...
    def watch(self, *what: Any, since: datetime | None = None) -> _Watch[Any]:
        """`with flow.watch(Changed) as changes: for change in changes: ...`"""
        return _BlockingWatch(self._handle().watch(*what, since=since))


class BlockingHandle(BlockingReference, Generic[In, Out]):
    """`FlowHandle`, without `await`."""

    pending_messages = _blocking(FlowHandle.pending_messages)
    iter_messages = _iterating(FlowHandle.iter_messages)
    delete_message = _blocking(FlowHandle.delete_message)
    stream = _blocking(FlowHandle.stream)
    feed = _blocking(FlowHandle.feed)

    if TYPE_CHECKING:  # nor this class's type arguments

        def start(
            self, input: In | None = None, *, timeout: float | timedelta | None = None, headers: Headers = ()
        ) -> None: ...

        def result(self) -> Out: ...

    else:
        start = _blocking(FlowHandle.start)
        result = _blocking(FlowHandle.result)


class BlockingClient:
    """Made by `connect_blocking`. Threads may share it and its handles."""

    def __init__(self, task_queue: str, connect: Callable[[Runtime], Awaitable[Client]]) -> None:
        self.task_queue = task_queue
        self._connect = connect
        self._connected: list[Client] = []

    def flow(self, flow: type[Flow[In, Out]], id: str) -> BlockingHandle[In, Out]:
        """A handle on the flow with this id, which needn't exist yet."""
        return BlockingHandle(id, lambda: self._client().flow(flow, id))

    def reference(self, id: str) -> BlockingReference:
        """A handle for code that doesn't have the flow's class."""
        return BlockingReference(id, lambda: self._client().reference(id))

    def _client(self) -> Client:
        if not self._connected:
            # Threads that race here all connect, and all use the first connection.
            background = _background()
            self._connected.append(background.wait(lambda: self._connect(background.runtime)))
        return self._connected[0]


def connect_blocking(*, task_queue: str = TASK_QUEUE, profile: str | None = None, **options: Any) -> BlockingClient:
    """`connect`, for code without an event loop. It connects at its first call, so it can be made before a fork."""
    return BlockingClient(
        task_queue, lambda runtime: connect(task_queue=task_queue, profile=profile, **{"runtime": runtime} | options)
    )

"""Watches. One reader of a flow's announcements serves all of a client's watchers of that flow.

A watcher joins the reader first and asks for the stored notifications second, so that nothing falls
between the two, and skips by sequence number what it has seen.
"""

from __future__ import annotations

import asyncio
import contextvars
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, Generic, NoReturn, Self, TypeVar

from ..model.errors import UsageError, WatchLagged
from ..model.limits import WATCH_BACKLOG, WATCH_BYTES
from ..model.records import Message, Target
from ..model.views import Log, LogRequest
from .post import Post, wrong_type

T = TypeVar("T")


class Watcher(Generic[T]):
    def __init__(self, names: list[str], convert: Callable[[Message], T], now: Callable[[], float]) -> None:
        self._names = names
        self._convert = convert
        self._now = now
        self._pending: deque[Message] = deque()
        self._bytes = 0
        self._seen = 0
        self._end: Exception | None = None
        self._changed = asyncio.Event()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        while True:
            while self._pending:
                message = self._pending.popleft()
                self._bytes -= message.size
                if not message.expired(self._now()):
                    return self._convert(message)
            if self._end:
                raise self._end
            self._changed.clear()
            await self._changed.wait()

    def begin(self, log: Log) -> None:
        later = [message for message in self._pending if message.n > log.published]
        self._pending = deque([*log.notifications, *later])
        self._bytes = sum(message.size for message in self._pending)
        self._seen = max(self._seen, log.published)

    def offer(self, messages: list[Message]) -> None:
        for message in messages:
            if len(self._pending) >= WATCH_BACKLOG or self._bytes > WATCH_BYTES:
                self.end(WatchLagged("This watcher fell too far behind. Watch again, with since= to catch up."))
            if not self._end and message.n > self._seen and (not self._names or message.name in self._names):
                self._seen = message.n
                self._pending.append(message)
                self._bytes += message.size
        self._changed.set()

    def end(self, error: Exception | None = None, *, now: bool = False) -> None:
        self._end = self._end or error or StopAsyncIteration()
        if now:
            self._pending.clear()
        self._changed.set()


class Watch(Generic[T]):
    """Says what is missing if it is iterated or awaited without `async with`."""

    def __init__(self, watching: AbstractAsyncContextManager[AsyncIterator[T]]) -> None:
        self._watching = watching

    async def __aenter__(self) -> AsyncIterator[T]:
        return await self._watching.__aenter__()

    async def __aexit__(self, *_: object) -> None:
        await self._watching.__aexit__(None, None, None)

    def __aiter__(self) -> NoReturn:
        raise UsageError("A watch must be entered first: async with flow.watch(...) as changes: async for ...")

    __await__ = __aiter__


class _Reader:
    def __init__(self, uid: str) -> None:
        self.uid = uid
        self.watchers: set[Watcher[Any]] = set()
        self.task: asyncio.Task[None] | None = None


class Watches:
    def __init__(self, post: Post) -> None:
        self._post = post
        self._readers: dict[str, _Reader] = {}

    async def log(self, target: Target, names: list[str], since: float | None) -> Log:
        log = await self._post.query(target.id, "notifications", LogRequest(names, since), Log)
        if target.type not in ("", log.type):
            raise wrong_type(target, log.type)
        return log

    @asynccontextmanager
    async def watch(
        self, target: Target, names: list[str], since: float | None, convert: Callable[[Message], T]
    ) -> AsyncIterator[AsyncIterator[T]]:
        while True:
            watcher: Watcher[T] = Watcher(names, convert, self._post.transport.now)
            reader = self._readers.get(target.id)
            if reader:
                reader.watchers.add(watcher)
            try:
                log = await self.log(target, names, since)
                if reader and reader.uid != log.uid:  # the id has been used again
                    self._forget(target.id, reader)
                    continue
                if reader is None and target.id in self._readers:  # another watcher has just begun one
                    continue
                watcher.begin(log)
                if log.closed:
                    watcher.end()
                elif reader is None:
                    reader = self._read(target.id, log, watcher)
                yield watcher
                return
            finally:
                watcher.end(now=True)
                if reader:
                    reader.watchers.discard(watcher)
                    if not reader.watchers and reader.task:
                        reader.task.cancel()
                        self._forget(target.id, reader)

    def _read(self, id: str, log: Log, watcher: Watcher[T]) -> _Reader:
        reader = _Reader(log.uid)
        reader.watchers.add(watcher)

        async def read() -> None:
            error = None
            try:
                async for messages in self._post.transport.follow(id, log.run):
                    for each in reader.watchers:
                        each.offer(messages)
            except Exception as raised:
                error = raised
            self._forget(id, reader)
            for each in reader.watchers:
                each.end(error)

        reader.task = asyncio.create_task(read(), context=contextvars.Context())
        self._readers[id] = reader
        return reader

    def _forget(self, id: str, reader: _Reader) -> None:
        if self._readers.get(id) is reader:
            del self._readers[id]

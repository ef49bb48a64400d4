"""What can be done to a flow by its id alone, without its class."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from datetime import datetime
from functools import partial
from typing import Any, TypeVar, overload

import msgspec
from msgspec import Raw

from ..engine.inspection import dead_letter
from ..model.definition import Definition
from ..model.errors import Failure, FlowNotFound, InvalidValue, UsageError
from ..model.events import decode_event, event_codec
from ..model.jobs import Admitted, Pending
from ..model.limits import KIB, MIB
from ..model.records import DEAD_LETTERS, FORMAT, Batch, Kind, Message, Target, fitting
from ..model.state import Stream, StreamItem
from ..model.values import NULL, check_name, derive
from ..model.views import DeadLetter, Inspection, Page, PageRequest
from .answers import Notification
from .errands import read_segment
from .messenger import Messenger
from .post import Post, within, wrong_type
from .watches import Watch, Watches

T = TypeVar("T")


class FlowReference(Messenger):
    def __init__(self, post: Post, watches: Watches, target: Target, definition: Definition | None) -> None:
        super().__init__(post, target, definition)
        self._watches = watches

    async def inspect(self) -> Inspection:
        """For a closed flow, `outbox` and `dead_letters` include what its courier has."""
        view = await self._post.query(self.id, "inspect", None, Inspection)
        if self._target.type not in ("", view.type):
            raise wrong_type(self._target, view.type)
        if view.courier:
            courier = await self._post.query(view.courier, "inspect", None, Inspection)
            view.outbox += courier.outbox
            view.dead_letters += courier.dead_letters
            view.dead_letter_count += courier.dead_letter_count
        return view

    async def stop(self) -> None:
        """Asks the flow to close now. `result` waits for that, and raises `FlowStopped`."""
        await self._post.vouch(self._target)
        await self._post.transport.stop(self.id)

    async def dead_letters(self) -> list[DeadLetter]:
        ids = [self.id, await self._courier()]
        return [dead_letter(m, parsed=True) for id in ids if id async for m in self._messages(id, DEAD_LETTERS)]

    async def redrive(self, id: str) -> None:
        """Sends a dead letter again. If it still can't be handled it becomes a dead letter again."""
        await self._operate("redrive", about=id)

    async def discard(self, id: str) -> None:
        await self._operate("discard", about=id)

    async def checkpoint(self) -> None:
        """Returns once the streamed work finished so far is stored."""
        await self._operate("checkpoint")

    @overload
    async def get_notifications(self, *kinds: type[T], since: datetime | None = None) -> list[T]: ...
    @overload
    async def get_notifications(self, *names: str, since: datetime | None = None) -> list[Notification]: ...
    async def get_notifications(self, *what: Any, since: datetime | None = None) -> list[Any]:
        """The retained notifications, and with `since` the unexpired history from then on too.

        Types give values. Names, or nothing at all, give envelopes.
        """
        names, convert = _selection(what)
        log = await self._watches.log(self._target, names, _seconds(since))
        return [convert(message) for message in log.notifications]

    @overload
    def watch(self, *, since: datetime | None = None) -> AbstractAsyncContextManager[AsyncIterator[Notification]]: ...
    @overload
    def watch(self, stream: Stream[T], /) -> AbstractAsyncContextManager[AsyncIterator[StreamItem[T]]]: ...
    @overload
    def watch(
        self, kind: type[T], /, *, since: datetime | None = None
    ) -> AbstractAsyncContextManager[AsyncIterator[T]]: ...
    @overload
    def watch(
        self, *names: str, since: datetime | None = None
    ) -> AbstractAsyncContextManager[AsyncIterator[Notification]]: ...
    @overload
    def watch(
        self, *what: type | Stream[Any], since: datetime | None = None
    ) -> AbstractAsyncContextManager[AsyncIterator[Any]]: ...
    def watch(self, *what: Any, since: datetime | None = None) -> AbstractAsyncContextManager[AsyncIterator[Any]]:
        """What `get_notifications` gives, then each new notification, until the flow closes."""
        names, convert = _selection(what)
        return Watch(self._watches.watch(self._target, names, _seconds(since), convert))

    # The rest is for tools that have only JSON.

    def raw_messages(self, channel: str) -> AsyncIterator[Message]:
        """The pending messages of a channel, or of NAME/KEY, a page at a time."""
        return self._messages(self.id, channel)

    async def delete_raw(self, channel: str, id: str) -> None:
        await self._operate("delete", channel, id)

    async def secret_fields(self) -> dict[str, list[str]]:
        """For each of the flow's channels, attributes and events: the fields for `values.mask`."""
        return await self._post.query(self.id, "secrets", None, dict[str, list[str]])

    async def check_raw(self, channel: str, values: Sequence[Raw]) -> dict[int, Failure]:
        """Has a worker validate values, and gives the first faults by index. A wrong channel raises."""
        for start, messages in _batches(channel, values or [NULL], "", 512 * KIB):
            refused = (await self._post.query(self.id, "check", messages, Admitted)).refused
            if 0 in refused and refused[0].type == UsageError.__name__:
                raise refused[0].error()
            if refused and values:
                return {start + index: failure for index, failure in refused.items()}
        return {}

    async def publish_raw(
        self,
        channel: str,
        values: Sequence[Raw],
        id: str,
        progress: Callable[[int], None] = lambda sent: None,
    ) -> None:
        """Publishes in order. Repeated under the same id, it skips the values that the flow has."""
        lane = _lane(channel, id)
        for start, messages in _batches(channel, values, lane, MIB):
            batch = Batch(FORMAT, messages, self._target, lane)
            await within(self._timeout, self.id, self._post.send_batch(self._target, batch))
            progress(start + len(messages))

    async def count_published(self, channel: str, id: str) -> int:
        """How many values of a `publish_raw` under this id the flow has."""
        return await self._post.query(self.id, "lane", _lane(channel, id), int)

    async def _messages(self, id: str, queue: str) -> AsyncIterator[Message]:
        after: int | None = 0
        while after is not None:
            page: Page = await self._post.query(id, "messages", PageRequest(queue, after, 2_000), Page)
            if page.stored_in:
                content = await read_segment(self._post.transport, *page.stored_in)
                page.messages = [m for m in msgspec.json.decode(content, type=list[Message]) if m.n > after]
            for message in page.messages:
                yield message
            after = page.next

    async def _operate(self, kind: Kind, name: str = "", about: str | None = None) -> None:
        message = Message(self._post.new_id(), name, kind=kind)
        if about is not None:
            message.about = check_name(about, "A message id")
        answer = await within(self._timeout, self.id, self._post.ask(self._target, message))
        if answer.error:
            raise answer.error.error()

    async def _courier(self) -> str:
        if (await self._post.status(self._target)).state == "open":
            return ""
        courier = (await self._post.query(self.id, "pending", None, Pending)).courier
        with suppress(FlowNotFound):  # the flow was terminated before it had started it
            return courier if courier and await self._post.status(Target(courier)) else ""
        return ""


def _lane(channel: str, id: str) -> str:
    return derive("publish", channel, id)


def _batches(channel: str, values: Sequence[Raw], lane: str, size: int) -> Iterator[tuple[int, list[Message]]]:
    start = 0
    while start < len(values):
        numbered = enumerate(values[start : start + 2_000], start + 1)
        messages = fitting([Message(f"{lane[:16]}-{n}", channel, value, seq=n) for n, value in numbered], size)
        yield start, messages
        start += len(messages)


def _seconds(since: datetime | None) -> float | None:
    if since is not None and (not isinstance(since, datetime) or since.utcoffset() is None):
        raise InvalidValue("since= takes a datetime with a time zone, such as datetime.now(UTC)")
    return None if since is None else since.timestamp()


def _selection(what: tuple[Any, ...]) -> tuple[list[str], Callable[[Message], Any]]:
    readers: dict[str, Callable[[Message], Any]] = {}
    for each in what:
        if isinstance(each, str):
            readers[each] = Notification.of
        elif isinstance(each, Stream):
            readers[each.name] = partial(_stream_item, each)
        elif isinstance(each, type):
            readers[event_codec(each).name] = partial(_event, each)
        else:
            raise UsageError(f"Expected an event type, its name or a Stream, not {each!r}")
    return list(readers), lambda message: readers.get(message.name, Notification.of)(message)


def _event(kind: type, message: Message) -> Any:
    return decode_event(kind, message.value)


def _stream_item(stream: Stream[T], message: Message) -> StreamItem[T]:
    assert message.notice is not None
    return StreamItem(stream.codec.decode(message.value, stream.label), message.notice.turn, message.notice.attempt)

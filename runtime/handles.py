"""A client's typed handle on one flow."""

from __future__ import annotations

from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Any, Generic, TypeVar

from ..model.channels import Channel, ChannelMessage
from ..model.definition import Definition
from ..model.errors import InvalidValue
from ..model.flow import Flow, definition_of
from ..model.policies import Headers, duration, rules_for
from ..model.records import Options, Target
from . import spans
from .answers import Fed, Notification, Sent, published_in
from .messenger import DEFAULT
from .references import FlowReference

T = TypeVar("T")
In = TypeVar("In")
Out = TypeVar("Out")
_ID_BYTES = 1_000


class FlowHandle(FlowReference, Generic[In, Out]):
    """Made by `client.flow(FlowClass, id)`, with no I/O."""

    _definition: Definition

    async def start(
        self, input: In | None = None, *, timeout: float | timedelta | None = None, headers: Headers = ()
    ) -> None:
        """Starts the flow, which closes when `timeout` has passed. The id of a closed flow may be used again."""
        rules = rules_for(type(input), headers)
        options = Options(no_tracing=rules.no_tracing, traceparent=spans.current())
        options.timeout = None if timeout is None else duration(timeout, "timeout=")
        await self._post.start(self._target, self._definition.start_signature.encode(input), options, reuse=True)

    async def result(self) -> Out:
        """Waits for the close. Raises `FlowFailed`, or its kinds `FlowStopped` and `FlowTimedOut`."""
        await self._post.vouch(self._target)
        result: Out = self._definition.decode_result(await self._post.transport.result(self.id))
        return result

    async def pending_messages(self, channel: Channel[T], *, limit: int | None = None) -> list[ChannelMessage[T]]:
        """The messages that no step has consumed, in order: all of them, or the first `limit`."""
        found: list[ChannelMessage[T]] = []
        async for message in self.iter_messages(channel):
            if len(found) == limit:
                break
            found.append(message)
        return found

    async def iter_messages(self, channel: Channel[T]) -> AsyncIterator[ChannelMessage[T]]:
        """Like `pending_messages`, holding one page at a time."""
        async for message in self.raw_messages(self._queue(channel)):
            yield ChannelMessage(message.id, channel.codec.decode(message.value, channel.label))

    async def delete_message(self, channel: Channel[Any], id: str) -> None:
        """Raises `MessageNotFound` if it isn't pending."""
        await self.delete_raw(self._queue(channel), id)

    async def stream(
        self,
        channel: Channel[T],
        value: T,
        *,
        id: str | None = None,
        headers: Headers = (),
        timeout: float | None = DEFAULT,
    ) -> Sent:
        """Stores an input for streamed work, and answers ACCEPTED without waiting for that work."""
        message, rules = self._for_channel(channel, value, headers, "publish")
        message.streamed = True
        sent, _ = await self._offer(message, id, rules, timeout)
        return sent

    async def feed(
        self,
        channel: Channel[T],
        value: T,
        *,
        id: str | None = None,
        headers: Headers = (),
        timeout: float | None = DEFAULT,
    ) -> Fed:
        """Publishes, and returns once no step is ready or running. REJECTED during streamed work."""
        message, rules = self._for_channel(channel, value, headers, "feed")
        sent, answer = await self._offer(message, id, rules, timeout)
        return Fed(sent.id, sent.status, sent.error, [Notification.of(each) for each in published_in(answer)])


def check_flow_id(id: object) -> str:
    if not isinstance(id, str) or not id.isprintable() or not 0 < len(id.encode()) <= _ID_BYTES:
        raise InvalidValue(f"A flow id must be a printable string of 1 to {_ID_BYTES:,} bytes, not {id!r:.80}")
    return id


def address_of(flow: type[Flow[Any, Any]], id: str, task_queue: str) -> Target:
    definition = definition_of(flow)
    return Target(check_flow_id(id), definition.name, task_queue, starts=not definition.needs_input)

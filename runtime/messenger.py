"""The typed ways to send a flow something, shared by clients' handles and by turns."""

from __future__ import annotations

from typing import Any, TypeVar, overload

from msgspec import Raw

from ..model import limits
from ..model.channels import Channel
from ..model.definition import Definition
from ..model.errors import Failure, FlowClosed, FlowNotFound, InvalidValue, UsageError, WrongFlowType
from ..model.events import event_message, response_codec
from ..model.flow import Request
from ..model.handlers import Query, Rpc
from ..model.policies import Headers, Rules, rules_for
from ..model.records import FORMAT, Answer, Batch, EventStatus, Kind, Message, Reply, Target
from ..model.values import check_name
from . import spans
from .answers import Answered, Sent
from .post import Post, within, wrong_type

T = TypeVar("T")
In = TypeVar("In")
Out = TypeVar("Out")
DEFAULT: Any = object()


class Messenger:
    """Every call takes `id=`, under which a repeat takes effect once, and `timeout=` in seconds."""

    _timeout = limits.CALL_SECONDS

    def __init__(self, post: Post, target: Target, definition: Definition | None) -> None:
        self._post = post
        self._target = target
        self._definition = definition

    @property
    def id(self) -> str:
        return self._target.id

    async def publish(
        self,
        channel: Channel[T],
        value: T,
        *,
        id: str | None = None,
        headers: Headers = (),
        timeout: float | None = DEFAULT,
    ) -> str:
        """Appends a message to a channel, and gives its id. It is stored on return, with or without a worker."""
        message, rules = self._for_channel(channel, value, headers, "publish")
        await self._send(message, id, rules, timeout)
        return message.id

    @overload
    async def call(
        self,
        rpc: Rpc[None, Out],
        /,
        *,
        id: str | None = ...,
        headers: Headers = ...,
        timeout: float | None = ...,
    ) -> Out: ...
    @overload
    async def call(
        self,
        rpc: Rpc[In, Out],
        input: In,
        /,
        *,
        id: str | None = ...,
        headers: Headers = ...,
        timeout: float | None = ...,
    ) -> Out: ...
    async def call(
        self,
        rpc: Rpc[Any, Any],
        input: Any = None,
        /,
        *,
        id: str | None = None,
        headers: Headers = (),
        timeout: float | None = DEFAULT,
    ) -> Any:
        """Runs an @rpc or a @query, and gives its result. If the handler raises, so does this: `CallFailed`."""
        if not isinstance(rpc, Rpc):
            raise UsageError(f"call takes an @rpc or a @query of the flow's class, such as Order.add, not {rpc!r}")
        if self._definition and rpc.name not in self._definition.rpcs:
            raise WrongFlowType(f"{rpc.label} doesn't belong to {self._target.type}")
        rules = rules_for(type(input), headers)
        message = Message("", rpc.name, rpc.signature.encode(input), "call", no_tracing=rules.no_tracing)
        if isinstance(rpc, Query):
            answer = await within(self._seconds(timeout), self.id, self._query(message))
        else:
            answer = await self._send(message, id, rules, timeout)
        if answer.error:
            raise answer.error.error()
        output = rpc.signature.output
        return output and output.decode(answer.value, f"The result of {rpc.label}")

    async def send(
        self, event: object, *, id: str | None = None, headers: Headers = (), timeout: float | None = DEFAULT
    ) -> Sent:
        """Delivers an event and waits for its turn. It starts a missing flow that needs no input."""
        sent, _ = await self._event(event, id, headers, timeout)
        return sent

    async def request(
        self,
        request: Request[T],
        *,
        id: str | None = None,
        headers: Headers = (),
        timeout: float | None = DEFAULT,
    ) -> Answered[T]:
        """Like `send`, with the response."""
        if not isinstance(request, Request):
            raise UsageError(f"{type(request).__name__} has no response. Derive it from Request[T], or use send.")
        sent, value = await self._event(request, id, headers, timeout)
        codec = None if value is None else response_codec(type(request))
        return Answered(sent.id, sent.status, sent.error, value or Raw(b"null"), codec)

    async def _event(
        self, event: object, id: str | None, headers: Headers, timeout: float | None
    ) -> tuple[Sent, Raw | None]:
        rules = rules_for(type(event), headers)
        try:
            message = event_message("", event, rules)
        except InvalidValue as error:
            return Sent(id or "", EventStatus.INVALID, Failure.of(error)), None
        sent, answer = await self._offer(message, id, rules, timeout)
        return sent, answer.value if answer.status == EventStatus.CONSUMED else None

    async def _offer(
        self, message: Message, id: str | None, rules: Rules, timeout: float | None
    ) -> tuple[Sent, Answer]:
        """Sends, and reports a missing or closed flow as a status."""
        try:
            answer = await self._send(message, id, rules, timeout)
        except (FlowNotFound, FlowClosed) as error:
            answer = Answer(EventStatus.UNDELIVERED, error=Failure.of(error))
        status = EventStatus.DUPLICATED if answer.repeat and id is not None else answer.status
        return Sent(message.id, status, answer.error), answer

    async def _send(self, message: Message, id: str | None, rules: Rules, timeout: float | None) -> Answer:
        if id is not None:
            message.id, message.keyed = check_name(id, "id="), True
        await self._prepare(message, rules)
        span = spans.sending(message, "call" if message.kind == "call" else "send", self.id, self._cause())
        try:
            if message.kind == "publish":
                await within(self._seconds(timeout), self.id, self._post.tell(self._target, message))
                answer = Answer(EventStatus.ACCEPTED)
            else:
                answer = await within(self._seconds(timeout), self.id, self._post.ask(self._target, message))
        except BaseException as error:
            spans.end(span, Failure.of(error))
            raise
        spans.end(span, answer.error)
        return answer

    async def _prepare(self, message: Message, rules: Rules) -> None:
        if rules.join:
            raise UsageError("JoinTransaction joins the sender's turn, so it can only be sent from a handler")
        message.id = message.id or self._post.new_id()

    def _cause(self) -> str:
        return spans.current()

    def _seconds(self, timeout: float | None) -> float | None:
        return self._timeout if timeout is DEFAULT else timeout

    async def _query(self, message: Message) -> Answer:
        reply = await self._post.query(self.id, "call", Batch(FORMAT, [message], self._target), Reply)
        if reply.actual_type:
            raise wrong_type(self._target, reply.actual_type)
        return reply.answers[0]

    def _queue(self, channel: Channel[Any]) -> str:
        if not isinstance(channel, Channel):
            raise UsageError(f"Expected a channel, such as Order.items or Order.by_key[key], not {channel!r}")
        if self._definition and channel.name not in self._definition.fields:
            raise WrongFlowType(f"{channel.label} doesn't belong to {self._target.type}")
        return channel.queue

    def _for_channel(self, channel: Channel[T], value: T, headers: Headers, kind: Kind) -> tuple[Message, Rules]:
        queue = self._queue(channel)
        channel.check_public()
        rules = rules_for(type(value), headers)
        raw = channel.codec.encode(value, f"A message for {channel.label}")
        return Message("", queue, raw, kind, no_tracing=rules.no_tracing), rules

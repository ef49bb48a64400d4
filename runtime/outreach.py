"""How a turn reaches beyond its flow: what it sends at once, what it awaits and what it stages."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from msgspec import Raw

from ..model import limits
from ..model.definition import Definition
from ..model.errors import CallCycle, Failure, UsageError
from ..model.events import event_message
from ..model.fields import Field
from ..model.policies import Headers, Rules, rules_for
from ..model.records import Answer, EventStatus, Identity, Message, Notice, Target, Transaction
from ..model.turn import Turn, must_await
from ..model.values import derive
from . import spans
from .messenger import Messenger
from .post import within

if TYPE_CHECKING:
    from .session import Session


class Outreach:
    def __init__(self, turn: Turn, flow: Identity, session: Session | None) -> None:
        self.turn = turn
        self.flow = flow
        self.attempt = 1
        self.streamed = False
        self.cause = flow.traceparent  # of the messages that the turn sends, if it has no span
        self.callers: tuple[str, ...] = ()
        self.place = ""  # in its job, which names the transaction that it may lead
        self.joins: Transaction | None = None
        self.aborted: Failure | None = None
        self.undecided = 0  # joined sends that have no answer yet
        self._session = session
        turn.outside = self

    @property
    def session(self) -> Session:
        if self._session is None:
            raise UsageError(f"{self.turn.label} is a query, which can only read its own flow's state")
        return self._session

    @property
    def transaction(self) -> Transaction:
        return Transaction(self.place, self.flow.address, self.turn.key, self.joins.top if self.joins else self.place)

    def trace(self, message: Message, operation: str, kind: str = "send") -> Message:
        spans.end(spans.sending(message, operation, self.flow.address.id, self.context(), kind))
        return message

    def context(self) -> str:
        return spans.current() or self.cause

    def emit(self, message: Message) -> None:
        """Sends a message to the turn's own flow, whatever becomes of the turn."""
        self.turn.effects("send")
        self.session.outgoing.add(message)

    def write_stream(self, stream: Field, value: Raw) -> None:
        self.turn.effects("write to a stream")
        notice = Notice(turn=self.turn.key, attempt=self.attempt)
        id = self.turn.next_id("stream", str(self.attempt))
        item = Message(id, stream.name, value, "notify", notice=notice, secrets=stream.codec.secrets)
        self.session.outgoing.add(item, may_drop=True)

    def stage(self, to: Target, event: object, headers: Headers) -> str:
        result = self.turn.effects("stage a send")
        rules = rules_for(type(event), headers)
        if self.streamed:
            raise UsageError(
                f"{self.turn.label} is streamed, so it has no commit to stage a send for. "
                "Use context.send, or go to an ordinary step."
            )
        if rules.join:
            raise UsageError("A staged send follows the commit, so it can't have JoinTransaction. Await send.")
        message = self.trace(event_message(self.turn.next_id(), event, rules), "stage", "create")
        message.to = to
        message.expires = self.session.now() + rules.ttl if rules.ttl else 0.0
        result.sends.append(message)
        return message.id

    async def leave(self, action: str) -> None:
        """Nothing may leave the flow on the strength of state that isn't stored yet."""
        self.turn.effects(action)
        await self.session.stored()

    async def operate(self, to: Target, message: Message) -> Answer:
        await self.leave(message.kind)
        answer = await within(limits.TURN_CALL_SECONDS, to.id, self.session.post.ask(to, message))
        if answer.error:
            raise answer.error.error()
        return answer

    async def read_entity(self, name: str) -> Raw | None:
        await self.leave("read an entity")
        found = await self.session.post.query(self.owner.id, "entity", name, list[Raw])
        return found[0] if found else None

    async def change_entity(self, name: str, change: Callable[[Raw | None], Raw]) -> Raw:
        id = self.turn.next_id("entity", name)
        while True:
            stored = await self.read_entity(name)
            version = "" if stored is None else derive(bytes(stored))
            answer = await self.operate(self.owner, Message(id, name, change(stored), "entity", True, about=version))
            if answer.ok:
                return answer.value

    @property
    def owner(self) -> Target:
        return self.flow.owner or self.flow.address


class Neighbour(Messenger):
    """Another flow, as a turn sees it. What is awaited acts at once, and once over all the turn's attempts."""

    _timeout = limits.TURN_CALL_SECONDS

    def __init__(self, outreach: Outreach, target: Target, definition: Definition | None) -> None:
        super().__init__(outreach.session.post, target, definition)
        self._outreach = outreach
        self._turn = outreach.turn

    if not TYPE_CHECKING:  # which would lose their overloads
        publish, call = must_await(Messenger.publish), must_await(Messenger.call)
        send, request = must_await(Messenger.send), must_await(Messenger.request)

    def stage_send(self, event: object, *, headers: Headers = ()) -> str:
        """Sends an event after this turn commits, and not otherwise. Gives its id."""
        return self._outreach.stage(self._target, event, headers)

    async def _send(self, message: Message, id: str | None, rules: Rules, timeout: float | None) -> Answer:
        if not rules.join:
            return await super()._send(message, id, rules, timeout)
        outreach = self._outreach
        outreach.undecided += 1
        try:
            answer = await super()._send(message, id, rules, timeout)
        except BaseException as error:
            outreach.aborted = Failure.of(error)
            raise
        finally:
            outreach.undecided -= 1
        if answer.status != EventStatus.CONSUMED:
            outreach.aborted = answer.error or Failure(answer.status.name, "")
        return answer

    async def _prepare(self, message: Message, rules: Rules) -> None:
        outreach, to = self._outreach, self._target
        turn = outreach.turn
        joined = turn.effects("send").joined
        if not message.id:
            message.id, message.keyed = turn.next_id(to.id, message.name), True
        if message.kind != "publish":
            self._check_cycle(rules, joined)
            message.callers = outreach.callers
        if rules.join:
            if message.kind == "publish" or outreach.streamed:
                raise UsageError("JoinTransaction is for send, request and call, outside streamed steps")
            # An aborted turn must leave no receipt, or its next attempt would be taken for a repeat.
            message.transaction, message.keyed = outreach.transaction, False
            if not any(each.id == to.id for each in joined):
                joined.append(to)
        await outreach.leave("send")

    def _check_cycle(self, rules: Rules, joined: list[Target]) -> None:
        outreach = self._outreach
        if self.id in outreach.callers or (rules.join and self.id == outreach.flow.address.id):
            chain = " -> ".join([*outreach.callers, self.id])
            raise CallCycle(f"{chain} would wait for itself. Use stage_send for the way back.")
        if not rules.join and any(each.id == self.id for each in joined):
            raise CallCycle(f"{self.id} waits for this turn's commit. Add JoinTransaction(), or use stage_send.")

    async def _query(self, message: Message) -> Answer:
        await self._outreach.leave("query another flow")
        return await super()._query(message)

    def _cause(self) -> str:
        return self._outreach.context()

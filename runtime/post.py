"""Gets messages to flows, in batches and once each.

A batch leaves at once if none is under way to that flow; else it gathers what comes meanwhile. Each
borrows a lane and numbers its messages, so the flow can tell a retry from something new. A batch that
awaits answers is an update, unless the flow has lately had more of those than it can take.
"""

from __future__ import annotations

import asyncio
import contextvars
import random
import secrets
from collections import OrderedDict, deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator
from contextlib import aclosing, suppress
from typing import Any, TypeAlias, TypeVar

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from ..model.errors import (
    CallTimeout,
    FlowAlreadyStarted,
    FlowClosed,
    FlowFull,
    FlowNotFound,
    FlowpostError,
    Unavailable,
    WrongFlowType,
)
from ..model.limits import KIB, MIB
from ..model.records import FORMAT, PREFIX, REMOVALS, Answer, Batch, Message, Options, Reply, Target
from ..model.values import NULL
from ..model.views import AnswersRequest
from .transport import Crowded, Status, Transport

T = TypeVar("T")
_Waiting: TypeAlias = tuple[Message, asyncio.Future[Any]]

_BATCH_BYTES = {False: MIB, True: 256 * KIB}  # ten updates may have to fit in one task's request
_CHECK_BYTES = 512 * KIB  # how much is sent to a flow between looks at its history
_SIGNAL_BYTES = 4 * KIB  # what a signal counts for at least
_FULL_SECONDS = 30.0
_ROOM_SECONDS = 3.0
_QUERY_SECONDS = 30.0
_CROWDED_SECONDS = 5.0
_REMEMBERED = 10_000
# The kinds that share batches: a flow answers those of one group in order anyway. Others must not wait behind them.
_GROUPS = {
    **dict.fromkeys(("call", "event"), "turns"),
    **dict.fromkeys(REMOVALS, "removals"),
    **dict.fromkeys(("subscribe", "unsubscribe", "entity"), "at once"),
}


class Post:
    def __init__(self, transport: Transport) -> None:
        self.transport = transport
        self._name = secrets.token_hex(8)
        self._count = 0
        # Apart for signals and updates, since a task may put an update before an earlier signal.
        self._free_lanes: dict[bool, list[str]] = {False: [], True: []}
        self._queues: dict[tuple[Target, bool, str], deque[_Waiting]] = {}
        self._allowance: OrderedDict[Target, int] = OrderedDict()
        self._crowded: dict[str, float] = {}  # by flow: until when it gets no updates
        self._tasks: set[asyncio.Task[None]] = set()

    def new_id(self) -> str:
        self._count += 1
        return f"{self._name}-{self._count}"

    def tell(self, to: Target, message: Message) -> asyncio.Future[None]:
        """Done when the message is stored."""
        return self._enqueue(to, message, False, "")

    def ask(self, to: Target, message: Message) -> asyncio.Future[Answer]:
        group = None if message.transaction else _GROUPS.get(message.kind)
        return self._enqueue(to, message, True, group or self.new_id())

    async def start(self, target: Target, input: Raw, options: Options, *, reuse: bool) -> None:
        await self.transport.start(target, input, options, reuse=reuse)
        self._allow(target, _CHECK_BYTES)

    async def query(self, id: str, name: str, argument: object, result: type[T]) -> T:
        raw = Raw(msgspec.json.encode(argument))
        answer = await within(_QUERY_SECONDS, id, persist(lambda: self.transport.query(id, PREFIX + name, raw)))
        return msgspec.json.decode(answer, type=result)

    async def status(self, to: Target) -> Status:
        status = await within(_QUERY_SECONDS, to.id, persist(lambda: self.transport.describe(to.id)))
        if to.type not in ("", status.type):
            raise wrong_type(to, status.type)
        return status

    async def vouch(self, to: Target) -> None:
        """Checks the flow's type, unless this client has done so before."""
        if to not in self._allowance:
            await self.status(to)
            self._allow(to, 0)

    async def send_batch(self, to: Target, batch: Batch) -> None:
        size = max(sum(message.size for message in batch.messages), _SIGNAL_BYTES)
        if self._allowance.get(to, 0) <= 0:
            await self._check(to)
        self._allow(to, self._allowance.get(to, _CHECK_BYTES) - size)
        await persist(lambda: self.transport.signal(to.id, batch))

    async def exchange(self, to: Target, batch: Batch, uncertain: bool = False) -> AsyncGenerator[list[Answer], None]:
        """Offers a batch until all of it is answered. `uncertain`: the flow may have seen it before."""
        pauses = _pauses()
        while batch.messages:
            try:
                if self._crowded.get(to.id, 0) > self.transport.now():
                    uncertain = True
                    reply = await self._poll(to, batch)
                else:
                    reply = await self.transport.update(to.id, batch)
            except Crowded:
                self._avoid_updates(to.id)
                continue
            except Unavailable:
                reply = Reply()
            except FlowNotFound:
                if not to.starts or not any(m.kind in ("event", "subscribe") for m in batch.messages):
                    raise
                with suppress(FlowAlreadyStarted, Unavailable):
                    await self.start(to, NULL, Options(), reuse=False)
                continue
            except FlowClosed:
                if not uncertain:
                    raise
                reply = await self._answers(to, batch)
                if batch.sender and reply.answers and reply.answers[-1].retryable:
                    reply.answers.pop()  # it can't be tried again
                reply.closed = not reply.answers
            if reply.actual_type:
                raise wrong_type(to, reply.actual_type)
            uncertain = True
            if reply.answers:
                yield reply.answers
                acked = batch.acked if batch.sender else batch.messages[len(reply.answers) - 1].seq
                batch = replace(batch, messages=batch.messages[len(reply.answers) :], acked=acked)
                if reply.acknowledge and not batch.messages:
                    with suppress(FlowpostError):
                        await self.transport.signal(to.id, batch)
            elif not reply.closed:
                await asyncio.sleep(next(pauses))
            if reply.closed and batch.messages:
                raise FlowClosed(f"The flow {to.id!r} is closed")

    def _avoid_updates(self, id: str) -> None:
        now = self.transport.now()
        self._crowded = {each: until for each, until in self._crowded.items() if until > now}
        self._crowded[id] = now + _CROWDED_SECONDS * random.uniform(1, 3)

    async def _poll(self, to: Target, batch: Batch) -> Reply:
        """Does an update's work by a signal and queries, which take any number of callers."""
        with suppress(FlowFull):  # it will be offered again
            await self.send_batch(to, replace(batch, polled=True))
        pauses, reply = _pauses(0.1), Reply()
        while not (reply.answers or reply.closed) and self._crowded.get(to.id, 0) > self.transport.now():
            await asyncio.sleep(next(pauses))
            with suppress(CallTimeout):
                reply = await self._answers(to, batch)
        return reply

    async def _answers(self, to: Target, batch: Batch) -> Reply:
        return await self.query(to.id, "answers", AnswersRequest(batch.lane, [m.seq for m in batch.messages]), Reply)

    def _enqueue(self, to: Target, message: Message, awaited: bool, group: str) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        key = (to, awaited, group)
        if key not in self._queues:
            self._queues[key] = deque()
            task = loop.create_task(self._pump(key), context=contextvars.Context())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        future = loop.create_future()
        self._queues[key].append((message, future))
        return future

    async def _pump(self, key: tuple[Target, bool, str]) -> None:
        to, awaited, _ = key
        queue = self._queues[key]
        try:
            while waiting := _next_batch(queue, _BATCH_BYTES[awaited]):
                sending = asyncio.ensure_future(self._send(to, waiting, awaited))
                try:
                    while not sending.done() and not all(future.done() for _, future in waiting):
                        await asyncio.wait([sending], timeout=1)
                finally:
                    sending.cancel()
        finally:
            del self._queues[key]

    async def _send(self, to: Target, waiting: list[_Waiting], awaited: bool) -> None:
        free = self._free_lanes[awaited]
        lane = free.pop() if free else self.new_id()
        first = self._count + 1
        self._count += len(waiting)
        for seq, (message, _) in enumerate(waiting, first):
            message.seq = seq
        batch = Batch(FORMAT, [message for message, _ in waiting], to, lane, first - 1)
        futures = deque(future for _, future in waiting)
        try:
            if awaited:
                async with aclosing(self.exchange(to, batch)) as exchange:
                    async for answers in exchange:
                        for answer in answers:
                            _resolve(futures.popleft(), answer)
            else:
                await self.send_batch(to, batch)
                for future in futures:
                    _resolve(future, None)
        except Exception as error:
            for future in futures:
                if not future.done():
                    future.set_exception(error)
        else:
            # Only now: after an error or a timeout the lane may have messages still under way.
            free.append(lane)

    async def _check(self, to: Target) -> None:
        """A signal is stored unread, so its sender must see to the flow's type and to its room."""
        deadline = asyncio.get_running_loop().time() + _FULL_SECONDS
        while True:
            status = await self.status(to)
            if not status.full or status.state != "open" or (not status.unattended and await self._has_room(to)):
                return self._allow(to, _CHECK_BYTES)
            if status.unattended or asyncio.get_running_loop().time() > deadline:
                raise FlowFull(
                    f"The flow {to.id!r} has all the unread messages that its history can safely hold. "
                    "It takes more once a worker has caught up with them."
                )
            await asyncio.sleep(0.1)

    async def _has_room(self, to: Target) -> bool:
        """A run that took over a large state has a large history from its start. Only a worker can tell."""
        with suppress(CallTimeout):
            return not await within(_ROOM_SECONDS, to.id, self.query(to.id, "draining", None, bool))
        return False

    def _allow(self, to: Target, size: int) -> None:
        self._allowance[to] = size
        self._allowance.move_to_end(to)
        if len(self._allowance) > _REMEMBERED:
            self._allowance.popitem(last=False)


def wrong_type(to: Target, actual: str) -> WrongFlowType:
    return WrongFlowType(f"The flow {to.id!r} is of type {actual}, but this handle is for {to.type}")


async def within(seconds: float | None, id: str, work: Awaitable[T]) -> T:
    try:
        async with asyncio.timeout(seconds):
            return await work
    except CallTimeout:
        raise  # of a shorter limit within
    except TimeoutError:
        raise CallTimeout(f"The flow {id!r} gave no answer in {seconds:g} s. Is a worker running?") from None


async def persist(call: Callable[[], Awaitable[T]]) -> T:
    """Repeats a call that is safe to repeat, until it gets through."""
    pauses = _pauses()
    while True:
        try:
            return await call()
        except Unavailable:
            await asyncio.sleep(next(pauses))


def _pauses(pause: float = 0.01) -> Iterator[float]:
    """They vary, so that clients which were turned away together don't come back together."""
    while True:
        yield pause * random.uniform(0.5, 1.5)
        pause = min(pause * 2, 1.0)


def _next_batch(queue: deque[_Waiting], room: int) -> list[_Waiting]:
    batch: list[_Waiting] = []
    while queue and ((room := room - queue[0][0].size) >= 0 or not batch):
        if not (waiting := queue.popleft())[1].done():
            batch.append(waiting)
    return batch


def _resolve(future: asyncio.Future[Any], value: Any) -> None:
    if not future.done():
        future.set_result(value)

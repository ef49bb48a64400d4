"""One call of one handler: what it reads from a snapshot, and the effects that it gathers.

A turn reads its own writes, and leaves the snapshot alone while it runs.
"""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from functools import wraps
from itertools import islice
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast

from msgspec import Raw

from .effects import Branch, Result
from .errors import UsageError
from .jobs import Snapshot
from .limits import PAGE_MESSAGES
from .policies import Headers, Rules, rules_for
from .records import Message
from .values import derive

if TYPE_CHECKING:
    from .channels import ChannelMessage, Takeable
    from .fields import Field
    from .handlers import Handler

_Method = TypeVar("_Method", bound=Callable[..., Coroutine[Any, Any, Any]])
ABSENT: Any = object()
_IMMUTABLE = (str, int, float, bool, bytes, type(None))


class Outside(Protocol):
    """What fields need of the world beyond the turn."""

    def trace(self, message: Message, operation: str) -> Message: ...
    def write_stream(self, stream: Field, value: Raw) -> None: ...
    async def read_entity(self, name: str) -> Raw | None: ...
    async def change_entity(self, name: str, change: Callable[[Raw | None], Raw]) -> Raw: ...


def must_await(method: _Method) -> _Method:
    """For a method of something that has a `_turn`. That turn fails if the call is never awaited."""

    async def awaited(self: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if self._turn:
            self._turn.unawaited.remove(method.__name__)
        return await method(self, *arguments, **options)

    @wraps(method)
    def call(self: Any, /, *arguments: Any, **options: Any) -> Any:
        if self._turn:
            self._turn.unawaited.append(method.__name__)
        return awaited(self, arguments, options)

    return cast(_Method, call)


class Turn:
    outside: Outside

    def __init__(self, handler: Handler, snapshot: Snapshot, origin: tuple[str, ...]) -> None:
        self.handler = handler
        self.label = handler.label
        self.snapshot = snapshot
        self.result = Result()
        self.consumed: dict[str, list[ChannelMessage[Any]]] = {}
        self.branch: Branch | None = None
        self.read_only = handler.kind == "query"
        self.over = False
        self.unawaited: list[str] = []
        self._origin = origin
        self._counts: dict[object, int] = {}
        self._values: dict[str, tuple[Field, Any]] = {}
        self._stored: dict[str, Raw] = {}  # of the values that may be changed in place
        self._keys: dict[str, dict[str, None]] = {}
        self._reads: set[str] = set()
        self._written: set[str] = set()
        self._published: dict[str, dict[str, Message]] = {}  # by queue and id
        self._deleted: dict[str, dict[str, None]] = {}

    @property
    def key(self) -> str:
        return derive(*self._origin)

    def next_id(self, *scope: str) -> str:
        """The same on each attempt, for the same call within its scope."""
        count = self._counts[scope] = self._counts.get(scope, 0) + 1
        return derive(*self._origin, *scope, count)

    def effects(self, action: str) -> Result:
        if self.over:
            raise UsageError(f"{self.label} tried to {action} after its turn had ended. Await that work first.")
        if self.read_only:
            raise UsageError(f"{self.label} tried to {action}, but it may only read. Make it an @rpc.")
        return self.result

    def read(self, cell: str, field: Field, default: Raw | None) -> Any:
        if cell in self._values:
            return self._values[cell][1]
        self._reads.add(cell)
        raw = self.snapshot.cells.get(cell, default)
        value = ABSENT if raw is None else field.codec.decode(raw, f"The stored value of {field.label}")
        if raw is not None and type(value) not in _IMMUTABLE:
            self._stored[cell] = raw
        self._values[cell] = (field, value)
        return value

    def write(self, cell: str, field: Field, value: Any) -> None:
        self.effects("write an attribute")
        self._values[cell] = (field, value)
        self._written.add(cell)
        name, _, key = cell.partition("/")
        if (keys := self._keys.get(name)) is not None:
            if value is ABSENT:
                keys.pop(key, None)
            else:
                keys[key] = None

    def map_keys(self, name: str) -> dict[str, None]:
        """Later writes keep it up to date."""
        if name not in self._keys:
            prefix = name + "/"
            self._reads.add(prefix)
            present = dict.fromkeys(self.snapshot.cells, True)
            present.update((cell, value is not ABSENT) for cell, (_, value) in self._values.items())
            cells = (cell for cell, there in present.items() if there and cell.startswith(prefix))
            self._keys[name] = dict.fromkeys(cell[len(prefix) :] for cell in cells)
        return self._keys[name]

    def collect(self) -> None:
        if self.unawaited:
            raise UsageError(
                f"{self.label} called {self.unawaited[0]}(...) and didn't await it, so it did nothing. "
                "Await it in an async def; or for an event, use stage_send."
            )
        for cell, (field, value) in self._values.items():
            if value is ABSENT:
                if cell in self._written:
                    self.result.erased.append(cell)
            elif cell in self._written:
                self.result.writes[cell] = field.codec.encode(value, field.label)
            elif cell in self._stored:
                raw, stored = field.codec.encode(value, field.label), self._stored[cell]
                # What was stored may be in another form, as when its model has since gained a field.
                if raw != stored and raw != field.codec.encode(field.codec.decode(stored, cell), cell):
                    self.effects("change an attribute in place").writes[cell] = raw
        self.result.reads = sorted(self._reads)
        if self._published or self._deleted:
            self.result.publishes = [message for each in self._published.values() for message in each.values()]
            self.result.deletes = {queue: list(ids) for queue, ids in self._deleted.items()}

    def publish(self, channel: Takeable, value: Any, headers: Headers) -> str:
        self.effects("publish")
        message = self._message(channel, channel.queue, value, rules_for(type(value), headers))
        self._published.setdefault(message.name, {})[message.id] = message
        return message.id

    def report(self, join: Field, value: Any) -> None:
        result = self.effects("report")
        if self.branch is None or not self.branch.round.startswith(join.name + "/") or result.report:
            raise UsageError(
                f"{self.label} reported to {join.label}, which takes one report from each branch of its fork()"
            )
        result.report = self._message(join, self.branch.round, value, rules_for(type(value)))

    def delete(self, queue: str, id: str) -> None:
        self.effects("delete a message")
        if not self._published.get(queue, {}).pop(id, None):
            self._deleted.setdefault(queue, {})[id] = None

    def size(self, queue: str) -> int:
        stored, deleted = self.snapshot.sizes.get(queue, 0), self._deleted.get(queue, {})
        page = self.snapshot.pages.get(queue, [])
        gone = sum(message.id in deleted for message in page) if len(page) == stored else len(deleted)
        return max(stored - gone, 0) + len(self._published.get(queue, ()))

    def queue_keys(self, prefix: str) -> list[str]:
        names = self.snapshot.sizes | self._published
        return [name[len(prefix) :] for name in names if name.startswith(prefix) and self.size(name)]

    def pending(self, channel: Takeable) -> list[Message]:
        queue = channel.queue
        if not any(queue == each.queue or each.queue == channel.name + "/" for each in self.handler.load):
            decorator = "rpc" if self.read_only else self.handler.decorator
            raise UsageError(
                f"{self.label} read {channel.attribute}.pending_messages(), but didn't load it.\n"
                f"Declare it: @{decorator}(load=[{channel.attribute}])"
            )
        return self._page(queue)

    def lay_over_snapshot(self) -> None:
        """Lets the next turn of the same job see this one's effects."""
        snapshot, result = self.snapshot, self.result
        snapshot.cells.update(result.writes)
        for cell in result.erased:
            snapshot.cells.pop(cell, None)
        for queue in {**self._published, **self._deleted}:
            size = self.size(queue)
            if snapshot.loaded:
                snapshot.pages[queue] = self._page(queue)
            snapshot.sizes[queue] = size

    def _page(self, queue: str) -> list[Message]:
        stored = self.snapshot.pages.get(queue, [])
        page = [message for message in stored if message.id not in self._deleted.get(queue, ())]
        if len(stored) == self.snapshot.sizes.get(queue, 0):
            page += islice(self._published.get(queue, {}).values(), PAGE_MESSAGES)
        return page[:PAGE_MESSAGES]

    def _message(self, field: Field, queue: str, value: Any, rules: Rules) -> Message:
        raw = field.codec.encode(value, f"A message for {field.label}")
        return self.outside.trace(Message(self.next_id(), queue, raw, no_tracing=rules.no_tracing), "send")

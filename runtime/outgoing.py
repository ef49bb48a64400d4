"""What a job's turns send to their own flow at once: events and immediate notifications.

They go by signal, in order. If the job's activity is about to return anyway, they ride with its report.
"""

from __future__ import annotations

import asyncio
import threading
from typing import TYPE_CHECKING

from ..model.errors import FlowClosed, FlowNotFound
from ..model.limits import KIB, MIB
from ..model.records import Message

if TYPE_CHECKING:
    from .session import Session

_GRACE = 0.005  # how long a message waits for its turn to end, when sending it would end the activity
_RIDING_BYTES = 128 * KIB
_BACKLOG_BYTES = 16 * MIB  # past this, a Stream's items are lost


class Outgoing:
    def __init__(self, session: Session) -> None:
        self.unsent = 0
        self._session = session
        self._waiting: list[Message] = []
        self._bytes = 0
        self._lock = threading.Lock()
        self._sender: asyncio.Task[None] | None = None
        self._sending = False

    def add(self, message: Message, may_drop: bool = False) -> None:
        """From any thread."""
        with self._lock:
            if may_drop and self._bytes > _BACKLOG_BYTES:
                return
            self._waiting.append(message)
            self._bytes += message.size
            self.unsent += 1
            if not self._sending:
                self._sending = True
                self._session.loop.call_soon_threadsafe(self._start)

    def take_along(self) -> list[Message]:
        with self._lock:
            if self._bytes > _RIDING_BYTES or len(self._waiting) < self.unsent:
                return []
            messages, self._waiting, self._bytes, self.unsent = self._waiting, [], 0, 0
            return messages

    def abandon(self) -> None:
        if self._sender:
            self._sender.cancel()

    def _start(self) -> None:
        self._sender = self._session.spawn(self._send())

    async def _send(self) -> None:
        session = self._session
        while True:
            if not session.may_act:
                await asyncio.sleep(_GRACE)
                if self._waiting:
                    await session.stored()
            with self._lock:
                if not self._waiting:
                    self._sending = False
                    return
                messages, self._waiting, self._bytes = self._waiting, [], 0
            await self._tell(messages)
            with self._lock:
                self.unsent -= len(messages)
            session.flushed()

    async def _tell(self, messages: list[Message]) -> None:
        session = self._session
        while messages:
            sent = [session.post.tell(session.job.flow.address, message) for message in messages]
            outcomes = await asyncio.gather(*sent, return_exceptions=True)
            failed = zip(messages, outcomes, strict=True)
            messages = [m for m, error in failed if error and not isinstance(error, FlowClosed | FlowNotFound)]
            if messages:
                await asyncio.sleep(1)

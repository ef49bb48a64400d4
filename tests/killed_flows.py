"""Flows for workers that get `kill -9`. They talk to the test through files in the working directory."""

import asyncio
import os
import signal
from pathlib import Path

from pydantic import BaseModel
from readings import Sensor

from flowpost import Attribute, Decision, Flow, JoinTransaction, on, rpc, step

RESTARTED = Path("restarted")
WORK_LOG = Path("work.log")


class Entry(BaseModel):
    amount: int


class Credit(BaseModel):
    journal: str
    fails: bool


class Transfer(BaseModel):
    to: str
    credit: Credit
    fails: bool
    gives_up_after_a_crash: bool = False


class Journal(Flow):
    entries = Attribute(list[int], default=[])

    @on
    def enter(self, entry: Entry) -> None:
        self.entries.append(entry.amount)


class Account(Flow):
    balance = Attribute(int, default=0)

    @on
    async def transfer(self, transfer: Transfer) -> None:
        if transfer.gives_up_after_a_crash and RESTARTED.exists():
            raise RuntimeError("the root gave up")
        self.balance -= 5
        await self.context.locate(Account, transfer.to).send(transfer.credit, headers=[JoinTransaction()])
        if not RESTARTED.exists():
            Path(f"{self.context.flow_id}.paused").touch()
            await asyncio.Event().wait()
        if transfer.fails:
            raise RuntimeError("the root failed")

    @on
    def credit(self, credit: Credit) -> None:
        self.balance += 5
        self.context.locate(Journal, credit.journal).stage_send(Entry(amount=5))
        if credit.fails:
            raise RuntimeError("the child failed")

    @rpc
    def audit(self, journal: str) -> int:
        """Takes a turn, and sends an entry that arrives after all that this flow has staged."""
        self.context.locate(Journal, journal).stage_send(Entry(amount=0))
        return self.balance


class LoggingSensor(Sensor):
    """The example's sensor, which logs each reading as it begins to work on it."""

    @step(start=True, wait_for=Sensor.readings.for_one(), streamed=True)
    async def measure(self) -> Decision:
        with WORK_LOG.open("a") as log:
            print(int(self.readings.results[0]), file=log)
        if not RESTARTED.exists():
            await self.before_the_crash()
        return Sensor.measure.function(self)

    async def before_the_crash(self) -> None:
        await asyncio.sleep(0.02)


class CrashingSensor(LoggingSensor):
    async def before_the_crash(self) -> None:
        """Only the handler can pick a moment at which finished turns are still unstored."""
        stored = await self.context.locate(CrashingSensor, self.context.flow_id).call(Sensor.figures)
        if stored and stored.count <= self.count - 2:
            os.kill(os.getpid(), signal.SIGKILL)

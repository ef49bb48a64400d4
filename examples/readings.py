"""Readings in, rolling figures out, watched live.

flowpost worker examples/readings.py
python examples/readings.py
"""

import asyncio
import random
import uuid
from statistics import fmean

from pydantic import BaseModel

import flowpost
from flowpost import Attribute, Channel, Decision, Flow, go_to, query, step

WINDOW = 10


class Figures(BaseModel):
    """`count` covers every reading; the rest cover the window."""

    count: int
    mean: float
    low: float
    high: float


class Sensor(Flow):
    readings = Channel(float)
    window = Attribute(list[float], default=[])
    count = Attribute(int, default=0)

    # Streamed: many turns are stored together. After a crash the unstored ones run again, so a
    # watcher may see their figures twice, and the state still counts each reading once.
    @step(start=True, wait_for=readings.for_one(), streamed=True)
    def measure(self) -> Decision:
        self.window = [*self.window, *self.readings.results][-WINDOW:]
        self.count += 1
        self.context.publish(self.figures())
        return go_to(self.measure)

    @query
    def figures(self) -> Figures | None:
        if not self.window:
            return None
        return Figures(count=self.count, mean=fmean(self.window), low=min(self.window), high=max(self.window))


async def simulate(client: flowpost.Client, readings: int = 100) -> None:
    sensor = client.flow(Sensor, f"sensor-{uuid.uuid4().hex[:8]}")
    await sensor.start()

    async def take_readings() -> None:
        for _ in range(readings):
            sent = await sensor.stream(Sensor.readings, random.gauss(20, 2))
            sent.raise_for_status()
            await asyncio.sleep(0.02)

    async with sensor.watch(Figures) as live, asyncio.TaskGroup() as tasks:
        tasks.create_task(take_readings())
        async for figures in live:
            print(f"{figures.count:4}  mean {figures.mean:5.2f}  from {figures.low:5.2f} to {figures.high:5.2f}")
            if figures.count == readings:
                break
    await sensor.checkpoint()
    await sensor.stop()


async def main() -> None:
    await simulate(await flowpost.connect())


if __name__ == "__main__":
    asyncio.run(main())

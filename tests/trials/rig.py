"""A Temporal server, by default with a database file, and worker processes that can be killed."""

import asyncio
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
from temporalio.client import Client as TemporalClient
from temporalio.service import PayloadLimitsConfig

import flowpost
from flowpost.dev.process import Process
from flowpost.dev.servers import temporal_server


class Worker:
    """`flowpost worker MODULE`, with a log for each of its lives."""

    def __init__(self, rig, module, name):
        self._rig, self._module, self._name = rig, module, name
        self._lives = 0
        self._process = None

    async def start(self):
        self._lives += 1
        log = self._rig.directory / f"{self._name}-{self._lives}.log"
        path = os.pathsep.join(filter(None, [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH")]))
        command = [sys.executable, "-m", "flowpost.worker", "worker", self._module]
        self._process = Process(self._name, command, self._rig.server.environment() | {"PYTHONPATH": path}, log)
        await asyncio.to_thread(self._process.wait_until, lambda: b"Hosting" in log.read_bytes())

    def kill(self):
        if self._process:
            self._process.kill()

    @property
    def mebibytes(self):
        return psutil.Process(self._process.pid).memory_info().rss / 2**20


class Rig:
    def __init__(self, directory, server):
        self.directory, self.server = Path(directory), server
        self.workers = []

    async def connect(self, **options):
        return await TemporalClient.connect(self.server.address, payload_limits=PayloadLimitsConfig(0), **options)

    async def worker(self, module):
        worker = Worker(self, module, f"worker-{len(self.workers) + 1}")
        self.workers.append(worker)
        await worker.start()
        return worker

    async def restart_server(self):
        self.server.kill()
        await asyncio.to_thread(self.server.start)


@asynccontextmanager
async def rig_in(directory, seconds, persistent=True):
    """Whatever runs inside fails once `seconds` have passed."""
    with temporal_server(directory, persistent=persistent) as server:
        rig = Rig(directory, server)
        try:
            async with asyncio.timeout(seconds):
                rig.temporal = await rig.connect()
                rig.client = flowpost.Client(rig.temporal)
                yield rig
        finally:
            for worker in rig.workers:
                worker.kill()

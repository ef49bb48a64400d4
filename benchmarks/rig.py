"""The processes of a run: a server, and for each side a worker and a client."""

import asyncio
import gc
import multiprocessing
import os
import sys
import tempfile
import threading
import uuid
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, TypeVar

from temporalio.runtime import Runtime, TelemetryConfig

from flowpost.adapters.client import connect_temporal
from flowpost.adapters.telemetry import export_telemetry
from flowpost.dev.process import Process
from flowpost.dev.servers import TemporalServer, temporal_server

from .driving import Bench

T = TypeVar("T")
SERVERS = {
    "tuned": {
        "history.transferProcessorMaxPollRPS": "2000",
        "history.timerProcessorMaxPollRPS": "2000",
        "history.timerProcessorMaxTimeShift": '"5ms"',
        "system.enableActivityEagerExecution": "true",
    },
    "stock": {},
}
_LONGEST_RUN = 600


@contextmanager
def server_of(kind: str) -> Iterator[TemporalServer]:
    with tempfile.TemporaryDirectory() as directory, temporal_server(directory, settings=SERVERS[kind]) as server:
        yield server


class Pair(ExitStack):
    """A worker process that hosts `flows`, or else the baselines, and a client process that runs drivers."""

    def __init__(self, server: TemporalServer, flows: str | None, traced: bool = False) -> None:
        super().__init__()
        self._task_queue = uuid.uuid4().hex[:8]
        environment = {name: value for name, value in server.environment().items() if not name.startswith("OTEL_")}
        environment["PYTHONPATH"] = str(Path(__file__).parents[1])
        if traced:
            environment["OTEL_EXPORTER_OTLP_ENDPOINT"] = self.enter_context(_collector())
        program = ["flowpost.worker", "worker", flows, "--task-queue"] if flows else ["benchmarks.baselines"]
        log = Path(self.enter_context(tempfile.TemporaryDirectory())) / "worker.log"
        self._worker = Process("The worker", [sys.executable, "-m", *program, self._task_queue], environment, log)
        self.callback(self._worker.kill)
        self._worker.wait_until(lambda: b"Hosting" in log.read_bytes())
        context = multiprocessing.get_context("spawn")
        self._client = self.enter_context(ProcessPoolExecutor(1, context, _prepare, (environment,)))

    def run(self, driver: Callable[[Bench], Awaitable[T]], scale: float) -> T:
        return self._client.submit(_drive, driver, self._task_queue, self._worker.pid, scale).result()


_exporting = ExitStack()


def _prepare(environment: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(environment)
    Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=None)))  # it would log each retry
    _exporting.enter_context(export_telemetry("client"))


def _drive(driver: Callable[[Bench], Awaitable[T]], task_queue: str, worker: int, scale: float) -> T:
    async def drive() -> T:
        async with asyncio.timeout(_LONGEST_RUN):
            return await driver(Bench(await connect_temporal(), task_queue, worker, scale))

    gc.collect()
    gc.freeze()
    return asyncio.run(drive())


class _Discard(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"  # keeps the connection, as a collector does

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def _collector() -> Iterator[str]:
    """Takes OTLP over HTTP and discards it, as if the collector had a machine of its own."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Discard) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()

"""A worker process that exports to a receiver, and a client that drives it and makes no spans of its own."""

import itertools
import secrets
from contextlib import contextmanager

import pytest
from commandline import ROOT, WORKER_SCRIPT, Terminal
from hosts import OnTemporal, eventually, shows
from opentelemetry import trace
from traced_flows import Marker, Node, Ping
from traces import Spans, http_receiver

FLOWS = str(ROOT / "tests/traced_flows.py")


class TracedWorker(OnTemporal):
    def __init__(self, temporal, terminal, receiver):
        super().__init__(temporal)
        self.terminal = terminal
        self.receiver = receiver
        self._numbers = itertools.count()
        terminal.env |= receiver.variables

    def launch(self):
        self.process = self.terminal.start(FLOWS, "--task-queue", self.task_queue, ready="Hosting")

    def flow(self, flow, name=None):
        return super().flow(flow, f"{flow.__name__}-{next(self._numbers)}")

    async def node(self):
        """A Node whose first step has run."""
        node = await self.start(Node)
        await shows(node, lambda view: [step.state for step in view.steps], ["waiting"] * 3)
        return node

    async def spans(self, *flows):
        """The spans of these flows, once their outboxes are empty and all that has ended is exported."""
        for flow in flows:
            await shows(flow, lambda view: view.status != "open" or not view.outbox)
        marker = self.flow(Marker)
        await marker.send(Ping())
        await eventually(lambda: self._spans_of(marker).named("Marker.mark"))
        return self._spans_of(*flows)

    async def measure(self):
        """Waits for metrics that were collected after this call, and gives them."""
        exports = len(self.receiver.metric_exports)
        await eventually(lambda: len(self.receiver.metric_exports) >= exports + 2)
        return self.receiver.metric_exports[-1]

    def _spans_of(self, *flows):
        ids = {flow.id for flow in flows}
        return Spans(span for span in self.receiver.spans if span.attributes.get("flowpost.flow.id") in ids)


@pytest.fixture(scope="module")
async def worker(server, connection, tmp_path_factory):
    with http_receiver() as receiver, Terminal(server, tmp_path_factory.mktemp("traced"), WORKER_SCRIPT) as terminal:
        worker = TracedWorker(await connection(), terminal, receiver)
        worker.launch()
        yield worker
        await worker.close()


async def handles(node, count):
    await eventually(lambda: node.call(Node.count), count)


@contextmanager
def callers_span(sampled=True):
    """Stands for a span of the application that uses the client."""
    ids = trace.SpanContext(secrets.randbits(128), secrets.randbits(64), True, trace.TraceFlags(sampled))
    with trace.use_span(trace.NonRecordingSpan(ids)):
        yield f"{ids.span_id:016x}"

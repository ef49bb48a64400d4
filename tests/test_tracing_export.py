"""How the `OTEL_*` variables and an application's own provider decide what is exported."""

import socket
import sys

import pytest
from commandline import ROOT, WORKER_SCRIPT, Terminal, until
from traced_flows import Heartbeat, Ping
from traced_worker import FLOWS, TracedWorker
from traces import Receiver, grpc_receiver, http_receiver, total

APPLICATION = """
import asyncio, uuid
import flowpost
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from traced_flows import Heartbeat, Node, Ping

async def use():
    temporal, name = await Client.connect(**ClientConfig.load_client_connect_config()), uuid.uuid4().hex
    node = flowpost.Client(temporal, task_queue=name).flow(Node, name)
    async with flowpost.flow_worker(temporal, flowpost.FlowPlugin([Node]), name):
        with trace.get_tracer("shop").start_as_current_span("POST /ping"):
            await node.send(Ping())
            await node.send(Heartbeat())
            await node.send(Ping(), headers=[flowpost.NoTracing()])
"""
WITH_EXPORT = """
with flowpost.export_telemetry("shop") as exported:
    asyncio.run(use())
print(*exported)
"""
WITH_OWN_PROVIDERS = """
provider, exporter, reader = TracerProvider(), InMemorySpanExporter(), InMemoryMetricReader()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([reader]))
with flowpost.export_telemetry() as exported:
    asyncio.run(use())
print(exported, [span.name for span in exporter.get_finished_spans()], reader.get_metrics_data().to_json())
"""


@pytest.fixture
def terminal(server, tmp_path):
    with Terminal(server, tmp_path, WORKER_SCRIPT) as terminal:
        yield terminal


@pytest.fixture
def receiver():
    with http_receiver() as receiver:
        yield receiver


def run(terminal, ending, variables):
    env = variables | {"PYTHONPATH": str(ROOT / "tests")}
    return terminal.run([sys.executable, "-c", APPLICATION + ending], env=env).stdout


def test_an_application_exports_its_clients_sends_and_flushes_on_exit(terminal, receiver):
    never = {"OTEL_BSP_SCHEDULE_DELAY": "600000", "OTEL_METRIC_EXPORT_INTERVAL": "600000"}
    assert run(terminal, WITH_EXPORT, receiver.variables | never) == "traces metrics\n"
    spans = receiver.spans.of_trace(receiver.spans.one("POST /ping").trace)
    assert spans.path("work") == ["POST /ping", "send Ping", "Node.ping", "work"]
    assert len(spans) == 4
    assert receiver.services == {"shop"}
    assert total(receiver.metric_exports[-1], "flowpost.turns", handler="ping") == 1


def test_an_applications_own_providers_get_everything(terminal, receiver):
    printed = run(terminal, WITH_OWN_PROVIDERS, receiver.variables)
    assert printed.startswith("[] ")
    assert [printed.count(name) for name in ("'send Ping'", "'Node.ping'", "'work'", "flowpost.turns")] == [1] * 4
    assert receiver.raw == []


@pytest.mark.parametrize(
    ("variables", "exported"),
    [
        ({"OTEL_SDK_DISABLED": "true"}, ""),
        ({"OTEL_METRICS_EXPORTER": "none"}, "traces"),
        ({"OTEL_TRACES_EXPORTER": "none"}, "metrics"),
    ],
)
def test_a_signal_can_be_switched_off(terminal, receiver, variables, exported):
    script = "import flowpost\nwith flowpost.export_telemetry() as exported: print(*exported)"
    assert terminal.run([sys.executable, "-c", script], env=receiver.variables | variables).stdout == exported + "\n"


def test_an_unknown_protocol_is_named(terminal, receiver):
    assert "'http/json'" in terminal.error(FLOWS, env=receiver.variables | {"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"})


async def test_the_worker_follows_the_standard_variables(terminal, connection):
    worker = TracedWorker(await connection(), terminal, terminal.enter_context(grpc_receiver()))
    # This sampler ignores a span's parent, which NoTracing must not depend on.
    terminal.env |= {"OTEL_SERVICE_NAME": "orders", "OTEL_TRACES_SAMPLER": "always_on"}
    worker.launch()
    node = await worker.node()
    await node.send(Ping())
    await node.send(Heartbeat())
    assert (await worker.spans(node)).names == ["Node", "Node.begin", "Node.ping", "work"]
    assert total(await worker.measure(), "flowpost.turns", handler="ping") == 1
    assert worker.receiver.services == {"orders"}
    assert "Exporting traces and metrics over OTLP" in worker.process.said()


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
async def test_a_collector_that_is_down_holds_up_nothing_and_is_mentioned_once(terminal, connection, protocol):
    worker = TracedWorker(await connection(), terminal, Receiver())
    refusing = terminal.enter_context(socket.socket())
    refusing.bind(("127.0.0.1", 0))  # and never listens
    terminal.env["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{refusing.getsockname()[1]}"
    terminal.env |= {"OTEL_EXPORTER_OTLP_PROTOCOL": protocol, "OTEL_EXPORTER_OTLP_TIMEOUT": "3600"}
    worker.launch()
    node = await worker.node()
    for _ in range(20):
        await node.send(Ping())
    until(lambda: " WARNING " in worker.process.said() or " ERROR " in worker.process.said())
    worker.process.terminate()
    assert worker.process.wait(60) == 0
    assert len([line for line in worker.process.said().splitlines() if " INFO " not in line]) == 1

"""Reads spans and metrics where they end up: at an OTLP receiver, or in Jaeger."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import grpc
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2


@dataclass
class Span:
    name: str
    trace: str
    id: str
    parent: str
    links: list[str] = field(repr=False)
    attributes: dict = field(repr=False)
    kind: str = field(default="", repr=False)
    error: str = field(default="", repr=False)
    events: list[dict] = field(default_factory=list, repr=False)


class Spans(list):
    def named(self, name):
        return Spans(span for span in self if span.name == name)

    def of_trace(self, trace):
        return Spans(span for span in self if span.trace == trace)

    def one(self, name):
        assert len(self.named(name)) == 1, f"{name} among {self.names}"
        return self.named(name)[0]

    @property
    def names(self):
        return sorted(span.name for span in self)

    def lineage(self, span):
        """The names from the root down to a span. A parent that was never exported shows as its id."""
        if not span.parent:
            return [span.name]
        parent = next((each for each in self if each.id == span.parent), None)
        return [*(self.lineage(parent) if parent else [span.parent]), span.name]

    def path(self, name):
        return self.lineage(self.one(name))

    def is_one_whole_trace(self):
        ids = {span.id for span in self}
        return len({span.trace for span in self}) == 1 and [s.parent for s in self if s.parent not in ids] == [""]


def _plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


class Receiver:
    """What has been exported so far. `raw` has every request's bytes."""

    def __init__(self):
        self.spans = Spans()
        self.services = set()
        self.raw = []
        self.metric_exports = []
        self.variables = {"OTEL_BSP_SCHEDULE_DELAY": "20", "OTEL_METRIC_EXPORT_INTERVAL": "100"}

    def take(self, path, body):
        self.raw.append(body)
        (self._take_spans if "trace" in path else self._take_metrics)(body)

    def _take_spans(self, body):
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.services.add(_plain(resource.resource.attributes)["service.name"])
            self.spans += [
                Span(
                    span.name,
                    span.trace_id.hex(),
                    span.span_id.hex(),
                    span.parent_span_id.hex(),
                    [link.span_id.hex() for link in span.links],
                    _plain(span.attributes),
                    trace_pb2.Span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_"),
                    span.status.message,
                    [_plain(event.attributes) for event in span.events],
                )
                for scope in resource.scope_spans
                for span in scope.spans
            ]

    def _take_metrics(self, body):
        self.metric_exports.append(
            [
                (metric.name, _plain(point.attributes), point.as_int if metric.HasField("sum") else point.count)
                for resource in ExportMetricsServiceRequest.FromString(body).resource_metrics
                for scope in resource.scope_metrics
                for metric in scope.metrics
                for point in (*metric.sum.data_points, *metric.histogram.data_points)
            ]
        )


def total(export, metric, **labels):
    """A counter's value, or a histogram's count, over the series that have these labels."""
    names = {"type": "flowpost.flow.type", "handler": "flowpost.handler", "status": "flowpost.turn.status"}
    wanted = {names[label]: value for label, value in labels.items()}
    return sum(number for name, given, number in export if name == metric and wanted.items() <= given.items())


@contextmanager
def http_receiver():
    receiver = Receiver()

    class Export(BaseHTTPRequestHandler):
        def do_POST(self):
            receiver.take(self.path, self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Export) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        receiver.variables["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{server.server_port}"
        try:
            yield receiver
        finally:
            server.shutdown()


@contextmanager
def grpc_receiver():
    receiver = Receiver()

    class Export(grpc.GenericRpcHandler):
        def service(self, call):
            return grpc.unary_unary_rpc_method_handler(lambda body, _: receiver.take(call.method, body) or b"")

    server = grpc.server(ThreadPoolExecutor(1), [Export()])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    receiver.variables["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://127.0.0.1:{port}"
    receiver.variables["OTEL_EXPORTER_OTLP_PROTOCOL"] = "grpc"
    try:
        yield receiver
    finally:
        server.stop(0)


def in_jaeger(jaeger, flow_id):
    """All the spans of every trace that a search for the flow's id finds."""
    search = urlencode({"service": "flowpost", "tags": json.dumps({"flowpost.flow.id": flow_id})})
    with build_opener(ProxyHandler({})).open(f"{jaeger.ui_url}/api/traces?{search}", timeout=30) as response:
        found = json.load(response)["data"] or []
    return Spans(_from_jaeger(span) for trace in found for span in trace["spans"])


def _from_jaeger(span):
    parents, links = (
        [each["spanID"] for each in span["references"] if each["refType"] == kind]
        for kind in ("CHILD_OF", "FOLLOWS_FROM")
    )
    tags = {tag["key"]: tag["value"] for tag in span["tags"]}
    return Span(span["operationName"], span["traceID"], span["spanID"], "".join(parents), links, tags)

"""An OTLP/HTTP endpoint in front of a Jaeger that predates OTLP."""

import gzip
import threading
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any

from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from .ports import LOOPBACK
from .thrift import encode_batch

_PROTOBUF = "application/x-protobuf"


@contextmanager
def otlp_relay(port: int, collector_port: int) -> Iterator[None]:
    """Take OTLP traces on `port`, on a thread, and pass them to Jaeger's HTTP collector."""
    with _Server((LOOPBACK, port), partial(_Export, collector_port)) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], name="otlp-relay", daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


class _Server(ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128


class _Export(BaseHTTPRequestHandler):
    def __init__(self, collector_port: int, *connection: Any) -> None:
        self._collector_port = collector_port
        super().__init__(*connection)

    def do_POST(self) -> None:
        try:
            status = self._relay(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        except (ValueError, EOFError, DecodeError, gzip.BadGzipFile, zlib.error):
            status = HTTPStatus.BAD_REQUEST
        except (OSError, HTTPException):
            status = HTTPStatus.SERVICE_UNAVAILABLE
        self.send_response(status)
        self.send_header("Content-Type", _PROTOBUF)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def _relay(self, body: bytes) -> HTTPStatus:
        if self.path != "/v1/traces":
            return HTTPStatus.NOT_FOUND
        if self.headers.get_content_type() != _PROTOBUF:
            return HTTPStatus.UNSUPPORTED_MEDIA_TYPE
        if self.headers.get("Content-Encoding") == "gzip":
            body = gzip.decompress(body)
        for resource_spans in ExportTraceServiceRequest.FromString(body).resource_spans:
            with closing(HTTPConnection(LOOPBACK, self._collector_port, timeout=10)) as jaeger:
                headers = {"Content-Type": "application/x-thrift"}
                jaeger.request("POST", "/api/traces", encode_batch(resource_spans), headers)
                if jaeger.getresponse().status != HTTPStatus.ACCEPTED:
                    return HTTPStatus.BAD_GATEWAY
        return HTTPStatus.OK

    def log_message(self, format: str, *args: Any) -> None:
        """Stay out of the terminal, which shows the worker's log."""

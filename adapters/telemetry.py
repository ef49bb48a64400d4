"""OTLP export, set by the standard `OTEL_*` variables."""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, Sampler, SamplingResult

from ..model.errors import UsageError
from ..runtime import spans

_PACKAGES = {"grpc": "grpc", "http/protobuf": "http"}
_SPAN_QUEUE = 32_768  # the default of 2,048 would drop spans in one burst of calls
_SPAN_DELAY_MILLIS = 1_000
_YIELD_NANOS = 500_000_000  # older spans hurry, or a process that is never idle would fill the queue
_FLUSH_SECONDS = 3.0
_QUIET_SECONDS = 600.0


@contextmanager
def export_telemetry(service_name: str = "flowpost") -> Iterator[list[str]]:
    """Exports traces and metrics over OTLP within the block, and gives the names of those that it does.

    Each is exported if the environment names an endpoint or an `otlp` exporter for it, and the application
    hasn't set a provider of its own.
    """
    resource = Resource.create({SERVICE_NAME: service_name}).merge(OTELResourceDetector().detect())
    shutdowns: dict[str, Callable[[], object]] = {}
    if _wanted("TRACES") and not spans.enabled():
        tracing = TracerProvider(resource=resource, shutdown_on_exit=False)
        tracing.sampler = _UnlessUntraced(tracing.sampler)
        tracing.add_span_processor(
            BatchSpanProcessor(
                _Yielding(_exporter("TRACES", "trace_exporter", "OTLPSpanExporter")),
                max_queue_size=None if "OTEL_BSP_MAX_QUEUE_SIZE" in os.environ else _SPAN_QUEUE,
                schedule_delay_millis=None if "OTEL_BSP_SCHEDULE_DELAY" in os.environ else _SPAN_DELAY_MILLIS,
            )
        )
        trace.set_tracer_provider(tracing)
        shutdowns["traces"] = tracing.shutdown
    if _wanted("METRICS") and type(metrics.get_meter_provider()).__name__ == "_ProxyMeterProvider":
        reader = PeriodicExportingMetricReader(_exporter("METRICS", "metric_exporter", "OTLPMetricExporter"))
        metering = MeterProvider([reader], resource, shutdown_on_exit=False)
        metrics.set_meter_provider(metering)
        shutdowns["metrics"] = metering.shutdown
    quiet = _Quiet()
    loggers = [
        each for name in list(logging.root.manager.loggerDict) if _exports(name) for each in [logging.getLogger(name)]
    ]
    for logger in loggers if shutdowns else ():
        logger.addFilter(quiet)
    try:
        yield list(shutdowns)
    finally:
        # An absent collector would otherwise hold up the exit for as long as the exporter retries.
        threads = [threading.Thread(target=shutdown, daemon=True) for shutdown in shutdowns.values()]
        deadline = time.monotonic() + _FLUSH_SECONDS
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join(max(deadline - time.monotonic(), 0))


class _UnlessUntraced(Sampler):
    """A sampler that ignores a span's parent would record what a handler does in an untraced turn."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler

    def should_sample(self, parent_context: Any, trace_id: int, *args: Any, **kwargs: Any) -> SamplingResult:
        sampler = ALWAYS_OFF if trace_id == spans.UNTRACED_ID else self._sampler
        return sampler.should_sample(parent_context, trace_id, *args, **kwargs)

    def get_description(self) -> str:
        return self._sampler.get_description()


class _Yielding(SpanExporter):
    """Encodes spans in the moments that the process would be idle.

    Encoding takes longer than a short turn, and its thread would keep Python's lock for 5 ms at a time.
    """

    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return self._exporter.export(_Unhurried(spans))

    def shutdown(self) -> None:
        self._exporter.shutdown()


class _Unhurried(list[ReadableSpan]):
    def __iter__(self) -> Iterator[ReadableSpan]:
        for index, span in enumerate(super().__iter__(), 1):
            if index % 12 == 0 and (span.end_time or 0) > time.time_ns() - _YIELD_NANOS:
                time.sleep(1e-6)
            yield span


class _Quiet(logging.Filter):
    """Lets one of the exporters' complaints through now and then, without its traceback."""

    _next = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING:
            return True
        if time.monotonic() < self._next:
            return False
        self._next, record.exc_info = time.monotonic() + _QUIET_SECONDS, None
        return True


def _exports(logger: str) -> bool:
    return logger.startswith(("opentelemetry.exporter", "opentelemetry.sdk"))


def _setting(signal: str, name: str) -> str:
    return os.environ.get(f"OTEL_EXPORTER_OTLP_{signal}_{name}") or os.environ.get(f"OTEL_EXPORTER_OTLP_{name}", "")


def _wanted(signal: str) -> bool:
    if os.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return False
    chosen = os.environ.get(f"OTEL_{signal}_EXPORTER", "")
    return "otlp" in chosen if chosen else bool(_setting(signal, "ENDPOINT"))


def _exporter(signal: str, module: str, name: str) -> Any:
    # OpenTelemetry's default is HTTP, but 4317 is gRPC's own port.
    usual = "grpc" if _setting(signal, "ENDPOINT").rstrip("/").endswith(":4317") else "http/protobuf"
    protocol = _setting(signal, "PROTOCOL").strip() or usual
    if protocol not in _PACKAGES:
        raise UsageError(f"OTEL_EXPORTER_OTLP_PROTOCOL is {protocol!r}. Use grpc or http/protobuf.")
    return getattr(import_module(f"opentelemetry.exporter.otlp.proto.{_PACKAGES[protocol]}.{module}"), name)()

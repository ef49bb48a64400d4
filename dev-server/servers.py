"""Temporal and Jaeger as context managers. Each is ready on entry, gone on exit, and only on loopback."""

import json
import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from .ports import LOOPBACK, free_port, is_listening, require_free
from .process import Process
from .programs import jaeger_binary, temporal_binary
from .relay import otlp_relay

_ANY_PORT = f"{LOOPBACK}:0"


class TemporalServer:
    """A Temporal dev server with the namespace `default`. `binary` is the Temporal CLI."""

    process: Process

    def __init__(self, binary: Path, port: int, ui_port: int | None, options: list[str], log: Path) -> None:
        self.binary = binary
        self.address = f"{LOOPBACK}:{port}"
        self.ui_url = f"http://{LOOPBACK}:{ui_port}" if ui_port else None
        self._ports = [port, ui_port] if ui_port else [port]
        self._options = ["--ip", LOOPBACK, "--port", str(port), *options]
        self._options += ["--ui-port", str(ui_port)] if ui_port else ["--headless"]
        self._log = log

    @property
    def pid(self) -> int:
        return self.process.pid

    def environment(self) -> dict[str, str]:
        """This process's environment, changed so that Temporal's CLI and SDK connect to this server,
        whatever the user's own variables and profiles say.
        """
        return {
            **{name: value for name, value in os.environ.items() if not name.startswith("TEMPORAL_")},
            "TEMPORAL_ADDRESS": self.address,
            "TEMPORAL_NAMESPACE": "default",
            "TEMPORAL_CONFIG_FILE": os.devnull,
            "TEMPORAL_ENV_FILE": os.devnull,
        }

    def start(self) -> None:
        """Start the server and wait until it answers. After `kill`, it has the same ports and database."""
        for port in self._ports:
            require_free(port, "Temporal needs it.")
        command = [str(self.binary), "server", "start-dev", *self._options]
        self.process = Process("Temporal", command, self.environment(), self._log)
        try:
            self.process.wait_until(self._answers)
        except BaseException:
            self.kill()
            raise

    def kill(self) -> None:
        """End the server as a crash would."""
        self.process.kill()

    def _answers(self) -> bool:
        if not all(map(is_listening, self._ports)):
            return False
        command = [str(self.binary), "workflow", "count", "--command-timeout", "5s"]
        return subprocess.run(command, env=self.environment(), capture_output=True).returncode == 0


@contextmanager
def temporal_server(
    directory: str | Path,
    *,
    port: int | None = None,
    ui_port: int | None = None,
    persistent: bool = True,
    settings: Mapping[str, str] = {},
) -> Iterator[TemporalServer]:
    """Run Temporal, with its log and, if `persistent`, its database in `directory`.

    `port` defaults to a free one, and there is no UI without `ui_port`. `settings` are dynamic config
    values, each in JSON: `{"history.timerProcessorMaxTimeShift": '"5ms"'}`.
    """
    directory = _make_directory(directory)
    options = [f"--dynamic-config-value={key}={value}" for key, value in settings.items()]
    if persistent:
        options += ["--db-filename", str(directory / "temporal.db")]
    log = directory / "temporal.log"
    server = TemporalServer(temporal_binary(), port or free_port(), ui_port, options, log)
    server.start()
    try:
        yield server
    finally:
        server.process.stop()


@dataclass(frozen=True)
class JaegerServer:
    """A Jaeger with its traces in memory. `ui_url` serves its HTTP API too."""

    ui_url: str
    otlp_endpoint: str
    process: Process

    def exporter_variables(self) -> dict[str, str]:
        """The variables that make an OpenTelemetry SDK send its traces here, promptly."""
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.otlp_endpoint,
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            "OTEL_TRACES_EXPORTER": "otlp",
            "OTEL_METRICS_EXPORTER": "none",
            "OTEL_BSP_SCHEDULE_DELAY": "200",
        }


@contextmanager
def jaeger_server(
    directory: str | Path, *, ui_port: int | None = None, otlp_port: int | None = None
) -> Iterator[JaegerServer]:
    """Run Jaeger, with its log in `directory`. It takes OTLP over HTTP. Ports default to free ones."""
    directory = _make_directory(directory)
    binary = jaeger_binary()
    ui_port, otlp_port = ui_port or free_port(), otlp_port or free_port()
    ui, otlp = f"{LOOPBACK}:{ui_port}", f"{LOOPBACK}:{otlp_port}"
    ports = [ui_port, otlp_port]
    for port in ports:
        require_free(port, "Jaeger needs it.")

    with ExitStack() as cleanup:
        if binary.name == "jaeger":
            config = directory / "jaeger.yaml"
            config.write_text(json.dumps(_jaeger_2_config(ui, otlp), indent=2))
            options = ["--config", str(config)]
        else:
            listeners = dict.fromkeys(_jaeger_1_listeners(binary), _ANY_PORT)
            listeners["query.http-server.host-port"] = ui
            # Jaeger's built-in agent dials this address, so it needs a real port.
            listeners["collector.grpc-server.host-port"] = f"{LOOPBACK}:{free_port()}"
            if "collector.otlp.http.host-port" in listeners:
                listeners["collector.otlp.http.host-port"] = otlp
                options = ["--collector.otlp.enabled"]
            else:
                collector_port = free_port()
                ports.append(collector_port)
                listeners["collector.http-server.host-port"] = f"{LOOPBACK}:{collector_port}"
                cleanup.enter_context(otlp_relay(otlp_port, collector_port))
                options = []
            options += [f"--{flag}={address}" for flag, address in listeners.items()]

        # Jaeger takes any flag from the environment, and by default traces its own UI.
        environment = {"PATH": os.defpath, "JAEGER_DISABLED": "true", "OTEL_TRACES_SAMPLER": "always_off"}
        process = Process("Jaeger", [binary, *options], environment, directory / "jaeger.log")
        cleanup.callback(process.stop)
        process.wait_until(lambda: all(map(is_listening, ports)))
        yield JaegerServer(f"http://{ui}", f"http://{otlp}", process)


def _jaeger_1_listeners(binary: Path) -> list[str]:
    """The flags of all the listeners, which default to every interface and differ between releases."""
    usage = subprocess.run([binary, "--help"], capture_output=True, text=True).stdout
    flags = re.findall(r"^\s+--(\S+host-port) ", usage, re.MULTILINE)
    return [flag for flag in flags if not flag.startswith(("reporter.", "collector.zipkin."))]


def _jaeger_2_config(ui: str, otlp: str) -> dict[str, object]:
    return {
        "receivers": {"otlp": {"protocols": {"http": {"endpoint": otlp}}}},
        "exporters": {"jaeger_storage_exporter": {"trace_storage": "traces"}},
        "extensions": {
            "jaeger_storage": {"backends": {"traces": {"memory": {"max_traces": 100_000}}}},
            "jaeger_query": {
                "storage": {"traces": "traces"},
                "http": {"endpoint": ui},
                "grpc": {"endpoint": _ANY_PORT},
            },
        },
        "service": {
            "extensions": ["jaeger_storage", "jaeger_query"],
            "pipelines": {"traces": {"receivers": ["otlp"], "exporters": ["jaeger_storage_exporter"]}},
            "telemetry": {"metrics": {"level": "none"}},
        },
    }


def _make_directory(directory: str | Path) -> Path:
    path = Path(directory).absolute()
    path.mkdir(parents=True, exist_ok=True)
    return path

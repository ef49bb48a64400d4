"""The dev stack, with real servers and a real worker."""

import fcntl
import math
import os
import pty
import select
import shlex
import signal
import socket
import subprocess
import sys
import termios
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.trace import Link, SpanKind

from flowpost.dev.browser import headless_firefox
from flowpost.dev.errors import StackError
from flowpost.dev.ports import free_port
from flowpost.dev.programs import temporal_binary
from flowpost.dev.servers import jaeger_server, temporal_server
from flowpost.dev.welcome import FlowCommands, welcome

APPROVAL = Path(__file__).parents[1] / "examples/approval.py"
DEV = [sys.executable, "-m", "flowpost.worker", "dev"]
PORT_OPTIONS = ["--port", "--ui-port", "--jaeger-port", "--otlp-port"]


def eventually(check):
    deadline = time.monotonic() + 90
    while not (result := check()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.1)
    return result


def shell(command, env=None):
    done = subprocess.run(["bash", "-c", command], env=env, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, f"{command}\n{done.stdout}{done.stderr}"
    return done.stdout


def jaeger_data(ui_url, path):
    return httpx.get(f"{ui_url}/api/{path}", trust_env=False).json()["data"] or []


def by_key(tags):
    return {tag["key"]: tag["value"] for tag in tags}


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def free_ports():
    return {option: free_port() for option in PORT_OPTIONS}


def as_options(ports):
    return [f"{option}={port}" for option, port in ports.items()]


class Stack:
    """`flowpost dev`, running in a terminal of its own."""

    def __init__(self, directory, arguments, env):
        self.ports = free_ports()
        self.output = ""
        master, slave = pty.openpty()
        self.terminal = os.fdopen(master, "r+b", buffering=0)
        self.process = psutil.Popen(
            [*DEV, *as_options(self.ports), *arguments],
            cwd=directory,
            env=env,
            stdin=slave,
            stdout=slave,
            stderr=slave,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        os.close(slave)

    def read_until(self, text):
        while text not in self.output:
            chunk = b""
            if select.select([self.terminal], [], [], 120)[0]:
                with suppress(OSError):  # Linux's way to say that every writer has gone
                    chunk = self.terminal.read(4096)
            assert chunk, f"{text!r} never appeared in:\n{self.output}"
            self.output += chunk.decode(errors="replace")

    @property
    def commands(self):
        return [line.strip() for line in self.output.splitlines() if "temporal workflow " in line]

    def child(self, argument):
        return next(child for child in self.process.children() if argument in " ".join(child.cmdline()))

    def press_ctrl_c(self):
        self.terminal.write(b"\x03")


@contextmanager
def running_stack(directory, *arguments, env=None):
    stack = Stack(directory, arguments, env)
    try:
        stack.read_until("Ctrl-C stops everything")
        yield stack
    finally:
        stack.terminal.close()
        stack.process.wait(90)


@pytest.fixture(scope="module")
def jaeger(tmp_path_factory):
    with jaeger_server(tmp_path_factory.mktemp("jaeger")) as server:
        yield server


@pytest.mark.parametrize("compression", [Compression.NoCompression, Compression.Gzip])
def test_jaeger_keeps_links_kind_status_attributes_and_events(jaeger, compression):
    provider = TracerProvider(resource=Resource({"service.name": "shop", "region": "eu"}))
    exporter = OTLPSpanExporter(f"{jaeger.otlp_endpoint}/v1/traces", compression=compression)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    tracer = provider.get_tracer("orders")
    attributes = {"text": "żółć", "count": -3, "ratio": 0.5, "urgent": False}
    with tracer.start_span("elsewhere") as elsewhere:
        cause = elsewhere.get_span_context()
    with (
        tracer.start_as_current_span("parent") as parent,
        pytest.raises(ValueError, match="out of stock"),
        tracer.start_as_current_span(
            "child",
            kind=SpanKind.CONSUMER,
            links=[Link(cause)],
            attributes={**attributes, "sizes": [1, 2], "limit": math.inf},
        ) as child,
    ):
        raise ValueError("out of stock")
    provider.shutdown()

    def whole_trace():
        traces = jaeger_data(jaeger.ui_url, f"traces/{parent.context.trace_id:032x}")
        return next((trace for trace in traces if len(trace["spans"]) == 2), None)

    trace = eventually(whole_trace)
    span = next(span for span in trace["spans"] if span["operationName"] == "child")
    assert {(r["refType"], int(r["traceID"], 16), int(r["spanID"], 16)) for r in span["references"]} == {
        ("CHILD_OF", parent.context.trace_id, parent.context.span_id),
        ("FOLLOWS_FROM", cause.trace_id, cause.span_id),
    }
    assert span["startTime"] == child.start_time // 1000
    assert span["duration"] == (child.end_time - child.start_time) // 1000
    expected = {
        **attributes,
        "span.kind": "consumer",
        "error": True,
        "otel.status_description": "ValueError: out of stock",
    }
    tags = by_key(span["tags"])
    assert {key: tags[key] for key in expected} == expected
    assert tags["sizes"].replace(" ", "") == "[1,2]"
    [event] = [by_key(log["fields"]) for log in span["logs"]]
    assert (event["event"], event["exception.message"]) == ("exception", "out of stock")
    process = trace["processes"][span["processID"]]
    assert (process["serviceName"], by_key(process["tags"])["region"]) == ("shop", "eu")


@pytest.mark.parametrize(
    ("path", "content_type", "status"),
    [
        ("/v1/traces", "application/x-protobuf", 400),
        ("/v1/traces", "text/plain", 415),
        ("/v1/metrics", "application/x-protobuf", 404),
    ],
)
def test_the_otlp_endpoint_refuses_what_is_not_a_trace(jaeger, path, content_type, status):
    headers = {"Content-Type": content_type}
    response = httpx.post(jaeger.otlp_endpoint + path, content=b"\xff\xff", headers=headers, trust_env=False)
    assert response.status_code == status


def test_jaegers_ui_loads_in_a_browser(jaeger):
    with headless_firefox() as browser:
        browser.get(jaeger.ui_url)
        assert eventually(lambda: "Find Traces" in browser.find_element("tag name", "body").text)


@pytest.mark.parametrize(("persistent", "survivors"), [(True, 1), (False, 0)])
def test_a_killed_temporal_restarts_on_its_port_and_database(tmp_path, persistent, survivors):
    with temporal_server(tmp_path, persistent=persistent) as server:
        workflow = f"{shlex.quote(str(server.binary))} workflow"
        shell(f"{workflow} start --type Any --task-queue any -w kept", server.environment())
        eventually(lambda: "Total: 1" in shell(f"{workflow} count", server.environment()))
        killed = psutil.Process(server.pid)
        server.kill()
        assert not is_alive(killed)
        server.start()
        assert f"Total: {survivors}" in shell(f"{workflow} count", server.environment())


def test_a_server_that_cannot_start_shows_its_own_complaint(tmp_path):
    with pytest.raises(StackError, match=r"(?s)Temporal exited.*JSON"), ExitStack() as servers:
        servers.enter_context(temporal_server(tmp_path, settings={"limit.maxIDLength": "not json"}))


def test_printed_commands_keep_a_users_text_as_text(tmp_path, jaeger):
    name = "it's $HOME \x1b[31m"
    start = ["workflow", "start", "--task-queue", "flowpost", "--type", name, "-w", "$(echo x) 'y'"]
    with temporal_server(tmp_path, persistent=False) as server:
        text = welcome(server, jaeger, [FlowCommands(flow=name, commands=[start])], "my queue")
        started = shell(next(line for line in text.splitlines() if "workflow start" in line))
    assert "\x1b" not in text
    assert all(value in started for value in [name, "$(echo x) 'y'", "my queue"])


def test_help_imports_neither_temporal_nor_the_stack():
    script = (
        "import sys, flowpost; before = set(sys.modules); import flowpost.dev.command;print(*set(sys.modules) - before)"
    )
    loaded = set(shell(shlex.join([sys.executable, "-c", script])).split())
    assert "flowpost.dev.command" in loaded
    assert not loaded & {"flowpost.dev.stack", "temporalio", "rattler", "opentelemetry"}


@pytest.mark.parametrize("option", PORT_OPTIONS)
def test_a_port_in_use_is_reported_in_one_line(tmp_path, option):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        command = [*DEV, *as_options({**free_ports(), option: port})]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr == f"Error: Port {port} is in use. Choose another with {option}.\n"


def test_two_stacks_cannot_share_a_database(tmp_path):
    with running_stack(tmp_path):
        done = subprocess.run([*DEV, *as_options(free_ports())], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "another stack is using it" in done.stderr


def test_everything_listens_on_loopback_only(tmp_path):
    with running_stack(tmp_path) as stack:
        processes = [stack.process, *stack.process.children(recursive=True)]
        bound = [
            connection.laddr
            for process in processes
            for connection in process.net_connections()
            if connection.status in (psutil.CONN_LISTEN, psutil.CONN_NONE)
        ]
    assert {address.ip for address in bound} == {"127.0.0.1"}
    assert {address.port for address in bound} >= set(stack.ports.values())


@pytest.mark.parametrize(
    ("stop", "status"),
    [
        pytest.param(Stack.press_ctrl_c, 0, id="Ctrl-C"),
        pytest.param(lambda stack: stack.process.terminate(), 0, id="SIGTERM"),
        pytest.param(lambda stack: stack.terminal.close(), 0, id="closed terminal"),
        pytest.param(lambda stack: stack.process.kill(), -signal.SIGKILL, id="SIGKILL"),
    ],
)
def test_stopping_leaves_no_process(tmp_path, stop, status):
    with running_stack(tmp_path) as stack:
        children = stack.process.children(recursive=True)
        assert len(children) >= 3
        stop(stack)
        assert stack.process.wait(90) == status
        eventually(lambda: not any(map(is_alive, children)))


def test_the_worker_stops_before_the_servers(tmp_path):
    (tmp_path / "flows.py").write_text(
        APPROVAL.read_text()
        + """
import atexit, os, socket, time

@atexit.register
def report():
    time.sleep(1)
    for variable in ["TEMPORAL_ADDRESS", "OTEL_EXPORTER_OTLP_ENDPOINT"]:
        socket.create_connection(("127.0.0.1", int(os.environ[variable].rpartition(":")[2]))).close()
    print("both servers outlived the worker")
"""
    )
    with running_stack(tmp_path, "flows.py") as stack:
        # A worker that answers has finished starting, and so stops in its orderly way.
        workflow = f"{shlex.quote(str(temporal_binary()))} workflow --address 127.0.0.1:{stack.ports['--port']}"
        shell(f"{workflow} start -t flowpost --type Approval -w a1 --input '{{\"amount\": 1}}'")
        shell(f"{workflow} query -w a1 --name flowpost.inspect")
        stack.press_ctrl_c()
        stack.read_until("both servers outlived the worker")


@pytest.mark.parametrize(
    ("name", "argument"),
    [("Temporal", "start-dev"), ("Jaeger", "/jaeger"), ("The worker", "flowpost.worker worker")],
)
def test_a_death_is_named_and_stops_the_rest(tmp_path, name, argument):
    with running_stack(tmp_path) as stack:
        children = stack.process.children(recursive=True)
        stack.child(argument).kill()
        stack.read_until(f"Error: {name} was killed by signal 9.")
        assert stack.process.wait(90) == 1
        eventually(lambda: not any(map(is_alive, children)))


def test_a_broken_flow_file_shows_its_error(tmp_path):
    (tmp_path / "flows.py").write_text("raise RuntimeError('no database')")
    command = [*DEV, *as_options(free_ports()), "flows.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert "no database" in done.stderr
    assert "The worker exited" in done.stderr


def test_printed_commands_work_whatever_the_users_settings_and_are_traced(tmp_path):
    unused = f"127.0.0.1:{free_port()}"
    (tmp_path / "temporal.toml").write_text(f'[profile.work]\naddress = "{unused}"\nnamespace = "work"\n')
    env = {
        **os.environ,
        "PATH": os.defpath,
        "TEMPORAL_CONFIG_FILE": str(tmp_path / "temporal.toml"),
        "TEMPORAL_PROFILE": "work",
        "TEMPORAL_ADDRESS": unused,
        "TEMPORAL_TLS": "true",
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"http://{unused}",
    }
    with running_stack(tmp_path, "--task-queue", "my queue", env=env) as stack:
        results = "".join(shell(command, env) for command in stack.commands)
        assert "approved by kim" in results
        assert '"yes"' in results
        temporal_ui, jaeger_ui = (f"http://127.0.0.1:{stack.ports[o]}" for o in ["--ui-port", "--jaeger-port"])
        assert temporal_ui in stack.output
        assert jaeger_ui in stack.output
        assert httpx.get(temporal_ui, trust_env=False).is_success
        [service] = eventually(lambda: jaeger_data(jaeger_ui, "services"))
        eventually(lambda: "Approval.review" in jaeger_data(jaeger_ui, f"services/{service}/operations"))


def test_flows_survive_a_restart_on_other_ports(tmp_path):
    with running_stack(tmp_path) as stack:
        start, inspect, *_ = stack.commands
        shell(f"{start} && {inspect}")
    with running_stack(tmp_path) as stack:
        _, _, approve, _, result, *_ = stack.commands
        assert "approved by kim" in shell(f"{approve} && {result}")


def test_a_users_own_module_gets_commands_that_work(tmp_path):
    (tmp_path / "my_flows.py").write_text(APPROVAL.read_text().replace("Approval", "Refund"))
    with running_stack(tmp_path, "my_flows", "--task-queue", "refunds") as stack:
        started = shell(stack.commands[0])
    assert "Refund" in started
    assert "refunds" in started

"""Connecting, reloading and starting quickly."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest
from commandline import Terminal, until

from flowpost.dev.ports import free_port

GREETER = """
from flowpost import Flow, query

class Greeter(Flow):
    @query
    def greet(self) -> str:
        return "one"
"""


@pytest.fixture
def terminal(server, tmp_path):
    with Terminal(server, tmp_path) as terminal:
        yield terminal


def test_help_imports_nothing_heavy(terminal):
    done = terminal.run([sys.executable, "-X", "importtime", *terminal.program[1:], "--help"])
    assert "dead-letters" in done.stdout
    assert not re.findall(r"\| +(temporalio|pydantic|rich|watchfiles|opentelemetry|asyncio)$", done.stderr, re.M)


def test_an_option_wins_over_a_variable_and_that_over_the_profile(terminal, server):
    closed = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    (terminal.directory / "t.toml").write_text(f'[profile.work]\naddress = "{closed[0]}"\n')
    del terminal.env["TEMPORAL_ADDRESS"]
    command = ["inspect", "nobody", "--config-file", "t.toml", "--profile", "work"]
    variable = {"TEMPORAL_ADDRESS": closed[1]}
    assert f"Can't reach Temporal at {closed[0]}" in terminal.error(*command)
    assert f"Can't reach Temporal at {closed[1]}" in terminal.error(*command, env=variable)
    assert "no flow" in terminal.error(*command, "--address", server.address, env=variable)


@pytest.mark.parametrize(
    ("option", "value"), [("--profile", "absent"), ("--namespace", "absent"), ("--data-converter", "json:loads")]
)
def test_a_wrong_setting_is_named_in_one_line(terminal, option, value):
    assert value in terminal.error("inspect", "nobody", option, value)


def test_certificates_and_the_api_key_reach_the_server(terminal):
    for name in ("server", "client"):
        terminal.shell(
            f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} "
            f"-addext subjectAltName=DNS:{name}.test -addext basicConstraints=critical,CA:FALSE "
            f"-keyout {name}.key -out {name}.pem"
        )
    key, certificate, trusted = (
        (terminal.directory / n).read_bytes() for n in ["server.key", "server.pem", "client.pem"]
    )
    seen = []

    class Recorder(grpc.GenericRpcHandler):
        def service(self, call):
            seen.append(dict(call.invocation_metadata))

    endpoint = grpc.server(ThreadPoolExecutor(1), [Recorder()])
    port = endpoint.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(key, certificate)], trusted, True))
    endpoint.start()
    terminal.callback(endpoint.stop, 0)
    options = (
        "--tls-ca-path server.pem --tls-server-name server.test --tls-cert-path client.pem --tls-key-path client.key"
    )
    terminal.error("inspect", "a", "--address", f"127.0.0.1:{port}", "--api-key", "k3y", *options.split())
    assert {headers["authorization"] for headers in seen} == {"Bearer k3y"}


def test_reload_follows_edits_and_outlives_a_typo(terminal):
    file = terminal.directory / "greeter.py"
    file.write_text(GREETER)
    worker = terminal.start("worker", "greeter", "--reload", "--task-queue", "greeters", ready="Hosting")
    terminal.shell("temporal workflow start -t greeters --type Greeter -w reloaded")
    file.write_text("def oops(:")
    until(lambda: "starts again when a file changes" in worker.said())
    file.write_text(GREETER.replace("one", "two"))
    assert '"two"' in terminal.shell("temporal workflow query -w reloaded --name greet")
    [child] = psutil.Process(worker.pid).children()
    worker.terminate()
    assert worker.wait(60) == 0
    assert not child.is_running()

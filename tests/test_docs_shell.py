"""The manual's shell blocks run, on free ports. Those that would take minutes get options that shrink their work."""

import json
import os
import re
import shlex
import sys
from contextlib import ExitStack

import httpx
import pytest
from commandline import ROOT, Terminal, copy_clone, until
from temporalio.envconfig import ClientConfig
from traces import http_receiver, in_jaeger, total

from flowpost.dev.ports import free_port
from flowpost.dev.programs import conda_prefix
from flowpost.dev.servers import JaegerServer, jaeger_server, temporal_server

OTLP = "http://127.0.0.1:4318"
PORTS = [f"FLOWPOST_{name}" for name in ["PORT", "UI_PORT", "JAEGER_PORT", "OTLP_PORT"]]
ONE_TEST = "tests/test_limits.py::test_the_outbox_has_a_limit_in_bytes[memory]"


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language="sh"):
    return re.findall(rf"```{language}\n(.*?)```", read(page), re.DOTALL)


def commands(block):
    return [line.partition("  #")[0].strip() for line in block.splitlines()]


def save_modules(page, terminal):
    for name, code in re.findall(r"`(\w+\.py)`:\n\n```python\n(.*?)```", read(page), re.DOTALL):
        (terminal.directory / name).write_text(code)


def stop(process):
    process.terminate()
    assert process.wait(60) == 0


@pytest.fixture
def own_server(tmp_path_factory):
    """The pages share task queues and flow ids."""
    with temporal_server(tmp_path_factory.mktemp("temporal"), persistent=False) as server:
        yield server


@pytest.fixture
def terminal(own_server, tmp_path):
    with Terminal(own_server, tmp_path) as terminal:
        yield terminal


@pytest.fixture
def in_clone(terminal):
    copy_clone(terminal.directory)
    return terminal


def test_every_block_is_of_a_kind_and_on_a_page_that_a_test_runs():
    pages = ["README.md", *(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
    found = {(page, kind) for page in pages for kind in re.findall(r"^ *```(.*)", read(page), re.MULTILINE)[::2]}
    tested = {(page, "sh") for page in re.findall(r'"([\w/-]+\.md)"', read(__file__))} | {("docs/deploying.md", "toml")}
    assert {(page, kind) for page, kind in found if kind != "python"} == tested


def paste(page, terminal, worker):
    """Runs a page's lines against its worker, which then exits. A comment is part of its command's output."""
    for line, fails, shown in re.findall(r"(.+)\n(?:# (Fails: )?(.+)\n)?", "".join(blocks(page))):
        if "flowpost worker" not in line:
            done = terminal.run(shlex.split(line), status=1 if fails else 0)
            assert "".join(shown.split()) in "".join((done.stdout + done.stderr).split()), line
    stop(worker)


def follow(page, terminal, endpoint=""):
    save_modules(page, terminal)
    [line] = re.findall(r".*flowpost worker .*", "".join(blocks(page)))
    paste(page, terminal, terminal.keep_running(line.replace(OTLP, endpoint), "Hosting"))


def test_the_temporal_cli_prints_what_its_page_says(terminal):
    follow("docs/temporal-cli.md", terminal)


def test_the_messaging_page_sends_events(terminal):
    page = "docs/messaging.md"
    definitions = re.search(r"```python\n(.*?)^tea = ", read(page), re.DOTALL | re.MULTILINE)[1]
    (terminal.directory / "stock.py").write_text(definitions)
    assert "\n# " in "".join(blocks(page))
    paste(page, terminal, terminal.start("worker", "stock.py", ready="Hosting"))


def test_the_tracing_page_traces_only_its_last_event(terminal):
    with http_receiver() as receiver:
        follow("docs/tracing.md", terminal, receiver.variables["OTEL_EXPORTER_OTLP_ENDPOINT"])
    assert receiver.spans.names == ["Sensor", "Sensor.record", "convert"]
    assert total(receiver.metric_exports[-1], "flowpost.turns") == 1


@pytest.mark.parametrize(
    ("page", "shown"), [("docs/commands.md", 'Shipped  {"items": 3}'), ("docs/deploying.md", "Cart cart-2: open")]
)
def test_the_commands_on_a_page_work(terminal, own_server, page, shown):
    save_modules(page, terminal)
    profiles = terminal.directory / "temporal.toml"
    profiles.write_text(f'[profile.cloud]\naddress = "{own_server.address}"\n')
    terminal.env["TEMPORAL_CONFIG_FILE"] = str(profiles)
    output = ""
    for block in blocks(page):
        first, _, rest = block.partition("\n")
        if first.startswith("flowpost worker"):
            terminal.keep_running(first, "Hosting")
            block = rest
        output += terminal.shell(block)
    assert shown in output


def test_the_cloud_profile_loads_with_its_key():
    [profiles] = blocks("docs/deploying.md", "toml")
    settings = ClientConfig.load(config_source=profiles).profiles["cloud"].to_client_connect_config()
    assert (settings["namespace"], settings["api_key"], bool(settings["tls"])) == ("NAMESPACE.ACCOUNT", "KEY", True)


def test_the_chat_app_serves_its_page(in_clone):
    [(install, worker, app)] = map(commands, blocks("docs/streaming.md"))
    port = in_clone.env["UVICORN_PORT"] = str(free_port())
    in_clone.shell(install, env={"PIP_NO_INDEX": "1"})  # the tests' environment has both
    in_clone.keep_running(worker.removesuffix("&"), "Hosting")
    in_clone.keep_running(app, "Uvicorn running")
    assert "chat.js" in httpx.get(f"http://127.0.0.1:{port}", trust_env=False, follow_redirects=True).text


def test_the_benchmarks_print_their_figures(in_clone):
    """They also check their own results. The figures mean nothing at this size."""
    [(everything, some, wide)] = map(commands, blocks("docs/performance.md"))
    small = "--repeats=1 --scale=0.02"
    for command in (f"{everything} {small} fan-out", f"{some} {small}"):
        first, second = in_clone.shell(command).strip().split("\n\n")
        for baseline, ours in (first.splitlines()[1:3], second.splitlines()[1:3]):
            assert baseline.split()[0] == "baseline"
            assert ours.split()[0] == "flowpost" and "target" in ours
    cells = in_clone.shell(f"{wide} {small} join").splitlines()[2].split("|")[2:-1]
    assert len(cells) == 6 and all(float(cell.replace(",", "")) > 0 for cell in cells)


def test_the_simulator_runs_seeds_and_traces_one(in_clone):
    [(many, one)] = map(commands, blocks("docs/simulator.md"))
    assert "seeds: 100\n" in in_clone.shell(f"{many} --seeds 0:100")
    trace, _, summary = in_clone.shell(one).partition("seeds: 1\n")
    assert trace.count("\n") > 10 and "failures: 0" in summary


def test_compose_reads_its_file_and_that_worker_is_traced(in_clone, tmp_path_factory):
    """No Docker engine runs here, so native servers stand in for the images."""
    up, *worker = commands(blocks("docs/dev-stack.md")[2])
    compose = conda_prefix(["docker-compose"], "The tests need Compose.") / "bin/docker-compose"
    ports = {name: str(free_port()) for name in PORTS}
    read_only = up.replace("docker compose", shlex.quote(str(compose))).replace("up -d", "config --format json")
    services = json.loads(in_clone.shell(read_only, env=ports))["services"].values()
    published = {(each["host_ip"], each["published"]) for service in services for each in service["ports"]}
    assert published == {("127.0.0.1", port) for port in ports.values()}

    with jaeger_server(tmp_path_factory.mktemp("jaeger")) as jaeger:
        running = in_clone.keep_running("\n".join(worker).replace(OTLP, jaeger.otlp_endpoint), "Hosting")
        approve(in_clone, jaeger)
        stop(running)


def approve(terminal, jaeger, before=""):
    assert "approved by kim" in terminal.shell(before + blocks("README.md")[1])
    until(lambda: in_jaeger(jaeger, "a1").named("Approval.review"))


@pytest.mark.timeout(800)
def test_a_fresh_clone_with_only_python_runs_the_stack_and_the_tests(in_clone):
    """One test, so that it installs once."""
    stack, paths, _ = blocks("docs/dev-stack.md")
    up, up_with_file, dev_with_file, test, some_tests = commands(stack)
    assert commands(blocks("README.md")[0]) == [up, test]

    ports = {name: str(free_port()) for name in PORTS}
    in_clone.env |= ports | {"TEMPORAL_ADDRESS": f"127.0.0.1:{ports['FLOWPOST_PORT']}"}
    in_clone.env |= {"PATH": os.defpath, "PYTHON": os.path.realpath(sys.executable), "PYTEST_ADDOPTS": ONE_TEST}
    for name in ("FLOWPOST_VENV", "VIRTUAL_ENV", "PYTHONPATH"):
        in_clone.env.pop(name, None)
    jaeger = JaegerServer(f"http://127.0.0.1:{ports['FLOWPOST_JAEGER_PORT']}", "", None)
    with ExitStack() as running:
        running.callback(stop, in_clone.keep_running(up, "Hosting"))
        approve(in_clone, jaeger, before=paths)

    for command in (test, some_tests):
        assert "1 passed" in in_clone.shell(command, timeout=600)

    (in_clone.directory / "my_flows.py").write_text(blocks("README.md", "python")[0].replace("Approval", "Refund"))
    for command in (up_with_file, paths + dev_with_file):
        stop(in_clone.keep_running(command, "Hosting Refund"))

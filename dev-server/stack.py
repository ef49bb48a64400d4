"""Runs Temporal, Jaeger and a worker together, until a signal arrives or one of them dies."""

import fcntl
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import click
from pydantic import TypeAdapter, ValidationError

from .errors import StackError
from .ports import LOOPBACK, require_free
from .process import Process
from .servers import JaegerServer, TemporalServer, jaeger_server, temporal_server
from .welcome import APPROVAL, FlowCommands, welcome

# Without -P, a clone named flowpost in the current directory would shadow the installed package.
_FLOWPOST = [sys.executable, "-P", "-m", "flowpost.worker"]
_EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
_WORKER_GRACE_SECONDS = 30


class Ports(NamedTuple):
    """Each field is named for its option."""

    port: int
    ui_port: int
    jaeger_port: int
    otlp_port: int


def run_stack(sources: Sequence[str], *, task_queue: str, reload: bool, directory: Path, ports: Ports) -> None:
    """Return after Ctrl-C, SIGTERM or SIGHUP. Raise `StackError` if a part can't start or dies."""
    if not sources and not _EXAMPLES.is_dir():
        raise StackError("Name the file, directory or module that holds your flows: flowpost dev flows.py")
    _check(ports)
    _interrupt_on_signals()
    with suppress(KeyboardInterrupt), ExitStack() as running:
        running.enter_context(_sole_use_of(directory))
        temporal = running.enter_context(temporal_server(directory, port=ports.port, ui_port=ports.ui_port))
        jaeger = running.enter_context(jaeger_server(directory, ui_port=ports.jaeger_port, otlp_port=ports.otlp_port))
        environment = _worker_environment(temporal, jaeger)
        flows = _describe(sources, environment) if sources else [APPROVAL]

        command = [*_FLOWPOST, "worker", *(sources or [str(_EXAMPLES)]), "--task-queue", task_queue]
        worker = Process("The worker", [*command, "--reload"] if reload else command, environment)
        # Last in, first out: the worker finishes its turns and sends its spans while the servers are up.
        running.callback(worker.stop, _WORKER_GRACE_SECONDS)

        click.echo(welcome(temporal, jaeger, flows, task_queue))
        while True:
            for process in (temporal.process, jaeger.process, worker):
                process.require_running()
            time.sleep(0.2)


def _check(ports: Ports) -> None:
    for name, port in ports._asdict().items():
        option = "--" + name.replace("_", "-")
        if ports.count(port) > 1:
            raise StackError(f"Port {port} is wanted twice. Choose another {option}.")
        require_free(port, f"Choose another with {option}.")


def _interrupt_on_signals() -> None:
    def interrupt(number: int, frame: FrameType | None) -> None:
        # A closing terminal can send SIGHUP twice. Only a further Ctrl-C cuts the orderly stop short.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup
        signal.signal(signal.SIGHUP, interrupt)


@contextmanager
def _sole_use_of(directory: Path) -> Iterator[None]:
    """Keep a second stack away from this one's database."""
    with ExitStack() as files:
        try:
            if not directory.exists():
                directory.mkdir(parents=True)
                (directory / ".gitignore").write_text("*\n")
            lock = files.enter_context((directory / "stack.lock").open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            reason = "another stack is using it" if isinstance(error, BlockingIOError) else error.strerror
            raise StackError(f"Can't use {directory}: {reason}. Choose another with --data-dir.") from None
        yield


def _worker_environment(temporal: TemporalServer, jaeger: JaegerServer) -> dict[str, str]:
    # The user's own exporter settings would send the traces, or a vendor's key, to the wrong place.
    inherited = {
        name: value
        for name, value in temporal.environment().items()
        if not name.startswith(("OTEL_EXPORTER_", "OTEL_SDK_DISABLED"))
    }
    unproxied = inherited.get("no_proxy") or inherited.get("NO_PROXY")
    return {
        **inherited,
        **jaeger.exporter_variables(),
        "no_proxy": f"{unproxied},{LOOPBACK}" if unproxied else LOOPBACK,
        "PYTHONUNBUFFERED": "1",
    }


def _describe(sources: Sequence[str], environment: dict[str, str]) -> list[FlowCommands]:
    command = [*_FLOWPOST, "describe", *sources, "--json"]
    described = subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, capture_output=True)
    try:
        return TypeAdapter(list[FlowCommands]).validate_json(described.stdout)
    except ValidationError:  # the worker loads the same code, and will show what is wrong with it
        return []

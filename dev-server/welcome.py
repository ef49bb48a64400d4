"""What the stack prints once it is up: the UIs, and Temporal CLI commands that work when pasted."""

import os
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel
from temporalio.envconfig import ClientConfig

from ..adapters.commands.text import plain, shell_line
from .servers import JaegerServer, TemporalServer


class FlowCommands(BaseModel):
    """A flow's commands in a working order, each as the arguments after `temporal`."""

    flow: str
    commands: list[list[str]]


# A decision completes the flow, so the update and the signal each get a flow of their own.
APPROVAL = FlowCommands(
    flow="Approval",
    commands=[
        shlex.split(command)
        for command in [
            """workflow start --task-queue flowpost --type Approval -w a1 --input '{"amount": 40}'""",
            """workflow query -w a1 --name flowpost.inspect""",
            """workflow update execute -w a1 --name approve --input '"kim"' -o json""",
            """workflow query -w a1 --name call_count""",
            """workflow result -w a1""",
            """workflow start --task-queue flowpost --type Approval -w a2 --input '{"amount": 75}'""",
            """workflow signal -w a2 --name decisions --input '"yes"'""",
            """workflow result -w a2""",
        ]
    ],
)


def welcome(temporal: TemporalServer, jaeger: JaegerServer, flows: Sequence[FlowCommands], task_queue: str) -> str:
    lines = [
        "",
        f"Temporal     {temporal.address}",
        f"Temporal UI  {temporal.ui_url}",
        f"Jaeger UI    {jaeger.ui_url}",
    ]
    program = "temporal" if shutil.which("temporal") else str(temporal.binary)
    connection = _connection_options(temporal.address)
    for flow in flows:
        lines += ["", f"Try {plain(flow.flow)} in another terminal:"]
        for command in flow.commands:
            words = [program, *_on_queue(command, task_queue), *connection]
            lines.append("  " + shell_line(words))
    return "\n".join([*lines, "", "Ctrl-C stops everything.", ""])


def _connection_options(address: str) -> list[str]:
    """The options that a command needs to reach `address`, and not a server that the user has set up."""
    overrides = []
    if any(name.startswith("TEMPORAL_") for name in os.environ) or _has_profiles():
        overrides += ["--disable-config-env", "--disable-config-file"]
    if "TEMPORAL_ENV_FILE" in os.environ or (Path.home() / ".config/temporalio/temporal.yaml").exists():
        overrides += ["--env-file", os.devnull]
    return ["--address", address, *overrides] if overrides or address != "127.0.0.1:7233" else []


def _has_profiles() -> bool:
    try:
        return bool(ClientConfig.load().profiles)
    except RuntimeError:  # a file that can't be parsed would stop the CLI too
        return True


def _on_queue(command: Sequence[str], task_queue: str) -> list[str]:
    words = list(command)
    if "--task-queue" in words:
        words[words.index("--task-queue") + 1] = task_queue
    return words

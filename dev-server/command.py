"""The `flowpost dev` command. It imports the stack only when it runs, to keep `flowpost --help` quick."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import click

from .errors import StackError

_Command = TypeVar("_Command", bound=Callable[..., None])


def _port_option(name: str, default: int, help: str) -> Callable[[_Command], _Command]:
    port = click.IntRange(1, 65535)
    variable = "FLOWPOST" + name[1:].replace("-", "_").upper()  # as in compose.yaml
    return click.option(name, type=port, metavar="PORT", default=default, envvar=variable, show_default=True, help=help)


@click.command()
@click.argument("sources", nargs=-1, metavar="[FILE_OR_MODULE]...")
@click.option("--task-queue", default="flowpost", show_default=True, help="The worker's task queue.")
@click.option("--reload", is_flag=True, help="Restart the worker when its code changes.")
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default=".flowpost",
    show_default=True,
    help="Where Temporal's database and the servers' logs are kept.",
)
@_port_option("--port", 7233, "Temporal's port.")
@_port_option("--ui-port", 8233, "The port of Temporal's UI.")
@_port_option("--jaeger-port", 16686, "The port of Jaeger's UI.")
@_port_option("--otlp-port", 4318, "The port on which Jaeger takes OTLP over HTTP.")
def dev(
    sources: tuple[str, ...],
    task_queue: str,
    reload: bool,
    data_dir: Path,
    port: int,
    ui_port: int,
    jaeger_port: int,
    otlp_port: int,
) -> None:
    """Run Temporal, Jaeger and a worker on this machine.

    The worker hosts the flows in the given files, directories and modules. In a clone of flowpost the
    default is its examples.
    """
    from .stack import Ports, run_stack

    ports = Ports(port, ui_port, jaeger_port, otlp_port)
    try:
        run_stack(sources, task_queue=task_queue, reload=reload, directory=data_dir, ports=ports)
    except StackError as error:
        raise click.ClickException(str(error)) from None

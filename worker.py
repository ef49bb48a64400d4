"""The entry point: `flowpost COMMAND`, or as a script, `python worker.py FILE_OR_MODULE...`."""

import click

from flowpost.adapters.commands.describing import describe
from flowpost.adapters.commands.hosting import worker
from flowpost.adapters.commands.operating import dead_letters, inspect, messages, watch
from flowpost.adapters.commands.publishing import publish
from flowpost.dev.command import dev


@click.group(commands=[dev, worker, describe, inspect, messages, dead_letters, watch, publish])
@click.version_option(package_name="flowpost")
def main() -> None:
    """Durable flows on Temporal."""


if __name__ == "__main__":
    # `python -m flowpost.worker` has every command. The script is the worker itself.
    (main if __package__ else worker)()

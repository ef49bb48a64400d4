"""The entry point: `flowpost COMMAND`, or as a script, `python worker.py FILE_OR_MODULE...`."""

import click

from flowpost.adapters.commands.hosting import worker
from flowpost.dev.command import dev


@click.group()
def main() -> None:
    """Durable flows on Temporal."""


main.add_command(worker)
main.add_command(dev)

if __name__ == "__main__":
    # `python -m flowpost.worker` has every command. The script is the worker itself.
    (main if __package__ else worker)()

"""Each trial's keyword arguments are its options. One that fails keeps its logs and its database."""

import argparse
import asyncio
import inspect
import logging
import shutil
import tempfile

from . import backlog, chaos, flood, record

TRIALS = {"chaos": chaos.run, "flood": flood.run, "backlog": backlog.run, "record": record.run}


def main():
    parser = argparse.ArgumentParser("python -m trials")
    commands = parser.add_subparsers(dest="trial", required=True)
    for name, trial in TRIALS.items():
        command = commands.add_parser(name, help=trial.__doc__, description=trial.__doc__)
        for option in list(inspect.signature(trial).parameters.values())[1:]:
            kind = type(option.default)
            command.add_argument(f"--{option.name}", type=kind, default=option.default, help="default: %(default)s")
    options = vars(parser.parse_args())
    logging.getLogger("flowpost").setLevel(logging.ERROR)  # some handlers fail on purpose
    directory = tempfile.mkdtemp(prefix="flowpost-trial-")
    print(f"Logs are in {directory} until the trial has passed.", flush=True)
    figures = asyncio.run(TRIALS[options.pop("trial")](directory, **options))
    for name, value in figures.items():
        print(f"{name}: {value:,.1f}" if isinstance(value, float) else f"{name}: {value:,}")
    print("Passed.")
    shutil.rmtree(directory)


main()

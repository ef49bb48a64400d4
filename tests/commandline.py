"""Runs `flowpost` as a user does: a process with its own directory and environment."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

FLOWPOST = [sys.executable, "-P", "-m", "flowpost.worker"]


def until(probe):
    deadline = time.monotonic() + 90
    while not (value := probe()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


class Terminal(ExitStack):
    """Leaving it ends what was started in the background."""

    def __init__(self, server, directory, program=FLOWPOST):
        super().__init__()
        self.directory = directory
        self.program = program
        folders = [str(Path(program[0]).parent), str(server.binary.parent), os.environ["PATH"]]
        self.env = {**server.environment(), "PATH": os.pathsep.join(folders)}

    def run(self, command, *, status=0, env=None, **options):
        env = self.env | (env or {})
        done = subprocess.run(command, cwd=self.directory, env=env, capture_output=True, timeout=120, **options)
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == status, f"{command}\n{done.stdout}{done.stderr}"
        return done

    def shell(self, script):
        return self.run(["bash", "-euo", "pipefail", "-c", script]).stdout

    def flowpost(self, *arguments, **options):
        return self.run([*self.program, *arguments], **options).stdout

    def json(self, *arguments, **options):
        return json.loads(self.flowpost(*arguments, "--json", **options))

    def error(self, *arguments, **options):
        """The one line that a failing command prints."""
        [line] = self.run([*self.program, *arguments], status=1, **options).stderr.splitlines()
        return line

    def start(self, *arguments, ready):
        """The process's `said()` gives all that it has printed."""
        log = self.directory / f"{time.monotonic_ns()}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                [*self.program, *arguments], cwd=self.directory, env=self.env, stdout=output, stderr=output
            )
        self.callback(process.wait, 60)
        self.callback(process.terminate)
        process.said = log.read_text
        until(lambda: process.poll() is not None or ready in process.said())
        assert ready in process.said()
        return process

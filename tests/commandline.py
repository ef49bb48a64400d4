"""Runs `flowpost` as a user does: a process with its own directory and environment."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack
from pathlib import Path

from hosts import DISCARDED
from temporalio.api.enums.v1 import WorkflowTaskFailedCause

FLOWPOST = [sys.executable, "-P", "-m", "flowpost.worker"]
BASH = ["bash", "-euo", "pipefail", "-c"]
ROOT = Path(__file__).parents[1]
WORKER_SCRIPT = [sys.executable, str(ROOT / "worker.py")]


def until(probe, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := probe()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.05)
    return value


def copy_clone(directory):
    """What a fresh clone would have, with uncommitted changes. Gives the files' names."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    files = [
        name for name in subprocess.check_output(command, cwd=ROOT, text=True).split("\0") if (ROOT / name).is_file()
    ]
    for name in files:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, directory / name)
    return files


class Terminal(ExitStack):
    """Leaving it ends what was started in the background."""

    def __init__(self, server, directory, program=FLOWPOST):
        super().__init__()
        self.directory = directory
        self.program = program
        folders = [str(Path(program[0]).parent), str(server.binary.parent), os.environ["PATH"]]
        self.env = {**server.environment(), "PATH": os.pathsep.join(folders)}

    def run(self, command, *, status=0, env=None, timeout=120, **options):
        env = self.env | (env or {})
        done = subprocess.run(command, cwd=self.directory, env=env, capture_output=True, timeout=timeout, **options)
        done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        assert done.returncode == status, f"{command}\n{done.stdout}{done.stderr}"
        return done

    def shell(self, script, **options):
        return self.run([*BASH, script], **options).stdout

    def flowpost(self, *arguments, **options):
        return self.run([*self.program, *arguments], **options).stdout

    def json(self, *arguments, **options):
        return json.loads(self.flowpost(*arguments, "--json", **options))

    def error(self, *arguments, **options):
        """The one line that a failing command prints."""
        [line] = self.run([*self.program, *arguments], status=1, **options).stderr.splitlines()
        return line

    def temporal(self, line, *inputs, status=0):
        """Runs `temporal workflow LINE`, with each input as JSON, unless it is bytes."""
        texts = [each.decode() if isinstance(each, bytes) else json.dumps(each) for each in inputs]
        command = ["temporal", "workflow", *shlex.split(line), *(f"--input={text}" for text in texts)]
        return self.run([*command, "--command-timeout=60s"], status=status)

    def start(self, *arguments, ready):
        return self.background([*self.program, *arguments], ready)

    def keep_running(self, script, ready):
        """A script whose last line is a program that runs until it is stopped."""
        *before, last = script.splitlines()
        return self.background([*BASH, "\n".join([*before, f"exec env {last}"])], ready)

    def background(self, command, ready):
        """The process's `said()` gives all that it has printed."""
        log = self.directory / f"{time.monotonic_ns()}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(command, cwd=self.directory, env=self.env, stdout=output, stderr=output)
        self.callback(process.wait, 60)
        self.callback(process.terminate)
        process.said = log.read_text
        until(lambda: process.poll() is not None or ready in process.said(), 300)  # it may install first
        assert ready in process.said(), process.said()
        return process


class CliFlow:
    """One flow, reached through the `temporal` binary alone."""

    def __init__(self, terminal, type, task_queue):
        self.terminal = terminal
        self.id = f"{type.lower()}-{uuid.uuid4().hex[:8]}"
        self._start = f"start --task-queue {task_queue} --type {type}"

    def start(self, *inputs):
        self._run(self._start, inputs)
        return self

    def signal(self, name, *inputs):
        self._run(f"signal --name {name}", inputs)

    def update(self, name, *inputs):
        return json.loads(self._run(f"update execute --name {name} -o json", inputs).stdout)["result"]

    def query(self, name, *inputs):
        # With -o json, the CLI would print an empty list as null.
        return json.loads(self._run(f"query --name {name}", inputs).stdout.partition("QueryResult")[2])

    def inspect(self):
        return self.query("flowpost.inspect")

    def result(self):
        return json.loads(self._run("result -o json").stdout)["result"]

    def error(self, line, *inputs):
        """All that a failing command prints."""
        done = self._run(line, inputs, status=1)
        return done.stdout + done.stderr

    def failed_tasks(self):
        events = json.loads(self._run("show -o json").stdout)["events"]
        failures = [failure for event in events if (failure := event.get("workflowTaskFailedEventAttributes"))]
        return [each for each in failures if WorkflowTaskFailedCause.Value(each["cause"]) not in DISCARDED]

    def _run(self, line, inputs=(), status=0):
        return self.terminal.temporal(f"{line} -w {self.id}", *inputs, status=status)

"""A child process that never outlives its parent."""

import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from .errors import StackError

_START_SECONDS = 90
_LOG_LINES_SHOWN = 5

# `read` returns when the parent writes a line or dies, even by SIGKILL.
_KILL_GROUP_ON_INPUT = 'read _; kill -s KILL -- "-$0" 2>/dev/null'


class Process:
    """A program in a session of its own, so that Ctrl-C reaches only the parent, which picks the order
    of stopping. Its output replaces `log`, or goes to the parent's streams if there is none.
    """

    def __init__(
        self, name: str, command: Sequence[str | Path], env: Mapping[str, str], log: Path | None = None
    ) -> None:
        self.name = name
        self._log = log
        with ExitStack() as files:
            output = files.enter_context(log.open("wb")) if log else None
            self._child = subprocess.Popen(
                command,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _KILL_GROUP_ON_INPUT, str(self.pid)],
            stdin=subprocess.PIPE,
            start_new_session=True,
        )

    @property
    def pid(self) -> int:
        return self._child.pid

    def require_running(self) -> None:
        """Raise `StackError`, with the end of the log, if the process has ended."""
        status = self._child.poll()
        if status is not None:
            raise self._failure(f"was killed by signal {-status}" if status < 0 else f"exited with {status}")

    def wait_until(self, ready: Callable[[], bool]) -> None:
        """Block until `ready()`. Raise `StackError` if the process ends first or takes too long."""
        deadline = time.monotonic() + _START_SECONDS
        while not ready():
            self.require_running()
            if time.monotonic() > deadline:
                raise self._failure(f"wasn't ready after {_START_SECONDS} seconds")
            time.sleep(0.05)

    def stop(self, grace: float = 5) -> None:
        """Send SIGTERM, and kill whatever is left after `grace` seconds or an interruption."""
        try:
            self._child.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(grace)
        finally:
            self.kill()

    def kill(self) -> None:
        """Kill the process and its children, and wait until it is gone. Safe to repeat."""
        if self._guard.returncode is None:
            self._guard.communicate(b"\n")
        self._child.kill()
        self._child.wait()

    def _failure(self, problem: str) -> StackError:
        if self._log is None:
            return StackError(f"{self.name} {problem}.")
        tail = self._log.read_text(errors="replace").splitlines()[-_LOG_LINES_SHOWN:]
        return StackError("\n  ".join([f"{self.name} {problem}. Its log is {self._log}", *tail]))

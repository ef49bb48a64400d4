"""Makes workflow tasks look the same on replay as they did live.

A query that arrives with a task splits it: the SDK completes it while its local activity is still out, and asks
for another. Replay groups the events of those parts in its own way, so the engine rests, and its clock stands, until
the local job is back. Replay also joins a task that has no commands to the next one, unless the task before had
some. So one of the two always gets a command.
"""

from __future__ import annotations

from temporalio import workflow

from ..model.jobs import Job, is_local
from ..model.records import FORMAT


class Tasks:
    def __init__(self) -> None:
        self.local_out = False
        self._number = 0
        self._length = 0  # of the history, which tells one part from the next
        self._has_command = self._follows_command = False

    def current(self) -> int:
        """A number that changes only when all that came before is stored."""
        self._look()
        return self._number

    def note_command(self) -> None:
        self._look()
        self._has_command = True

    def issued(self, jobs: list[Job]) -> None:
        self.local_out = any(map(is_local, jobs))
        if not all(map(is_local, jobs)):
            self.note_command()
        if self.local_out and not (self._has_command or self._follows_command):
            workflow.upsert_memo({"flowpost": FORMAT})

    def local_returned(self) -> None:
        self.note_command()  # its marker
        self.local_out = False

    def _look(self) -> None:
        length = workflow.info().get_current_history_length()
        if length != self._length:
            self._number += not self.local_out
            self._length, self._follows_command, self._has_command = length, self._has_command, False

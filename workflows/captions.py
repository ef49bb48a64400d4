"""What Temporal's UI says of a flow, its activities and its timer. Replay compares none of it."""

from __future__ import annotations

import re
from itertools import islice

from ..engine import inspection
from ..engine.state import Execution, State
from ..model.jobs import Attach, Deliver, Job, Run


def details(s: State) -> str:
    shown = islice(s.steps.values(), 10)
    lines = [f"- Step **{_markdown(each.start.step)}** {_markdown(_doing(s, each))}" for each in shown]
    if len(s.steps) > len(lines):
        lines.append(f"- and {len(s.steps) - len(lines)} more")
    return "\n".join(lines) or "No step is active. It serves RPCs and events."


def of_timer(s: State, until: float) -> str:
    if len(s.steps) != 1 or until != s.run.next_deadline:
        return "next deadline"
    [execution] = s.steps.values()
    return _summary(f"step {execution.start.step} {_doing(s, execution)}")


def of_job(job: Job) -> str | None:
    match job:
        case Run(step=None):
            names = dict.fromkeys(call.name.removeprefix("flowpost.") for call in job.calls)
            text = ", ".join(names) + (f" ({len(job.calls)} calls)" if len(job.calls) > 1 else "")
        case Run() if job.step:
            text = f"step {job.step.start.step}" + (f", attempt {job.attempt}" if job.attempt > 1 else "")
        case Attach():
            text = f"{job.label} is still running"
        case Deliver():
            first, count = job.batch.messages[0], len(job.batch.messages)
            text = f"{first.kind} {first.name}{f' and {count - 1} more' if count > 1 else ''} to {job.to.id}"
        case _:
            return None
    return _summary(text)


def _doing(s: State, execution: Execution) -> str:
    view = inspection.step_view(s, execution)
    doing = f"waits for {view.waits_for}" if view.state == "waiting" else f"is {view.state}"
    return doing + (f" after {view.error}" if view.error else "")


def _summary(text: str) -> str:
    return _markdown(text.encode()[:150].decode(errors="ignore"))


def _markdown(text: str) -> str:
    """Temporal's UI renders summaries and details as Markdown."""
    return re.sub(r"[\\`*\[\]<>&!~|#]|(?<!\w)_|_(?!\w)", lambda found: "\\" + found[0], " ".join(text.split()))

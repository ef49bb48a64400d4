"""What must hold at the end of every seed, whatever its workload."""

from collections import Counter

from flowpost.engine import queues
from flowpost.model.records import Message

from .evidence import LEDGER
from .workers import decode


def check_all(world):
    for checker in (commits_once, starts_from_commits, no_lost_update, bookkeeping, no_task_raised):
        checker(world)


def commits_once(world):
    seen = {}
    for turn in world.evidence.commits:
        first = seen.setdefault(turn.key, turn)
        world.check(first is turn, "commits once", "Two attempts at one turn were committed:", first, turn)
        cells = world.flows[turn.flow].engine.state.cells
        world.check(f"{LEDGER}{turn.number}" in cells, "commits once", "A commit was undone:", turn)


def starts_from_commits(world):
    turns = world.evidence.turns
    for turn in turns.values():
        if (cause := turns.get(turn.after)) and not world.flows[turn.flow].terminated:
            excused = cause.streamed and turn.streamed and not turn.committed
            world.check(cause.committed or excused, "starts from a commit", turn, "followed", cause)


def no_lost_update(world):
    totals = Counter()
    for turn in world.evidence.commits:
        for counter, read in turn.counted.items():
            expected = totals[turn.flow, counter]
            world.check(read == expected, "no lost update", turn, f"was committed when {counter} was {expected}")
            totals[turn.flow, counter] += 1
    for (flow, counter), total in totals.items():
        stored = decode(world.flows[flow].engine.state.cells[f"counters/{counter}"])
        world.check(stored == total, "no lost update", f"{counter} of {flow} is {stored} after {total} additions")


def bookkeeping(world):
    """The running totals that limits and spilling go by."""
    for id, flow in world.flows.items():
        if flow.closed:
            continue
        s = flow.engine.state
        sends = [message for lane in s.outbox.values() for message in lane.messages]
        resident = [message for name in s.queues for message in queues.resident(s, name)]
        actual = {
            "outbox_count": len(sends),
            "outbox_bytes": _size(sends),
            "resident_bytes": _size(resident),
            "held_bytes": _size([message for each in s.steps.values() for message in each.held]),
            "step_bytes": sum(each.bytes for each in s.steps.values()),
        }
        for name, value in actual.items():
            world.check(getattr(s, name) == value, "bookkeeping", f"{name} of {id} is {getattr(s, name)}, not {value}")


def no_task_raised(world):
    for worker in world.clock.processes:
        # One that is dead or stalled may have stopped just before it looked at an error.
        for task in worker.tasks if worker is not world.outside and not worker.frozen else ():
            error = task.done() and not task.cancelled() and task._log_traceback and task.exception()
            world.check(not error, "exception", "Nobody saw", repr(error), "from", task.get_coro())


def _size(messages: list[Message]):
    return sum(message.size for message in messages)

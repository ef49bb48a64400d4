"""Records the histories that later releases must be able to replay."""

import lzma
import os
import socket
import sys
from pathlib import Path

from hosts import OnTemporal
from temporalio.api.history.v1 import History
from temporalio.client import WorkflowHistory

from flowpost.model.records import FORMAT

from . import tour
from .rig import rig_in

RECORDINGS = Path(__file__).parents[1] / "histories"


async def run(directory, into=str(RECORDINGS / f"format-{FORMAT}")):
    """Record histories that cover every feature, replacing those of the present format."""
    async with rig_in(directory, 240) as rig:
        # The default identity names the machine, and so do the sticky task queues that are named after it.
        host = OnTemporal(await rig.connect(identity="recorder"))
        try:
            await tour.visit_everything(host)
            histories = await tour.histories(host)
        finally:
            await host.close()
    files = {f"{n:02}-{type_of(history)}.pb.xz": _packed(history) for n, history in enumerate(histories, 1)}
    Path(into).mkdir(parents=True, exist_ok=True)
    for old in Path(into).glob("*.pb.xz"):
        old.unlink()
    for name, content in files.items():
        Path(into, name).write_bytes(content)
    return {"histories": len(files), "bytes": sum(map(len, files.values()))}


def load(folder):
    """Each file is Temporal's `History` message, compressed."""
    found = [History.FromString(lzma.decompress(file.read_bytes())) for file in sorted(folder.glob("*.pb.xz"))]
    return [WorkflowHistory(beginning(history).workflow_id, history.events) for history in found]


def beginning(history):
    return history.events[0].workflow_execution_started_event_attributes


def type_of(history):
    return beginning(history).workflow_type.name


def _packed(history):
    message = History(events=history.events)
    for event in message.events:
        attributes = getattr(event, event.WhichOneof("attributes"))
        for holder in (attributes, getattr(attributes, "outcome", None)):
            if hasattr(holder, "failure") and holder.HasField("failure"):
                _clear_stack_traces(holder.failure)
    data = message.SerializeToString()
    for private in (f"{os.getpid()}@{socket.gethostname()}", sys.prefix, 'File "', str(RECORDINGS.parent)):
        assert private.encode() not in data, f"a history of {type_of(history)} contains {private!r}"
    return lzma.compress(data)


def _clear_stack_traces(failure):
    failure.ClearField("stack_trace")
    if failure.HasField("cause"):
        _clear_stack_traces(failure.cause)

"""One activity for each kind of job, so that Temporal's UI names what a flow is doing."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec
from temporalio import activity
from temporalio.api.common.v1 import Payload
from temporalio.client import AsyncActivityCancelledError, AsyncActivityHandle, Client
from temporalio.common import RawValue
from temporalio.converter import ActivitySerializationContext
from temporalio.service import RPCError

from ..model.jobs import OUTCOME_OF, Attach, Job, Nudge, Report, activity_name
from ..runtime.runner import Runner

Activity = Callable[[RawValue], Awaitable[RawValue]]
HEARTBEAT_SECONDS = 2.0
_ON_OWN_QUEUE = (Attach, Nudge)


def activities(runner: Runner, client: Client, *, own_queue: bool) -> list[Activity]:
    """Those for the shared task queue, or those for the one that only this worker polls."""
    return [_activity(kind, runner, client) for kind in OUTCOME_OF if (kind in _ON_OWN_QUEUE) == own_queue]


def _activity(kind: type[Job], runner: Runner, client: Client) -> Activity:
    decode = msgspec.json.Decoder(kind).decode

    @activity.defn(name=activity_name(kind))
    async def perform(argument: RawValue) -> RawValue:
        beating = asyncio.create_task(_beat()) if kind is Attach else None
        try:
            outcome = await runner.perform(decode(argument.payload.data), partial(_journal, client, activity.info()))
        finally:
            if beating:
                beating.cancel()
        return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=msgspec.json.encode(outcome)))

    return perform


async def _beat() -> None:
    while True:
        await asyncio.sleep(HEARTBEAT_SECONDS)
        activity.heartbeat()


async def _journal(client: Client, info: activity.Info, report: Report) -> bool:
    # Unlike activity.heartbeat, this waits until the server has stored it.
    handle: AsyncActivityHandle = client.get_async_activity_handle(task_token=info.task_token).with_context(
        ActivitySerializationContext(
            namespace=info.namespace,
            activity_id=info.activity_id,
            activity_type=info.activity_type,
            activity_task_queue=info.task_queue,
            workflow_id=info.workflow_id,
            workflow_type=info.workflow_type,
            is_local=False,
        )
    )
    try:
        await handle.heartbeat(msgspec.json.encode(report).decode())
    except (RPCError, AsyncActivityCancelledError):
        return False
    return True

"""The transport over a Temporal client."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from copy import copy
from typing import Any, Literal

import msgspec
from msgspec import Raw
from temporalio.api.common.v1 import Payload
from temporalio.api.enums.v1 import PendingWorkflowTaskState
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import (
    Client,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowQueryFailedError,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.common import RawValue, WorkflowIDReusePolicy
from temporalio.converter import (
    ActivitySerializationContext,
    SerializationContext,
    WorkflowSerializationContext,
)
from temporalio.exceptions import (
    ApplicationError,
    CancelledError,
    TerminatedError,
    WorkflowAlreadyStartedError,
)
from temporalio.exceptions import TimeoutError as WorkflowTimeout
from temporalio.service import RPCError, RPCStatusCode

from ..model import errors
from ..model.jobs import Announce, Announced, Carried, activity_name
from ..model.limits import MIB
from ..model.records import Batch, Message, Options, Reply, Target
from ..runtime.arrivals import BATCH
from ..runtime.post import persist
from ..runtime.transport import Crowded, Status
from ..workflows import wire

# A backlog is written to history once more as it is spilled, and 50 MiB would terminate the flow.
_FULL_BYTES = 18 * MIB
_FULL_EVENTS = 8_000
_UNATTENDED_SECONDS = 5.0
_ANNOUNCE = activity_name(Announce)
_TRANSIENT = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.FAILED_PRECONDITION,
    RPCStatusCode.ABORTED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.INTERNAL,
    RPCStatusCode.UNKNOWN,
)


class TemporalTransport:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._updating = _without_update_retries(client)

    def now(self) -> float:
        return time.time()

    async def start(self, target: Target, input: Raw, options: Options, *, reuse: bool) -> None:
        values = [input] if options == Options() else [input, options]
        await self._start(target.type, target.id, target.task_queue, values, reuse)

    async def signal(self, id: str, batch: Batch) -> None:
        async with self._open(id):
            await self._client.get_workflow_handle(id).signal(BATCH, wire.pack(batch))

    async def update(self, id: str, batch: Batch) -> Reply:
        try:
            async with self._open(id):
                handle = self._updating.get_workflow_handle(id)
                reply: RawValue = await handle.execute_update(BATCH, wire.pack(batch), result_type=RawValue)
        except WorkflowUpdateFailedError as error:
            if isinstance(error.cause, ApplicationError) and error.cause.type == "AcceptedUpdateCompletedWorkflow":
                raise errors.Unavailable(str(error.cause)) from None
            raise errors.FlowpostError(f"{id!r} refused the call; is it a flow? {error.cause}") from None
        except WorkflowUpdateRPCTimeoutOrCancelledError as error:
            if isinstance(error.__cause__, asyncio.CancelledError):
                raise error.__cause__ from None
            raise errors.Unavailable(str(error)) from None
        return wire.unpack(reply, Reply)

    async def query(self, id: str, name: str, argument: Raw) -> Raw:
        # A query that splits a task would miss what was sent just before it. The next one waits for that task's end.
        for mark in (wire.IF_SETTLED, wire.AS_RESULT):
            try:
                with _translated(id):
                    handle, inputs = self._client.get_workflow_handle(id), [wire.pack(argument), wire.pack(mark)]
                    answer: RawValue = await handle.query(name, args=inputs, result_type=RawValue)
            except WorkflowQueryFailedError as error:
                raise errors.FlowpostError(f"{id!r} refused the query; is it a flow? {error.message}") from None
            if not (failure := wire.refusal_in(answer)):
                return Raw(answer.payload.data)
            if failure.type != "Unavailable":
                raise failure.error()
        if (await self.describe(id)).state == "terminated":
            raise errors.FlowClosed(f"The flow {id!r} was terminated as it loaded its state, so it can't be read")
        raise errors.Unavailable("The flow is busy, or loading its state")

    async def describe(self, id: str) -> Status:
        with _translated(id):
            found = await self._client.get_workflow_handle(id).describe()
        info, task = (
            found.raw_description.workflow_execution_info,
            found.raw_description.pending_workflow_task,
        )
        full = info.history_size_bytes > _FULL_BYTES or info.history_length > _FULL_EVENTS
        unclaimed = task.state == PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_SCHEDULED
        unattended = unclaimed and self.now() - task.scheduled_time.ToSeconds() > _UNATTENDED_SECONDS
        return Status(found.workflow_type, info.first_run_id, _STATES.get(found.status, "closed"), full, unattended)

    async def stop(self, id: str) -> None:
        with suppress(errors.FlowClosed):
            async with self._open(id):
                await self._client.get_workflow_handle(id).cancel()

    async def result(self, id: str) -> Raw:
        async def wait() -> RawValue:
            with _translated(id):
                result: RawValue = await self._client.get_workflow_handle(id, result_type=RawValue).result()
                return result

        try:
            result = await persist(wait)
        except WorkflowFailureError as error:
            raise _flow_error(id, error.cause) from None
        return Raw(result.payload.data)

    async def follow(self, id: str, run: str) -> AsyncIterator[list[Message]]:
        while run:
            handle, last, following = self._client.get_workflow_handle(id, run_id=run), 0, ""
            while True:
                try:
                    with _translated(id):
                        async for event in handle.fetch_history_events(wait_new_event=True):
                            following = event.workflow_execution_continued_as_new_event_attributes.new_execution_run_id
                            # After an interruption the history is read again from its start.
                            if announced := event.event_id > last and await self._announced(id, event):
                                last = event.event_id
                                yield announced
                    break
                except errors.Unavailable:
                    await asyncio.sleep(0.5)
            run = following

    async def start_courier(self, id: str, carried: Carried) -> None:
        with suppress(errors.FlowAlreadyStarted):
            await self._start(wire.COURIER, id, carried.owner.task_queue, [carried, wire.CARRIED], False)

    async def put_page(self, owner: Target, page: str, content: Raw) -> None:
        with suppress(errors.FlowAlreadyStarted):
            await self._start(wire.PAGE, page, wire.PAGES_QUEUE + owner.task_queue, [content, owner], False)

    async def get_page(self, page: str) -> Raw:
        with _translated(page):
            first = await anext(self._client.get_workflow_handle(page).fetch_history_events(page_size=1))
        context = WorkflowSerializationContext(namespace=self._client.namespace, workflow_id=page)
        return Raw(await self._decode(first.workflow_execution_started_event_attributes.input.payloads[0], context))

    async def drop_page(self, page: str) -> None:
        with suppress(errors.FlowNotFound), _translated(page):
            await self._client.get_workflow_handle(page).signal(wire.RELEASE)

    async def _start(self, kind: str, id: str, task_queue: str, values: Sequence[object], reuse: bool) -> None:
        policy = WorkflowIDReusePolicy.ALLOW_DUPLICATE if reuse else WorkflowIDReusePolicy.REJECT_DUPLICATE
        try:
            with _translated(id):
                await self._client.start_workflow(
                    kind,
                    args=list(map(wire.pack, values)),
                    id=id,
                    task_queue=task_queue,
                    id_reuse_policy=policy,
                )
        except WorkflowAlreadyStartedError:
            raise errors.FlowAlreadyStarted(f"The flow {id!r} has been started already") from None

    @asynccontextmanager
    async def _open(self, id: str) -> AsyncIterator[None]:
        """Temporal answers NOT_FOUND for a closed workflow as for a missing one."""
        try:
            with _translated(id):
                yield
        except errors.FlowNotFound as error:
            status = await self.describe(id)
            # An update that the close aborted may have been handled.
            if status.state == "open" or "aborted" in str(error.__cause__):
                raise errors.Unavailable(str(error.__cause__)) from None
            raise errors.FlowClosed(f"The flow {id!r} is closed") from None

    async def _announced(self, id: str, event: HistoryEvent) -> list[Message]:
        scheduled, marker = (
            event.activity_task_scheduled_event_attributes,
            event.marker_recorded_event_attributes,
        )
        if scheduled.activity_type.name == _ANNOUNCE:
            payload, activity_id, local = scheduled.input.payloads[0], scheduled.activity_id, False
        elif "result" in marker.details and _ANNOUNCE.encode() in (data := marker.details["data"].payloads[0].data):
            payload, activity_id, local = (
                marker.details["result"].payloads[0],
                json.loads(data)["activity_id"],
                True,
            )
        else:
            return []
        context = ActivitySerializationContext(
            namespace=self._client.namespace,
            activity_id=activity_id,
            activity_type=_ANNOUNCE,
            activity_task_queue=None,
            workflow_id=id,
            workflow_type=None,
            is_local=local,
        )
        return msgspec.json.decode(await self._decode(payload, context), type=Announced).notifications

    async def _decode(self, payload: Payload, context: SerializationContext) -> bytes:
        [value] = await self._client.data_converter.with_context(context).decode([payload], [RawValue])
        return bytes(value.payload.data)


_STATES: dict[WorkflowExecutionStatus | None, Literal["open", "closed", "terminated"]] = {
    WorkflowExecutionStatus.RUNNING: "open",
    WorkflowExecutionStatus.CONTINUED_AS_NEW: "open",
    WorkflowExecutionStatus.TERMINATED: "terminated",
    WorkflowExecutionStatus.TIMED_OUT: "terminated",
}


def _without_update_retries(client: Client) -> Client:
    """Each update past Temporal's ten aborts the others, and the SDK's retries come in waves that let none finish."""

    async def update(request: Any, **options: Any) -> Any:
        options["retry"] = False
        return await client.workflow_service.update_workflow_execution(request, **options)

    service = copy(client.service_client)
    service.workflow_service = copy(service.workflow_service)
    service.workflow_service.update_workflow_execution = update  # type: ignore[method-assign,assignment]
    return plain_client(client, service_client=service)


def plain_client(client: Client, **changes: Any) -> Client:
    """A copy with the settings that the client's plugins made, and without the plugins."""
    settings: dict[str, Any] = {**client.config(active_config=True), "plugins": [], **changes}
    return Client(**settings)


@contextmanager
def _translated(id: str) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND and "namespace" not in error.message.lower():
            raise errors.FlowNotFound(f"There is no flow {id!r}") from error
        if "limit for signal" in error.message:
            raise errors.FlowFull(f"The flow {id!r} takes no more signals until a worker catches up") from None
        if "in-flight updates" in error.message or error.message == "workflow update was aborted":
            raise Crowded(error.message) from None
        kind = errors.Unavailable if error.status in _TRANSIENT else errors.FlowpostError
        raise kind(f"Temporal answered {error.status.name}: {error.message}") from None


def _flow_error(id: str, cause: BaseException) -> errors.FlowpostError:
    if isinstance(cause, CancelledError | TerminatedError):
        how = "terminated" if isinstance(cause, TerminatedError) else "stopped"
        return errors.closed_with(id, errors.Failure("FlowStopped", f"it was {how}"))
    if isinstance(cause, WorkflowTimeout):
        return errors.closed_with(id, errors.Failure("FlowTimedOut", "it reached Temporal's own timeout"))
    return errors.closed_with(id, errors.Failure(getattr(cause, "type", None) or "", getattr(cause, "message", "")))

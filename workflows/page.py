"""Holds a page for a flow. The content is this workflow's input, which readers take from its history."""

from __future__ import annotations

from contextlib import suppress

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ActivityError

from ..model.jobs import Sweep, Swept
from ..model.records import Target
from . import scheduling, wire

_CHECKS = 300  # in one run


@workflow.defn(name=wire.PAGE, sandboxed=False)
class PageWorkflow:
    """It stays open while the page is needed, since retention deletes closed histories."""

    def __init__(self) -> None:
        self._released = False

    @workflow.signal(name=wire.RELEASE)
    def release(self) -> None:
        self._released = True

    @workflow.run
    async def run(self, content: RawValue, owner: RawValue) -> None:
        # A flow that is terminated or reset can't release its pages.
        for check in range(_CHECKS):
            with suppress(TimeoutError):
                await workflow.wait_condition(lambda: self._released, timeout=min(30 * 2**check, 3600))
            if self._released or not await _is_open(wire.unpack(owner, Target)):
                return
        if not self._released:
            workflow.continue_as_new(args=[content, owner])


async def _is_open(owner: Target) -> bool:
    sweep = Sweep("", [owner], 0, 0)
    with suppress(ActivityError):
        peers = wire.unpack(await scheduling.schedule(sweep, task_queue=owner.task_queue), Swept).peers
        return all(peer.state == "open" for peer in peers.values())
    return True

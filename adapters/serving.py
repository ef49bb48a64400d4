"""A whole worker process for flows."""

from __future__ import annotations

import asyncio
import gc
import inspect
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack
from datetime import timedelta
from types import ModuleType
from typing import Any

from temporalio.client import Client as TemporalClient
from temporalio.worker import Worker

from ..model.flow import Flow
from ..runtime import spans
from ..runtime.dependencies import Dependencies, Provided
from ..runtime.runner import THREAD_NAME
from .client import TASK_QUEUE
from .plugin import FlowPlugin
from .telemetry import export_telemetry

logger = logging.getLogger("flowpost")


def flow_worker(client: TemporalClient, plugin: FlowPlugin, task_queue: str = TASK_QUEUE, **options: Any) -> Worker:
    """A Temporal worker with the settings that suit flows."""
    settings: dict[str, Any] = {
        # Deliveries spend their time waiting, and must not keep steps from a slot.
        "max_concurrent_activities": 1_000,
        # How long a dead worker's flows wait before another takes them.
        "sticky_queue_schedule_to_start_timeout": timedelta(seconds=2),
        "graceful_shutdown_timeout": timedelta(seconds=1),
    }
    return Worker(client, task_queue=task_queue, plugins=[plugin], **settings | options)


async def serve(
    client: TemporalClient,
    flows: Iterable[type[Flow[Any, Any]]],
    *,
    task_queue: str = TASK_QUEUE,
    dependencies: Provided = (),
    shutdown_timeout: float = 30.0,
) -> None:
    """Hosts flows until SIGTERM or Ctrl-C, and then lets running turns finish."""
    plugin = FlowPlugin(flows, dependencies=dependencies, shutdown_timeout=shutdown_timeout)
    stopping, loop = asyncio.Event(), asyncio.get_running_loop()

    def stop(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C doesn't wait
        loop.call_soon_threadsafe(stopping.set)

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop)
    gc.freeze()  # else every full collection walks through all that was imported
    with export_telemetry() as exported:
        async with flow_worker(client, plugin, task_queue):
            where = f"{client.service_client.config.target_host}, namespace {client.namespace}"
            logger.info("Hosting %s on task queue %r at %s", ", ".join(plugin.flow_names), task_queue, where)
            if exported:
                logger.info("Exporting %s over OTLP", " and ".join(exported))
            elif not spans.enabled():
                logger.info("Not exporting traces. Set OTEL_EXPORTER_OTLP_ENDPOINT to see them.")
            await stopping.wait()
            logger.info("Stopping: running turns have %g s to finish", shutdown_timeout)
            await plugin.drain()


def leave_blocked_handlers() -> None:
    """Ends the process if a `def` handler still runs after `serve`. Python would wait for its thread for ever."""
    for thread in threading.enumerate():
        if thread.name.startswith(THREAD_NAME):
            thread.join(0.5)
            if thread.is_alive():
                logger.warning("Exiting while a handler still runs. Its turn runs again on another worker.")
                sys.stdout.flush()
                os._exit(0)


async def provided_by(modules: Iterable[ModuleType], stack: AsyncExitStack) -> dict[Any, object]:
    """What the modules' `flow_dependencies()` functions return, await to, or yield as context managers."""
    found: dict[Any, object] = {}
    for function in dict.fromkeys(getattr(module, "flow_dependencies", None) for module in modules):
        given = function() if function else ()
        if isinstance(given, AbstractAsyncContextManager):
            given = await stack.enter_async_context(given)
        elif isinstance(given, AbstractContextManager):
            given = stack.enter_context(given)
        elif inspect.isawaitable(given):
            given = await given
        found |= Dependencies(given).objects
    return found

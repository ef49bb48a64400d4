"""`flowpost worker`."""

from __future__ import annotations

import click

from .base import Connected, connect, require, sources_argument


@click.command(cls=Connected)
@sources_argument
@click.option("--task-queue", default="flowpost", show_default=True, help="The task queue to poll.")
@click.option(
    "--shutdown-timeout",
    type=click.FloatRange(0),
    metavar="SECONDS",
    default=30.0,
    show_default=True,
    help="How long running turns have to finish.",
)
@click.option("--reload", is_flag=True, help="Restart when a Python file changes.")
def worker(sources: tuple[str, ...], task_queue: str, shutdown_timeout: float, reload: bool) -> None:
    """Host every flow in these files, folders or modules."""
    import asyncio
    import logging

    if reload:
        require("watchfiles", "--reload")
        from .reloading import keep_running

        return keep_running(sources, [f"--task-queue={task_queue}", f"--shutdown-timeout={shutdown_timeout}"])

    from contextlib import AsyncExitStack

    from .. import serving
    from ..sources import flows_in, load

    # Outside the event loop, since a module may run one of its own as it is imported.
    modules = load(sources)
    flows = flows_in(modules)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("temporalio.worker").setLevel(logging.WARNING)

    async def run() -> None:
        client = await connect()
        async with AsyncExitStack() as stack:
            dependencies = await serving.provided_by(modules, stack)
            await serving.serve(
                client,
                flows,
                task_queue=task_queue,
                dependencies=dependencies,
                shutdown_timeout=shutdown_timeout,
            )

    asyncio.run(run())
    return serving.leave_blocked_handlers()

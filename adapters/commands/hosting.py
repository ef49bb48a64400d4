"""`flowpost worker`."""

from __future__ import annotations

import click


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="FILE_OR_MODULE...")
@click.option("--task-queue", default="flowpost", show_default=True)
@click.option("--shutdown-timeout", default=30.0, show_default=True, help="Seconds for running turns to finish.")
def worker(sources: tuple[str, ...], task_queue: str, shutdown_timeout: float) -> None:
    """Host every flow in these files, folders or modules."""
    import asyncio
    import logging
    from contextlib import AsyncExitStack

    from ...model.errors import FlowpostError
    from .. import serving
    from ..client import connect_temporal
    from ..sources import flows_in, load

    async def run() -> None:
        modules = load(sources)
        flows = flows_in(modules)
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
        client = await connect_temporal()
        async with AsyncExitStack() as stack:
            dependencies = await serving.provided_by(modules, stack)
            await serving.serve(
                client,
                flows,
                task_queue=task_queue,
                dependencies=dependencies,
                shutdown_timeout=shutdown_timeout,
            )

    try:
        asyncio.run(run())
    except FlowpostError as error:
        raise click.ClickException(str(error)) from None

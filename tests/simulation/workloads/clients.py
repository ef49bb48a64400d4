"""What the scenarios' clients have in common."""

import asyncio

from flowpost import CallFailed, CallTimeout, FlowClosed, FlowpostError, Unavailable
from flowpost.runtime.post import persist

# What handlers may raise while faults are on. Any other error is a bug, in flowpost or in a workload.
_EXPECTED = ("Injected", "CallTimeout", "TransactionAborted", "FlowClosed", "Unavailable")


async def attempt(call):
    """The call's result; or the error, if it is one that faults explain."""
    try:
        return await call
    except (CallTimeout, FlowClosed, Unavailable) as error:
        return error
    except CallFailed as error:
        if not any(name in str(error) for name in _EXPECTED):
            raise
        return error


def succeeded(result):
    return not isinstance(result, FlowpostError)


async def call(world, handle, rpc, input=None, **options):
    """For an RPC that returns its turn's number."""
    result = await attempt(handle.call(rpc, input, **options))
    if succeeded(result):
        world.evidence.must_be_stored(result, "An RPC's answer")
    return result


async def repeat(world, act, most):
    for _ in range(world.random.randint(1, most)):
        await world.pause()
        await act()


async def stop(world, handle):
    await repeat(world, world.pause, 4)
    if world.chance(0.25):
        world.faults.record("flow terminated")
        world.flows[handle.id].terminate()
    else:
        world.faults.record("flow stopped")
        await persist(handle.stop)


async def together(world, *clients):
    """Runs the clients under faults, and lets the flows come to rest."""
    world.faults.begin()
    await asyncio.gather(*clients)
    await world.settle()

"""Waits for what flows do by themselves: start children, change state and run out of time."""

from hosts import eventually, shows

from flowpost import FlowNotFound


async def child_of(host, parent, flow, *, other_than=None):
    """A handle on the parent's child of this type, once that has begun."""

    def ids(view):
        children = (id for step in view.steps for id in step.flows)
        known = other_than and other_than.id
        return [id for id in children if id.rpartition("/")[2].startswith(f"{flow.__name__}-") and id != known]

    [id, *_] = await shows(parent, ids)
    child = host.flow(flow, id.removeprefix(f"{host.name}-"))

    async def begun():
        try:
            view = await child.inspect()
        except FlowNotFound:
            return False
        return not (view.awaiting_admission or view.calls_queued or view.call_running)

    await eventually(begun)
    return child


async def status_becomes(flow, status):
    await shows(flow, lambda view: view.status, status)


async def attribute_becomes(flow, name, value):
    await shows(flow, lambda view: view.attributes.get(name), value)


def lengthening(seconds):
    """Time limits for a test that must get something done within one, and that begins again if it was too slow."""
    for doublings in range(5):
        yield seconds * 2**doublings
    raise AssertionError("no time limit was long enough")

import gc
import signal

import pytest
from hosts import Gate, InMemory, OnTemporal
from temporalio.client import Client
from temporalio.service import PayloadLimitsConfig

from flowpost.dev.servers import temporal_server

# A shell starts background jobs with SIGINT ignored, which the processes under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # as the worker does; a full collection on a busy machine can outlast Temporal's deadlock detector


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A real Temporal dev server with default settings."""
    with temporal_server(tmp_path_factory.mktemp("temporal"), persistent=False) as running:
        yield running


@pytest.fixture(scope="session")
def connection(server):
    """Connects on first use, in the tests' event loop."""
    clients = []

    async def connect():
        if not clients:
            clients.append(await Client.connect(server.address, payload_limits=PayloadLimitsConfig(0)))
        return clients[0]

    return connect


@pytest.fixture(params=["memory", "temporal", "replaying"])
def host_kind(request):
    """`replaying` is Temporal with the workflow cache off, so that every task replays its history."""
    return request.param, None if request.param == "memory" else request.getfixturevalue("connection")


@pytest.fixture
async def host(host_kind):
    kind, connect = host_kind
    # With no cache, the SDK evicts a workflow in mid-task to make room for a second one.
    options = {"max_cached_workflows": 0, "max_concurrent_workflow_tasks": 1} if kind == "replaying" else {}
    host = OnTemporal(await connect(), **options) if connect else InMemory()
    yield host
    await host.close()


@pytest.fixture
def gate():
    """Opens at the end, so that a failed test leaves no thread blocked."""
    gate = Gate()
    yield gate
    gate.open()


@pytest.fixture
async def temporal(connection):
    """Like `host`, for what only a real server can show."""
    host = OnTemporal(await connection())
    yield host
    await host.close()

"""The `flow_host` fixture. pytest finds it in any environment that has flowpost."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .memory_host import MemoryHost


@pytest.fixture
def flow_host() -> Iterator[MemoryHost]:
    """An empty in-memory host, for async tests. `flow_host.flow(FlowClass, id)` gives a handle."""
    from .memory_host import MemoryHost  # not at the top: every pytest run loads this module

    host = MemoryHost()
    yield host
    with suppress(RuntimeError):  # the test's event loop may be closed by now, and all its work with it
        host.close()

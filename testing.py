"""Test flows without a server: `MemoryHost`, which is also the pytest fixture `flow_host`."""

from .adapters.memory_host import MemoryHost

__all__ = ["MemoryHost"]

"""The client."""

from __future__ import annotations

from typing import Any, TypeVar

from temporalio.client import Client as TemporalClient
from temporalio.envconfig import ClientConfig
from temporalio.service import PayloadLimitsConfig

from ..model.errors import Unavailable, UsageError
from ..model.flow import Flow, definition_of
from ..model.records import Target
from ..runtime.handles import FlowHandle, address_of, check_flow_id
from ..runtime.post import Post
from ..runtime.references import FlowReference
from ..runtime.transport import Transport
from ..runtime.watches import Watches
from .temporal import TemporalTransport

In = TypeVar("In")
Out = TypeVar("Out")
TASK_QUEUE = "flowpost"
_UNUSABLE = "Can't use Temporal's connection settings"
_NO_SIZE_WARNINGS = PayloadLimitsConfig(payloads_warn_size=0)  # batches and pages are large on purpose


class Client:
    """Hands out handles on flows. Share one within an event loop: it batches what its callers send."""

    def __init__(self, temporal: TemporalClient | Transport, *, task_queue: str = TASK_QUEUE) -> None:
        self.task_queue = task_queue
        self._post = Post(TemporalTransport(temporal) if isinstance(temporal, TemporalClient) else temporal)
        self._watches = Watches(self._post)

    def flow(self, flow: type[Flow[In, Out]], id: str) -> FlowHandle[In, Out]:
        """A handle on the flow with this id, which needn't exist yet."""
        return FlowHandle(self._post, self._watches, address_of(flow, id, self.task_queue), definition_of(flow))

    def reference(self, id: str) -> FlowReference:
        """A handle for code that doesn't have the flow's class."""
        return FlowReference(self._post, self._watches, Target(check_flow_id(id)), None)


async def connect(*, task_queue: str = TASK_QUEUE, profile: str | None = None, **options: Any) -> Client:
    """Connects as the Temporal CLI would, by `TEMPORAL_*` variables and profiles.

    Other keywords, such as `target_host=` or `data_converter=`, go to temporalio's `Client.connect`.
    """
    return Client(await connect_temporal(profile, **options), task_queue=task_queue)


async def connect_temporal(profile: str | None = None, **options: Any) -> TemporalClient:
    settings: dict[str, Any] = {"target_host": "localhost:7233", "payload_limits": _NO_SIZE_WARNINGS}
    try:
        settings |= ClientConfig.load_client_connect_config(profile) | options
    except (RuntimeError, OSError) as error:
        raise UsageError(f"{_UNUSABLE}: {error}") from None
    try:
        return await TemporalClient.connect(**settings)
    except ValueError as error:
        raise UsageError(f"{_UNUSABLE}: {error}") from None
    except RuntimeError as error:
        reason = "connection refused" if "refused" in str(error).lower() else " ".join(str(error).split())[:300]
        raise Unavailable(
            f"Can't reach Temporal at {settings['target_host']} ({reason}). "
            "Start one with `flowpost dev`, or set TEMPORAL_ADDRESS."
        ) from None

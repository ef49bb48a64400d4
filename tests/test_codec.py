"""A payload codec covers everything that a flow stores."""

import asyncio
import zlib
from dataclasses import replace

import pytest
from hosts import OnTemporal
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.converter import (
    DataConverter,
    DefaultFailureConverterWithEncodedAttributes,
    PayloadCodec,
    WithSerializationContext,
)
from trials import tour


class Scrambler(PayloadCodec, WithSerializationContext):
    """Its key depends on the workflow's id, so a payload that is read in the wrong context fails."""

    def __init__(self, context=None):
        self._mask = zlib.crc32(((context and context.workflow_id) or "").encode()) % 127 + 128
        self._table = bytes(byte ^ self._mask for byte in range(256))

    def with_context(self, context):
        return Scrambler(context)

    async def encode(self, payloads):
        metadata = {"encoding": b"binary/scrambled"}
        return [Payload(metadata=metadata, data=each.SerializeToString().translate(self._table)) for each in payloads]

    async def decode(self, payloads):
        return [
            Payload.FromString(each.data.translate(self._table))
            if each.metadata["encoding"] == b"binary/scrambled"
            else each
            for each in payloads
        ]


def payloads_in(message, path=""):
    """Each payload, with the fields that lead to it."""
    if isinstance(message, Payload):
        yield path, message
        return
    for field, value in message.ListFields():
        if hasattr(value, "ListFields"):
            parts = {"": value}
        elif field.message_type:
            parts = dict(value) if hasattr(value, "items") else dict(enumerate(value))
        else:
            continue
        for key, part in parts.items():
            if hasattr(part, "ListFields"):
                yield from payloads_in(part, f"{path}/{field.name}{f'[{key}]' if isinstance(key, str) and key else ''}")


@pytest.fixture
async def scrambled(connection):
    converter = replace(
        DataConverter.default,
        payload_codec=Scrambler(),
        failure_converter_class=DefaultFailureConverterWithEncodedAttributes,
    )
    host = OnTemporal(Client(**(await connection()).config() | {"data_converter": converter}))
    yield host
    await host.close()


async def test_every_feature_works_and_leaves_no_plaintext(scrambled):
    await asyncio.wait_for(tour.visit_everything(scrambled), 200)
    histories = await tour.histories(scrambled)

    types = {history.events[0].workflow_execution_started_event_attributes.workflow_type.name for history in histories}
    assert types == {"flowpost.page", "flowpost.courier", *(flow.__name__ for flow in tour.FLOWS)}
    events = [event for history in histories for event in history.events]
    assert [event for event in events if tour.WORD.encode() in event.SerializeToString()] == []
    plain = {
        path
        for event in events
        for path, payload in payloads_in(event)
        if payload.metadata["encoding"] != b"binary/scrambled"
    }
    # The SDK's own note of a local activity's type, number and times.
    assert plain == {"/marker_recorded_event_attributes/details[data]/payloads"}

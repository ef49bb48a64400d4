"""One sender, over many runs."""

from pydantic import BaseModel

from flowpost import Flow, on, rpc


class Note(BaseModel):
    pass


class Receiver(Flow):
    @on
    def note(self, event: Note) -> None:
        pass


class Sender(Flow):
    @rpc
    def send(self) -> None:
        self.context.locate(Receiver, "receiver").stage_send(Note())


async def test_the_runs_of_one_sender_are_forgotten(flow_host):
    sender, receiver = flow_host.flow(Sender, "sender"), flow_host.flow(Receiver, "receiver")
    await sender.start()
    sizes = []
    for _ in range(4):
        for _ in range(150):
            await sender.call(Sender.send)
            await flow_host.advance(hours=1)
            flow_host.continue_as_new(sender)
            await flow_host.run_until_idle()
        sizes.append((await receiver.inspect()).state_bytes)
    assert max(sizes) < 30_000, sizes

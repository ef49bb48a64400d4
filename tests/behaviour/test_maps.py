"""Emptying a large map."""

from flowpost import AttributeMap, Flow, rpc


class Seen(Flow):
    seen = AttributeMap(int)

    @rpc
    def fill(self) -> None:
        self.seen.update({str(n): n for n in range(100)})

    @rpc
    def clear(self) -> None:
        self.seen.clear()


async def test_clearing_a_map_does_not_list_its_keys_for_each_entry(flow_host, monkeypatch):
    flow = flow_host.flow(Seen, "seen")
    monkeypatch.setattr(AttributeMap, "__iter__", None)
    await flow.start()
    await flow.call(Seen.fill)
    await flow.call(Seen.clear)
    assert (await flow.inspect()).attributes["seen"] == {}

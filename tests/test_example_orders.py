import re
from datetime import timedelta

import orders
from commandline import ROOT, WORKER_SCRIPT, Terminal, until
from orders import Billing, GetStock, Inventory, Order, OrderStatus, Progress, StockReserved, SubmitOrder
from traces import in_jaeger

from flowpost import EventStatus
from flowpost.dev.servers import jaeger_server, temporal_server
from flowpost.testing import MemoryHost


async def test_orders_for_one_item_are_each_reserved_and_invoiced():
    async with MemoryHost() as host:
        host.add(Order, Inventory, Billing)
        first, second, tea = host.flow(Order, "o1"), host.flow(Order, "o2"), host.flow(Inventory, "tea")
        began = host.now - timedelta(seconds=1)
        await first.start()
        async with first.watch(Progress) as progress:
            await first.send(SubmitOrder(sku="tea", quantity=2))
            assert await anext(progress) == Progress(doing="reserving stock")
        await second.send(SubmitOrder(sku="tea", quantity=3))
        assert [await first.result(), await second.result()] == ["invoice 1", "invoice 2"]

        assert await first.get_notifications(OrderStatus) == [OrderStatus(status="invoiced")]
        assert [each.quantity for each in await tea.get_notifications(StockReserved, since=began)] == [2, 3]
        assert (await tea.request(GetStock())).response == 95
        assert (await host.flow(Billing, "billing").inspect()).attributes["owed"] == {"o1": 900, "o2": 1350}


async def test_an_order_for_too_many_fails_and_can_be_submitted_again():
    async with MemoryHost() as host:
        host.add(Order, Inventory, Billing)
        order = host.flow(Order, "o1")
        sent = await order.send(SubmitOrder(sku="tea", quantity=101))
        assert sent.status == EventStatus.FAILED
        assert "Only 100 are left" in sent.error.message
        assert await order.get_notifications(OrderStatus) == []
        await order.send(SubmitOrder(sku="tea", quantity=100))
        assert await order.result() == "invoice 1"


def test_an_order_is_one_trace_across_three_flows_in_jaeger(tmp_path):
    # A server of its own, since the example's ids and task queue are fixed.
    with (
        temporal_server(tmp_path, persistent=False) as server,
        jaeger_server(tmp_path) as jaeger,
        Terminal(server, tmp_path, WORKER_SCRIPT) as terminal,
    ):
        terminal.env |= jaeger.exporter_variables()
        worker = terminal.start(str(ROOT / "examples/orders.py"), ready="Hosting")
        assert '"invoice 1"' in terminal.shell("\n".join(re.findall(r"temporal workflow .*", orders.__doc__)))
        until(lambda: in_jaeger(jaeger, "o1").named("deliver Invoiced"))
        worker.terminate()
        worker.wait(60)
        spans = in_jaeger(jaeger, "o1")

    assert spans.is_one_whole_trace()
    assert spans.path("Order.invoiced") == [
        *["Order", "Order.submit", "send ReserveStock"],
        *["Inventory.reserve", "publish StockReserved", "deliver StockReserved"],
        *["Order.reserved", "stage Invoice", "deliver Invoice"],
        *["Billing.invoice", "stage Invoiced", "deliver Invoiced"],
        "Order.invoiced",
    ]
    assert spans.path("publish Progress") == ["Order", "Order.submit", "publish Progress"]
    assert len(spans.named("publish OrderStatus")) == 2
    assert not [span for span in spans if span.attributes.get("error")]

"""An order, an inventory and a billing flow, which read as one trace.

    Order --ReserveStock, awaited--> Inventory
    Order <--StockReserved, by subscription-- Inventory
    Order --Invoice, staged--> Billing
    Order <--Invoiced, staged-- Billing

With `dev-server/up` running:

    temporal workflow start --task-queue flowpost --type Order -w o1
    temporal workflow update execute -w o1 --name SubmitOrder --input '{"sku": "tea", "quantity": 2}' -o json
    temporal workflow result -w o1
"""

from pydantic import BaseModel, Field

from flowpost import (
    Attribute,
    AttributeMap,
    Decision,
    FinalError,
    Flow,
    ImmediatePublish,
    Request,
    Retain,
    graceful_complete,
    on,
)

UNIT_CENTS = 450


class SubmitOrder(BaseModel):
    sku: str
    quantity: int = Field(gt=0)


class ReserveStock(BaseModel):
    order_id: str
    quantity: int


class StockReserved(ReserveStock):
    pass


class GetStock(Request[int]):
    pass


class Invoice(BaseModel):
    order_id: str
    cents: int


class Invoiced(BaseModel):
    number: int


@ImmediatePublish()
class Progress(BaseModel):
    """Watchers get it while the handler is still running."""

    doing: str


@Retain()
class OrderStatus(BaseModel):
    """The latest is kept, for whoever asks or starts watching later."""

    status: str


class Order(Flow[None, str]):
    sku = Attribute(str | None)

    @on
    async def submit(self, order: SubmitOrder) -> None:
        if self.sku is not None:
            raise FinalError("This order has been submitted")
        self.context.publish(Progress(doing="reserving stock"))
        await self.context.subscribe(StockReserved, Inventory, order.sku)
        inventory = self.context.locate(Inventory, order.sku)
        sent = await inventory.send(ReserveStock(order_id=self.context.flow_id, quantity=order.quantity))
        sent.raise_for_status()
        self.sku = order.sku
        self.context.publish(OrderStatus(status="submitted"))

    @on
    async def reserved(self, stock: StockReserved) -> None:
        if stock.order_id != self.context.flow_id or self.sku is None:
            return  # a subscriber hears of every order for the item
        await self.context.unsubscribe(StockReserved, Inventory, self.sku)
        # Staged: it leaves only if this turn commits, and is retried until Billing has it.
        invoice = Invoice(order_id=stock.order_id, cents=stock.quantity * UNIT_CENTS)
        self.context.locate(Billing, "billing").stage_send(invoice)

    @on
    def invoiced(self, invoice: Invoiced) -> Decision:
        self.context.publish(OrderStatus(status="invoiced"))
        return graceful_complete(f"invoice {invoice.number}")


class Inventory(Flow):
    """One for each item, started by the first order for it."""

    stock = Attribute(int, default=100)

    @on
    def reserve(self, wanted: ReserveStock) -> None:
        if wanted.quantity > self.stock:
            raise FinalError(f"Only {self.stock} are left")
        self.stock -= wanted.quantity
        # Timed: for an hour it is in the history, and a failed delivery is retried.
        self.context.publish_timed(StockReserved(order_id=wanted.order_id, quantity=wanted.quantity), ttl=3600)

    @on
    def count(self, request: GetStock) -> int:
        return self.stock


class Billing(Flow):
    owed = AttributeMap(int)
    issued = Attribute(int, default=0)

    @on
    def invoice(self, invoice: Invoice) -> None:
        self.issued += 1
        self.owed[invoice.order_id] = invoice.cents
        self.context.locate(Order, invoice.order_id).stage_send(Invoiced(number=self.issued))

"""A support desk: triage, order status and refunds. A person approves the large refunds."""

from decimal import Decimal
from typing import Annotated, Any

from pydantic import Field, WithJsonSchema

from teamgraph import Agent, Context, Team, tool
from teamgraph.apps.shop import Order, Shop

GUEST = "guest"
"""The customer of a run that names no user."""
SAMPLE_URL = "sqlite:///teamgraph-shop.db"
SAMPLE_ORDERS = (
    Order(321, GUEST, "espresso machine", "delivered", Decimal("249.00")),
    Order(322, GUEST, "coffee filters", "shipped", Decimal("12.90")),
    Order(323, GUEST, "coffee grinder", "being packed", Decimal("89.50")),
    Order(400, "customer-2", "kettle", "delivered", Decimal("59.99")),
)

# The model is asked for a plain number, and the tool gets an exact one.
Dollars = Annotated[Decimal, Field(gt=0, lt=10**7, decimal_places=2), WithJsonSchema({"type": "number"})]


def support_desk(shop: Shop | None = None, *, approval_above: Decimal = Decimal(100), **options: Any) -> Team:
    """Build the desk. A run's `user` is the customer, who reaches only their own orders.

    Args:
        shop: By default a sample shop, kept in `teamgraph-shop.db` in the working folder.
        approval_above: A refund waits for a person if it takes its order's refunds, in all, over so many dollars.
        options: For `Team`, such as `model`, `db` and `limits`.
    """
    store = shop or Shop(SAMPLE_URL, SAMPLE_ORDERS)

    @tool(idempotent=True)
    def lookup_order(order_id: int, ctx: Context) -> str:
        """Get the status and the price of an order."""
        order = store.order(ctx.user or GUEST, order_id)
        return f"Order {order.id}, {order.item}: {order.status}. Paid ${order.paid}, refunded ${order.refunded}."

    def is_large(order_id: int, amount: Decimal, ctx: Context) -> bool:
        # Nobody is asked to approve a refund that the shop would refuse.
        order = store.orders(ctx.user or GUEST).get(order_id)
        return order is not None and approval_above < order.refunded + amount <= order.paid

    @tool(approval=is_large)
    def refund(order_id: int, amount: Dollars, ctx: Context) -> str:
        """Refund an amount in dollars on an order."""
        # Small refunds made at once all pass `is_large`, so the shop checks their sum again as it pays.
        cap = None if ctx.approved else approval_above
        store.refund(ctx.user or GUEST, order_id, amount, key=ctx.idempotency_key, cap=cap)
        return f"Refunded ${amount:.2f} on order {order_id}."

    orders = Agent(
        "orders",
        "You answer questions about orders. Use the lookup_order tool. Be brief.",
        description="For the status of an order.",
        tools=[lookup_order],
        handoffs=["triage"],
    )
    refunds = Agent(
        "refunds",
        "You make refunds. Use the refund tool, then tell the customer the result. Be brief.",
        description="For refunds.",
        tools=[refund, lookup_order],
        handoffs=["triage"],
    )
    triage = Agent(
        "triage",
        "You route a shop's customers. Use a tool to transfer the customer to the right agent.",
        description="For any other request.",
        handoffs=[orders, refunds],
    )
    return Team(triage, **options)

"""A small shop in SQL. Its rules about money hold whatever a model asks for, and however many ask at once."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal

from sqlalchemy import Column, Integer, MetaData, NullPool, Table, Text, create_engine, insert, select, update
from sqlalchemy.exc import DBAPIError, IntegrityError
from sqlalchemy.schema import CreateTable

from teamgraph import SetupError, StorageError
from teamgraph.checkpoints.engines import in_memory, open_engine

# Money is stored in cents, because SQLite would keep a decimal as a float.
TABLES = MetaData()
ORDERS = Table(
    "shop_orders",
    TABLES,
    Column("id", Integer, primary_key=True),
    Column("customer", Text, nullable=False),
    Column("item", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("paid", Integer, nullable=False),
    Column("refunded", Integer, nullable=False),
)
REFUNDS = Table(
    "shop_refunds",
    TABLES,
    Column("key", Text, primary_key=True),
    Column("order_id", Integer, nullable=False),
    Column("amount", Integer, nullable=False),
)


class Refused(Exception):
    """The shop will not do this. The text is for the model."""


@dataclass(frozen=True)
class Order:
    id: int
    customer: str
    item: str
    status: str
    paid: Decimal
    refunded: Decimal = Decimal("0.00")


class Shop:
    """Opens the database at a SQLAlchemy URL, and adds the tables and the `orders` that it lacks."""

    def __init__(self, url: str, orders: Iterable[Order] = ()) -> None:
        checked = open_engine(url).url
        if in_memory(checked):
            raise SetupError("A shop in memory would forget its refunds. Give a file, as in 'sqlite:///shop.db'.")
        self.engine = create_engine(checked, poolclass=NullPool)
        try:
            with self.engine.begin() as connection:
                for table in TABLES.sorted_tables:
                    connection.execute(CreateTable(table, if_not_exists=True))
        except DBAPIError as error:
            raise StorageError(f"Cannot open the shop at {checked!r}: {error.orig}") from error
        for order in orders:
            row = vars(order) | {"paid": _cents(order.paid), "refunded": _cents(order.refunded)}
            try:
                with self.engine.begin() as connection:
                    connection.execute(insert(ORDERS), row)
            except IntegrityError:
                if None in row.values():  # otherwise the shop has this order already
                    raise ValueError(f"Every field of an order needs a value: {order}") from None

    def orders(self, customer: str) -> dict[int, Order]:
        """One customer's orders, by number."""
        with self.engine.connect() as connection:
            rows = connection.execute(select(ORDERS).where(ORDERS.c.customer == customer).order_by(ORDERS.c.id)).all()
        return {r.id: Order(r.id, r.customer, r.item, r.status, _dollars(r.paid), _dollars(r.refunded)) for r in rows}

    def order(self, customer: str, order_id: int) -> Order:
        """Another customer's order is refused in the same words as one that does not exist."""
        if order_id not in (own := self.orders(customer)):
            raise Refused(f"This customer has no order {order_id}. Their orders: {', '.join(map(str, own)) or 'none'}.")
        return own[order_id]

    def refund(self, customer: str, order_id: int, amount: Decimal, *, key: str, cap: Decimal | None = None) -> None:
        """Pay back `amount`, once for each `key`. The order's refunds stay within its price, and within `cap`."""
        order, cents = self.order(customer, order_id), _cents(amount)
        if cents == 0:
            raise Refused("A refund must be more than $0.")
        most = _cents(order.paid if cap is None else min(order.paid, cap))
        # Only the key can break a constraint, and then this refund has been paid.
        with suppress(IntegrityError), self.engine.begin() as connection:
            connection.execute(insert(REFUNDS), {"key": key, "order_id": order_id, "amount": cents})
            # One statement checks and adds, so two refunds at once cannot both pass.
            total, this_order = ORDERS.c.refunded + cents, ORDERS.c.id == order_id
            if connection.execute(update(ORDERS).where(this_order, total <= most).values(refunded=total)).rowcount:
                return
            left = connection.execute(select(ORDERS.c.paid - ORDERS.c.refunded).where(this_order)).scalar_one()
            if cents > left:
                raise Refused(f"Nothing was paid: only ${_dollars(left)} of order {order_id} is left to refund.")
            raise Refused(f"Nothing was paid: refunds over ${cap} in all need approval. Call again to ask for it.")


def _cents(amount: Decimal) -> int:
    if amount < 0 or amount * 100 % 1:
        raise Refused(f"{amount} is not an amount in dollars and whole cents.")
    return int(amount * 100)


def _dollars(cents: int) -> Decimal:
    return Decimal(cents).scaleb(-2)

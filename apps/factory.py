"""Makes up a factory's database, in which yield at the Riverside plant drops in the last of six weeks.

Three things change there that week: a resin lot from a new supplier, a repair of one line's oven, and a faster night
shift. The seed picks the one that does the harm. They overlap, so by itself an innocent one looks guilty too.
"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import product
from random import Random
from typing import Annotated, Any, Literal

import typer
from sqlalchemy import NullPool, create_engine, text
from sqlalchemy.exc import SQLAlchemyError

START, WEEKS = date(2026, 2, 2), 6
PLANTS, SHIFTS = ("Riverside", "Hillcrest"), ("day", "evening", "night")
SUPPLIERS = {"resin": "Northern Polymers", "pigment": "Brightwell"}
TABLES = {
    "lines": "id TEXT PRIMARY KEY, plant TEXT",
    "batches": "id INTEGER PRIMARY KEY, line_id TEXT REFERENCES lines, made_on DATE, shift TEXT, "
    "units INTEGER, good_units INTEGER",
    "process_parameters": "batch_id INTEGER PRIMARY KEY REFERENCES batches, oven_celsius NUMERIC, "
    "units_per_minute NUMERIC, humidity_percent NUMERIC",
    "material_lots": "id TEXT PRIMARY KEY, material TEXT, supplier TEXT, received_on DATE",
    "batch_materials": "batch_id INTEGER REFERENCES batches, lot_id TEXT REFERENCES material_lots",
    "maintenance": "line_id TEXT REFERENCES lines, done_on DATE, work TEXT",
}


@dataclass(frozen=True)
class Cause:
    kind: Literal["material", "maintenance", "process"]
    culprit: str
    """The lot, the line or the shift."""
    story: str


def make_factory(url: str, seed: int = 0) -> Cause:
    """Add the factory's tables to a database that has none of them, and return the planted cause."""
    rows, cause = _simulate(Random(seed))
    with create_engine(url, poolclass=NullPool).begin() as connection:
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN")  # its driver would commit each CREATE by itself
        for table, columns in TABLES.items():
            connection.exec_driver_sql(f"CREATE TABLE {table} ({columns})")
            named = [{f"v{n}": value for n, value in enumerate(row)} for row in rows[table]]
            connection.execute(text(f"INSERT INTO {table} VALUES (:{', :'.join(named[0])})"), named)
    return cause


def _simulate(random: Random) -> tuple[dict[str, list[tuple[Any, ...]]], Cause]:
    rows: dict[str, list[tuple[Any, ...]]] = defaultdict(list)
    rows["lines"] = [(f"{plant[0]}{number}", plant) for plant, number in product(PLANTS, (1, 2, 3))]
    numbers = iter(random.sample(range(1000, 10_000), 100))

    def receive(material: str, supplier: str, week: int) -> str:
        rows["material_lots"].append((lot := f"LOT-{next(numbers)}", material, supplier, _day(week, -3)))
        return lot

    last = WEEKS - 1
    new_lot, repaired = receive("resin", "Eastgate Chemical", last), random.choice(("R1", "R2", "R3"))
    rows["maintenance"].append((repaired, _day(last, -1), "Replaced the oven's heating element"))
    cause = random.choice([
        Cause("material", new_lot, f"Resin lot {new_lot}, from a new supplier, is bad."),
        Cause("maintenance", repaired, f"The oven of line {repaired} has run hot since its repair."),
        Cause("process", "night", "The night shift runs the lines too fast."),
    ])  # fmt: skip

    for week in range(WEEKS):
        lots = {material: [receive(material, by, week) for _ in range(2)] for material, by in SUPPLIERS.items()}
        for line, plant in rows["lines"]:
            chore = random.choice(("Changed the filters", "Greased the bearings", "Tensioned the belt"))
            rows["maintenance"].append((line, _day(week, random.randrange(7)), chore))
            for day, shift, _ in product(range(7), SHIFTS, range(2)):
                batch, changed = len(rows["batches"]) + 1, week == last and plant == PLANTS[0]
                hot = changed and line == repaired
                fast = changed and shift == "night"
                new = changed and random.random() < 0.1 + 0.4 * hot + 0.4 * fast
                harmed = {"material": new, "maintenance": hot, "process": fast}[cause.kind]
                units, share = random.randrange(900, 1100), min(1, random.gauss(0.95 - 0.12 * harmed, 0.012))
                rows["batches"].append((batch, line, _day(week, day), shift, units, round(units * share)))
                # Humidity rises in the last week too, but at both plants.
                means = 180 + 7 * hot, 40 + 6 * fast, 45 + 12 * (week == last)
                rows["process_parameters"].append((batch, *(round(random.gauss(mean, 1.5), 1) for mean in means)))
                used = new_lot if new else random.choice(lots["resin"]), random.choice(lots["pigment"])
                rows["batch_materials"] += [(batch, lot) for lot in used]

    # The order of the rows must not give the suspects away.
    rows["material_lots"].sort()
    rows["maintenance"].sort()
    return rows, cause


def _day(week: int, day: int) -> str:
    return (START + timedelta(weeks=week, days=day)).isoformat()


def main(
    url: Annotated[str, typer.Argument(help="A SQLite file, or a SQLite or PostgreSQL URL.")] = "factory.db",
    seed: int = 0,
    reveal: Annotated[bool, typer.Option("--reveal", help="Print the planted cause.")] = False,
) -> None:
    """Make a factory database in which yield at the Riverside plant drops in the last week."""
    try:
        cause = make_factory(url if "://" in url else f"sqlite:///{url}", seed)
    except SQLAlchemyError as error:
        raise SystemExit(f"Nothing was written: {getattr(error, 'orig', error)}") from None
    print("Made the factory. Ask: Why did yield drop at the Riverside plant in the last week of the data?")
    if reveal:
        print(cause.story)


if __name__ == "__main__":
    typer.run(main)

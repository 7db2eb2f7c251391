"""Folders of format 1 with its numerics in every place, one stopped and one killed, and the feed that goes on.

`python -m tests.formats.numerics CHECKOUT` writes 1.tar.xz with the code of that release. `printed.json` has what the
release printed for each table just before it ended.
"""

import json
import random
import re
from datetime import datetime, timedelta
from pathlib import Path

from tests.harness import text_rows

HERE = Path(__file__).parent
SCHEMAS = ("archived", "unarchived")
CUT, END = 95, 190


def define(server, schemas=SCHEMAS):
    with server.connect() as sql:
        sql.execute((HERE / "tables.sql").read_text())
        for schema in schemas:
            queries = (HERE / "queries.sql").read_text().replace("TYPE each", f"TYPE {schema}")
            sql.execute(queries.replace(" each", f" {schema}"))


def feed(server, first, after, schemas=SCHEMAS):
    with server.connect() as sql:
        for schema in schemas:
            with sql.cursor().copy(
                f"COPY {schema}.sales (item, grade, price, fixed, n, big, doc, ts) FROM STDIN"
            ) as copy:
                for number in range(first, after):
                    copy.write_row(sale(number))


def sale(number):
    """One in fifty is late."""
    chance = random.Random(number)
    price, fixed = (chance.randrange(1, 9999) / 100 for _ in range(2))
    grade, doc = chance.choice([1.5, -20, None, 0]), json.dumps({"shelf": chance.choice([1, 2.5, "top"])})
    time = datetime(2026, 1, 5, 9) + timedelta(seconds=number - 30 * (number % 50 == 49))
    return chance.choice("abc"), grade, f"{price:g}", fixed, chance.randrange(1, 6), chance.randrange(2**40), doc, time


def printed(server):
    """Return the rows of all tables and archives."""
    names = re.findall(r"CREATE TABLE (\w+)", (HERE / "tables.sql").read_text())
    own = [*re.findall(r"ACTIVE TABLE each\.(\w+)", (HERE / "queries.sql").read_text()), "declared"]
    names += ["archived.sales", *(f"{schema}.{name}" for schema in SCHEMAS for name in own)]
    with server.connect() as sql:
        return {name: [list(row) for row in text_rows(sql.execute(f"TABLE {name}"))] for name in names}

"""The data, in Tailrace and in a DuckDB of its own, and the batches of changes that both get."""

import math
import random
import re
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import duckdb

FOLDER = Path(__file__).parent
TABLES = ("region", "nation", "supplier", "customer", "part", "partsupp", "orders", "lineitem")
BATCH_ROWS = 100


def queries(scale):
    """Return them by number."""
    text = (FOLDER / "queries.sql").read_text().replace("{fraction}", f"{0.0001 / scale:.10f}")
    return {int(number): sql for number, sql in re.findall(r"-- (\d+):.*\n([^;]*);", text)}


class Workload:
    def __init__(self, sql, scale, folder, seed=1):
        self.sql, self.duck, self._draw = sql, duckdb.connect(), random.Random(seed)
        generator = Path(sys.executable).with_name("tpchgen-cli")
        subprocess.run([generator, "csv", "-s", str(scale), "--output-dir", folder], check=True)
        for connection in (sql, self.duck):
            connection.execute((FOLDER / "schema.sql").read_text())
        for table in TABLES:
            path = folder / f"{table}.csv"
            self.duck.execute(f"COPY {table} FROM '{path}' (HEADER)")
            with path.open("rb") as file, sql.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv, HEADER)") as copy:
                while block := file.read(1 << 20):
                    copy.write(block)
            path.unlink()
        self._keys = self.duck.execute("SELECT o_orderkey FROM orders ORDER BY 1").fetchnumpy()["o_orderkey"].tolist()
        self._next_key = self._keys[-1] + 1

    def batch(self):
        """Return a function that changes at least BATCH_ROWS rows in Tailrace. DuckDB gets the changes at once.

        A third each of the orders in it are new, changed and deleted, with their line items. They are drawn from all.
        """
        models, changed, deleted, count = [], [], [], 0
        while count < BATCH_ROWS:
            own = min((models, changed, deleted), key=len)
            place = self._draw.randrange(len(self._keys))
            self._keys[place], self._keys[-1] = self._keys[-1], self._keys[place]
            own.append(key := self._keys.pop())
            count += 1 + self.duck.execute(f"SELECT count(*) FROM lineitem WHERE l_orderkey = {key}").fetchone()[0]
        new = {model: self._next_key + number for number, model in enumerate(models)}
        self._keys, self._next_key = self._keys + models + changed + [*new.values()], self._next_key + len(new)
        changed, deleted = (", ".join(map(str, keys)) for keys in (changed, deleted))
        added = {
            "orders": self._copies("orders", "o_orderkey", new),
            "lineitem": self._copies("lineitem", "l_orderkey", new),
        }
        statements = [
            "UPDATE orders SET o_orderstatus = 'F', o_orderdate = o_orderdate - 20, o_totalprice = o_totalprice + 1"
            f" WHERE o_orderkey IN ({changed})",
            "UPDATE lineitem SET l_quantity = l_quantity + 1, l_extendedprice = l_extendedprice + 1,"
            f" l_receiptdate = l_receiptdate + 9 WHERE l_orderkey IN ({changed})",
            f"DELETE FROM lineitem WHERE l_orderkey IN ({deleted})",
            f"DELETE FROM orders WHERE o_orderkey IN ({deleted})",
        ]
        for statement in statements:
            self.duck.execute(statement)

        def write():
            for table, rows in added.items():
                with self.sql.cursor().copy(f"COPY {table} FROM STDIN") as copy:
                    for row in rows:
                        copy.write_row(row)
            self.sql.execute("; ".join(statements))

        return write

    def check(self, view, query):
        """DuckDB divides and averages in doubles, where we are exact."""
        ours, theirs = (
            sorted([float(v) if isinstance(v, Decimal | int) else v for v in row] for row in rows.fetchall())
            for rows in (self.sql.execute(f"SELECT * FROM {view}"), self.duck.execute(query))
        )
        assert len(ours) == len(theirs), f"{view} has {len(ours)} rows, and DuckDB's answer {len(theirs)}"
        for own, other in zip(ours, theirs, strict=True):
            pairs = zip(own, other, strict=True)
            assert all(a == b or math.isclose(a, b, rel_tol=1e-14) for a, b in pairs), f"{view}: {own} is not {other}"
        return len(ours)

    def _copies(self, table, key, new):
        """New orders are copies of others, under keys of their own."""
        rows = self.duck.execute(f"FROM {table} WHERE {key} IN ({', '.join(map(str, new))})").fetchall()
        rows = [(new[row[0]], *row[1:]) for row in rows]
        self.duck.executemany(f"INSERT INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)
        return rows

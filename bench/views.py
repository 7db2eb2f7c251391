"""What one change costs a materialized view, from sending it until it shows, at two sizes of the data."""

import argparse
import random
import statistics
import tempfile
import time
from pathlib import Path

from tests.harness import Server

_TARGET = 1.5
_VIEWS = {
    "join under an aggregate": "SELECT region, count(*) AS n, sum(amount) AS total"
    " FROM {orders} o JOIN {customers} c ON c.id = o.customer GROUP BY region",
    "count(DISTINCT)": "SELECT id % 10 AS kind, count(DISTINCT amount) AS n FROM {orders} GROUP BY 1",
    "top ten": "SELECT id, amount FROM {orders} ORDER BY amount DESC, id LIMIT 10",
    "max by key": "SELECT customer, max(amount) AS most FROM {orders} GROUP BY customer",
}
_COLUMNS = "customer integer, amount bigint"


class Data:
    """A customer has ten orders. Every change is one that each view must show."""

    def __init__(self, sql, kind, rows):
        self._sql, self._is_table, self._rows = sql, kind == "table", rows
        self._names = {"orders": f"orders_{kind}_{rows}", "customers": f"customers_{kind}_{rows}"}
        self._view, self._draw, self._changes, self._raised = f"view_{rows}", random.Random(1), 0, 0
        table = f"TABLE {{orders}} (id integer PRIMARY KEY, {_COLUMNS})"
        stream = f"STREAM {{orders}} (id integer, {_COLUMNS}, ts timestamptz CQTIME SYSTEM) TYPE ARCHIVED"
        self._run(f"CREATE {table if self._is_table else stream}")
        self._run("CREATE TABLE {customers} (id integer PRIMARY KEY, region integer)")
        self._run(f"INSERT INTO {{customers}} SELECT g, g % 20 FROM generate_series(0, {rows // 10}) g")
        numbers = f"generate_series(0, {rows - 1}) g"
        self._run(f"INSERT INTO {{orders}} SELECT g, g % {rows // 10}, g::bigint * 7919 % {rows} FROM {numbers}")

    def make_view(self, query):
        self._run(f"CREATE MATERIALIZED VIEW {self._view} AS {query}")

    def change(self):
        """In a table, an order becomes the largest, and then the smallest. A stream gets a new largest."""
        self._changes += 1
        is_lowering = self._is_table and self._changes % 2 == 0
        self._raised = self._raised if is_lowering else self._draw.randrange(self._rows)
        amount = -self._changes if is_lowering else self._rows + self._changes
        if self._is_table:
            statement, values = "UPDATE {orders} SET amount = %s WHERE id = %s", [amount, self._raised]
        else:
            statement, values = "INSERT INTO {orders} VALUES (%s, %s, %s)", [self._raised, self._raised // 10, amount]
        began = time.perf_counter()
        self._run(statement, values)
        return time.perf_counter() - began

    def check_and_drop_view(self, query):
        held, wanted = (sorted(self._run(each).fetchall()) for each in (f"SELECT * FROM {self._view}", query))
        assert held == wanted, "the view differs from its SELECT"
        self._run(f"DROP MATERIALIZED VIEW {self._view}")

    def _run(self, statement, values=None):
        return self._sql.execute(statement.format(**self._names), values)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000, help="the smaller size")
    parser.add_argument("--changes", type=int, default=100)
    flags = parser.parse_args()
    print(f"{'':34}ms at {flags.rows:,} rows, at ten times as many, and their ratio")
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server, server.connect() as sql:
        for kind in ("table", "stream"):
            sizes = [Data(sql, kind, rows) for rows in (flags.rows, 10 * flags.rows)]
            for name, query in _VIEWS.items():
                for data in sizes:
                    data.make_view(query)
                # The sizes take turns, so that a noisy moment costs both.
                runs = [[data.change() for data in sizes] for _ in range(flags.changes + 10)][10:]
                small, large = (statistics.median(each) for each in zip(*runs, strict=True))
                figures = f"{1000 * small:6.1f}  {1000 * large:6.1f}  {large / small:5.2f}"
                print(f"{kind:8}{name:26}{figures}" + f"  over the target of {_TARGET}" * (large > _TARGET * small))
                for data in sizes:
                    data.check_and_drop_view(query)


if __name__ == "__main__":
    main()

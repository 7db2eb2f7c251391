"""Prepared lookups by key and one-row INSERTs, on one connection, against a PostgreSQL on loopback."""

import argparse
import random
import statistics
import tempfile
import time
from contextlib import ExitStack
from datetime import datetime, timedelta
from pathlib import Path

from tests.far_ends.postgres import Cluster
from tests.harness import Server

_TARGET = 0.1
_START = datetime(2024, 3, 4, 9, 30)
_READINGS = "readings (device integer, place text, value double precision, at timestamp{})"
_LOOKUP = "SELECT owner, balance, opened FROM accounts WHERE id = %s"
_TOTALS = "count(*), sum(device), sum(length(place)), sum(value), max(at)"


def account(key):
    return f"owner {key}", key / 4, _START + timedelta(seconds=key)


def reading(number):
    return number % 500, f"room {number % 37}", number % 1000 / 4, _START + timedelta(milliseconds=number)


class Subject:
    """The same statements for both servers. psycopg prepares one at its sixth use."""

    def __init__(self, sql, keys):
        self.sql, self.inserted = sql, 0
        # No key comes twice, so no cache of answers could help.
        self._keys = iter(random.Random(1).sample(range(keys), keys))
        sql.execute("CREATE TABLE accounts (id bigint PRIMARY KEY, owner text, balance float8, opened timestamp)")
        with sql.cursor().copy("COPY accounts FROM STDIN") as copy:
            for key in range(keys):
                copy.write_row((key, *account(key)))

    def look_up(self, query=_LOOKUP):
        key = next(self._keys)
        assert self.sql.execute(query, [key]).fetchall() == [account(key)], "the lookup's answer is wrong"

    def compute(self):
        """DuckDB answers this, as it does a lookup in a table that is too large to copy, or that keeps changing."""
        self.look_up(_LOOKUP.replace("balance", "abs(balance)"))

    def insert(self):
        assert self.sql.execute("INSERT INTO readings VALUES (%s, %s, %s, %s)", reading(self.inserted)).rowcount == 1
        self.inserted += 1

    def check_inserts(self, totals):
        devices, places, values, times = zip(*map(reading, range(self.inserted)), strict=True)
        expected = self.inserted, sum(devices), sum(map(len, places)), sum(values), max(times)
        assert self.sql.execute(totals).fetchall() == [expected], "rows were lost or changed"


def rate(work, count):
    began = time.perf_counter()
    for _ in range(count):
        work()
    return count / (time.perf_counter() - began)


def compare(name, ours, theirs, count, runs, target=_TARGET):
    """The two take turns, so that a noisy moment costs both."""
    pairs = [(rate(ours, count), rate(theirs, count)) for _ in range(runs + 1)][1:]
    ratio = statistics.median(one / other for one, other in pairs)
    rates = "".join(f"  {statistics.median(each):10,.0f}" for each in zip(*pairs, strict=True))
    print(f"{name:22}{rates}  {ratio:6.1%}" + f"  under the target of {target:.0%}" * (ratio < target), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=100_000)
    parser.add_argument("--statements", type=int, default=1000, help="in each run")
    parser.add_argument("--runs", type=int, default=5)
    arguments = parser.parse_args()
    with ExitStack() as stack:
        server = stack.enter_context(Server(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        ours = Subject(stack.enter_context(server.connect()), arguments.keys)
        theirs = Subject(Cluster(stack).sql, arguments.keys)
        theirs.sql.execute(f"CREATE UNLOGGED TABLE {_READINGS.format('')}")
        ours.sql.execute(f"CREATE STREAM {_READINGS.format(' CQTIME')}")
        ours.sql.execute(f"DECLARE c CURSOR FOR SELECT {_TOTALS} FROM readings < VISIBLE '1 day' ADVANCE '1 day' >")
        print(f"{'statements a second':24}  Tailrace  PostgreSQL   share")
        compare("lookup by key", ours.look_up, theirs.look_up, arguments.statements, arguments.runs)
        compare("the same, with abs()", ours.compute, theirs.compute, arguments.statements // 4, arguments.runs, 0)
        compare("one-row INSERT", ours.insert, theirs.insert, arguments.statements, arguments.runs)
        ours.sql.execute("ADVANCE STREAM readings TO '2024-03-05'")
        ours.check_inserts("FETCH 1 FROM c")
        theirs.check_inserts(f"SELECT {_TOTALS} FROM readings")


if __name__ == "__main__":
    main()

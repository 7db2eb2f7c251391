"""Schemas and their clients. The tables that result do not depend on how the clients' writes interleave."""

import random
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from tests.crashes.clients import Corrector, Pauser, Sender, TableSender, Teller

SMALL_STATE = ("--state-memory", "16kB")

MARKET_SCHEMA = """
CREATE STREAM trades (symbol text, price integer, volume integer, ts timestamp CQTIME SLACK '2 s') TYPE ARCHIVED
    WITH (lateness = '0');
CREATE STREAM quotes (symbol text, bid integer, size integer, ts timestamp CQTIME) TYPE ARCHIVED
    WITH (retention = '16 s', lateness = '0');
CREATE TABLE members AS SELECT 'S' || n AS symbol, n % 3 AS sector FROM generate_series(0, 14) AS n;

CREATE STREAM seconds AS SELECT symbol, sum(volume) AS volume, window_end() AS t
    FROM trades < VISIBLE '1 s' ADVANCE '1 s' > GROUP BY symbol;
CREATE STREAM rolled TYPE ARCHIVED AS SELECT symbol, sum(volume) AS volume, window_end() AS t
    FROM seconds < VISIBLE '30 s' ADVANCE '5 s' > GROUP BY symbol;
CREATE ACTIVE TABLE chained APPEND AS SELECT max(volume), count(*) FROM rolled < VISIBLE 50 ROWS ADVANCE 7 ROWS >;
CREATE STREAM started AS SELECT count(*) AS n, window_start() AS t FROM trades < VISIBLE '9 s' ADVANCE '2 s' >;
CREATE ACTIVE TABLE by_start APPEND AS SELECT sum(n), window_end() FROM started < VISIBLE '10 s' ADVANCE '4 s' >;
CREATE ACTIVE TABLE inline APPEND AS SELECT sector, sum(price), window_end()
    FROM (SELECT sector, price, ts FROM trades JOIN members USING (symbol)) < VISIBLE '20 s' ADVANCE '3 s' > GROUP BY 1;
CREATE ACTIVE TABLE spreads APPEND AS SELECT ISTREAM symbol, count(DISTINCT price / 100)
    FROM quotes AS q (symbol, price) < VISIBLE '40 s' ADVANCE '4 s' > GROUP BY symbol;
CREATE MATERIALIZED VIEW totals AS SELECT symbol, count(*) AS n, sum(bid) AS bids FROM quotes GROUP BY symbol;
CREATE ACTIVE TABLE latest REPLACE AS SELECT symbol, bid FROM quotes < PARTITION BY symbol VISIBLE 1 ROWS >;
CREATE ACTIVE TABLE as_of APPEND AS SELECT t.cqseq AS trade, l.bid, q.size
    FROM trades t < NOW > JOIN latest l USING (symbol) JOIN quotes q < VISIBLE '20 ms' > USING (symbol)
    WHERE t.volume < 100;
CREATE ACTIVE TABLE jumps APPEND AS SELECT * FROM
    (SELECT cqseq, price - lag(price) OVER (PARTITION BY symbol ORDER BY ts) AS jump FROM trades) AS j
    WHERE jump > 800;
CREATE ACTIVE TABLE highs APPEND AS SELECT symbol, max(price) FROM trades < VISIBLE '5 s' > GROUP BY symbol;
CREATE ACTIVE TABLE visits APPEND WITH (retention = '80 s') AS
    SELECT symbol, count(*), window_end() FROM trades < PARTITION BY symbol SESSION '150 ms' > GROUP BY symbol;
"""
MARKET_VIEWS = {
    "sectors": "SELECT sector, sum(volume) AS volume, max(price) FROM trades JOIN members USING (symbol) GROUP BY 1",
    "leader": "SELECT sector, volume FROM sectors ORDER BY 2 DESC, 1 LIMIT 1",
    "buckets": "SELECT date_trunc('second', ts), count(DISTINCT symbol), min(bid) FROM quotes GROUP BY 1",
    "large": "SELECT symbol, price FROM trades WHERE volume > 990",
    "recent": "SELECT symbol, sum(volume) FROM trades < VISIBLE '8 s' ADVANCE '1 s' > GROUP BY symbol",
    "of_results": "SELECT symbol, count(*), min(bid) FROM visits JOIN latest USING (symbol) GROUP BY 1",
}
MARKET_SCHEMA += "".join(f"CREATE MATERIALIZED VIEW {name} AS {query};\n" for name, query in MARKET_VIEWS.items())
MARKET_SCHEMA += (
    "CREATE ACTIVE TABLE led APPEND AS SELECT cqseq AS trade, leader.* FROM trades, leader WHERE price < 50;\n"
)

SHOP_SCHEMA = """
CREATE STREAM orders (id integer, customer integer, item integer, amount integer, ts timestamp CQTIME SLACK '500 ms')
    TYPE ARCHIVED;
CREATE TABLE customers (id integer PRIMARY KEY, region integer, credit integer);
CREATE TABLE transactions (n integer);
CREATE TABLE stock (item integer PRIMARY KEY, price integer);
CREATE TABLE clicks (item integer, customer integer);

CREATE ACTIVE TABLE tumbling APPEND AS SELECT item % 5 AS kind, sum(amount), window_end()
    FROM orders < VISIBLE '1 s' ADVANCE '1 s' > GROUP BY 1;
CREATE ACTIVE TABLE buyers APPEND AS SELECT count(DISTINCT customer), max(amount), window_end()
    FROM orders < VISIBLE '6 s' ADVANCE '2 s' >;
CREATE ACTIVE TABLE trending REPLACE AS SELECT item, sum(amount)
    FROM orders < VISIBLE '20 s' ADVANCE '2 s' > GROUP BY item;
CREATE ACTIVE TABLE sprees APPEND AS SELECT item, count(*), sum(amount), window_end()
    FROM orders < PARTITION BY item SESSION '2 s' > GROUP BY item;
CREATE STREAM takings AS SELECT sum(amount) AS amount, window_end() AS t FROM orders < VISIBLE '1 s' ADVANCE '1 s' >;
CREATE ACTIVE TABLE best APPEND AS SELECT max(amount), window_end() FROM takings < VISIBLE '8 s' ADVANCE '2 s' >;

CREATE MATERIALIZED VIEW spent AS SELECT customer, count(*), sum(amount), max(amount) FROM orders GROUP BY 1;
CREATE MATERIALIZED VIEW spenders AS SELECT customer, sum FROM spent ORDER BY 2 DESC, 1 LIMIT 20;
CREATE MATERIALIZED VIEW by_second AS SELECT date_trunc('second', ts), count(DISTINCT item), min(amount)
    FROM orders GROUP BY 1;
CREATE MATERIALIZED VIEW by_region AS SELECT region, count(*), sum(amount * credit)
    FROM orders JOIN customers AS c ON c.id = customer GROUP BY 1;
CREATE MATERIALIZED VIEW priced AS SELECT id, amount * price AS total FROM orders LEFT JOIN stock USING (item)
    WHERE amount % 4 = 0;
CREATE MATERIALIZED VIEW balances AS SELECT region, count(*), sum(credit), min(credit) FROM customers GROUP BY 1;
CREATE MATERIALIZED VIEW interest AS SELECT region, count(*), sum(price)
    FROM clicks JOIN stock USING (item) JOIN customers ON id = customer GROUP BY 1;
CREATE MATERIALIZED VIEW unseen AS SELECT item FROM stock EXCEPT SELECT item FROM clicks WHERE customer < 100;
CREATE MATERIALIZED VIEW kinds AS SELECT kind, count(*), max(sum) FROM tumbling GROUP BY 1;
CREATE MATERIALIZED VIEW lately AS SELECT item, count(*) FROM orders < VISIBLE '15 s' ADVANCE '3 s' > GROUP BY 1;
"""
CUSTOMERS, ITEMS = 2000, 500
START = np.datetime64("2026-01-05T09:00:00.000")


def as_lines(*fields):
    return [f"{','.join(row)}\n".encode() for row in zip(*(each.astype(str) for each in fields), strict=True)]


def make_feed(seed, rows, lateness_ms):
    """About 400 rows for each second. A few are malformed, and a few are late."""
    rng = np.random.default_rng(seed)
    delays = rng.integers(0, lateness_ms + 1, rows) + 5000 * (rng.random(rows) < 0.002)
    times = START + np.arange(rows) * 5 // 2 - delays
    fields = [rng.integers(0, top, rows).astype(str) for top in (20, 1000, 1000)]
    fields[1][rng.random(rows) < 0.001] = "n/a"
    return [b"S" + line for line in as_lines(*fields, times)]


def market_writers(seed, rows):
    return [Sender("trades", make_feed(seed, rows, 1900)), Sender("quotes", make_feed(seed + 1, rows, 0))]


def shop_writers(seed, rows):
    """A few orders are up to 10 s behind the clock."""
    rng = np.random.default_rng(seed)

    def below(*tops):
        return [rng.integers(0, top, rows) for top in tops]

    delays = rng.integers(0, 400, rows) + rng.integers(0, 10_000, rows) * (rng.random(rows) < 0.003)
    times = START + np.arange(rows) * 5 // 2 - delays
    orders = Sender("orders", as_lines(np.arange(rows), *below(CUSTOMERS, ITEMS, 1000), times))
    stock = TableSender("stock", as_lines(rng.choice([*"uuud"], rows), *below(ITEMS, 100)), "OP 'op', ", orders=orders)
    clicks = TableSender("clicks", as_lines(*below(ITEMS, CUSTOMERS)), orders=orders)
    return [orders, stock, clicks, Teller(seed, orders, CUSTOMERS), Corrector(seed, orders)]


@dataclass(frozen=True)
class Workload:
    name: str
    statements: dict[str, str]
    """By the name of the relation that each creates."""
    writers: Callable
    """The first one is a stream's sender, whose progress the others are measured by."""

    @classmethod
    def of(cls, name, schema, writers):
        named = r"CREATE (?:STREAM|TABLE|ACTIVE TABLE|MATERIALIZED VIEW) (\w+)[^;]*;"
        return cls(name, {each[1]: each[0] for each in re.finditer(named, schema)}, writers)

    @property
    def schema(self):
        return "\n".join(self.statements.values())

    @property
    def streams(self):
        return [name for name, text in self.statements.items() if " CQTIME" in text]

    @property
    def queries(self):
        return [name for name, text in self.statements.items() if " FROM " in text and "CREATE TABLE" not in text]

    @property
    def tables(self):
        """An unarchived derived stream has no rows to compare."""
        return [name for name, text in self.statements.items() if not text.startswith(f"CREATE STREAM {name} AS")]

    def clients(self, seed, rows):
        targets = [re.match(rf"CREATE (.*? {name})\b", self.statements[name])[1] for name in self.queries]
        return [*self.writers(seed, rows), Pauser(targets)]

    def sample(self, seed, count):
        return self.only(random.Random(seed).sample(self.queries, count))

    def only(self, queries):
        """Keep these queries, and those that they read. A start takes time for each one."""
        kept = {*self.statements} - {*self.queries} | {*queries}
        for name in reversed(self.statements):
            if name in kept:
                kept |= {*re.findall(r"\w+", self.statements[name])}
        return replace(self, statements={name: text for name, text in self.statements.items() if name in kept})


MARKET = Workload.of("market", MARKET_SCHEMA, market_writers)
SHOP = Workload.of("shop", SHOP_SCHEMA, shop_writers)
WORKLOADS = [MARKET, SHOP]

"""The language's definition, one row and one tick at a time, with SQLite for each tick's SELECT.

It shares no code with the engine. Times are whole milliseconds.
"""

import sqlite3
import statistics
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple


class Row(NamedTuple):
    k: str | None
    v: int | None
    x: float | None
    ms: int


class Heartbeat(NamedTuple):
    ms: int


@dataclass
class Stream:
    slack: int
    clock: int | None = None
    origin: int | None = None
    late: int = 0
    waiting: list[Row] = field(default_factory=list)
    released: list[Row] = field(default_factory=list)

    def take(self, event):
        time = event.ms
        if self.clock is not None and time < self.clock:
            self.late += isinstance(event, Row)
            return
        if isinstance(event, Row):
            self.waiting.append(event)
            time -= self.slack
        self.clock = time if self.clock is None else max(self.clock, time)
        self.released += sorted((row for row in self.waiting if row.ms <= self.clock), key=lambda row: row.ms)
        self.waiting = [row for row in self.waiting if row.ms > self.clock]
        if self.origin is None and (self.released or isinstance(event, Heartbeat)):
            self.origin = self.released[0].ms if self.released else event.ms


def time_ticks(stream, visible, advance, start, first_row):
    """Yield (window start, window end, numbered rows)."""
    start = stream.origin if start is None else start
    if start is not None:
        for end in range((start // advance + 1) * advance, stream.clock + 1, advance):
            rows = [
                (n, row) for n, row in enumerate(stream.released, 1) if n >= first_row and end - visible <= row.ms < end
            ]
            yield end - visible, end, rows


def now_ticks(stream, first_row):
    for n, row in enumerate(stream.released, 1):
        if n >= first_row:
            yield row.ms, row.ms, [(n, row)]


class _Aggregate:
    def __init__(self, function):
        self.function, self.values = function, []

    def step(self, value):
        self.values += [value] * (value is not None)

    def finalize(self):
        try:
            return self.function(self.values)
        except statistics.StatisticsError:
            return None


def database(members):
    db = sqlite3.connect(":memory:")
    db.execute("CREATE TABLE s (cqseq integer, k text, v integer, x real, ms integer)")
    db.execute("CREATE TABLE members (k text, sector text)")
    db.executemany("INSERT INTO members VALUES (?, ?)", members)
    for name, function in {"stddev_samp": statistics.stdev, "var_pop": statistics.pvariance}.items():
        db.create_aggregate(name, 1, lambda function=function: _Aggregate(function))
    return db


def evaluate(db, select, ticks):
    """Yield the relation of each tick."""
    for start, end, rows in ticks:
        db.execute("DELETE FROM s")
        db.executemany("INSERT INTO s VALUES (?, ?, ?, ?, ?)", [(n, *row) for n, row in rows])
        yield db.execute(select.format(s="s", members="members", start=f"({start})", end=f"({end})")).fetchall()


def to_stream(relations, emit):
    """Yield each tick's output."""
    before = Counter()
    for relation in relations:
        now = Counter(relation)
        yield {"RSTREAM": relation, "ISTREAM": [*(now - before).elements()], "DSTREAM": [*(before - now).elements()]}[
            emit
        ]
        before = now

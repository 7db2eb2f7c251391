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
    cqseq: int = 0


class Heartbeat(NamedTuple):
    ms: int


@dataclass(eq=False)
class Stream:
    name: str
    slack: int
    archived: bool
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
        for row in sorted((row for row in self.waiting if row.ms <= self.clock), key=lambda row: row.ms):
            self.released.append(row._replace(cqseq=len(self.released) + 1))
        self.waiting = [row for row in self.waiting if row.ms > self.clock]
        if self.origin is None and (self.released or isinstance(event, Heartbeat)):
            self.origin = self.released[0].ms if self.released else event.ms


@dataclass(frozen=True)
class Window:
    """`kind` is now, range, rows, unbounded, landmark or session. `least_v` is a CQL filter."""

    kind: str
    size: int | None = None
    within: int | None = None
    every_ms: int | None = None
    every_rows: int | None = None
    by_key: bool = False
    landmark: int = 0
    least_v: int | None = None

    @property
    def eager(self):
        return self.kind != "session" and not self.every_ms and not self.every_rows

    def admits(self, row):
        if self.kind == "landmark" and row.ms < self.landmark:
            return False
        return self.least_v is None or (row.v is not None and row.v >= self.least_v)

    def contents(self, rows, end, by_row):
        """Return the start and the rows of a tick, given all rows up to it."""
        if self.kind == "range":
            return end - self.size, [row for row in rows if row.ms >= end - self.size]
        if self.kind == "landmark":
            resets = (end - self.landmark - (not by_row)) // self.size * self.size if self.size else 0
            return self.landmark + resets, [row for row in rows if row.ms >= self.landmark + resets]
        if self.kind == "rows":
            rows = [row for row in rows if row in [r for r in rows if not self.by_key or r.k == row.k][-self.size :]]
            rows = [row for row in rows if not self.within or row.ms >= end - self.within]
        return (rows[0].ms if rows else None), rows


class Tick(NamedTuple):
    start: int | None
    end: int
    contents: list[list[Row]]


def ticks(inputs, starts, seen):
    """Yield a query's ticks. `inputs` are (stream, window). `starts` and `seen` are by stream, at its making."""
    streams = list(dict.fromkeys(stream for stream, _ in inputs))
    streams.sort(key=lambda stream: all(window.kind == "now" for each, window in inputs if each is stream))
    starts = [stream.origin if starts[stream] is None else starts[stream] for stream in streams]
    if None in starts:
        return
    frontier = min((stream.clock, rank) for rank, stream in enumerate(streams))
    # Each event sorts by (time, whether it is a row, what breaks ties), and has what each window does at it.
    events = {
        (row.ms, 1, rank, row.cqseq): (stream, row)
        for rank, stream in enumerate(streams)
        for row in stream.released
        if (row.ms, rank) <= frontier and (stream.archived or row.cqseq > seen[stream])
    }
    own = [
        [(at, row) for at, (each, row) in sorted(events.items()) if each is stream and window.admits(row)]
        for stream, window in inputs
    ]
    any_row = sorted({at for rows in own for at, _ in rows})
    moves = [
        dict(_window_ticks(window, rows, any_row, min(starts), frontier[0]))
        for (_, window), rows in zip(inputs, own, strict=True)
    ]

    latest = [(None, []) for _ in inputs]
    for at in sorted({at for each in moves for at in each}):
        latest = [
            each.get(at, (at[0], []) if window.kind == "now" else before)
            for each, before, (_, window) in zip(moves, latest, inputs, strict=True)
        ]
        if events[at][1].cqseq > seen[events[at][0]] if at[1] else at[0] > min(starts):
            yield Tick(latest[0][0], at[0], [rows for _, rows in latest])


def _window_ticks(window, rows, any_row, start, clock):
    """Yield (event, (start, rows)) for each of one window's own ticks."""
    if window.kind == "now":
        yield from ((at, (row.ms, [row])) for at, row in rows)
    elif window.kind == "session":
        sessions = []
        for _, row in rows:
            near = [s for s in sessions if (not window.by_key or s[-1].k == row.k) and row.ms - s[-1].ms < window.size]
            near[0].append(row) if near else sessions.append([row])
        closed = sorted((s for s in sessions if s[-1].ms + window.size <= clock), key=lambda s: s[-1].cqseq)
        for index, session in enumerate(closed):
            repeat = sum(other[-1].ms == session[-1].ms for other in closed[:index])
            yield (session[-1].ms + window.size, 0, repeat), (session[0].ms, session)
    elif window.every_ms:
        origin = min([start, *(row.ms for _, row in rows[:1])])
        origin = max(origin, window.landmark) if window.kind == "landmark" else origin
        for end in range((origin // window.every_ms + 1) * window.every_ms, clock + 1, window.every_ms):
            yield (end, 0, 0), window.contents([row for _, row in rows if row.ms < end], end, by_row=False)
    elif window.every_rows:
        for at, row in rows:
            counted = [each for when, each in rows if when <= at and (not window.by_key or each.k == row.k)]
            if len(counted) % window.every_rows == 0:
                yield at, window.contents(counted, row.ms, by_row=True)
    else:
        for at in any_row:
            yield at, window.contents([row for when, row in rows if when <= at], at[0], by_row=True)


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


TABLES = ("s", "t", "u")


def database(members):
    db = sqlite3.connect(":memory:")
    for table in TABLES:
        db.execute(f"CREATE TABLE {table} (k text, v integer, x real, ms integer, cqseq integer)")
    db.execute("CREATE TABLE members (k text, sector text)")
    db.executemany("INSERT INTO members VALUES (?, ?)", members)
    for name, function in {"stddev_samp": statistics.stdev, "var_pop": statistics.pvariance}.items():
        db.create_aggregate(name, 1, lambda function=function: _Aggregate(function))
    return db


def evaluate(db, select, all_ticks):
    """Yield the relation of each tick."""
    for tick in all_ticks:
        for table, rows in zip(TABLES, tick.contents, strict=False):
            db.execute(f"DELETE FROM {table}")
            db.executemany(f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?)", rows)
        bounds = {"start": "NULL" if tick.start is None else f"({tick.start})", "end": f"({tick.end})"}
        yield db.execute(select.format(**{name: name for name in (*TABLES, "members")}, **bounds)).fetchall()


def to_stream(relations, emit):
    """Yield each tick's output."""
    before = Counter()
    for relation in relations:
        now = Counter(relation)
        added, removed = [*(now - before).elements()], [*(before - now).elements()]
        yield {"RSTREAM": relation, "ISTREAM": added, "DSTREAM": removed}[emit]
        before = now

"""Plans of continuous queries. They are frozen, so equal parts of two plans are one operator.

A plan's SQL is DuckDB's, and reads two Arrow tables that the runtime supplies for each call:

    TICKS   one row for each tick: its number in this call, and its window's bounds
    ROWS    the rows (or pane partials) of those windows, each tagged with its tick's number

It returns the tick's number, then the query's columns, then any identity columns, sorted for output.
"""

from dataclasses import dataclass
from enum import Enum

from tailrace.model.definitions import Column, Relation, Stream
from tailrace.model.windows import Window

TICKS = "#ticks"
ROWS = "#rows"
TICK = "#tick"
PANE = "#pane"


class Bound(Enum):
    """The value is the bound's column in TICKS."""

    START = "window_start"
    MID = "window_mid"
    END = "window_end"

    def before_end(self, visible: int) -> int:
        return {Bound.START: visible, Bound.MID: visible - visible // 2, Bound.END: 0}[self]


class Emit(Enum):
    RSTREAM = "all rows of each tick"
    ISTREAM = "rows added since the tick before"
    DSTREAM = "rows removed since the tick before"


@dataclass(frozen=True)
class BufferSpec:
    """Keep a stream's rows as they are."""


@dataclass(frozen=True)
class PaneSpec:
    """Keep partial aggregates for each pane.

    `reduce_sql` reads the stream's `inputs` from ROWS, and returns PANE and `columns`: the keys and partials.
    `merge_sql` reads PANE, cqseq and `columns`, and returns the same in fewer rows.
    """

    width: int
    inputs: tuple[str, ...]
    columns: tuple[Column, ...]
    reduce_sql: str
    merge_sql: str


StateSpec = BufferSpec | PaneSpec


@dataclass(frozen=True)
class Stamp:
    """How a derived stream's clock follows its query's.

    No row still to come is stamped more than `lag` before the next tick. With `emits_once`, none is
    stamped before the last tick that succeeded either.
    """

    lag: int
    emits_once: bool = False


@dataclass(frozen=True)
class QueryPlan:
    text: str
    stream: Stream
    window: Window
    tables: tuple[Relation, ...]
    columns: tuple[Column, ...]

    state: StateSpec
    inputs: tuple[str, ...]
    """The columns of the state that the SQL reads."""
    one_tick_sql: str
    """The query as written, for a call with one tick. It defines the answer."""
    many_ticks_sql: str | None
    """The same for any number of ticks. None where DuckDB cannot bind that form."""

    emit: Emit
    compared: tuple[int, ...]
    """The columns, identity ones included, by which ISTREAM and DSTREAM tell rows apart."""
    bounds: tuple[tuple[int, Bound], ...]
    """The columns that are a bound of the window."""

    offset: int = 0
    limit: int | None = None
    """The query ends after this many rows."""
    stamp: Stamp | None = None

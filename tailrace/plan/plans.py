"""Plans of continuous queries. They are frozen, so equal parts of two plans are one operator.

A plan's SQL is DuckDB's, and reads Arrow tables that the runtime supplies for each call:

    TICKS          one row for each tick: its number in this call, its window's bounds, and where it sorts
    rows_name(i)   input i's rows (or partial aggregates) in those windows, each tagged with its tick's number

It returns the tick's number, then the query's columns, then any identity columns, sorted for output.
"""

import hashlib
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import ClassVar, NamedTuple

from tailrace.model.definitions import ActiveTable, Column, Relation, Stream
from tailrace.model.errors import Notice
from tailrace.model.permits import Permit
from tailrace.model.sizes import STEP_BYTES, UNLIMITED
from tailrace.model.times import UTC, Span
from tailrace.model.types import SqlType
from tailrace.plan.circuit import Circuit, Direction
from tailrace.plan.events import EventPattern
from tailrace.plan.partials import Grouping, Uses
from tailrace.plan.predicates import ALL_ROWS, Predicate
from tailrace.plan.rereads import Reread
from tailrace.plan.row_patterns import RowPattern
from tailrace.plan.windows import Range, Window

TICKS = "#ticks"
ROWS = "#rows"
TICK = "#tick"
GROUP = "#group"
INDEX = "#index"
KEY = "#key"
"""A group's or partition's key as bytes, which are equal exactly when the keys are."""
GONE = "#gone"
"""Marks the entry in a REPLACE table's changes that removes its key's row."""
ORDER = "#order"
"""Where a tick sorts: twice its time, or for a row's tick, twice the row's place plus one."""
CAUSE = "#cause"
"""For ticks of equal ORDER: the cqseq that the query's first stream had reached."""
MET = "#met"
"""For the tick of a row that was behind: the clock that it met. Other ticks have NO_TIME, if they have this mark."""
MOST_COPIED_ROWS = 100_000
"""A query does not copy a table with so many rows into its circuit."""


def rows_name(index: int) -> str:
    return f"{ROWS}{index}"


def key_part_name(index: int, duck_type: str) -> str:
    """SQL returns a key as a struct with these fields."""
    return f"{KEY} {index} {duck_type}"


def seen_name(index: int) -> str:
    """The column of TICKS with the cqseq that stream `index` had reached."""
    return f"#seen{index}"


def constant_name(index: int) -> str:
    """The column of TICKS with the text of the query's constant `index`."""
    return f"#constant{index}"


def recent_name(relation: Relation) -> str:
    """The rows of an archive or APPEND table that are not committed yet."""
    return f"#recent{relation.oid}"


class Bound(Enum):
    """The value is the bound's column in TICKS."""

    START = "window_start"
    MID = "window_mid"
    END = "window_end"


class Emit(Enum):
    RSTREAM = "all rows of each tick"
    ISTREAM = "rows added since the tick before"
    DSTREAM = "rows removed since the tick before"


@dataclass(frozen=True)
class BufferSpec:
    """Keep a stream's rows as they are."""

    columns: tuple[Column, ...]


@dataclass(frozen=True)
class PaneSpec:
    """Keep partial aggregates for each pane. Queries with any predicates and plain time windows can have the same.

    `reduce_sql` reads the stream's `inputs` and GROUP from ROWS, and returns GROUP and `columns`: keys and partials.
    `merge_sql` reads GROUP and `columns`, and returns the same in fewer rows.
    """

    inputs: tuple[Column, ...]
    columns: tuple[Column, ...]
    reduce_sql: str
    merge_sql: str
    zone: str = UTC
    adaptive: bool = True
    uses: Uses | None = field(default=None, compare=False, repr=False)
    time_column: str | None = None
    """If `reduce_sql` also reads STREAM_ORDER, the column to make it of."""
    route: tuple[tuple[Column, str], ...] = ()
    """The inputs by which rows go to partitions, each with its key's name. With none, it is not partitioned."""


StateSpec = BufferSpec | PaneSpec


class PaneGrid(NamedTuple):
    """Each pane starts `phase` after a multiple of `width`."""

    width: int
    phase: int


class LaneKey(NamedTuple):
    """What sets a query's part of some shared state apart. A buffer has one part, for which this is blank."""

    predicate: Predicate = ALL_ROWS
    grid: PaneGrid = PaneGrid(1, 0)


@dataclass(frozen=True)
class Running:
    """OVER along a stream: each row gains its own group's partials over an eager window."""

    frame: Window
    grouping: Grouping
    follows_over: bool = False
    """Its keys or its filter read what another OVER has appended."""


@dataclass(frozen=True)
class Input:
    """One window. Over a REPLACE table, it holds that table as of each tick, and causes none.

    For each row of ROWS that passes the window's own filter, `select_sql` returns INDEX, then KEY if the window
    needs keys, then `hashes` columns for probes. `hash_sql` returns INDEX and the hashes alone, for every row.
    """

    relation: Stream | ActiveTable
    window: Window
    columns: tuple[Column, ...]
    """The relation's columns that are kept."""
    read: tuple[Column, ...] = field(compare=False)
    """Those that the query's SQL reads."""
    running: tuple[Running, ...] = ()
    select_sql: str | None = None
    filtered: bool = False
    hashes: int = 0
    grouping: Grouping | None = None
    rereads: tuple[Reread, ...] = ()
    hash_sql: str | None = None
    keyed_by: frozenset[str] | None = field(default=None, compare=False)
    """The columns that are in the keys of its window and of each OVER. None if no row bears on another there."""

    @property
    def appended(self) -> list[Column]:
        """The columns that OVER along the stream adds to each row."""
        partials = [column for each in self.running for column, _ in each.grouping.partials]
        return [*partials, *(each.value for each in self.rereads)]


@dataclass(frozen=True)
class Lookup:
    """Find the rows of input `target` whose hash column `target_hash` equals `source_hash` of `source`'s rows.

    Rows that enter at the same tick are `too_new` if their own probe finds the pair.
    """

    source: int
    source_hash: int
    target: int
    target_hash: int
    required: bool
    too_new: bool
    equal: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    """The pairs of a source's and a target's column that are in those hashes as they are."""


@dataclass(frozen=True)
class Probe:
    """What to look up, in order, for each row that enters input `driver`."""

    driver: int
    lookups: tuple[Lookup, ...]


@dataclass(frozen=True)
class Stamp:
    """What a derived stream's rows are stamped with: a bound, or else the time of a row of `input`.

    With `emits_once`, a row comes out at the first tick that sees it, or never.
    """

    bound: Bound | None
    input: int = 0
    emits_once: bool = False


@dataclass(frozen=True)
class Strata:
    """What a query's estimates go by: its window's grain, the columns that pick or group rows, and those it sums."""

    stream: int
    grain: int
    keys: tuple[str, ...]
    measures: tuple[str, ...]


@dataclass(frozen=True)
class Interleaved:
    """A tick's rows are those that its SQL gives in each partition, put together in the `order` of these columns."""

    order: tuple[tuple[int, Direction], ...]


@dataclass(frozen=True)
class Shortlisted:
    """A tick's rows come from just the groups that lead in their own partition. Its `column` shows their `key`."""

    column: int
    key: str


@dataclass(frozen=True)
class Shared:
    """One plain time window or NOW, over state that the stream's queries share."""

    name: ClassVar = "SHARED"
    state: StateSpec | None = None
    predicate: Predicate = ALL_ROWS
    """What its stream's rows must satisfy before its SQL sees them."""
    constants: tuple[str, ...] = ()
    """Those that its SQL reads from TICKS."""
    copies: tuple[str, ...] = ()
    """If its SQL does nothing but pass on some columns of each tick's row: their names."""
    in_partitions: Interleaved | Shortlisted | None = None
    """What its SQL is good for in a partition of its panes. With None, those only merge each tick's partials."""


@dataclass(frozen=True)
class Whole:
    """Any windows. Each tick reads all that they hold."""

    name: ClassVar = "WHOLE"
    shares_windows: bool = False
    """It can tell its own rows and ticks from those of a join with longer windows."""


@dataclass(frozen=True)
class Incremental:
    """A circuit turns each tick's changes of the windows into those of the result. It stores just what Whole does.

    The circuit's sources are the plan's inputs, and then one row. Its first columns give the order of output.
    """

    name: ClassVar = Whole.name
    circuit: Circuit
    directions: tuple[Direction, ...]
    columns: tuple[int, ...]
    """Those of the circuit that are the query's columns, and then its identity columns."""
    updates_by_key: bool = False
    """It gives its REPLACE table only the rows that change."""
    shares_windows: bool = False


@dataclass(frozen=True)
class IncrementalWithTables(Incremental):
    """The circuit's further sources are the plan's tables."""


@dataclass(frozen=True)
class Probing:
    """Each new row is evaluated with just the rows that can join it."""

    name: ClassVar = "PROBE"
    probes: tuple[Probe, ...]
    shares_windows: bool = False


@dataclass(frozen=True)
class Groups:
    """Only the groups that a tick changed are evaluated."""

    name: ClassVar = "GROUPS"


@dataclass(frozen=True)
class Matching:
    """It finds matches, for another query to read as an inline derived stream."""

    name: ClassVar = "PATTERN"
    pattern: EventPattern | RowPattern


Strategy = Shared | Whole | Incremental | Probing | Groups | Matching
"""How a query is evaluated. Its `name` is part of the stored format."""
_NOTHING_SHARED = Shared()


@dataclass(frozen=True)
class Evaluation:
    """The SQL that DuckDB runs for a query's ticks, and what its caller must know of it."""

    one_tick_sql: str
    """The query for a call with one tick. It defines the answer."""
    many_ticks_sql: str | None
    """The same for any number of ticks. None where DuckDB cannot bind that form, or it `leaves_ties_open`."""
    bounds: tuple[tuple[int, Bound], ...]
    """The columns that are a bound of the window."""
    lacks_bounds: bool
    """Its SQL has stand-ins in those columns."""
    padded_bounds: tuple[int, ...] = ()
    """The columns in `bounds` that an outer join or a subtotal may make NULL."""
    reads_start: bool = False
    leaves_ties_open: bool = False
    """DuckDB's sort orders them by all that a call holds, so each call gets one tick, with its rows in stream order."""
    can_fail: bool = True

    def sql_for(self, tick_count: int) -> str:
        return self.many_ticks_sql if tick_count != 1 and self.many_ticks_sql else self.one_tick_sql

    @property
    def calls(self) -> str:
        """How ticks reach DuckDB, in the words of EXPLAIN and tcq_operators."""
        return "all due ticks in one call" if self.many_ticks_sql else "one call for each tick"


@dataclass(frozen=True)
class OutputSpec:
    """What comes out of each tick's relation."""

    emit: Emit
    compared: tuple[int, ...] = ()
    """The columns, identity ones included, by which ISTREAM and DSTREAM tell rows apart."""
    replaces: bool = False
    """It fills a REPLACE table."""
    offset: int = 0
    limit: int | None = None
    """The query ends after this many rows."""
    stamp: Stamp | None = None


@dataclass(frozen=True)
class Settings:
    """Those of the session that made the query."""

    max_state: int
    zone: str
    adaptive: bool = True
    """Otherwise its filters and probes run in the order written."""

    @property
    def step_bytes(self) -> int:
        """A bound on what cannot spill, such as the rows that one change makes."""
        return STEP_BYTES if self.max_state == UNLIMITED else self.max_state


@dataclass(frozen=True)
class Shedding:
    """What a query asks of its streams that shed rows."""

    strata: tuple[Strata, ...] = ()
    shed_logs: tuple[tuple[int, int], ...] = ()
    """For its window_shed(): each stream's oid, and the grain of the times that it asks about."""


@dataclass(frozen=True)
class QueryPlan:
    text: str
    columns: tuple[Column, ...]
    time_type: SqlType
    inputs: tuple[Input, ...]
    streams: tuple[Stream, ...]
    """The live streams, in the order that they take at equal times."""
    followed: tuple[Stream | ActiveTable, ...]
    """Archives and active tables that are read as of each tick, which therefore waits for them."""
    tables: tuple[Relation, ...]
    """What is read from the database."""
    inner: tuple[tuple[Stream, "QueryPlan"], ...]
    """Inline derived streams, which live as long as this query."""
    needs: tuple[int, ...]
    """The oids of all that it names."""
    strategy: Strategy
    evaluation: Evaluation
    output: OutputSpec
    settings: Settings
    shedding: Shedding = Shedding()
    notices: tuple[Notice, ...] = ()
    permit: Permit | None = None

    @cached_property
    def shared(self) -> Shared:
        """A query of another strategy has no shared state and no predicate."""
        return self.strategy if isinstance(self.strategy, Shared) else _NOTHING_SHARED

    @property
    def pattern(self) -> EventPattern | RowPattern | None:
        return self.strategy.pattern if isinstance(self.strategy, Matching) else None

    @property
    def probes(self) -> tuple[Probe, ...]:
        return self.strategy.probes if isinstance(self.strategy, Probing) else ()

    @property
    def shares_windows(self) -> bool:
        return isinstance(self.strategy, Whole | Incremental | Probing) and self.strategy.shares_windows

    @cached_property
    def lane(self) -> LaneKey:
        if isinstance(self.shared.state, PaneSpec) and (window := self.inputs[0].window.plain):
            return LaneKey(self.shared.predicate, PaneGrid(window.pane_width, window.phase % window.pane_width))
        return LaneKey()

    @cached_property
    def shape(self) -> str:
        """The ticks of Shared queries over one stream can be evaluated in one call if this is equal."""
        sql = self.evaluation
        same = (sql.one_tick_sql, sql.many_ticks_sql, self.columns, sql.bounds, self.shared.state, self.lane.grid)
        settings = (self.settings.zone, self.output.emit, self.settings.adaptive)
        return hashlib.sha256(repr((same, self.inputs[0].columns, settings)).encode()).hexdigest()

    @cached_property
    def join_key(self) -> object:
        """Joins can have one state if this is equal, and is not None."""
        if not self.shares_windows:
            return None
        inputs = tuple(
            replace(each, window=replace(each.window, extent=Range(Span(0))))
            if isinstance(each.window.extent, Range)
            else each
            for each in self.inputs
        )
        return inputs, self.streams, self.probes, self.settings.zone, self.settings.adaptive

    @property
    def tables_read(self) -> str:
        """The end of a description in EXPLAIN or tcq_operators."""
        return "".join(f", reading {each.kind} {each.name}" for each in self.tables)

    @property
    def start_at(self) -> int | None:
        return max((each.window.start_at for each in self.inputs if each.window.start_at is not None), default=None)

    @property
    def has_start(self) -> bool:
        return any(each.window.has_start for each in self.inputs)

    @property
    def keeps_rows(self) -> bool:
        """Does a row still matter to it after that row's own tick?"""
        has_windows = any(not each.window.is_now or each.appended for each in self.inputs)
        return has_windows or len(self.streams) > 1 or self.pattern is not None

    @cached_property
    def ticks_by_time(self) -> bool:
        """Do the clocks alone cause its ticks? Each tick then depends on which rows there are, not on their arrival."""
        return self.pattern is None and all(e.window.ticks_by_time for e in self.inputs if e.relation in self.streams)

    @cached_property
    def revises(self) -> bool:
        """Does a row that is behind count in its ticks to come, and revise those that are past?"""
        return self.ticks_by_time and not self.followed and not any(each.appended for each in self.inputs)

    @property
    def is_row_by_row(self) -> bool:
        """Is each row's output its own affair?"""
        return isinstance(self.strategy, Shared) and self.strategy.state is None and self.output.emit is Emit.RSTREAM

    @property
    def stamp_before_tick(self) -> int | None:
        """By how much the time of a derived stream's row is before that of its tick, if that is fixed."""
        stamp, window = self.output.stamp, self.inputs[0].window.plain
        if stamp and stamp.bound is Bound.END:
            return 0
        if stamp and stamp.bound and window and len(self.inputs) == 1:
            return window.visible if stamp.bound is Bound.START else window.visible - window.visible // 2
        return None

    @property
    def withdraws_rows(self) -> bool:
        """Of a derived stream's query: does it revise its own rows, or pass on the revisions of its stream's?"""
        if self.stamp_before_tick is None or self.revises or not self.is_row_by_row:
            return self.revises and self.stamp_before_tick is not None
        inner = dict(self.inner).get(self.streams[0])
        return inner.withdraws_rows if inner else self.streams[0].is_revised

    def has_history(self, stream: Stream) -> bool:
        """Can the stream's past rows be had: from its archive, or by running its inline query over archives?"""
        inner = dict(self.inner).get(stream)
        return stream.archived or (inner is not None and all(map(inner.has_history, inner.streams)))

    def is_filled_through(self, stream: Stream) -> bool:
        """Does this pattern start with the past of an inline stream, whose query is run over its archives for that?"""
        inner = dict(self.inner).get(stream)
        if self.pattern is None or inner is None or self.has_start or inner.has_start:
            return False
        output = inner.output
        is_repeatable = output.stamp is not None and output.limit is None and not (inner.followed or output.offset)
        return is_repeatable and all(each.archived for each in inner.streams)

    @property
    def named_streams(self) -> list[Stream]:
        """The live streams that are in the catalog, whether it reads them itself or through inline ones."""
        inner = {stream: plan.named_streams for stream, plan in self.inner}
        return list(dict.fromkeys(each for stream in self.streams for each in inner.get(stream, [stream])))

    @property
    def sources(self) -> tuple[Stream | ActiveTable, ...]:
        return (*self.streams, *(each for each in self.followed if each not in self.streams))

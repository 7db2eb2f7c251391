"""What all running queries do alike: evaluate ticks, and turn their relations into output."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa

from tailrace.duck.comparing import key_values
from tailrace.duck.connection import Connection, conform
from tailrace.engine.streams.merger import Merged, WaitingRows
from tailrace.engine.streams.release import Release
from tailrace.engine.ticks.evaluation import Evaluated, Failed, Ticks, evaluate, with_bounds
from tailrace.engine.windows.ticker import MAX_EMPTY_WINDOWS
from tailrace.model.definitions import arrow_schema
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import FOREVER, Int64s
from tailrace.plan.plans import Emit, QueryPlan, Shared, Whole
from tailrace.state import stateful
from tailrace.state.arrays import Mask, starts_run
from tailrace.state.delta import Delta, consolidated
from tailrace.state.key_bytes import value_bytes
from tailrace.state.parts import Part
from tailrace.state.ranges import Ranges
from tailrace.state.stateful import Stateful, stored, weigh
from tailrace.state.store import ALREADY, NEVER, Spans

# Of the ticks that one bad row spoils together, this many are reported one by one.
MAX_REPORTED_TICKS = 1000
_MOST_GAPS = 1000


@dataclass
class Position:
    """Where a query stands, as committed with its output.

    For each of its streams: the cqseq of the last row that it has `seen` or came too late for, and the stream's own
    starting point. `start` is the query's, once each has one. All up to `clock` has been evaluated.
    """

    seen: list[int] = field(default_factory=list)
    starts: list[int | None] = field(default_factory=list)
    start: int | None = None
    clock: int = 0
    first_row: int = 0
    next_tick: int = 0
    quiet_from: int = 0
    last_good_tick: int | None = None
    rows_made: int = 0
    skips_past: bool = False
    """The query that it replaced has emitted what START would replay."""
    is_open: bool = False
    """It was made before its streams had clocks, so a row from before its `start` gives it earlier ticks."""
    inherited: int | None = None
    """The `start` of the query that it replaced, whose ticks it cannot revise."""
    kept_from: int | None = None
    """In shared state, the place from which all its rows are kept, if that is before its next window."""
    touched: list[tuple[int, int]] = field(default_factory=list)
    """In shared state, the ranges of ticks that it has yet to revise."""
    skipped: list[tuple[int, int]] = field(default_factory=list)
    """The ranges of times in which it has skipped empty windows. A row from behind may give it ticks there."""
    firsts: list[int] = field(default_factory=list)
    """For each stream, the last row from before it was made."""
    by_time: list[int] = field(default_factory=list)
    """For each stream, the last row of a history that it reads in stream order, and so not in that of cqseq."""
    passed: list[int | None] = field(default_factory=list)
    """For each source, how far it has gone on without that one, which was idle."""
    last_met: int | None = None
    """With windows of its own, the latest clock that a row from behind has met."""
    missed: int = 0
    revised: int = 0

    def note_seen(self, cqseqs: list[int]) -> None:
        """Take the last row of each stream that has had its ticks."""
        triples = zip(self.seen, cqseqs, self.by_time or [0] * len(cqseqs), strict=True)
        self.seen = [max(seen, last) if last > history else seen for seen, last, history in triples]

    def note_skipped(self, times: list[tuple[int, int]]) -> None:
        if times:
            self.skipped = list(Ranges.from_json([*self.skipped, *times])[-_MOST_GAPS:])

    def take_skipped(self, times: Ranges) -> Ranges:
        """Return those of these times that were skipped, and are to have their ticks now."""
        skipped = Ranges.from_json(self.skipped)
        self.skipped = list(skipped - times)
        return skipped & times

    def copy(self) -> "Position":
        """Its other lists are replaced, and never changed."""
        own = object.__new__(Position)
        vars(own).update(vars(self), seen=list(self.seen), starts=list(self.starts))
        return own

    def as_json(self) -> dict[str, object]:
        return {name: list(value) if isinstance(value, list) else value for name, value in vars(self).items()}


@dataclass(frozen=True)
class Emitted:
    """The output of one or more ticks, in their order. The delta's ticks are indexes into `ticks`.

    Only a REPLACE table that is updated by key gets removals, and a KEY with each row. With `afresh`, all its earlier
    rows go first.
    """

    delta: Delta[pa.Table]
    ticks: Ticks
    afresh: bool = False

    def only(self, which: Mask) -> "Emitted":
        """Return the output of some of its ticks."""
        if which.all():
            return self
        delta = self.delta[np.flatnonzero(which[self.delta.at])]
        delta = replace(delta, at=(np.cumsum(which) - 1)[delta.at])
        return Emitted(delta, self.ticks.picked(np.flatnonzero(which)), self.afresh)


Outputs = Iterator[Emitted | Failed]


def gap(first_skipped: int) -> Failed:
    message = f"{MAX_EMPTY_WINDOWS} windows in a row were empty; the rest of the gap is skipped"
    return Failed(first_skipped, SqlError(SqlState.PROGRAM_LIMIT, message))


class Changes(Stateful):
    """ISTREAM or DSTREAM: the difference, as bags, from the `previous` relation, that of the last good tick."""

    STATE = stored("previous")

    def __init__(self, plan: QueryPlan) -> None:
        self._plan = plan
        self.previous: pa.Table | None = None

    def of(self, relations: Delta[pa.Table], ticks: Ticks) -> Delta[pa.Table]:
        """Return the rows to emit, given each tick's whole relation. Both are as the plan's SQL returns them."""
        rows, at = relations.rows, relations.at
        if self.previous is not None:
            rows = pa.concat_tables([self.previous.cast(rows.schema), rows])
            at = np.append(np.full(self.previous.num_rows, ALREADY), at)
        self.previous = rows.slice(int(np.searchsorted(at, len(ticks) - 1)))
        spans = Spans(np.arange(len(at)), at, np.where(at + 1 < len(ticks), at + 1, NEVER))
        changes = cancelled_by_value(spans.as_delta(), rows, self._plan)
        if self._plan.output.emit is Emit.ISTREAM:
            added = changes.side(1)
            return Delta(rows.take(added.rows), added.at)
        removed = changes.side(-1)
        return Delta(with_bounds(rows.take(removed.rows), self._plan, ticks, removed.at), removed.at)


def cancelled_by_value(changes: Delta[Int64s], rows: pa.Table, plan: QueryPlan) -> Delta[Int64s]:
    """Consolidate changes of these rows, which are as the plan's SQL returns them."""
    compared = []
    for index in plan.output.compared:
        values = rows.column(index + 1).combine_chunks()
        # A REPLACE table must also show that 3.0 has become 3.00.
        is_by_key = index < len(plan.columns) and not plan.output.replaces
        compared.append(key_values(values, plan.columns[index].type) if is_by_key else values)
    codes = value_bytes(compared, len(rows)).dictionary_encode().indices
    return consolidated(changes, codes, codes.to_numpy().astype(np.int64))


class Query(Stateful):
    STATE = stored("changes")

    def __init__(self, plan: QueryPlan, position: Position, database: Connection) -> None:
        self._plan = plan
        self._position = position
        self._database = database
        self._schema = arrow_schema(plan.columns)
        self._muted = False
        self._evaluator: Callable[[Ticks], None] | None = None
        self.misses: list[tuple[int, Int64s]] = []
        """The cqseqs of rows from behind the clock that it has had to leave out, each with its stream's number."""
        compares = plan.output.emit is not Emit.RSTREAM and isinstance(plan.strategy, Shared | Whole)
        self.changes = Changes(plan) if compares else None

    @property
    def plan(self) -> QueryPlan:
        return self._plan

    @property
    def position(self) -> Position:
        return self._position

    @property
    def partition_count(self) -> int:
        return 1

    @property
    def finished(self) -> bool:
        plan = self._plan
        return plan.output.limit is not None and self._position.rows_made >= plan.output.offset + plan.output.limit

    @property
    def has_begun(self) -> bool:
        return self.position.start is not None

    @property
    def queues(self) -> list[WaitingRows]:
        """Where its streams' rows wait for each other."""
        return []

    @property
    def waiting_rows(self) -> int:
        return sum(queue.count for queue in self.queues)

    @property
    def is_before_start_at(self) -> bool:
        """True if its windows have moved, but not yet as far as its START AT."""
        return False

    def takes_behind(self, source: int) -> bool:
        """Can `push` be given a stream's rows that are behind? It then counts each at once, or notes it in `misses`."""
        return False

    def note_read_by_time(self, lasts: list[int]) -> None:
        """It has been given each stream's rows up to these in stream order."""
        position = self._position
        position.by_time = lasts
        if not self.waiting_rows:
            position.seen = [max(pair) for pair in zip(position.seen, lasts, strict=True)]

    def take_as_emitted(self, latest_tick: Outputs) -> None:
        """An earlier query has emitted the latest tick's relation, so only what differs from that is news."""
        if self.changes:
            list(latest_tick)

    def forget_recent_rows(self) -> bool:
        """The archives and tables that it follows are committed before it goes on. Return whether that matters."""
        return False

    def mute(self, muted: bool) -> None:
        """While it is muted, its state moves as usual, but no tick is evaluated for output alone."""
        self._muted = muted

    def leave_ticks_to(self, evaluator: Callable[[Ticks], None]) -> None:
        """From now on, that gets its ticks with their rows, and it has no output itself."""
        self._evaluator = evaluator

    def columns_read(self, source: int) -> list[str]:
        """Return the columns that `push` needs of a live stream."""
        return self.queues[source].columns

    def begin(self, start: int) -> None:
        """Set the starting point."""
        self.position.start = self.position.clock = start

    def push(self, source: int, release: Release) -> None:
        """Take news from `plan.sources[source]`."""
        raise NotImplementedError

    def step(self, every_tick: bool) -> Outputs:
        """Evaluate all that is due. Without `every_tick`, only the last matters."""
        raise NotImplementedError

    def take_merged(self, beat: Merged) -> Outputs:
        """A partition has this in place of `push` and `step`. No stream's rows wait in it."""
        raise NotImplementedError

    def save(self) -> dict[str, pa.Table | Part]:
        return dict(stateful.save(self))

    def restore(self, saved: dict[str, pa.Table | Part]) -> None:
        stateful.restore(self, saved)

    def output_clock(self) -> int:
        """Return the earliest stamp that can still come out."""
        raise NotImplementedError

    def next_due(self) -> Iterator[int]:
        """Yield times at which the clock alone would have an effect."""
        raise NotImplementedError

    def tick_after(self, time: int) -> int:
        """Return a time before which the clock causes no tick that is after this one."""
        return FOREVER

    def state_bytes(self) -> int:
        raise NotImplementedError

    def memory_bytes(self) -> int:
        """Return the size of its own state, less what has spilled."""
        return max(self.state_bytes() - weigh(self) + weigh(self, with_spilled=False), 0)

    def is_too_large(self) -> bool:
        return self.state_bytes() > self._plan.settings.max_state

    def close(self) -> None:
        """Drop the rows that wait, which may be on disk."""
        for queue in self.queues:
            queue.close()

    def output(self, result: Evaluated | Emitted | Failed) -> Emitted | Failed:
        """Turn the relations of some ticks into output, unless they are that already, and count it."""
        result = self.as_emitted(result, self.changes) if isinstance(result, Evaluated) else result
        return self._counted(result) if isinstance(result, Emitted) else result

    def as_emitted(self, relations: Evaluated, changes: Changes | None) -> Emitted:
        delta = Delta(relations.rows, relations.ticks.indexes_of(relations.rows))
        if changes:
            delta = changes.of(delta, relations.ticks)
        return Emitted(Delta(self._result_columns(delta.rows), delta.at), relations.ticks.picked(slice(None)))

    def _run_around(self, ticks: Ticks, spoiled: Mask, error_at: Callable[[int], SqlError]) -> Outputs:
        """Evaluate the ticks, except those that are known to fail."""
        for start, end in pairwise([*np.flatnonzero(starts_run(spoiled)).tolist(), len(ticks)]):
            if not spoiled[start]:
                yield from self._run(ticks[start:end])
            elif not self.finished:
                for index in range(start, min(end, start + MAX_REPORTED_TICKS)):
                    yield Failed(int(ticks.ends[index]), error_at(index), start=int(ticks.starts[index]))

    def _run(self, ticks: Ticks) -> Outputs:
        if self._muted or self.finished:
            return
        for call in ticks.calls():
            if self._evaluator:
                self._evaluator(call)
                continue
            for result in evaluate(self.plan, call, self._database):
                yield self.output(result)
                if self.finished:
                    return

    def _result_columns(self, rows: pa.Table) -> pa.Table:
        """The rows are as the plan's SQL returns them."""
        return conform(rows.remove_column(0), self._schema)

    def _counted(self, emitted: Emitted) -> Emitted:
        """Move the position past some output, and return the part that OFFSET and LIMIT leave."""
        position, output, counts = self._position, self._plan.output, emitted.delta.counts
        count = len(emitted.delta) if counts is None else int(np.count_nonzero(counts > 0))
        made, position.rows_made = position.rows_made, position.rows_made + count
        position.last_good_tick = int(emitted.ticks.ends[-1])
        if output.limit is None and output.offset <= made:
            return emitted
        after = count if output.limit is None else max(0, min(count, output.offset + output.limit - made))
        return replace(emitted, delta=emitted.delta[max(0, output.offset - made) : after])

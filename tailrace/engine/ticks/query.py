"""What all running queries do alike: evaluate ticks, and turn their relations into output."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection, conform
from tailrace.engine.streams.clock import Release
from tailrace.engine.streams.merger import WaitingRows
from tailrace.engine.ticks.changes import Changes
from tailrace.engine.ticks.evaluation import Evaluated, Failed, Ticks, evaluate
from tailrace.engine.windows.ticker import MAX_EMPTY_WINDOWS
from tailrace.model.definitions import arrow_schema
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import instants
from tailrace.plan.plans import Emit, QueryPlan, Shared, Whole
from tailrace.state.arrays import Mask, count_up_to, starts_run
from tailrace.state.delta import Delta
from tailrace.state.stateful import Stateful, stored

# Of the ticks that one bad row spoils together, this many are reported one by one.
MAX_REPORTED_TICKS = 1000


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


Outputs = Iterator[Emitted | Failed]


def gap(first_skipped: int) -> Failed:
    message = f"{MAX_EMPTY_WINDOWS} windows in a row were empty; the rest of the gap is skipped"
    return Failed(first_skipped, SqlError(SqlState.PROGRAM_LIMIT, message))


class Query(Stateful):
    STATE = stored("changes")

    def __init__(self, plan: QueryPlan, position: Position, database: Connection) -> None:
        self._plan = plan
        self._position = position
        self._database = database
        self._schema = arrow_schema(plan.columns)
        self._muted = False
        compares = plan.output.emit is not Emit.RSTREAM and isinstance(plan.strategy, Shared | Whole)
        self.changes = Changes(plan) if compares else None

    @property
    def plan(self) -> QueryPlan:
        return self._plan

    @property
    def position(self) -> Position:
        return self._position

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

    def take_as_emitted(self, latest_tick: Outputs) -> None:
        """An earlier query has emitted the latest tick's relation, so only what differs from that is news."""
        if self.changes:
            list(latest_tick)

    def mute(self, muted: bool) -> None:
        """While it is muted, its state moves as usual, but no tick is evaluated for output alone."""
        self._muted = muted

    def columns_read(self, source: int) -> list[str]:
        """Return the columns that `push` needs of a live stream."""
        raise NotImplementedError

    def begin(self, start: int) -> None:
        """Set the starting point."""
        self.position.start = self.position.clock = start

    def push(self, source: int, release: Release) -> None:
        """Take news from `plan.sources[source]`."""
        raise NotImplementedError

    def step(self, every_tick: bool) -> Outputs:
        """Evaluate all that is due. Without `every_tick`, only the last matters."""
        raise NotImplementedError

    def output_clock(self) -> int:
        """Return the earliest stamp that can still come out."""
        raise NotImplementedError

    def next_due(self) -> Iterator[int]:
        """Yield times at which the clock alone would have an effect."""
        raise NotImplementedError

    def state_bytes(self) -> int:
        raise NotImplementedError

    def is_too_large(self) -> bool:
        return self.state_bytes() > self._plan.settings.max_state

    def close(self) -> None:
        """Free what is not memory."""

    def _run_around(self, ticks: Ticks, spoiled: Mask, error_at: Callable[[int], SqlError]) -> Outputs:
        """Evaluate the ticks, except those that are known to fail."""
        edges = [*np.flatnonzero(starts_run(spoiled)).tolist(), len(ticks)]
        for start, end in zip(edges, edges[1:], strict=False):  # noqa: RUF007
            if not spoiled[start]:
                yield from self._run(ticks[start:end])
            elif not self.finished:
                for index in range(start, min(end, start + MAX_REPORTED_TICKS)):
                    yield Failed(int(ticks.ends[index]), error_at(index))

    def _run(self, ticks: Ticks) -> Outputs:
        for call in () if self._muted else ticks.calls():
            if self.finished:
                return
            for result in evaluate(self.plan, call, self._database):
                if isinstance(result, Evaluated):
                    yield self._emit_relations(result)
                else:
                    yield result
                if self.finished:
                    return

    def _emit_relations(self, evaluated: Evaluated) -> Emitted:
        ticks, rows = evaluated.ticks, evaluated.rows
        delta = Delta(rows, count_up_to(ticks.numbers, instants(rows.column(0))) - 1)
        if self.changes:
            delta = self.changes.of(delta, ticks)
        return self._counted(Emitted(Delta(self._result_columns(delta.rows), delta.at), ticks.picked(slice(None))))

    def _result_columns(self, rows: pa.Table) -> pa.Table:
        """The rows are as the plan's SQL returns them."""
        return conform(rows.remove_column(0), self._schema)

    def _counted(self, emitted: Emitted) -> Emitted:
        """Move the position past some output, and return the part that OFFSET and LIMIT leave."""
        position, plan, counts = self._position, self._plan, emitted.delta.counts
        count = len(emitted.delta) if counts is None else int(np.count_nonzero(counts > 0))
        made, position.rows_made = position.rows_made, position.rows_made + count
        position.last_good_tick = int(emitted.ticks.ends[-1])
        if plan.output.limit is None and plan.output.offset <= made:
            return emitted
        after = (
            count if plan.output.limit is None else max(0, min(count, plan.output.offset + plan.output.limit - made))
        )
        return replace(emitted, delta=emitted.delta[max(0, plan.output.offset - made) : after])

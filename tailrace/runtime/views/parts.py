"""What a view's own continuous queries fill. A part lives as long as the view reads it.

    stream ─► task ─► WindowPart ─► circuit      the rows, or the groups, of a window's latest tick
    stream ─► task ─► StreamPart ─► circuit      an inline derived stream, such as a pattern's matches

The tasks recover as any others do. A WindowPart's rows are stored with the circuit's state, in the same commits, so
whatever a crash has taken from a window, its next tick withdraws just what the circuit has had.
"""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from tailrace.engine.circuit.batch import consolidate
from tailrace.engine.circuit.operator import Changes
from tailrace.engine.ticks.evaluation import Failed
from tailrace.engine.ticks.query import Emitted
from tailrace.model.definitions import arrow_schema
from tailrace.model.errors import SqlError, SqlState
from tailrace.plan.plans import CAUSE, KEY, ORDER
from tailrace.plan.views import Part, ViewPlan
from tailrace.runtime.nodes.derived import DerivedNode
from tailrace.runtime.nodes.sources import Offset, Services, Source
from tailrace.runtime.storage.database import Progress
from tailrace.runtime.views.ticks import Ticked, in_one_order, row_by_row
from tailrace.state.arrays import stable_order, starts_run
from tailrace.state.delta import Delta
from tailrace.state.keyed_rows import KeyedRows, last_by_key


class WindowPart(Source):
    def __init__(self, spec: Part, services: Services, node: str | None, progress: Progress) -> None:
        super().__init__(services, node, progress)
        self.spec = spec
        self.is_ready = False
        """Its task has started, and has read the archives."""
        self.lead: int | None = None
        """The oid of its stream, if standing queries read its view as of that stream's ticks."""
        self.ticked: Ticked | None = None
        self.clock: int | None = progress.get("clock")
        self._schema = arrow_schema(spec.plan.columns)
        self.held = KeyedRows(self._schema.insert(0, pa.field(KEY, pa.binary())), self._services.spill_files)
        self._lost: tuple[int, str, str] | None = progress.get("lost")
        self._has_just_failed = False
        self._net: list[Changes] = []
        self._by_tick: list[Ticked] = []

    @property
    def every_tick(self) -> bool:
        return self.lead is not None

    @property
    def fed(self) -> Offset:
        return Offset(0, self.clock)

    @property
    def error(self) -> SqlError | None:
        """Why it has the rows of an earlier tick than the latest."""
        return SqlError(SqlState(self._lost[1]), self._lost[2]) if self._lost else None

    def progress(self) -> Progress:
        return super().progress() | {"clock": self.clock, "lost": self._lost}

    def rows(self) -> Changes:
        return _as_changes(*self.held.rows())

    def start_afresh(self) -> None:
        super().start_afresh()
        self.is_ready, self.failure, self.clock, self._lost = False, None, None, None
        blank = self._schema.empty_table() if self.spec.blank is None else self.spec.blank
        self._net.append(changes := _as_changes(*self.held.replace(None, _with_one_key(blank))))
        self._by_tick.append(Ticked(changes))

    def emit(self, emitted: Emitted) -> None:
        delta, ticks = emitted.delta, emitted.ticks
        if self.lead is not None:
            marks = np.column_stack((np.full(len(ticks), self.lead), ticks.marks[ORDER], ticks.marks[CAUSE]))
            self._by_tick.append(Ticked(self._tick_by_tick(emitted), marks))
        if delta.counts is None:
            keys, rows = None, _with_one_key(delta.rows.slice(int(np.searchsorted(delta.at, len(ticks) - 1))))
        else:
            keys, rows = last_by_key(delta, KEY)
        self._net.append(_as_changes(*self.held.replace(None if emitted.afresh else keys, rows)))
        # What is emitted together with a failure may list the failed tick among its own.
        if self._lost and self._lost[0] + self._has_just_failed <= ticks.ends[-1]:
            self._lost = None

    def warn(self, failed: Failed) -> None:
        # The ticks of a gap that is skipped are as empty as the one before.
        if failed.error.state is not SqlState.PROGRAM_LIMIT and not (self._lost and failed.tick < self._lost[0]):
            self._lost = (failed.tick, failed.error.state.value, failed.error.message)
            self._has_just_failed = True

    def advance(self, clock: int) -> None:
        self.clock = clock

    def run(self) -> None:
        net, by_tick, self._net, self._by_tick = self._net, self._by_tick, [], []
        self._has_just_failed = False
        if net:
            self.changes = consolidate(sum(net[1:], net[0])) or None
        if by_tick and self.lead is not None:
            numbered, marks = in_one_order(dict(enumerate(by_tick)))
            first, *others = numbered.values()
            self.ticked = Ticked(consolidate(sum(others, first)), marks)

    def rest(self) -> None:
        super().rest()
        self.ticked = None

    def _tick_by_tick(self, emitted: Emitted) -> Changes:
        """Each row is removed at the next tick, or if rows go by key, at the next change of its key."""
        delta, names = emitted.delta, self._schema.names
        if delta.counts is None or emitted.afresh:
            rows, counts = self.held.rows()
            before = _as_changes(rows, -counts)
        if delta.counts is None:
            leaving = delta[np.flatnonzero(delta.at + 1 < len(emitted.ticks))]
            return before + delta + Delta.removing(leaving.rows, leaving.at + 1)
        if not emitted.afresh:
            rows, counts = self.held.rows(last_by_key(delta, KEY)[0])
            delta = Delta(rows.select(delta.rows.column_names), np.full(len(rows), -1)) + delta
        codes = delta.rows[KEY].combine_chunks().dictionary_encode().indices.to_numpy()
        order = stable_order(codes.astype(np.int64))
        ended = np.flatnonzero(~starts_run(codes[order])[1:] & (delta.signs[order[:-1]] > 0))
        own = Delta(delta.rows.select(names), delta.at)
        changes = own[np.flatnonzero((delta.signs > 0) & (delta.at >= 0))]
        changes += Delta.removing(own.rows.take(order[ended]), delta.at[order[ended + 1]])
        return before + changes if emitted.afresh else changes


class StreamPart(DerivedNode):
    """It keeps no rows, so it `is_full` until its view takes them."""

    def __init__(self, spec: Part, services: Services, node: str | None, progress: Progress) -> None:
        assert spec.stream
        super().__init__(spec.stream, services, node, progress, led=spec.plan.output.stamp is not None)
        self.spec, self.is_full, self.is_ready = spec, True, False
        self.lead: int | None = None

    @property
    def ticked(self) -> Ticked | None:
        return row_by_row(self.latest, self.lead) if self.latest and self.lead is not None else None

    def start_afresh(self) -> None:
        super().start_afresh()
        self.is_full, self.is_ready, self.failure = True, False, None


PartNode = WindowPart | StreamPart


def parts_of(
    plan: ViewPlan, view: str | None, past: Mapping[str, Progress], services: Services, old: Sequence[PartNode] = ()
) -> dict[int, PartNode]:
    """Return a view's parts by their numbers. It goes on with those of an `old` plan that give the same rows.

    So a part's node does not follow from its number, and the view's progress has it.
    """
    stored: dict[str, str] = past.get(view or "", {}).get("parts", {})
    free = (name for number in itertools.count() if (name := f"{view}.p{number}") not in [each.node for each in old])
    parts: dict[int, PartNode] = {}
    for number, spec in enumerate(plan.sources):
        if not isinstance(spec, Part):
            continue
        if same := next((each for each in old if each.spec.gives_same(spec) and each not in parts.values()), None):
            parts[number], same.spec = same, spec
        else:
            node = view and (stored.get(str(number)) or next(free))
            parts[number] = (StreamPart if spec.stream else WindowPart)(spec, services, node, past.get(node or "", {}))
    return parts


def _as_changes(rows: pa.Table, counts: np.ndarray) -> Changes:
    return Delta(rows.drop_columns(KEY), np.zeros(len(rows), np.int64), counts)


def _with_one_key(rows: pa.Table) -> pa.Table:
    """A whole relation is replaced at once, so its rows need no keys of their own."""
    return rows.append_column(KEY, pa.repeat(pa.scalar(b""), len(rows)))

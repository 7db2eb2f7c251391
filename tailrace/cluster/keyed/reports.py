"""What partitions answer, and putting that in the order in which one query would have had it.

    rows    0       1       2
    slot  0 1   2   3   4   5   6      a row's tick has an odd slot. Ticks of the clock lie between, by their times

Within a slot and a time, ticks go by their TIE. Those that agree in that too are of one partition, and in order.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.engine.streams.merger import Merged
from tailrace.engine.ticks.evaluation import ROW, SHOWN_END, TIE, Failed, Slices, Ticks
from tailrace.engine.ticks.query import MAX_REPORTED_TICKS, Emitted
from tailrace.model.times import FOREVER, NO_TIME, Int64s, instants
from tailrace.plan.plans import CAUSE, MET, ORDER, TICK, QueryPlan
from tailrace.state.arrays import count_up_to, search, spread
from tailrace.state.delta import Delta


@dataclass(frozen=True)
class Output:
    """Some ticks, with rows in the order of those and how many each has: its output, or else what each input holds.

    The runtime can tell the ticks' other marks, and their `starts` where those are their `ends`.
    """

    starts: Int64s | None
    ends: Int64s
    marks: dict[str, Int64s]
    rows: list[pa.Table]
    counts: list[Int64s]

    @staticmethod
    def evaluated(emitted: Emitted) -> "Output":
        delta, ticks = emitted.delta, emitted.ticks
        return Output._of(ticks, [delta.rows], [np.bincount(delta.at, minlength=len(ticks))])

    @staticmethod
    def unevaluated(ticks: Ticks) -> "Output":
        tagged = [holding.tagged(ticks.offset, np.arange(len(ticks))) for holding in ticks.holdings]
        counts = [np.bincount(instants(each[TICK]), minlength=len(ticks)) for each in tagged]
        return Output._of(ticks, [each.sort_by(TICK).drop_columns(TICK) for each in tagged], counts)

    @staticmethod
    def _of(ticks: Ticks, rows: list[pa.Table], counts: list[Int64s]) -> "Output":
        marks = {name: ticks.marks[name] for name in (ROW, TIE, SHOWN_END, MET) if name in ticks.marks}
        return Output(
            None if np.array_equal(ticks.starts, ticks.ends) else ticks.starts, ticks.ends, marks, rows, counts
        )


class Report(NamedTuple):
    """The clock alone next has an effect at `due`, and ends the use of its rows at `sweep`.

    The last two are as a WindowedQuery has them.
    """

    outputs: list[Output]
    failures: list[Failed]
    misses: list[tuple[int, Int64s]]
    due: int
    sweep: int = FOREVER
    latest_end: int = NO_TIME
    earliest: int = FOREVER


class Gathered:
    """All partitions' ticks of one beat. Its first row has the ordinal `first`, and each stream was `merged_up_to`."""

    def __init__(
        self, plan: QueryPlan, beat: Merged, first: int, merged_up_to: list[int], reports: Sequence[Report]
    ) -> None:
        self._plan, self._beat, self._first, self._merged_up_to = plan, beat, first, merged_up_to
        self._outputs = outputs = [each for report in reports for each in report.outputs]
        failures = [each for report in reports for each in report.failures]
        self.of_rows = sorted((each for each in failures if each.start is None), key=lambda each: (each.tick, each.row))
        """The failures that are no tick's. They come before the beat's output."""
        del self.of_rows[MAX_REPORTED_TICKS * len(plan.streams if plan.pattern else plan.inputs) :]
        self._failed = [each for each in failures if each.start is not None]
        marks = [(each.tick, each.row, each.tie) for each in self._failed]
        ends, rows, ties = np.array(marks, np.int64).reshape(-1, 3).T
        self._ends = np.concatenate([*(each.ends for each in outputs), ends])
        self._slots = self._slots_of(np.concatenate([*(each.marks[ROW] for each in outputs), rows]))
        self._order = self._sorted(ties)

    def results(self) -> Iterator[Emitted | Failed]:
        """For a query that its partitions have evaluated. The ticks that failed are numbered after the others."""
        order, good, done = self._order, len(self._order) - len(self._failed), 0
        failing = np.flatnonzero(order >= good)
        whole = self._emitted(np.delete(order, failing)) if good else None
        for count, at in enumerate([*failing.tolist(), len(order)]):
            if whole and (end := at - count) > done:
                yield _of_ticks(whole, done, end)
                done = end
            if at < len(order):
                yield self._failed[order[at] - good]

    def unevaluated(self) -> Ticks | None:
        """For a query that the runtime evaluates."""
        if not len(self._order):
            return None
        ticks, holdings = self._ticks(self._order)
        return replace(ticks, holdings=holdings)

    def _emitted(self, order: Int64s) -> Emitted:
        ticks, (held,) = self._ticks(order)
        counts = held.after - held.first
        rows = held.rows if len(self._outputs) == 1 else held.rows.take(spread(held.first, counts))
        return Emitted(Delta(rows, np.repeat(ticks.numbers, counts)), ticks)

    def _slots_of(self, rows: Int64s) -> Int64s:
        slots = 2 * (rows - self._first) + 1
        if len(by_clock := np.flatnonzero(rows < 0)):
            # A deadline passes after the rows of its time, and a session closes before them.
            ends = self._ends[by_clock]
            before = count_up_to(self._beat.times, ends) if self._plan.pattern else search(self._beat.places, ends)
            slots[by_clock] = 2 * before
        return slots

    def _sorted(self, ties_of_failed: Int64s) -> Int64s:
        """Each partition's slots are sorted already, and a stable sort only merges such runs."""
        order = np.argsort(self._slots, kind="stable")
        slots = self._slots[order]
        if (is_same := slots[1:] == slots[:-1]).any():
            tied = np.flatnonzero(np.append(is_same, False) | np.append(False, is_same))
            ties, own = np.concatenate([*(each.marks[TIE] for each in self._outputs), ties_of_failed]), order[tied]
            order[tied] = own[np.lexsort((ties[own], self._ends[own], slots[tied]))]
        return order

    def _ticks(self, order: Int64s) -> tuple[Ticks, tuple[Slices, ...]]:
        outputs, ends, holdings = self._outputs, self._ends[order], []
        for index in range(len(outputs[0].rows)):
            counts = np.concatenate([each.counts[index] for each in outputs])
            after = np.cumsum(counts)[order]
            holdings.append(
                Slices(pa.concat_tables(each.rows[index] for each in outputs), after - counts[order], after)
            )
        starts = ends
        if any(each.starts is not None for each in outputs):
            starts = np.concatenate([each.ends if each.starts is None else each.starts for each in outputs])[order]
        marks = {} if self._plan.pattern else self._marks(self._slots[order], ends)
        if any(SHOWN_END in each.marks for each in outputs):
            marks[SHOWN_END] = np.concatenate([each.marks.get(SHOWN_END, each.ends) for each in outputs])[order]
        if any(MET in each.marks for each in outputs):
            marks[MET] = np.concatenate([each.marks.get(MET, np.full(len(each.ends), NO_TIME)) for each in outputs])[
                order
            ]
        return Ticks(np.arange(len(order)), starts, ends, marks), tuple(holdings)

    def _marks(self, slots: Int64s, ends: Int64s) -> dict[str, Int64s]:
        """Return them as one query's windows would have made them."""
        beat, rows_before, is_row = self._beat, slots >> 1, slots & 1
        marks = {ORDER: np.where(is_row, 2 * np.append(beat.places, 0)[rows_before] + 1, 2 * ends)}
        seen = rows_before + is_row
        if len(beat.positions[0]) < len(beat.times):
            seen = count_up_to(beat.positions[0], seen - 1)
        return marks | {CAUSE: np.append(self._merged_up_to[0], beat.cqseqs(0))[seen] * is_row}


def _of_ticks(emitted: Emitted, start: int, end: int) -> Emitted:
    delta = emitted.delta[slice(*np.searchsorted(emitted.delta.at, (start, end)).tolist())]
    return Emitted(replace(delta, at=delta.at - start), emitted.ticks.picked(slice(start, end)))

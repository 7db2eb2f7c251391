"""Evaluating the ticks of all queries of one shape in one call.

They differ only in their predicates, windows and constants, and in where they stand. Those that differ in nothing
share a seat. Each seat's ticks are numbered after those of the seat before.
"""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection, conform
from tailrace.engine.fanout import runs
from tailrace.engine.shared.reading import Reading, by_lane
from tailrace.engine.shared.router import Batch, Memo, Router, by_predicate
from tailrace.engine.shared.window_state import View, WindowState
from tailrace.engine.streams.release import Behind, places_of
from tailrace.engine.ticks.evaluation import MAX_CALL_ROWS, SEAT, Evaluated, Failed, Slices, Ticks, evaluate
from tailrace.engine.ticks.query import MAX_REPORTED_TICKS, Emitted
from tailrace.model.definitions import CQSEQ, arrow_schema
from tailrace.model.errors import SqlError
from tailrace.model.times import NO_TIME, Int64s, instants
from tailrace.plan.plans import CAUSE, MET, ORDER, Emit, PaneSpec, QueryPlan, constant_name
from tailrace.plan.predicates import Predicate
from tailrace.state.arrays import distinct, run_starts, spread, starts_run
from tailrace.state.delta import Delta

Results = Iterator[tuple[int, Evaluated | Emitted | Failed]]
"""Each with its seat. Rows that are not yet the query's output come as Evaluated."""
Evaluator = Callable[[Ticks], Iterator[Evaluated | Failed]]


class RemoteState(ABC):
    """State whose rows are in other processes. Its views have only its faults."""

    @abstractmethod
    def evaluate(self, cohort: "Cohort", reading: Reading) -> Iterator[Evaluated | Failed]:
        """Yield the ticks' results in order, and count their rows for the cohort."""


class Seat(NamedTuple):
    """Its `predicate` is given by its key. Under NOW, no ticks are `due` by time."""

    predicate: str
    constants: tuple[str, ...]
    lane: int = 0
    first_row: int = 0
    visible: int = 0
    due: range = range(0)


class Cohort:
    """`router` settles the predicates that the state has not."""

    def __init__(self, plan: QueryPlan, database: Connection) -> None:
        self.plan = plan
        self.router = Router(database, plan.settings.adaptive)
        self.rows_in = self.rows_out = 0
        self.database = database
        self._schema = arrow_schema(plan.columns)
        self._has_lanes = isinstance(plan.shared.state, PaneSpec)
        read = plan.shared.state.columns if isinstance(plan.shared.state, PaneSpec) else plan.inputs[0].columns
        self._names = [column.name for column in (*read, CQSEQ)]
        self._numbers: dict[str, int] = {}
        self._tested: list[str] = []

    def serve(self, predicates: Iterable[Predicate]) -> None:
        if self._has_lanes:
            return
        by_key = {each.key: each for each in predicates}
        if by_key.keys() != self._numbers.keys():
            self._numbers = {key: number for number, key in enumerate(by_key)}
            self.router.serve(list(by_key.values()))

    def tick(self, state: WindowState, seats: Sequence[Seat], memo: Memo) -> Results:
        counts = np.array([len(each.due) for each in seats])
        facts = [
            (s.due.start, s.due.step, s.visible, s.first_row, self._numbers.get(s.predicate, s.lane)) for s in seats
        ]
        for run in runs(counts, MAX_CALL_ROWS):
            seated = np.repeat(np.arange(run.start, run.stop), counts[run])
            first_ends, advances, visibles, first_rows, lanes = np.repeat(np.array(facts[run]).T, counts[run], axis=1)
            ends = first_ends + spread(np.zeros_like(counts[run]), counts[run]) * advances
            marks = {ORDER: 2 * ends, CAUSE: np.zeros_like(ends), SEAT: seated}
            ticks = Ticks(np.arange(len(ends)), ends - visibles, ends, marks, constants=_constants(seats))
            reading = Reading(ticks, lanes, first_rows)
            parts = reading.by_first_row(state.view(seats[run.start].lane, *reading.span))
            if isinstance(state, RemoteState):
                yield from self._tick_remotely(state, reading, parts)
                continue
            for part, view in parts:
                yield from self._tick_in(view, part, memo if part is reading else {})

    def tick_on_rows(self, rows: pa.Table, seats: Sequence[Seat], memo: Memo, behind: Behind) -> Results:
        """Each row that satisfies a seat's predicate is a tick of it."""
        stream, count, constants = self.plan.streams[0], rows.num_rows, _constants(seats)
        times, places, cqseqs = instants(rows[stream.time_column]), places_of(rows, stream), instants(rows[CQSEQ.name])
        if behind:
            met, places = np.full(count, NO_TIME), places.copy()
            met[behind.at], places[behind.at] = behind.met, behind.met - stream.stamped_at_end
        lanes, shown = np.array([self._numbers[each.predicate] for each in seats]), rows.select(self._names)
        for predicates, keys, faults in self._routed(rows, None, memo):
            own = np.flatnonzero((lanes >= predicates.start) & (lanes < predicates.stop))
            first, after = np.searchsorted(keys, (lanes[own] * count, (lanes[own] + 1) * count))
            for run in runs(sizes := after - first, MAX_CALL_ROWS):
                of_rows = keys[spread(first[run], sizes[run])]
                at, numbers = of_rows % count, np.arange(len(of_rows))
                marks = {ORDER: 2 * places[at] + 1, CAUSE: cqseqs[at], SEAT: np.repeat(own[run], sizes[run])}
                ticks = Ticks(
                    numbers, times[at], times[at], marks | ({MET: met[at]} if behind else {}), constants=constants
                )
                faulty = np.flatnonzero(np.isin(of_rows, list(faults))).tolist() if faults else []
                errors = {index: faults[int(of_rows[index])] for index in faulty}
                yield from self._evaluate(ticks, Slices(shown, at, at + 1), errors)

    def passing(self, rows: pa.Table, predicates: Sequence[Predicate]) -> dict[str, Int64s]:
        """Return, by each predicate's key, the rows that satisfy it or on which it fails."""
        by_key, count = {each.key: each for each in predicates}, rows.num_rows
        if list(by_key) != self._tested:
            self._tested = list(by_key)
            self._tester.serve(list(by_key.values()))
        if self._tester.passes_all:
            return dict.fromkeys(by_key, np.arange(count))
        found = {}
        for numbers, keys in by_predicate(list(self._tester.route(Batch.of(rows, {}), None)), count):
            edges = np.searchsorted(keys, np.arange(numbers.start, numbers.stop + 1) * count).tolist()
            for number, (low, high) in zip(numbers, pairwise(edges), strict=True):
                found[self._tested[number]] = keys[low:high] % count
        return found

    @cached_property
    def _tester(self) -> Router:
        return Router(self.database.another(), self.plan.settings.adaptive)

    def _tick_remotely(self, state: RemoteState, reading: Reading, parts: Iterable[tuple[Reading, View]]) -> Results:
        errors = {int(part.ticks.numbers[at]): e for part, view in parts for at, e in part.errors(view.faults).items()}
        return self._in_order(reading.ticks, errors, lambda good: state.evaluate(self, reading.picked(good.numbers)))

    def _tick_in(self, view: View, reading: Reading, memo: Memo) -> Results:
        held, count = reading.held(view, self._names), len(view.rows)
        if self._has_lanes or self.router.passes_all or not count:
            yield from self._evaluate(reading.ticks, held, reading.errors(view.faults))
            return
        first, after, lanes = held.first, held.after, reading.lanes
        for predicates, keys, at_fault in self._routed(view.rows, distinct(np.append(first, after)), memo):
            own = np.flatnonzero((lanes >= predicates.start) & (lanes < predicates.stop))
            faults = {(key // count, *view.marks_of(key % count)): error for key, error in at_fault.items()}
            some, passing = reading.picked(own), by_lane(held.rows, keys, lanes[own], first[own], after[own])
            yield from self._evaluate(some.ticks, passing, some.errors(faults))

    def _routed(
        self, rows: pa.Table, units: Int64s | None, memo: Memo
    ) -> Iterator[tuple[range, Int64s, dict[int, SqlError]]]:
        """Yield runs of predicates with their rows, and the errors of all, by `predicate * row_count + row`."""
        if self.router.passes_all:
            yield range(1), np.arange(rows.num_rows), {}
            return
        routed = list(self.router.route(Batch.of(rows, memo), units))
        faults = {
            owner * rows.num_rows + row: error
            for each in routed
            for row, cell, error in each.faults
            for owner in each.index.owners_of(cell)
        }
        yield from ((predicates, keys, faults) for predicates, keys in by_predicate(routed, rows.num_rows))

    def _evaluate(self, ticks: Ticks, held: Slices, errors: dict[int, SqlError]) -> Results:
        def evaluator(good: Ticks) -> Iterator[Evaluated | Failed]:
            own = replace(held, first=held.first[good.numbers], after=held.after[good.numbers]) if errors else held
            self.rows_in += int((own.after - own.first).sum())
            for call in replace(good, holdings=(own,)).calls():
                yield from evaluate(self.plan, call, self.database)

        return self._in_order(ticks, errors, evaluator)

    def _in_order(self, ticks: Ticks, errors: dict[int, SqlError], evaluator: Evaluator) -> Results:
        """`errors` are by index, of the ticks that are known to fail. Each seat's results come in its ticks' order."""
        ticks = replace(ticks, numbers=np.arange(len(ticks)))
        # The ticks of a stretch have one seat, and are all good or all known to fail.
        seats = stretches = ticks.marks[SEAT]
        failures = deque[Failed]()
        if errors:
            is_good = np.ones(len(ticks), bool)
            is_good[list(errors)] = False
            stretches = np.cumsum(starts_run(seats) | starts_run(is_good), dtype=np.int64)
            reported = ~is_good & (ticks.numbers - run_starts(stretches) < MAX_REPORTED_TICKS)
            failures.extend(Failed(int(ticks.ends[i]), errors[i], i) for i in np.flatnonzero(reported).tolist())
            ticks = ticks.picked(np.flatnonzero(is_good))
        for whole in evaluator(ticks) if len(ticks) else ():
            parts = [(whole.number, whole)] if isinstance(whole, Failed) else self._cut(whole, stretches)
            for number, result in parts:
                while failures and failures[0].number < number:
                    yield int(seats[failures[0].number]), failures.popleft()
                yield int(seats[number]), result
        yield from ((int(seats[each.number]), each) for each in failures)

    def _cut(self, whole: Evaluated, stretches: Int64s) -> Iterator[tuple[int, Evaluated | Emitted]]:
        """Yield each stretch's part, with its first tick's number."""
        ticks, rows, output = whole.ticks, whole.rows, None
        self.rows_out += rows.num_rows
        if self.plan.output.emit is Emit.RSTREAM:
            # If one query's value does not fit its type, it must find that out for itself.
            with suppress(SqlError):
                output = conform(rows.remove_column(0), self._schema)
        at = ticks.indexes_of(rows)
        cuts = np.append(np.flatnonzero(starts_run(stretches[ticks.numbers])), len(ticks))
        edges = zip(cuts.tolist(), np.searchsorted(at, cuts).tolist(), strict=True)
        for (start, first), (end, after) in pairwise(edges):
            own, number = ticks.picked(slice(start, end)), int(ticks.numbers[start])
            if output is None:
                yield number, Evaluated(own, rows.slice(first, after - first))
            else:
                yield number, Emitted(Delta(output.slice(first, after - first), at[first:after] - start), own)


def _constants(seats: Sequence[Seat]) -> dict[str, pa.Array]:
    columns = zip(*(each.constants for each in seats), strict=True)
    return {constant_name(index): pa.array(texts, pa.string()) for index, texts in enumerate(columns)}

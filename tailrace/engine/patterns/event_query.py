"""EVENT: each row finds the bindings that it completes. Those wait, if they must, until their absences are certain."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection
from tailrace.engine.patterns.bindings import MOST_AT_ONCE, Finder
from tailrace.engine.patterns.occurrences import NO_KEY, Occurrences
from tailrace.engine.patterns.query import PatternQuery
from tailrace.engine.streams.merger import Merged, Overflow
from tailrace.engine.ticks.evaluation import ROW, TIE, Failed, Ticks
from tailrace.engine.ticks.projection import project, project_all
from tailrace.engine.ticks.query import MAX_REPORTED_TICKS, Emitted, Outputs, Position
from tailrace.model.errors import SqlError
from tailrace.model.sizes import state_too_large
from tailrace.model.times import FOREVER, Int64s
from tailrace.plan.events import EventPattern, Variable
from tailrace.plan.plans import QueryPlan
from tailrace.state.arrays import NONE, as_times, search
from tailrace.state.delta import Delta
from tailrace.state.keys import KeyCodes
from tailrace.state.stateful import stored, weigh
from tailrace.state.trace import Trace

_VariableRows = tuple[Variable, Occurrences]


class EventQuery(PatternQuery):
    STATE = stored("variables", "keys", "dropped", "agenda")

    def __init__(
        self, plan: QueryPlan, position: Position, database: Connection, new_overflow: Callable[[], Overflow]
    ) -> None:
        super().__init__(plan, position, database, new_overflow)
        assert isinstance(plan.pattern, EventPattern)
        self._pattern = pattern = plan.pattern
        self.variables = [
            Occurrences(len(each.keys), {step.key for step in pattern.steps if step.variable == number})
            for number, each in enumerate(pattern.variables)
        ]
        self._finder = Finder(pattern, list(self.variables), self._test)
        self._ordinals = NONE
        """Those of the rows of the beat in hand."""
        self.keys = KeyCodes()
        self.dropped = 0
        """The rows that have gone since keys were last released."""
        self.agenda = Trace(np.empty((len(self.variables), 0), np.int64))
        """The bindings that wait, by when they are next due."""

    @property
    def empty_at(self) -> int:
        """The clock at which it drops the last of the rows that it does not keep for ever. FOREVER if it has none."""
        pairs = zip(self._pattern.variables, (each.times for each in self.variables), strict=True)
        lasts = [
            int(times.at(np.array([times.first + times.size - 1]))[0]) + variable.keep + 1
            for variable, times in pairs
            if variable.keep is not None and times.size
        ]
        return max(lasts, default=FOREVER)

    def _next_deadline(self) -> int:
        return FOREVER if (due := self.agenda.first_key) == FOREVER else due >> 1

    def _take(self, beat: Merged) -> Outputs:
        times, done, size = beat.times, 0, len(beat.times)
        self._ordinals = beat.context.ordinals if beat.context else np.arange(self.rows_in, self.rows_in + size)
        for stream in range(len(self.plan.streams)):
            yield from self._admit(beat, stream)
        # Output is in order of ticks, so the rows go in runs short enough for all their bindings to be at hand.
        while True:
            end = min(done + size, len(times))
            if (bindings := self._ending_in(done, end)) is None:
                size = max((end - done) // 4, 1)
                continue
            yield from self._settle(beat, bindings, int(times[end]) if end < len(times) else beat.clock)
            if end == len(times):
                break
            if weigh(self.agenda) > self.plan.settings.step_bytes:
                raise state_too_large(self.plan.settings.step_bytes)
            done, size = end, 2 * size if 4 * bindings.shape[1] < MOST_AT_ONCE else size
        self._forget(beat.clock)

    def _admit(self, beat: Merged, stream: int) -> Outputs:
        rows, positions, times = beat.rows[stream], beat.positions[stream], beat.times
        own = [pair for pair in zip(self._pattern.variables, self.variables, strict=True) if pair[0].stream == stream]
        if not rows.num_rows:
            return
        sql = self._pattern.intake_sql[stream]
        if (values := project_all(self._connections[sql], sql, rows) if sql else rows) is not None:
            self._add(own, rows, values, positions, times)
            return
        # A row that one variable's condition fails on may still be good for another.
        failures: dict[int, SqlError] = {}
        for variable, occurrences in own:
            if variable.intake_sql is None:
                self._add([(variable, occurrences)], rows, rows, positions, times)
                continue
            taken = project(self._connections[variable.intake_sql], variable.intake_sql, rows)
            failures |= zip(positions[taken.failed[:MAX_REPORTED_TICKS]].tolist(), taken.errors, strict=False)
            self._add([(variable, occurrences)], rows.take(taken.kept), taken.rows, positions[taken.kept], times)
        reported = (at for at in sorted(failures) if beat.is_news[at])
        yield from (Failed(int(times[at]), failures[at], row=beat.ordinal(at)) for at in reported)

    def _add(
        self, own: list[_VariableRows], rows: pa.Table, values: pa.Table, positions: Int64s, times: Int64s
    ) -> None:
        passing = [np.ones(len(rows), bool) if v.passes is None else values[v.passes].to_numpy() for v, _ in own]
        wanted = np.logical_or.reduce(passing)
        codes = {key: self._codes(values, key, wanted) for key in dict.fromkeys(k for v, _ in own for k in v.keys)}
        for (variable, occurrences), passes in zip(own, passing, strict=True):
            if len(which := np.flatnonzero(passes)):
                kept = rows.select([column.name for column in variable.columns])
                kept, at = kept.take(which) if kept.num_columns else kept, positions[which]
                occurrences.add(kept, self._ordinals[at], times[at], [codes[key][which] for key in variable.keys])

    def _codes(self, values: pa.Table, key: int | None, wanted: Int64s) -> Int64s:
        if key is None:
            return np.zeros(len(wanted), np.int64)
        codes, keys = np.full(len(wanted), NO_KEY), values[key]
        which = np.flatnonzero(wanted & keys.is_valid().to_numpy() if keys.null_count else wanted)
        if len(which):
            codes[which] = self.keys.encode(keys if len(which) == len(keys) else keys.take(which))
        return codes

    def _ending_in(self, first: int, after: int) -> Int64s | None:
        """Return the bindings that these rows of the beat complete, or None if fewer rows should be tried."""
        parts, count = [np.empty((len(self.variables), 0), np.int64)], 0
        if first == after:
            return parts[0]
        for part in self._finder.ending_in(int(self._ordinals[first]), int(self._ordinals[after - 1]) + 1):
            parts.append(part)
            if (count := count + part.shape[1]) > MOST_AT_ONCE:
                if after - first > 1:
                    return None
                if sum(each.nbytes for each in parts) > self.plan.settings.step_bytes:
                    raise state_too_large(self.plan.settings.step_bytes)
        return np.hstack(parts)

    def _settle(self, beat: Merged, new: Int64s, reached: int) -> Outputs:
        """Emit each binding at the first of its branches that holds, and keep it while another still can."""
        due = self.agenda.take_before(2 * reached)
        untried_from, bindings = np.append(np.full(new.shape[1], -FOREVER), due.keys), np.hstack((new, due.rows))
        if not len(untried_from):
            return
        holds_at, next_due = np.full((2, len(untried_from)), FOREVER)
        failed = np.zeros(len(untried_from), bool)
        for branch in self._pattern.branches:
            dues = self._finder.dues(bindings, branch)
            is_ripe = (dues != FOREVER) & ((dues & 1 == 0) | (dues < 2 * reached))
            next_due = np.where(is_ripe, next_due, np.minimum(next_due, dues))
            asked = np.flatnonzero(is_ripe & (untried_from <= dues) & (dues < holds_at))
            clear, spoiled = self._finder.find_nothing(bindings[:, asked], branch.absences)
            settled = asked[clear | spoiled]
            holds_at[settled], failed[settled] = dues[settled], spoiled[clear | spoiled]
        waiting = (holds_at == FOREVER) & (next_due != FOREVER)
        self.agenda.add(next_due[waiting], bindings[:, waiting])
        out = np.flatnonzero(holds_at != FOREVER)
        bindings, dues, failed = bindings[:, out], holds_at[out], failed[out]
        last = self._finder.last_ordinals(bindings)
        positions = search(self._ordinals, last) if beat.context else last - self.rows_in
        heard = self._is_heard(beat, np.where(dues & 1, -1, positions), dues >> 1)
        yield from self._failures(np.sort(dues[heard & failed] >> 1))
        if len(out := np.flatnonzero(heard & ~failed)):
            ties = bindings[list(reversed(self._pattern.bound))][:, out]
            out = out[np.lexsort((*ties, last[out], dues[out]))]
            marks = {ROW: np.where(dues[out] & 1, -1, last[out]), TIE: last[out]} if beat.context else {}
            yield self._emitted(bindings[:, out], dues[out] >> 1, marks)

    def _emitted(self, bindings: Int64s, times: Int64s, marks: dict[str, Int64s]) -> Emitted:
        shown = [self.variables[each].store.take(bindings[each], [name])[0] for each, name in self._pattern.shown]
        rows = pa.Table.from_arrays([*shown, as_times(times, self.plan.time_type.arrow)], schema=self._schema)
        numbers = np.arange(len(times))
        return self._counted(Emitted(Delta(rows, numbers), Ticks(numbers, times, times, marks)))

    def _forget(self, reached: int) -> None:
        for variable, occurrences in zip(self._pattern.variables, self.variables, strict=True):
            if variable.keep is not None:
                self.dropped += occurrences.drop_before(reached - variable.keep)
        if self.dropped > (kept := sum(each.times.size for each in self.variables)):
            if kept:
                held = (values for each in self.variables for series in each.codes for _, values in series.stretches())
                codes = np.concatenate([NONE, *held])
                self.keys.release_all_but(codes[(codes != NO_KEY) & (codes < self.keys.size)])
            else:
                self.keys = KeyCodes()
            self.dropped = 0

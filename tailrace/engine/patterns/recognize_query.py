"""MATCH_RECOGNIZE: each beat takes up the keys that it has rows or deadlines for, and puts back what is still open."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection
from tailrace.engine.fanout import runs
from tailrace.engine.patterns.attempts import REGISTERS, START, TAKEN, Automaton, TestVarying
from tailrace.engine.patterns.block import LINES, Block, Shelves
from tailrace.engine.patterns.fixed_search import FixedSearch
from tailrace.engine.patterns.intake import Intake
from tailrace.engine.patterns.matches import rows_of
from tailrace.engine.patterns.query import PatternQuery
from tailrace.engine.patterns.search import Search
from tailrace.engine.streams.merger import ORDINAL, Context, Merged, Overflow
from tailrace.engine.ticks.evaluation import MAX_CALL_ROWS, ROW, TIE, Ticks
from tailrace.engine.ticks.projection import project
from tailrace.engine.ticks.query import Outputs, Position
from tailrace.kernels.automaton import FAILED, NO_MATCH, PASSED
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import FOREVER, Int64s, instants
from tailrace.plan.plans import QueryPlan
from tailrace.plan.row_patterns import VARIABLE, RowPattern, Rows, Skip
from tailrace.state.arrays import NONE, ends_run, grown, run_starts, spread, stable_order
from tailrace.state.keys import KeyCodes
from tailrace.state.stateful import stored
from tailrace.state.store import NO_SPANS, Store


class RecognizeQuery(PatternQuery):
    """A key's rows are kept from its first undecided attempt on. A row's id counts the rows before it."""

    STATE = stored("keys", "store", "kept", "threads", "deadlines", "match_counts")

    def __init__(
        self, plan: QueryPlan, position: Position, database: Connection, new_overflow: Callable[[], Overflow]
    ) -> None:
        super().__init__(plan, position, database, new_overflow)
        assert isinstance(plan.pattern, RowPattern)
        self._pattern, self._automaton = plan.pattern, Automaton(plan.pattern)
        self.keys, self.store = KeyCodes(), Store()
        self._intake = Intake(plan.pattern, self.store, self._test)
        self.kept = Shelves(LINES)
        self.threads = Shelves(REGISTERS + len(self._automaton.registers.blank))
        self.deadlines = self.match_counts = NONE
        """By key."""

    def _next_deadline(self) -> int:
        return int(self.deadlines.min(initial=FOREVER))

    def _take(self, beat: Merged) -> Outputs:
        codes = self._codes(beat.rows[0])
        size = int(codes.max(initial=-1)) + 1
        self.deadlines, self.match_counts = grown(self.deadlines, size, FOREVER), grown(self.match_counts, size, 0)
        arrivals = np.bincount(codes, minlength=len(self.deadlines))
        if not len(keys := np.flatnonzero((arrivals > 0) | (self.deadlines < beat.clock))):
            return
        block, threads = self._take_up(keys, arrivals[keys], codes, beat)
        search = self._search(block, beat)
        counted, heads, threads = search.chain(threads)
        if len(counted):
            yield from self._report(beat, block, keys, search, counted)
        self._put_back(keys, block, heads, threads)

    def _codes(self, rows: pa.Table) -> Int64s:
        sql = self._pattern.key_sql
        if not (sql and rows.num_rows):
            return np.zeros(rows.num_rows, np.int64)
        return self.keys.encode(project(self._connections[sql], sql, rows).rows[0])

    def _take_up(self, keys: Int64s, arrivals: Int64s, codes: Int64s, beat: Merged) -> tuple[Block, Int64s]:
        (lines, counts), (threads, thread_counts) = self.kept.take(keys, arrivals), self.threads.take(keys)
        block = Block(lines, counts + arrivals)
        threads[START] += np.repeat(block.firsts, thread_counts)
        if len(codes):
            positions = np.empty(len(codes), np.int64)
            positions[stable_order(codes)] = spread(block.firsts + counts, arrivals)
            block.ids[positions] = self.rows_in + np.arange(len(codes))
            block.times[positions] = beat.times
            rows = beat.rows[0]
            if beat.context and self._pattern.has_deadlines:
                rows = rows.append_column(ORDINAL, pa.array(beat.context.ordinals))
            self._intake.admit(rows, block, positions)
        return block, threads

    def _search(self, block: Block, beat: Merged) -> Search | FixedSearch:
        limits, max_state = self._limits(block, beat), self.plan.settings.step_bytes
        if self._pattern.definitions.varying:
            return Search(self._automaton, block, limits, beat.clock, self._test_for(block), max_state)
        return FixedSearch(self._automaton, block, limits, beat.clock, max_state)

    def _limits(self, block: Block, beat: Merged) -> Int64s:
        afters, lookahead, within = block.afters[block.owners], self._pattern.lookahead, self._pattern.within
        if not lookahead or within is None:
            return afters - lookahead
        return np.where(block.times + within >= beat.clock, afters - lookahead, afters)

    def _test_for(self, block: Block) -> TestVarying:
        definitions = self._pattern.definitions
        names = [*definitions.columns, *(name for _, names in definitions.picks for name in names)]
        names += [column.name for total in definitions.totals for column, _ in total.grouping.partials]
        rows = self._intake.read(block, names, np.arange(len(block))).combine_chunks() if names else pa.table({})
        self._automaton.registers.set_arguments(rows)
        return partial(self._test_threads, rows)

    def _test_threads(self, rows: pa.Table, threads: Int64s, variables: Int64s) -> tuple[Int64s, Int64s]:
        definitions, positions = self._pattern.definitions, threads[START] + threads[TAKEN] - 1
        columns = {VARIABLE: variables} | {name: rows[name].take(positions) for name in definitions.columns}
        columns |= self._automaton.registers.columns(threads[REGISTERS:], threads[START], rows)
        tested = self._test(definitions.sql, pa.table(columns))
        return tested.kept, tested.failed

    def _moments(
        self, beat: Merged, block: Block, search: Search | FixedSearch, counted: Int64s
    ) -> tuple[Int64s, Int64s]:
        """Return when each became certain, which is not before those of its key that come before it.

        That is a time, and an order: twice the rows of the beat before it, plus one if it is on a row.
        """
        times, has_expired = beat.times, search.has_expired[counted]
        deadlines = block.times[counted] + (self._pattern.within or 0)
        awaited = search.last_asked[counted] + self._pattern.lookahead
        if self._pattern.lookahead and self._pattern.within is not None:
            has_expired |= awaited >= block.afters[block.owners[counted]]
            has_expired |= block.times.take(awaited, mode="clip") > deadlines
        orders = np.maximum(2 * (block.ids.take(awaited, mode="clip") - self.rows_in) + 1, 0)
        orders[has_expired] = 2 * np.searchsorted(times, deadlines[has_expired], "right")
        apart = block.owners[counted] * (2 * len(times) + 2)
        orders = np.maximum.accumulate(orders + apart) - apart
        last_expired = np.maximum.accumulate(np.where(has_expired, np.arange(len(counted)), 0))
        return np.where(orders & 1, np.append(times, 0)[orders >> 1], deadlines[last_expired]), orders

    def _report(
        self, beat: Merged, block: Block, keys: Int64s, search: Search | FixedSearch, starts: Int64s
    ) -> Outputs:
        times, orders = self._moments(beat, block, search, starts)
        lengths, rows = block.lengths[starts], self._pattern.measures.rows
        is_heard = self._is_heard(beat, np.where(orders & 1, orders >> 1, -1), times)
        yield from self._failures(np.sort(times[is_heard & (lengths == FAILED)]))
        if self._pattern.skip is Skip.TO_VARIABLE:
            is_stuck = (lengths > 0) & (block.marks[starts] < 1)
            message = "AFTER MATCH SKIP cannot go to the first row of a match, or to a variable that has no row in it"
            yield from self._failures(np.sort(times[is_heard & is_stuck]), SqlError(SqlState.DATA_EXCEPTION, message))
            lengths[is_stuck] = FAILED
        is_shown = lengths > 0 if rows is Rows.ALL_BUT_EMPTY else lengths >= 0
        numbers = self._numbered(keys[block.owners[starts]], lengths)
        if rows is Rows.ALL_AND_UNMATCHED:
            reach = np.zeros(len(block), np.int64)
            reach[starts] = starts + np.maximum(lengths, 0)
            block.is_covered |= np.maximum.accumulate(reach) > np.arange(len(block))
            is_shown |= (lengths == NO_MATCH) & (block.is_covered[starts] == 0)
        if not len(out := np.flatnonzero(is_heard & is_shown)):
            return
        out = out[np.lexsort((block.ids[starts[out]], times[out], orders[out]))]
        trace, measures = search.tracer(), self._pattern.measures
        names = [*measures.columns, *(name for _, names in measures.picks for name in names)]
        take = partial(self._intake.read, block, names)
        for part in runs(np.maximum(lengths[out], 1), MAX_CALL_ROWS):
            some = out[part]
            held = rows_of(self._automaton, trace, starts[some], lengths[some], numbers[some], take)
            marks = self._marks(beat.context, orders[some], block.ids[starts[some]]) if beat.context else {}
            yield from self._run(Ticks(np.arange(len(some)), times[some], times[some], marks, (held,)))

    def _marks(self, context: Context, orders: Int64s, first_ids: Int64s) -> dict[str, Int64s]:
        """Matches with the same deadline go by their first rows."""
        ties = np.zeros_like(orders)
        if len(expired := np.flatnonzero(orders & 1 == 0)):
            ties[expired] = instants(self.store.take(first_ids[expired], [ORDINAL])[ORDINAL])
        return {ROW: np.where(orders & 1, np.append(context.ordinals, -1)[orders >> 1], -1), TIE: ties}

    def _numbered(self, keys: Int64s, lengths: Int64s) -> Int64s:
        """Return the MATCH_NUMBER of each of these attempts, which are in order of key."""
        if not self._pattern.measures.numbers_matches:
            return lengths
        is_match = lengths >= 0
        before: Int64s = np.cumsum(is_match) - is_match
        numbers: Int64s = self.match_counts[keys] + before - before[run_starts(keys)] + is_match
        is_last = ends_run(keys)
        self.match_counts[keys[is_last]] = numbers[is_last]
        return numbers

    def _put_back(self, keys: Int64s, block: Block, heads: Int64s, threads: Int64s) -> None:
        firsts = np.maximum(heads - self._pattern.lookback, block.firsts)
        block.status[spread(firsts, heads - firsts)] = PASSED
        self.store.settle(NO_SPANS, block.ids[spread(block.firsts, firsts - block.firsts)])
        self.kept.put(keys, block.lines, firsts, block.afters - firsts)
        counts = block.count_by_key(threads[START])
        threads[START] -= np.repeat(firsts, counts)
        self.threads.put(keys, threads, np.cumsum(counts) - counts, counts)
        if (within := self._pattern.within) is not None:
            deadlines = block.times.take(heads, mode="clip") + within
            self.deadlines[keys] = np.where(heads < block.afters, deadlines, FOREVER)
        if self._pattern.key_sql:
            self.keys.release(keys[(firsts == block.afters) & (self.match_counts[keys] == 0)])
        self._automaton.registers.forget_arguments()

"""The panes of some keys, in a worker. No rows wait here, and its faults go to the runtime with each report."""

import pickle
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.cluster.lineage import Lineage, Site, Tables
from tailrace.cluster.panes.contents import Counter
from tailrace.engine.eddy import Gauge
from tailrace.engine.shared.panes import Panes
from tailrace.engine.shared.reading import Reading
from tailrace.engine.shared.window_state import Spoiled
from tailrace.engine.ticks.evaluation import Ticks
from tailrace.model.definitions import CQSEQ
from tailrace.model.errors import SqlError
from tailrace.model.times import Int64s
from tailrace.plan.plans import GROUP, TICK, Evaluation, LaneKey, PaneSpec, Shortlisted, rows_name
from tailrace.plan.predicates import Term

LANE_KEYS = "lane keys"
"""In a checkpoint, but never in a snapshot, whose lanes come from the plans of its queries."""


class Report(NamedTuple):
    """What it holds, and all else since its last report. Counts are of rows in and out."""

    stretches: np.ndarray
    faults: dict[Spoiled, SqlError]
    reduced: tuple[int, int]
    routed: tuple[int, int]
    tested: dict[Term, Gauge]


class TickSql(NamedTuple):
    evaluation: Evaluation
    time_type: pa.DataType


class Answer(NamedTuple):
    """For ticks that `held` so many partials."""

    tables: list[pa.Table]
    held: int


class PanePartition:
    def __init__(self, spec: PaneSpec, site: Site) -> None:
        self._spec, self._site = spec, site
        self._database = site.connect(spec.zone)
        self._panes = Panes(spec, self._database)
        self._counter = Counter()
        self._names = [column.name for column in spec.columns]

    @property
    def nbytes(self) -> int:
        return self._panes.nbytes

    def save(self) -> Tables:
        keys = pa.table({LANE_KEYS: [pickle.dumps(self._panes.keys)]})
        return {**self._panes.save(set(self._panes.keys)), LANE_KEYS: keys}

    def restore(self, saved: Tables) -> None:
        self.keep_up([], pickle.loads(saved[LANE_KEYS][0][0].as_py()), {})  # type: ignore[index]
        self._panes.restore(saved, {lane: lane for lane in self._panes.keys})

    def keep_up(self, closed: list[int], opened: Mapping[int, LaneKey], drop_before: Mapping[int, int]) -> None:
        for lane in closed:
            self._panes.close(lane)
        for lane, key in opened.items():
            self._panes.open(lane, key)
        if drop_before:
            self._panes.drop_before(drop_before)

    def insert(self, rows: pa.Table, places: Int64s, counts: Int64s, first_row: int) -> None:
        """So many of the rows are in the same panes as each of the `places`."""
        if CQSEQ.name not in rows.column_names:
            # The router tells batches apart by it, though no SQL reads it.
            rows = rows.append_column(CQSEQ.name, pa.array(np.zeros(len(rows), np.int64)))
        self._panes.admit_query(first_row)
        self._panes.insert(rows, np.repeat(places, counts))

    def take(self, other: Lineage, lanes: Mapping[int, int]) -> None:
        """Add another's partials, given the number that each lane has there."""
        self._panes.restore(self._site.revive(other).save(), lanes)

    def splice(self, other: Lineage, low: int, high: int) -> None:
        panes = Panes(self._spec, self._database)
        for lane, key in self._panes.keys.items():
            panes.open(lane, key)
        panes.restore(self._site.revive(other).save(), {lane: lane for lane in panes.keys})
        self._panes.splice(panes, low, high)

    def report(self) -> Report:
        panes, router, faults = self._panes, self._panes.router, dict[Spoiled, SqlError]()
        for store in panes.stores.values():
            faults, store.faults = faults | store.faults, {}
        counts = (panes.rows_in, panes.rows_out), (router.rows_in, router.rows_out)
        tested = {test: replace(gauge) for test, gauge in router.eddy.gauges.items() if gauge.rows_in}
        panes.rows_in = panes.rows_out = router.rows_in = router.rows_out = 0
        for gauge in router.eddy.gauges.values():
            gauge.rows_in = gauge.rows_out = 0
        return Report(self._counter.stretches(panes.stores), faults, *counts, tested)

    def sizes(self, reading: Reading) -> Int64s:
        """Return how many partials each tick holds."""
        sizes = np.zeros(len(reading.ticks), np.int64)
        for ticks in self._holding(reading):
            sizes[np.searchsorted(reading.ticks.numbers, ticks.numbers)] = ticks.holdings[0].sizes(0, len(ticks))
        return sizes

    def partials(self, reading: Reading, merges: bool) -> Answer:
        """Return each tick's partials, with its number as the last column. If it `merges`, a key has one row."""
        calls = self._calls(reading)
        tables = [each.holdings[0].tagged(each.offset, each.numbers) for each in calls]
        return _answer(calls, list(map(self._merged, tables)) if merges else tables)

    def shortlist(self, reading: Reading, sql: TickSql, shown: Shortlisted) -> Answer:
        """Likewise, for just the keys that its own results show. If there are none for an error, all keys count."""
        calls, tables = self._calls(reading), []
        for call in calls:
            text, inputs = _statement(call, sql)
            rows = inputs[rows_name(0)]
            with suppress(SqlError):
                leaders = self._database.query_again(text, inputs).column(shown.column + 1).combine_chunks()
                rows = rows.filter(pc.is_in(rows[shown.key], leaders.cast(rows[shown.key].type)))
            tables.append(self._merged(rows))
        return _answer(calls, tables)

    def results(self, reading: Reading, sql: TickSql) -> Answer | None:
        """Return the rows of the SQL, or None if it fails."""
        calls = self._calls(reading)
        try:
            return _answer(calls, [self._database.query_again(*_statement(each, sql)) for each in calls])
        except SqlError:
            return None

    def _holding(self, reading: Reading) -> Iterator[Ticks]:
        for part, view in reading.by_first_row(self._panes.view(int(reading.lanes[0]), *reading.span)):
            yield replace(part.ticks, holdings=(part.held(view, self._names),))

    def _calls(self, reading: Reading) -> list[Ticks]:
        return [call for ticks in self._holding(reading) for call in ticks.calls()]

    def _merged(self, tagged: pa.Table) -> pa.Table:
        if len(tagged):
            # If a sum overflows, the tick will meet that too, and report it.
            with suppress(SqlError):
                rows, numbers = self._panes.reducer.merge(tagged.rename_columns([*self._names, GROUP]))
                return rows.append_column(TICK, pa.array(numbers))
        return tagged


def _statement(ticks: Ticks, sql: TickSql) -> tuple[str, dict[str, pa.Table]]:
    text = sql.evaluation.sql_for(len(ticks))
    return text, ticks.inputs(text, sql.time_type)


def _answer(calls: list[Ticks], tables: list[pa.Table]) -> Answer:
    return Answer(
        tables, sum(int(each.holdings[0].sizes(each.offset, each.offset + len(each)).sum()) for each in calls)
    )

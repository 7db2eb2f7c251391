"""What comes before partial aggregates, wherever those are kept: the lanes, and the rows that wait to be reduced."""

import numpy as np
import pyarrow as pa

from tailrace.engine.shared.router import Memo
from tailrace.engine.shared.window_state import PLACE
from tailrace.engine.streams.release import Release
from tailrace.model.definitions import CQSEQ
from tailrace.model.times import Int64s, instants
from tailrace.plan.plans import LaneKey, PaneGrid, PaneSpec
from tailrace.state import stateful

# Each DuckDB call has a fixed cost, so rows gather until a tick needs them or they reach one of these limits.
REDUCE_AT_ROWS, _REDUCE_AT_PARTS = 131_072, 256
_FIRST_PATIENCE = 0.002
WAITING = "waiting"


class PaneIntake:
    _most_waiting = REDUCE_AT_ROWS

    def __init__(self, spec: PaneSpec) -> None:
        self._spec = spec
        self.keys: dict[int, LaneKey] = {}
        self.is_changing = False
        self._names: list[str] | None = None
        self._waiting: list[tuple[pa.Table, Int64s]] = []
        self._memo: Memo = {}
        self._first_row = self._waiting_rows = self._times_prepared = 0

    @property
    def patience(self) -> float | None:
        """After how many quiet seconds to `prepare`. It doubles each time, as a steady feed gains nothing by that."""
        return _FIRST_PATIENCE * (1 << min(self._times_prepared, 16)) if self.has_work else None

    @property
    def has_work(self) -> bool:
        return bool(self._waiting)

    def prepare(self) -> None:
        self._times_prepared += 1
        self._reduce_waiting()

    def open(self, lane: int, key: LaneKey) -> None:
        self._reduce_waiting()
        self.keys[lane], self._names = key, None

    def close(self, lane: int) -> None:
        del self.keys[lane]
        self._names = None

    def admit_query(self, first_row: int) -> None:
        if first_row > self._first_row:
            self._reduce_waiting()
            self._first_row = first_row

    def add(self, release: Release) -> None:
        self._memo = release.memo
        if count := release.rows.num_rows:
            self._waiting.append((release.rows.select(self._columns_read()), release.places))
            self._waiting_rows += count
        if self._waiting_rows >= self._most_waiting or len(self._waiting) >= _REDUCE_AT_PARTS:
            self._reduce_waiting()

    def insert(self, rows: pa.Table, places: Int64s) -> None:
        self._reduce_waiting()
        self.add(Release(rows, places, 0, None))
        self._reduce_waiting()

    def around(self, low: int, high: int) -> tuple[int, int]:
        edges = [whole_panes(low, high, grid) for grid in {key.grid for key in self.keys.values()}]
        return min(low for low, _ in edges), max(high for _, high in edges)

    def _reduce(self, rows: pa.Table, places: Int64s) -> None:
        raise NotImplementedError

    def _reduce_waiting(self) -> None:
        if self._waiting:
            rows, places = self._all_waiting()
            self._waiting, self._waiting_rows, self.is_changing = [], 0, True
            self._reduce(rows, places)
            self.is_changing = False

    def _reduce_before(self, end: int) -> None:
        """A tick is about to read the places before `end`."""
        self._times_prepared = 0
        if self._waiting and self._waiting[0][1][0] < end:
            self._reduce_waiting()

    def _save_intake(self) -> dict[str, pa.Table]:
        """Rows that wait are saved as they are, since reducing them may take any time."""
        saved = dict(stateful.save(self._first_row, "first row"))
        if self._waiting:
            waiting, places = self._all_waiting()
            saved[WAITING] = waiting.append_column(PLACE.name, pa.array(places))
        return saved

    def _restore_intake(self, saved: dict[str, pa.Table]) -> None:
        self._first_row = max(self._first_row, stateful.restore(0, saved, "first row"))
        if (waiting := saved.get(WAITING)) is not None:
            self._waiting.append((waiting.drop_columns(PLACE.name), instants(waiting[PLACE.name])))
            self._waiting_rows += len(waiting)

    def _columns_read(self) -> list[str]:
        if self._names is None:
            tested = (column for key in self.keys.values() for column in key.predicate.reads)
            self._names = list({column.name: 0 for column in (*self._spec.inputs, *tested, CQSEQ)})
        return self._names

    def _all_waiting(self) -> tuple[pa.Table, Int64s]:
        names = self._waiting[-1][0].column_names
        rows = pa.concat_tables([each.select(names) for each, _ in self._waiting])
        places = np.concatenate([each for _, each in self._waiting]) if len(self._waiting) > 1 else self._waiting[0][1]
        return rows, places


def pane_of(places: Int64s, grid: PaneGrid) -> Int64s:
    return places - (places - grid.phase) % grid.width


def whole_panes(low: int, high: int, grid: PaneGrid) -> tuple[int, int]:
    first, last = pane_of(np.array([low, high - 1]), grid).tolist()
    return first, last + grid.width

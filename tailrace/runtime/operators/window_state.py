"""What is kept of a stream for its open windows. Each instance serves all queries whose plans have its spec.

A query sees the rows from its own `first_row` on. For that, every kept row has a cqseq: its own, or for a
partial aggregate, the `first_row` of the newest query that sees it.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection, conform
from tailrace.model.definitions import CQSEQ, Column, arrow_schema
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.plans import PANE, ROWS, BufferSpec, PaneSpec, StateSpec
from tailrace.model.times import FOREVER, Int64s, instants
from tailrace.model.types import BIGINT
from tailrace.runtime.operators.sorted_rows import SortedRows

# Each DuckDB call has a fixed cost, so rows gather until a tick needs them or there are this many.
REDUCE_AT_ROWS = 131_072
_PLACE = Column("#place", BIGINT)
_PANE = Column(PANE, BIGINT)
_FAULTS = pa.schema([("pane", pa.int64()), ("first_row", pa.int64()), ("state", pa.string()), ("message", pa.string())])


@dataclass(frozen=True)
class View:
    """`faults` are the places whose rows could not be reduced. A window that holds one fails with its error."""

    rows: pa.Table
    places: Int64s
    faults: list[tuple[int, SqlError]]


class WindowState(Protocol):
    def add(self, rows: pa.Table, places: Int64s) -> None: ...

    def admit_query(self, first_row: int) -> None:
        """Keep the rows from `first_row` on apart from those before."""

    def view(self, start: int, end: int, first_row: int) -> View:
        """Return what is kept of [start, end), whose rows have all been added."""

    def bytes_from(self, place: int) -> int: ...

    def drop_before(self, place: int) -> None: ...

    def save(self) -> dict[str, pa.Table]: ...

    def restore(self, saved: dict[str, pa.Table]) -> None: ...


def new_state(spec: StateSpec, database: Connection) -> WindowState:
    return Panes(spec, database.another(spec.zone)) if isinstance(spec, PaneSpec) else Buffer(spec)


class Buffer:
    def __init__(self, spec: BufferSpec) -> None:
        self._names = [column.name for column in (*spec.columns, CQSEQ)]
        self._rows = SortedRows(arrow_schema([*spec.columns, CQSEQ, _PLACE]), _PLACE.name)

    def add(self, rows: pa.Table, places: Int64s) -> None:
        self._rows.append(rows.select(self._names).append_column(_PLACE.name, pa.array(places)))

    def bytes_from(self, place: int) -> int:
        return self._rows.bytes_from(place)

    def admit_query(self, first_row: int) -> None:
        """Each row has its own cqseq already."""

    def view(self, start: int, end: int, first_row: int) -> View:
        rows = _from_row(self._rows.between(start, end), first_row)
        return View(rows, instants(rows[_PLACE.name]), [])

    def drop_before(self, place: int) -> None:
        self._rows.drop_before(place)

    def save(self) -> dict[str, pa.Table]:
        return {"rows": self._rows.between()}

    def restore(self, saved: dict[str, pa.Table]) -> None:
        self._rows.append(saved["rows"])


class Panes:
    def __init__(self, spec: PaneSpec, database: Connection) -> None:
        self._spec = spec
        self._database = database
        inputs = spec.inputs
        self._input_names = [*(column.name for column in inputs), CQSEQ.name]
        self._unreduced = SortedRows(arrow_schema([*inputs, CQSEQ, _PANE]), PANE)
        self._reduced_schema = arrow_schema([_PANE, *spec.columns])
        self._partials = SortedRows(arrow_schema([_PANE, CQSEQ, *spec.columns]), PANE)
        self._faults: dict[tuple[int, int], SqlError] = {}
        self._first_row = 0
        self._merged_rows = 0

    def add(self, rows: pa.Table, places: Int64s) -> None:
        width, phase = self._spec.width, self._spec.phase
        panes = (places - phase) // width * width + phase if phase else places // width * width
        self._unreduced.append(rows.select(self._input_names).append_column(PANE, pa.array(panes)))
        if self._unreduced.count >= REDUCE_AT_ROWS:
            # The newest pane waits if it can, so that most panes are reduced in one piece.
            self._reduce_before(self._unreduced.last_key)
        if self._unreduced.count >= REDUCE_AT_ROWS:
            self._reduce_before(FOREVER)
            self._merge_newest_pane()

    def bytes_from(self, place: int) -> int:
        return self._partials.bytes_from(place)

    def admit_query(self, first_row: int) -> None:
        self._reduce_before(FOREVER)
        self._first_row = max(self._first_row, first_row)

    def view(self, start: int, end: int, first_row: int) -> View:
        self._reduce_before(end)
        rows = _from_row(self._partials.between(start, end), first_row)
        faults = [
            (pane, error) for (pane, row), error in self._faults.items() if start <= pane < end and row >= first_row
        ]
        return View(rows, instants(rows[PANE]), faults)

    def drop_before(self, place: int) -> None:
        self._unreduced.drop_before(place)
        self._partials.drop_before(place)
        self._faults = {key: error for key, error in self._faults.items() if key[0] >= place}

    def save(self) -> dict[str, pa.Table]:
        self._reduce_before(FOREVER)
        faults = [
            dict(zip(_FAULTS.names, (*key, e.state.value, e.message), strict=True)) for key, e in self._faults.items()
        ]
        return {"partials": self._partials.between(), "faults": pa.Table.from_pylist(faults, _FAULTS)}

    def restore(self, saved: dict[str, pa.Table]) -> None:
        self._partials.append(partials := saved["partials"])
        self._first_row = int(instants(partials[CQSEQ.name]).max(initial=self._first_row))
        for fault in saved["faults"].to_pylist():
            self._faults[fault["pane"], fault["first_row"]] = SqlError(SqlState(fault["state"]), fault["message"])

    def _reduce_before(self, place: int) -> None:
        if self._unreduced.count and self._unreduced.first_key < place:
            self._reduce(self._unreduced.take_before(place))

    def _reduce(self, rows: pa.Table) -> None:
        try:
            reduced = conform(self._database.query(self._spec.reduce_sql, {ROWS: rows}), self._reduced_schema)
        except SqlError as error:
            panes = instants(rows[PANE])
            if panes[0] == panes[-1]:
                self._faults.setdefault((int(panes[0]), self._first_row), error)
                return
            cut = int(np.searchsorted(panes, (panes[0] + panes[-1]) // 2, side="right"))
            self._reduce(rows.slice(0, cut))
            self._reduce(rows.slice(cut))
        else:
            self._partials.append(reduced.add_column(1, CQSEQ.name, pa.array(np.full(len(reduced), self._first_row))))

    def _merge_newest_pane(self) -> None:
        """A long pane is reduced in many pieces. Merging each time they have doubled keeps its size near its keys'."""
        if not self._partials.count:
            return
        pieces = self._partials.take_from(self._partials.last_key)
        self._merged_rows = min(self._merged_rows, pieces.num_rows)
        try:
            if pieces.num_rows > 2 * self._merged_rows:
                pieces = conform(self._database.query(self._spec.merge_sql, {ROWS: pieces}), pieces.schema)
                self._merged_rows = pieces.num_rows
        except SqlError:
            # A sum overflowed. The ticks that read this pane will meet that too, and report it.
            pass
        self._partials.append(pieces)


def _from_row(rows: pa.Table, first_row: int) -> pa.Table:
    if not rows.num_rows or rows[CQSEQ.name][0].as_py() >= first_row:
        return rows
    return rows.slice(int(np.searchsorted(instants(rows[CQSEQ.name]), first_row)))

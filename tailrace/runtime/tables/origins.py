"""Keeping the change events of different tables apart.

Their keys would clash, and one's truncate would remove the other's rows. So a table takes only the events of the first
table that it has had any from, whichever feed brings them, unless the option SOURCE_TABLE says which to take.
"""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.text.decoded import mask
from tailrace.formats.values.render import render_columns, render_lines
from tailrace.ipc.messages import Rows
from tailrace.model.definitions import Table
from tailrace.model.errors import SqlState
from tailrace.model.feeds import CSV, MAX_RAW_CHARACTERS, MAX_REFUSALS, SOURCE_TABLE_FIELD, Refusal
from tailrace.runtime.nodes.intake import line_of
from tailrace.runtime.tables.ledger import Ledger

_NOTE = "source table"


class Origin:
    """The table that a table's events are from."""

    def __init__(self, table: Table, ledger: Ledger) -> None:
        self._table = table
        self._ledger = ledger
        self._name: str | None = None

    def without_others(self, batch: Rows) -> Rows:
        """Return the batch with the events of other tables among its refusals."""
        if SOURCE_TABLE_FIELD not in batch.rows.column_names:
            return batch
        names = batch.rows[SOURCE_TABLE_FIELD].combine_chunks()
        if names.null_count == len(names):
            return batch
        self._name = self._name or self._ledger.note(_NOTE)
        if self._name is None:
            self._name = names.drop_null()[0].as_py()
            self._ledger.keep_note(_NOTE, self._name)
        if not (is_other := mask(pc.not_equal(names, self._name))).any():
            return batch
        kept, lines = np.flatnonzero(~is_other), batch.lines
        return replace(
            batch,
            rows=batch.rows.filter(pa.array(~is_other)),
            lines=None if lines is None else lines + kept if isinstance(lines, int) else lines[kept],
            malformed=batch.malformed + int(is_other.sum()),
            refusals=batch.refusals + self._refusals(batch, np.flatnonzero(is_other)[:MAX_REFUSALS].tolist()),
        )

    def _refusals(self, batch: Rows, places: list[int]) -> list[Refusal]:
        rows = batch.rows.take(places)
        columns = [column for column in self._table.columns if column.name in rows.column_names]
        raws = render_lines(render_columns(rows.select([column.name for column in columns]), columns), CSV).to_pylist()
        return [
            Refusal(
                line_of(place, batch.lines),
                "malformed",
                SqlState.INVALID_TEXT,
                self._why(name),
                raw[:MAX_RAW_CHARACTERS],
            )
            for place, name, raw in zip(places, rows[SOURCE_TABLE_FIELD].to_pylist(), raws, strict=True)
        ]

    def _why(self, other: str) -> str:
        return (
            f'the event is of table {other[:200]}, but "{self._table.name}" has had those of {str(self._name)[:200]}; '
            "give the option SOURCE_TABLE with the name of the one to take, or with * for several"
        )

"""A feed's rows as its table would hold them, and which of them break NOT NULL or CHECK."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.catalog.stored import default_sql
from tailrace.duck.connection import Connection
from tailrace.duck.quoting import identifier, typed_rows
from tailrace.engine.ticks.projection import project
from tailrace.formats.text.decoded import mask
from tailrace.formats.text.ops import are_deletes
from tailrace.formats.values.parse import explain_bad_value
from tailrace.kernels.unique_rows import ADD, DELETE, REPLACE
from tailrace.model.definitions import Table
from tailrace.model.errors import SqlState
from tailrace.model.times import Int64s
from tailrace.plan.plans import INDEX, ROWS
from tailrace.runtime.nodes.intake import with_defaults


class Faults:
    """Why rows are refused. A row's first fault is the one that counts."""

    def __init__(self, count: int) -> None:
        self._cause_of_row = np.full(count, -1)
        self._causes: list[tuple[SqlState, str]] = []

    @property
    def sound(self) -> Int64s:
        return np.flatnonzero(self._cause_of_row < 0)

    @property
    def refused(self) -> Int64s:
        return np.flatnonzero(self._cause_of_row >= 0)

    def refuse(self, rows: Int64s, state: SqlState, detail: str) -> None:
        self._cause_of_row[rows[self._cause_of_row[rows] < 0]] = len(self._causes)
        self._causes.append((state, detail))

    def cause(self, row: int) -> tuple[SqlState, str]:
        return self._causes[int(self._cause_of_row[row])]


def complete(
    sent: pa.Table, table: Table, replaces: bool, transaction: Connection, private: Connection
) -> tuple[pa.Table, Int64s]:
    """Return rows with all of the table's columns, and each one's action. A further column of `sent` has the ops."""
    names, actions = [column.name for column in table.columns], np.full(len(sent), REPLACE if replaces else ADD)
    for field in set(sent.column_names) - set(names):
        actions[are_deletes(sent[field])] = DELETE
    for column in table.columns:
        if column.name not in sent.column_names and column.default is None:
            sent = sent.append_column(column.name, pa.nulls(len(sent), column.type.arrow))
    rows = with_defaults(sent, table.columns, private)
    for index, column in enumerate(table.columns):
        if not column.serial:
            continue
        values = rows[index].combine_chunks()
        if count := np.count_nonzero(lacks := mask(values.is_null()) & (actions != DELETE)):
            sql = f"SELECT CAST({default_sql(table, column)} AS {column.type.duck}) FROM range({count})"
            numbers = pa.array(np.sort(transaction.query(sql).column(0).to_numpy()))
            rows = rows.set_column(index, column.name, pc.replace_with_mask(values, pa.array(lacks), numbers))
            # The sender did not name this key, so a row that has it is not the one that it means.
            actions[lacks & (column.name in table.key)] = ADD
    return rows, actions


def judge(rows: pa.Table, actions: Int64s, table: Table, private: Connection) -> Faults:
    faults = Faults(len(rows))
    for column, values in zip(table.columns, rows.columns, strict=True):
        if column.not_null and values.null_count:
            is_needed = (actions != DELETE) | (column.name in table.key)
            faults.refuse(np.flatnonzero(np.array(values.is_null()) & is_needed), *explain_bad_value(None, column))
    if checks := [each for each in table.constraints if each.kind == "CHECK"]:
        written = faults.sound[actions[faults.sound] != DELETE]
        cases = " ".join(f"WHEN NOT {each.sql.removeprefix('CHECK ')} THEN {n}" for n, each in enumerate(checks))
        sql = f"SELECT {identifier(INDEX)}, CASE {cases} ELSE -1 END FROM ({typed_rows(table.columns, ROWS, INDEX)})"
        checked = project(private, sql, taken(rows, written))
        broken = checked.rows.column(0).to_numpy()
        for number, check in enumerate(checks):
            detail = f"the row violates {check.written}"
            faults.refuse(written[checked.kept[broken == number]], SqlState.CHECK_VIOLATION, detail)
        for place, error in enumerate(checked.errors):
            faults.refuse(written[checked.failed[place : place + 1]], error.state, error.message)
    return faults


def taken(rows: pa.Table, rising: Int64s) -> pa.Table:
    return rows if len(rising) == len(rows) else rows.take(pa.array(rising, pa.int64()))

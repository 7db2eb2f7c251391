"""A feed's rows as its table would hold them, and which of them break NOT NULL or CHECK."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.catalog.stored import default_sql
from tailrace.duck.connection import Connection
from tailrace.duck.quoting import identifier, typed_rows
from tailrace.engine.ticks.projection import project
from tailrace.formats.text import ops
from tailrace.formats.text.decoded import mask
from tailrace.formats.values.parse import explain_bad_value
from tailrace.kernels.unique_rows import ADD, DELETE, REPLACE
from tailrace.model.definitions import Table
from tailrace.model.errors import SqlState
from tailrace.model.feeds import CHANGE_FIELD, SOURCE_TABLE_FIELD, unchanged_field
from tailrace.model.times import Int64s
from tailrace.plan.plans import INDEX, ROWS
from tailrace.runtime.nodes.intake import with_defaults
from tailrace.state.arrays import Mask

_SOUND, _SUPERSEDED = -1, -2


class Faults:
    """Why rows are refused. A row's first fault is the one that counts."""

    def __init__(self, count: int) -> None:
        self._cause_of_row = np.full(count, _SOUND)
        self._causes: list[tuple[SqlState, str]] = []

    @property
    def sound(self) -> Int64s:
        return np.flatnonzero(self._cause_of_row == _SOUND)

    @property
    def refused(self) -> Int64s:
        return np.flatnonzero(self._cause_of_row >= 0)

    def refuse(self, rows: Int64s, state: SqlState, detail: str) -> None:
        self._cause_of_row[rows[self._cause_of_row[rows] == _SOUND]] = len(self._causes)
        self._causes.append((state, detail))

    def supersede(self, count: int) -> None:
        """The first rows are neither refused nor written."""
        self._cause_of_row[:count] = _SUPERSEDED

    def cause(self, row: int) -> tuple[SqlState, str]:
        return self._causes[int(self._cause_of_row[row])]


@dataclass(frozen=True)
class Sent:
    """Rows with all of their table's columns, and what each does to it.

    `unchanged` says, for the columns that can have any, which values are left out. `changes` are the values of the
    CHANGE_FIELD. The first `truncated` rows end with one that empties the table.
    """

    rows: pa.Table
    actions: Int64s
    are_rekeys: Mask
    unchanged: dict[str, Mask]
    changes: pa.StringArray
    truncated: int


def complete(
    batches: Sequence[tuple[pa.Table, bool]], table: Table, transaction: Connection, private: Connection
) -> Sent:
    """Each batch comes with whether its rows may replace others."""
    parts = [
        _with_all_columns(pa.concat_tables(rows for rows, _ in run), table, replaces, transaction, private)
        for (_, replaces), run in groupby(batches, lambda each: (each[0].schema, each[1]))
    ]
    rows, actions, all_ops = zip(*parts, strict=True)
    own_ops = pa.concat_arrays(all_ops)
    truncates = np.flatnonzero(ops.are_exactly(own_ops, ops.TRUNCATE))
    unchanged = {}
    for column in table.columns:
        if any(unchanged_field(column.name) in each.column_names for each, _ in batches):
            unchanged[column.name] = np.concatenate([_flags(each, unchanged_field(column.name)) for each, _ in batches])
    all_actions, truncated = np.concatenate(actions), int(truncates[-1]) + 1 if len(truncates) else 0
    # No later row can keep a value of these.
    all_actions[:truncated] = DELETE
    changes = [
        each[CHANGE_FIELD].combine_chunks() if CHANGE_FIELD in each.column_names else pa.nulls(len(each), pa.string())
        for each, _ in batches
    ]
    return Sent(
        pa.concat_tables(rows).combine_chunks(),
        all_actions,
        ops.are_exactly(own_ops, ops.REKEY),
        {name: flags & (all_actions != DELETE) for name, flags in unchanged.items()},
        pa.concat_arrays(changes),
        truncated,
    )


def _flags(rows: pa.Table, field: str) -> Mask:
    return mask(rows[field].combine_chunks()) if field in rows.column_names else np.zeros(len(rows), bool)


def _with_all_columns(
    sent: pa.Table, table: Table, replaces: bool, transaction: Connection, private: Connection
) -> tuple[pa.Table, Int64s, pa.Array]:
    """Also return each row's action and op. A field that belongs to no column has the ops."""
    actions, own_ops = np.full(len(sent), REPLACE if replaces else ADD), pa.nulls(len(sent), pa.string())
    of_columns = {name for column in table.columns for name in (column.name, unchanged_field(column.name))}
    for field in set(sent.column_names) - of_columns - {SOURCE_TABLE_FIELD, CHANGE_FIELD}:
        own_ops = sent[field].combine_chunks().cast(pa.string())
        actions[ops.are_deletes(own_ops)] = DELETE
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
    return rows, actions, own_ops


def judge(rows: pa.Table, actions: Int64s, faults: Faults, table: Table, private: Connection) -> None:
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


def taken(rows: pa.Table, rising: Int64s) -> pa.Table:
    return rows if len(rising) == len(rows) else rows.take(pa.array(rising, pa.int64()))

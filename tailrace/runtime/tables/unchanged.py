"""Filling in the values that a change leaves out because they are unchanged, as PostgreSQL does with large ones.

stored   1, "long text"
rows     1, unchanged      from the stored row
         rekey 1
         2, unchanged      from the row that had the key 1 until then
"""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection, conform
from tailrace.duck.quoting import identifier, identifiers, typed_rows
from tailrace.duck.unique_keys import key_parts
from tailrace.kernels.unique_rows import DELETE
from tailrace.model.definitions import Table, arrow_schema
from tailrace.model.errors import SqlState
from tailrace.model.times import Int64s
from tailrace.plan.plans import INDEX, ROWS
from tailrace.runtime.tables.judging import Faults, Sent
from tailrace.runtime.tables.keys import keys_of, same_key
from tailrace.state.arrays import Mask

_NOWHERE = -1


def with_unchanged(sent: Sent, faults: Faults, table: Table, transaction: Connection) -> pa.Table:
    """Return the rows with those values, and refuse the rows that have none to keep."""
    rows, count = sent.rows, len(sent.rows)
    if not sent.unchanged:
        return rows
    stored, before = _predecessors(sent, table, transaction)
    for name, is_unchanged in sent.unchanged.items():
        origins = _origins(np.append(is_unchanged, np.zeros(len(stored), bool)), before)[:count]
        detail = f'the value of column "{name}" is left out as unchanged, but the table has no row to take it from'
        faults.refuse(np.flatnonzero(origins == _NOWHERE), SqlState.NOT_NULL_VIOLATION, detail)
        known = pa.chunked_array([*rows[name].chunks, *stored[name].chunks], rows[name].type)
        values = known.take(pa.array(origins, mask=origins == _NOWHERE))
        rows = rows.set_column(rows.column_names.index(name), name, values)
    return rows


def _predecessors(sent: Sent, table: Table, transaction: Connection) -> tuple[pa.Table, Int64s]:
    """Return the stored values that may be needed, and for each row, the one that it replaces.

    The stored rows are numbered after those that were sent.
    """
    count = len(sent.rows)
    stored, codes = _stored_and_codes(sent.rows, sent.unchanged, table, transaction)
    in_time = np.concatenate((np.arange(count, len(codes)), np.arange(count)))
    by_key = in_time[np.argsort(codes[in_time], kind="stable")]
    is_gone = np.append(sent.actions == DELETE, np.zeros(len(stored), bool))
    follows = (codes[by_key[1:]] == codes[by_key[:-1]]) & ~is_gone[by_key[:-1]]
    before = np.full(len(codes), _NOWHERE)
    before[by_key[1:][follows]] = by_key[:-1][follows]
    rekeys = np.flatnonzero(sent.are_rekeys[:-1])
    before[rekeys + 1] = before[rekeys]
    return stored, before


def _stored_and_codes(
    rows: pa.Table, unchanged: Mapping[str, Mask], table: Table, transaction: Connection
) -> tuple[pa.Table, Int64s]:
    """The codes number the keys: those of `rows`, and then those of the stored rows."""
    wanted = [column for column in table.columns if column.name in unchanged]
    if not table.key:
        return arrow_schema(wanted).empty_table(), np.arange(len(rows))
    key, index = keys_of(table)[0], identifier(INDEX)
    given = typed_rows([column for column in table.columns if column.name in key.columns], ROWS, INDEX)
    names = identifiers(column.name for column in table.columns if column.name in (*key.columns, *unchanged))
    stored = (
        f"SELECT {names} FROM {identifier(table.stored_name)} AS stored "
        f"SEMI JOIN ({given}) AS given ON {same_key(table, key)}"
    )
    sql = (
        f"SELECT dense_rank() OVER (ORDER BY {', '.join(key_parts(table, key))}), "
        f"{identifiers(column.name for column in wanted)} "
        f"FROM ({given} UNION ALL BY NAME {stored}) ORDER BY {index} NULLS LAST"
    )
    found = transaction.query(
        sql, {ROWS: rows.select(key.columns).append_column(INDEX, pa.array(np.arange(len(rows))))}
    )
    values = found.select(range(1, found.num_columns)).slice(len(rows))
    return conform(values, arrow_schema(wanted)), found.column(0).to_numpy()


def _origins(is_unchanged: Mask, before: Int64s) -> Int64s:
    """Return for each row the nearest of itself and its predecessors that has a value. Each pass doubles the reach.

    >>> _origins(np.array([False, True, True, True]), np.array([-1, 0, 1, -1])).tolist()
    [0, 0, 0, -1]
    """
    # The last entry is that of the row -1.
    origins = np.append(np.where(is_unchanged, before, np.arange(len(before))), _NOWHERE)
    while not np.array_equal(further := origins[origins], origins):
        origins = further
    return origins[:-1]

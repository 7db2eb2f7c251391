"""Filling in the values that a change leaves out because they are unchanged, as PostgreSQL does with large ones.

stored   1, "long text"
rows     1, unchanged      from the stored row
         rekey 1
         2, unchanged      from the row that had the key 1 until then
         delete 2       change 77
         3, unchanged   change 77: likewise, as Debezium sends it

Such a delete and its insert may come in different transactions, so the ledger keeps the values of a row whose delete
ends one.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck.connection import Connection, conform
from tailrace.duck.quoting import identifier, identifiers, typed_rows
from tailrace.duck.unique_keys import key_parts
from tailrace.formats.text.decoded import mask
from tailrace.formats.values.parse import parse_values
from tailrace.formats.values.render import render
from tailrace.kernels.unique_rows import DELETE
from tailrace.model.definitions import Column, Table, arrow_schema
from tailrace.model.errors import SqlState
from tailrace.model.times import Int64s
from tailrace.plan.plans import INDEX, ROWS
from tailrace.runtime.tables.judging import Faults, Sent
from tailrace.runtime.tables.keys import keys_of, same_key
from tailrace.runtime.tables.ledger import Ledger
from tailrace.state.arrays import Mask

_NOWHERE = -1
_NOTE = "last delete"


def with_unchanged(sent: Sent, faults: Faults, table: Table, transaction: Connection) -> pa.Table:
    """Return the rows with those values, and refuse the rows that have none to keep."""
    rows, count, last_delete = sent.rows, len(sent.rows), _last_delete(sent)
    needed = {name for name, flags in sent.unchanged.items() if flags.any() or last_delete is not None}
    if not (columns := [column for column in table.columns if column.name in needed]):
        return rows
    ledger, deleted = Ledger(table.oid, transaction), {}
    stored, before = _predecessors(sent, columns, table, transaction)
    if len(inserts := _pair_with_deletes(sent, before)):
        stored, before = _with_noted_row(ledger.note(_NOTE), sent, inserts, columns, stored, before)
    for column in columns:
        name = column.name
        origins = _origins(np.append(sent.unchanged[name], np.zeros(len(stored), bool)), before)
        detail = f'the value of column "{name}" is left out as unchanged, but the table has no row to take it from'
        faults.refuse(np.flatnonzero(origins[:count] == _NOWHERE), SqlState.NOT_NULL_VIOLATION, detail)
        known = pa.chunked_array([*rows[name].chunks, *stored[name].chunks], rows[name].type)
        filled = known.take(pa.array(origins, mask=origins == _NOWHERE))
        rows = rows.set_column(rows.column_names.index(name), name, filled[:count])
        if last_delete is not None and _NOWHERE not in (old := before[last_delete], origins[old]):
            deleted[name] = render(filled[old : old + 1].combine_chunks(), column.type)[0].as_py()
    if last_delete is not None and deleted:
        ledger.keep_note(_NOTE, {"change": sent.changes[last_delete].as_py(), "row": deleted})
    return rows


def _last_delete(sent: Sent) -> int | None:
    """Find the delete, if any, that may be half of a change of key whose insert is yet to come."""
    writes, changes = np.flatnonzero(sent.actions != DELETE), np.flatnonzero(mask(sent.changes.is_valid()))
    return int(changes[-1]) if len(changes) and changes[-1] > writes.max(initial=-1) else None


def _pair_with_deletes(sent: Sent, before: Int64s) -> Int64s:
    """Give each insert the predecessor of the earlier delete of the same change. Return the inserts that have none."""
    places = np.flatnonzero(mask(sent.changes.is_valid()))
    codes = sent.changes.drop_null().dictionary_encode().indices.to_numpy()
    order = np.argsort(codes, kind="stable")
    places, codes = places[order], codes[order]
    is_delete = sent.actions[places] == DELETE
    is_pair = (codes[:-1] == codes[1:]) & is_delete[:-1] & ~is_delete[1:] & (before[places[:-1]] != _NOWHERE)
    before[places[1:][is_pair]] = before[places[:-1][is_pair]]
    return np.setdiff1d(places[~is_delete], places[1:][is_pair])


def _with_noted_row(
    note: dict[str, Any] | None, sent: Sent, inserts: Int64s, columns: list[Column], stored: pa.Table, before: Int64s
) -> tuple[pa.Table, Int64s]:
    """Add the row that an earlier transaction deleted last, as the predecessor of the insert of the same change."""
    if note is None or any(column.name not in note["row"] for column in columns):
        return stored, before
    is_same_change = mask(pc.equal(sent.changes.take(inserts), note["change"]))
    before[inserts[is_same_change]] = len(before)
    values = [parse_values(pa.array([note["row"][each.name]], pa.string()), each.type) for each in columns]
    return pa.concat_tables([stored, pa.table(values, stored.schema)]), np.append(before, _NOWHERE)


def _predecessors(sent: Sent, wanted: list[Column], table: Table, transaction: Connection) -> tuple[pa.Table, Int64s]:
    """Return the stored values that may be needed, and for each row, the one that it replaces.

    The stored rows are numbered after those that were sent.
    """
    count = len(sent.rows)
    stored, codes = _stored_and_codes(sent.rows, wanted, table, transaction)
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
    rows: pa.Table, wanted: list[Column], table: Table, transaction: Connection
) -> tuple[pa.Table, Int64s]:
    """The codes number the keys: those of `rows`, and then those of the stored rows."""
    if not table.key:
        return arrow_schema(wanted).empty_table(), np.arange(len(rows))
    key, index = keys_of(table)[0], identifier(INDEX)
    given = typed_rows([column for column in table.columns if column.name in key.columns], ROWS, INDEX)
    names = identifiers(column.name for column in table.columns if column.name in key.columns or column in wanted)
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

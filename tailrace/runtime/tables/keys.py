"""What a run of rows does to a table with keys, had they been applied one by one.

stored   ann: a@x
rows     bob: a@x     refused, since ann has that address
         ann: b@x
         bob: a@x     now it is free
"""

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection
from tailrace.duck.quoting import identifier, identifiers, typed_rows
from tailrace.duck.unique_keys import key_parts
from tailrace.kernels.unique_rows import ADD, REPLACE, apply_in_order
from tailrace.model.definitions import Constraint, Table
from tailrace.model.errors import SqlState
from tailrace.model.times import Int64s
from tailrace.plan.plans import INDEX, ROWS
from tailrace.runtime.tables.judging import Faults, taken


def keys_of(table: Table) -> list[Constraint]:
    """The primary key is first."""
    return sorted((each for each in table.constraints if each.kind != "CHECK"), key=lambda each: each.kind == "UNIQUE")


def same_key(table: Table, key: Constraint) -> str:
    """Return the condition that the rows `stored` and `given` have equal values."""
    pairs = zip(key_parts(table, key, "stored"), key_parts(table, key, "given"), strict=True)
    return " AND ".join(f"{stored} = {given}" for stored, given in pairs)


def standing(rows: pa.Table, actions: Int64s, faults: Faults, table: Table, transaction: Connection) -> Int64s:
    """Refuse the rows whose keys are taken. Return, in order, the others that no later one supersedes."""
    keys, sound = keys_of(table), faults.sound
    if not (keys and len(sound)):
        return sound
    codes = _codes(taken(rows, sound), table, transaction, adds=bool((actions[sound] == ADD).any()))
    count = len(codes[0])
    stored = count - len(sound)
    # With no primary key, no row replaces another.
    lines = np.concatenate(codes if table.key else [np.arange(count), *codes])
    latest, clashes = np.full(count, -1), np.full(count, -1)
    all_actions = np.concatenate((np.full(stored, REPLACE), actions[sound]))
    apply_in_order(all_actions, lines, np.full(len(lines), -1), latest, clashes)
    for number, key in enumerate(keys, 0 if table.key else 1):
        detail = f"duplicate key value violates {key.written}"
        why = "; only a row that names its key, from an administrator, replaces another" * (number == 0)
        faults.refuse(sound[clashes[stored:] == number], SqlState.UNIQUE_VIOLATION, detail + why)
    kept: Int64s = sound[np.sort(latest[latest >= stored]) - stored]
    return kept


def _codes(rows: pa.Table, table: Table, transaction: Connection, adds: bool) -> list[Int64s]:
    """Number each key's values: first those of the stored rows that could be in the way, and then those of `rows`."""
    keys, index = keys_of(table), identifier(INDEX)
    columns = [column for column in table.columns if any(column.name in key.columns for key in keys)]
    names, given = [column.name for column in columns], typed_rows(columns, ROWS, INDEX)
    rivals = " UNION ".join(
        f"SELECT DISTINCT {identifiers(names)}, -1 FROM {identifier(table.stored_name)} AS stored "
        f"SEMI JOIN ({given}) AS given ON {same_key(table, key)}"
        for key in keys
        if adds or key.kind == "UNIQUE"
    )

    def code(key: Constraint) -> str:
        parts = key_parts(table, key)
        has_value = " AND ".join(f"{part} IS NOT NULL" for part in parts)
        return f"CASE WHEN {has_value} THEN dense_rank() OVER (ORDER BY {', '.join(parts)}) - 1 ELSE -1 END"

    sql = f"SELECT {index}, {', '.join(map(code, keys))} FROM ({given}{f' UNION ALL ({rivals})' * bool(rivals)})"
    found = transaction.query(sql, {ROWS: rows.select(names).append_column(INDEX, pa.array(np.arange(len(rows))))})
    order = np.argsort(found.column(0).to_numpy())
    return [each.to_numpy()[order] for each in found.columns[1:]]

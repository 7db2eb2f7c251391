"""What change events do to a table.

    r, c    write the row `after`
    u       does too, and first deletes the key of `before` if that is another
    d       deletes the key of `before`
    t       empties the table
    m       is a message, and does nothing

A stream, or a table with no key, takes only r and c.

Most connectors send a change of key as a `d` and a `c` with the same `source`. That goes along in the CHANGE_FIELD, so
that the `c` can take the values which it leaves out from the deleted row.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.debezium.sources import Sources
from tailrace.formats.debezium.values import Cells
from tailrace.formats.json.values import with_default
from tailrace.formats.text import ops
from tailrace.formats.text.decoded import Decoded, Mask, Verdicts, mask
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlState
from tailrace.model.feeds import CHANGE_FIELD, SOURCE_TABLE_FIELD, OpField, unchanged_field
from tailrace.model.times import Int64s

_OPS = ("r", "c", "u", "d", "t", "m")
_NO_OP = 'this is no change event, since it has no "op"; rows that were unwrapped from their events need no ENVELOPE'
_ONLY_INSERTS = "an update, a delete or a truncate needs a table with a primary key; this target takes only inserts"
_FULL_IDENTITY = "; REPLICA IDENTITY FULL on the source's table makes it send all of a row"


class Image(NamedTuple):
    """The `before` or the `after` of each event."""

    is_present: Mask
    cells: Callable[[Column], Cells]


def fields_for(columns: Sequence[Column], key: tuple[str, ...]) -> tuple[Column, ...]:
    """Return the fields of the rows that events become, to fill these columns of a table that has this key."""
    source_table = Column(SOURCE_TABLE_FIELD, types.TEXT)
    if not key:
        return (*columns, source_table)
    op, nullable = OpField("#op", types.TEXT, key=key), (replace(each, not_null=False) for each in columns)
    flags = (Column(unchanged_field(each.name), types.BOOLEAN) for each in columns if _may_be_left_out(each, key))
    return (op, *nullable, *flags, source_table, Column(CHANGE_FIELD, types.TEXT))


def columns_among(fields: Sequence[Column]) -> list[Column]:
    further = {SOURCE_TABLE_FIELD, CHANGE_FIELD, *(unchanged_field(each.name) for each in fields)}
    return [each for each in fields if each.name not in further and not isinstance(each, OpField)]


def key_among(fields: Sequence[Column]) -> tuple[str, ...]:
    return next((each.key for each in fields if isinstance(each, OpField)), ())


def _may_be_left_out(column: Column, key: tuple[str, ...]) -> bool:
    """PostgreSQL does not log a long value that stays as it is."""
    kind = column.type
    return column.name not in key and (kind.array or kind.is_text or kind.duck == "JSON" or kind == types.BYTEA)


def changes(
    verdicts: Verdicts, op: pa.StringArray, sources: Sources, before: Image, after: Image, fields: Sequence[Column]
) -> Decoded:
    """`op` has an entry for each record of the `verdicts`, also for those that they have refused or skipped."""
    key, columns = key_among(fields), columns_among(fields)
    which = pc.index_in(op, pa.array(_OPS)).fill_null(-1).to_numpy()
    is_read, is_create, is_update, is_delete, is_truncate, is_message = (which == each for each in range(len(_OPS)))
    is_write = is_read | is_create | is_update
    verdicts.skip(is_message | sources.are_unwanted)
    verdicts.refuse(mask(op.is_null()), SqlState.INVALID_TEXT, _NO_OP)
    verdicts.refuse(which < 0, SqlState.INVALID_TEXT, f"the event's op is none of {', '.join(_OPS)}")
    if not key:
        verdicts.refuse(is_update | is_delete | is_truncate, SqlState.FEATURE_NOT_SUPPORTED, _ONLY_INSERTS)
    verdicts.refuse(is_write & ~after.is_present, SqlState.INVALID_TEXT, 'the event has no row in "after"')
    verdicts.refuse(is_delete & ~before.is_present, SqlState.INVALID_TEXT, 'the delete has no row in "before"')

    cells = {column.name: after.cells(column).only(is_write) for column in columns}
    old_keys: dict[str, pa.Array] = {}
    is_rekey, has_old_key = np.zeros(len(op), bool), is_update.copy()
    for column in (each for each in columns if each.name in key):
        old = before.cells(column).only(is_update | is_delete)
        new = cells[column.name] = old.where(is_delete | cells[column.name].is_unavailable, cells[column.name])
        lacks = f'the event has no value for column "{column.name}" of the key'
        _refuse_doubts(verdicts, old)
        verdicts.refuse(is_write & mask(new.text.is_null()), SqlState.NOT_NULL_VIOLATION, lacks)
        verdicts.refuse(is_delete & mask(new.text.is_null()), SqlState.NOT_NULL_VIOLATION, lacks + _FULL_IDENTITY)
        is_invalid = is_update & mask(old.text.is_valid()) & mask(old.values.is_null()) & mask(new.values.is_valid())
        verdicts.refuse(is_invalid, SqlState.INVALID_TEXT, f'the old key is not valid (column "{column.name}")')
        old_keys[column.name] = old.values
        has_old_key &= mask(old.values.is_valid())
        is_rekey |= mask(pc.not_equal(old.text, new.text))

    arrays = {SOURCE_TABLE_FIELD: sources.tables}
    if key:
        leaves_out = np.any([each.is_unavailable for each in cells.values()], axis=0)
        arrays[CHANGE_FIELD] = pc.if_else(is_delete | (is_create & leaves_out), sources.texts, None)
        arrays[fields[0].name] = _ops(is_delete, is_truncate)
    for column in columns:
        own = cells[column.name]
        _refuse_doubts(verdicts, own)
        if key and _may_be_left_out(column, key):
            arrays[unchanged_field(column.name)] = pa.array(own.is_unavailable)
        elif own.is_unavailable.any():
            detail = f'the event leaves out the value of column "{column.name}"{_FULL_IDENTITY}'
            verdicts.refuse(own.is_unavailable, SqlState.INVALID_TEXT, detail)
        has_default = column.default and (is_missing := own.is_missing & is_write).any()
        arrays[column.name] = with_default(own.values, pa.array(is_missing), column) if has_default else own.values
    texts = [cells[each.name].text if each.name in cells else arrays[each.name] for each in fields]
    # The op is a plain column here, since a sender could not write all of its values.
    plain = [Column(each.name, each.type) if isinstance(each, OpField) else each for each in fields]
    sound = verdicts.sound
    rows = verdicts.decoded(plain, _taken(texts, sound), _taken([arrays[each.name] for each in fields], sound))
    return _with_old_keys(rows, verdicts.sound, is_rekey & has_old_key, {fields[0].name: ops.REKEY}, old_keys)


def _ops(is_delete: Mask, is_truncate: Mask) -> pa.StringArray:
    return pa.array([ops.WRITE, ops.DELETE, ops.TRUNCATE]).take(is_delete + 2 * is_truncate)


def _refuse_doubts(verdicts: Verdicts, cells: Cells) -> None:
    for which, detail in cells.doubts:
        verdicts.refuse(which, SqlState.INVALID_TEXT, detail)


def _taken(arrays: list[pa.Array], rising: Int64s) -> list[pa.Array]:
    return [each if len(each) == len(rising) else each.take(rising) for each in arrays]


def _with_old_keys(
    batch: Decoded, events: Int64s, is_rekey: Mask, op: dict[str, str], old_keys: dict[str, pa.Array]
) -> Decoded:
    """Put a record that deletes the old key before each row whose key has changed. `events` are the rows' own."""
    if not (is_rekey := is_rekey[events]).any():
        return batch
    order = np.repeat(np.arange(len(events)), 1 + is_rekey)
    is_added, rows = pa.array(np.append(order[1:] == order[:-1], False)), batch.rows.take(order)
    for name, values in (op | {name: keys.take(events[order]) for name, keys in old_keys.items()}).items():
        rows = rows.set_column(rows.column_names.index(name), name, pc.if_else(is_added, values, rows[name]))
    return replace(batch, rows=rows, lines=batch.row_lines[order])

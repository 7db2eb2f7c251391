"""What messages hold, as one table, so that it can be cut and reordered in bulk.

An entry is a row, a refused row or a control line. The table has the job's columns, and those named here.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.text.decoded import Decoded, mask
from tailrace.formats.text.decoder import Event
from tailrace.formats.text.records import Control
from tailrace.model.definitions import Column, arrow_schema
from tailrace.model.errors import SqlState
from tailrace.model.feeds import MAX_REFUSALS, Refusal
from tailrace.model.times import Int64s

MESSAGE = "#message"
"""The number of the entry's message."""
LINE = "#line"
"""The entry's line within its message, from 1."""
CONTROL = "#control"
"""The text of a control line."""
_ABSENT = "#absent"
"""For a row, the names of the columns that its message left out, with NULs between. The stream fills those in."""
_REFUSAL = "#refusal"

_REFUSAL_TYPE = pa.struct([("state", pa.string()), ("detail", pa.string()), ("raw", pa.string())])
_OWN_FIELDS = {
    MESSAGE: pa.int64(),
    LINE: pa.int64(),
    CONTROL: pa.string(),
    _ABSENT: pa.string(),
    _REFUSAL: _REFUSAL_TYPE,
}
_UNEXPLAINED = (SqlState.BAD_COPY_FORMAT.value, f"malformed; only {MAX_REFUSALS} rows at a time are explained", "")


def entries_of(
    events: Iterable[Event], columns: tuple[Column, ...], messages: Int64s, starts: Int64s, first_line: int = 1
) -> pa.Table:
    """The events come from one text, in which line `starts[i]` is line `first_line` of message `messages[i]`."""
    parts = [part for event in events for part in _parts_of(event, columns)]
    entries = pa.concat_tables([_no_entries(columns), *parts], promote_options="default")
    lines = entries[LINE].to_numpy()
    owners = np.searchsorted(starts, lines, side="right") - 1
    entries = with_numbers(entries, LINE, lines - starts[owners] + first_line)
    return with_numbers(entries, MESSAGE, messages[owners])


def in_order(parts: Sequence[pa.Table], columns: tuple[Column, ...]) -> pa.Table:
    entries = pa.concat_tables([_no_entries(columns), *parts])
    return entries.take(np.lexsort((entries[LINE].to_numpy(), entries[MESSAGE].to_numpy())))


def with_numbers(entries: pa.Table, name: str, numbers: Int64s) -> pa.Table:
    return entries.set_column(entries.schema.get_field_index(name), name, pa.array(numbers, pa.int64()))


def messages_with_rows(entries: pa.Table) -> Int64s:
    return np.unique(entries[MESSAGE].filter(entries[_ABSENT].is_valid()).to_numpy())


def as_events(entries: pa.Table, columns: tuple[Column, ...]) -> list[Event]:
    """Make as few events as keep the entries' order."""
    events: list[Event] = []
    start = 0
    for index in np.flatnonzero(mask(entries[CONTROL].combine_chunks().is_valid())).tolist():
        events += _as_batches(entries[start:index], columns)
        events.append(Control(entries[CONTROL][index].as_py(), entries[LINE][index].as_py()))
        start = index + 1
    return [*events, *_as_batches(entries[start:], columns)]


@cache
def _no_entries(columns: tuple[Column, ...]) -> pa.Table:
    return pa.schema([*arrow_schema(columns), *_OWN_FIELDS.items()]).empty_table()


def _parts_of(event: Event, columns: tuple[Column, ...]) -> list[pa.Table]:
    if isinstance(event, Control):
        return [pa.table({LINE: [event.line], CONTROL: [event.text]})]
    parts = []
    if count := event.rows.num_rows:
        absent = "\0".join(column.name for column in columns if column.name not in event.rows.column_names)
        rows = event.rows.append_column(LINE, pa.array(event.row_lines))
        parts.append(rows.append_column(_ABSENT, pa.repeat(absent, count)))
    if event.refusals:
        explained = pa.array([(each.state.value, each.detail, each.raw) for each in event.refusals], _REFUSAL_TYPE)
        others = pa.repeat(pa.scalar(_UNEXPLAINED, _REFUSAL_TYPE), max(0, event.malformed - len(explained)))
        # A refusal that is of no row, such as of an array that is not closed, is not among the refused lines.
        lines = event.refused_lines if len(event.refused_lines) else [each.line for each in event.refusals]
        parts.append(pa.table({LINE: lines, _REFUSAL: pa.concat_arrays([explained, others])}))
    return parts


def _as_batches(entries: pa.Table, columns: tuple[Column, ...]) -> list[Decoded]:
    """A batch's rows all have the same columns, so a new batch starts where those change."""
    if not entries.num_rows:
        return []
    absent = entries[_ABSENT].combine_chunks()
    rows, absent = np.flatnonzero(mask(absent.is_valid())), absent.drop_null()
    changes = rows[1:][mask(pc.not_equal(absent[1:], absent[:-1]))].tolist() if len(rows) else []
    return [_as_batch(entries[start:end], columns) for start, end in pairwise([0, *changes, len(entries)])]


def _as_batch(entries: pa.Table, columns: tuple[Column, ...]) -> Decoded:
    refused = entries.select([LINE, _REFUSAL]).filter(entries[_REFUSAL].is_valid())
    rows = entries.filter(entries[_ABSENT].is_valid()) if refused.num_rows else entries
    absent = rows[_ABSENT][0].as_py().split("\0") if rows.num_rows else []
    explained = refused[:MAX_REFUSALS]
    refusals = [
        Refusal(line, "malformed", SqlState(cause["state"]), cause["detail"], cause["raw"])
        for line, cause in zip(explained[LINE].to_pylist(), explained[_REFUSAL].to_pylist(), strict=True)
    ]
    values = rows.select([column.name for column in columns if column.name not in absent])
    return Decoded(values, rows[LINE].to_numpy(), refused.num_rows, refusals, refused[LINE].to_numpy())

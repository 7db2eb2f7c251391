"""Messages with a key and no value, which delete that key's row from a table.

The key is a JSON object that has the key's columns. Or else it is the text of the one column, or CSV of several.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.connectors.messages.entries import entries_of, in_order
from tailrace.formats.debezium.json_events import EventReader
from tailrace.formats.json.rows import JsonReader
from tailrace.formats.text import ops
from tailrace.formats.text.csv_rows import CsvReader
from tailrace.formats.text.decoded import Decoded, matches
from tailrace.formats.text.records import Records
from tailrace.formats.values.render import concatenated
from tailrace.model.connectors import Job
from tailrace.model.definitions import Column, Table
from tailrace.model.feeds import OpField, TextLayout
from tailrace.model.times import Int64s
from tailrace.model.types import TEXT

_OP = "#op"
_ONE_RECORD = rb'^([^"\n]|"[^"]*")+$'


class Tombstones:
    """`columns` are those of the entries that it returns: the job's, with a field for the op if they have none."""

    def __init__(self, job: Job, table: Table) -> None:
        own = next((each for each in job.columns if isinstance(each, OpField)), None)
        self._op = own or OpField(_OP, TEXT)
        self.columns = job.columns if own else (*job.columns, self._op)
        types = {column.name: column.type for column in table.columns}
        self.key = tuple(Column(name, types[name], not_null=True) for name in table.key)
        self._layout = replace(job.layout, format="csv", quote='"', null="")

    def added(self, entries: pa.Table, numbers: Int64s, keys: list[bytes]) -> pa.Table:
        """Return the entries, and in their places those of the messages `numbers`, which have these keys."""
        if self._op.name not in entries.column_names:
            entries = entries.add_column(len(self.columns) - 1, _OP, pa.repeat(ops.WRITE, len(entries)))
        if not keys:
            return entries
        texts, layout = pa.array(keys, pa.binary()), self._layout
        is_itself_json = len(self.key) == 1 and self.key[0].type.duck == "JSON" and not layout.envelope
        is_object = matches(texts, rb'^\s*\{\s*"') & (not is_itself_json)
        objects = pc.replace_substring(texts.filter(pa.array(is_object)), "\n", " ")
        from_json = self._read(objects, numbers[is_object], replace(layout, format="json", quote=None))
        quoted = pc.binary_join_element_wise(b'"', pc.replace_substring(texts, '"', '""'), b'"', b"")
        # A key that is not one whole record is refused, as one field, and takes no other with it.
        records = pc.if_else(pa.array(matches(texts, _ONE_RECORD) & (len(self.key) > 1)), texts, quoted)
        from_text = self._read(records.filter(pa.array(~is_object)), numbers[~is_object], layout)
        return in_order([entries, from_json, from_text], self.columns)

    def _read(self, texts: pa.BinaryArray, numbers: Int64s, layout: TextLayout) -> pa.Table:
        lines = pc.binary_join_element_wise(texts, b"\n", b"")
        counts = pc.count_substring(lines, "\n").to_numpy().astype(np.int64)
        records = Records(bytes(concatenated(lines)), 1, int(counts.sum()))
        deletes = self._deletes(records, layout) if len(lines) else ()
        return entries_of(deletes, self.columns, numbers, np.cumsum(counts) - counts + 1)

    def _deletes(self, keys: Records, layout: TextLayout) -> Iterable[Decoded]:
        if layout.json and layout.envelope:
            return [EventReader(self.columns, layout).read_keys(keys)]
        reader = JsonReader(self.key, layout) if layout.json else CsvReader(self.key, len(self.key), layout, False)
        return map(self.as_deletes, reader.read(keys))

    def as_deletes(self, keys: Decoded) -> Decoded:
        """They get all columns, so that they can be in one batch with the rows around them."""
        rows = keys.rows.append_column(self._op.name, pa.repeat(ops.DELETE, len(keys.rows)))
        for column in self.columns:
            if column.name not in rows.column_names:
                rows = rows.append_column(column.name, pa.nulls(len(rows), column.type.arrow))
        return replace(keys, rows=rows)

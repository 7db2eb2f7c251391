"""Rows that PostgreSQL has written as text, as those of a table here. A bad value costs only its row."""

import codecs
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.pgoutput import Tuples
from tailrace.formats.text import ops
from tailrace.formats.text.csv_rows import CsvReader
from tailrace.formats.text.decoded import Decoded, Verdicts
from tailrace.formats.text.records import MAX_ROW_BYTES, Records
from tailrace.formats.values.parse import parse_values
from tailrace.formats.values.render import concatenated
from tailrace.ipc.messages import Rows
from tailrace.model.definitions import Column, Table, arrow_schema
from tailrace.model.feeds import POSTGRES_TEXT, OpField, unchanged_field
from tailrace.model.times import Int64s
from tailrace.model.types import TEXT

_OP = "#op"


class RowReader:
    """`columns` are those of the table that are read. A delete needs only the `key` of them."""

    def __init__(self, table: Table, columns: tuple[Column, ...], key: tuple[str, ...], is_key_unique: bool) -> None:
        self._is_key_unique = is_key_unique
        self._oid = table.oid
        # The runtime refuses a NULL, once it has filled in what is unchanged.
        self._columns = tuple(replace(column, not_null=False) for column in columns)
        self._op = OpField(_OP, TEXT, key=key)
        self._copy_reader = CsvReader(self._columns, len(columns), POSTGRES_TEXT, skip_empty=False)
        nulls = [pa.nulls(1, column.type.arrow) for column in self._columns]
        self.truncation = Rows(self._oid, pa.table([[ops.TRUNCATE], *nulls], arrow_schema([self._op, *self._columns])))

    def changes(self, tuples: Tuples) -> Rows:
        if not self._is_key_unique and tuples.is_old.any():
            tuples = _net(tuples)
        own_ops = pc.if_else(pa.array(tuples.is_old), ops.DELETE, ops.WRITE).cast(pa.binary())
        decoded = _decoded((self._op, *self._columns), [own_ops, *tuples.values])
        rows, kept = decoded.rows, decoded.row_lines
        if unchanged := [(c, own[kept]) for c, own in zip(self._columns, tuples.unchanged, strict=True) if own.any()]:
            is_rekey = np.diff(tuples.messages[kept], append=-1) == 0
            rows = rows.set_column(0, _OP, pc.if_else(pa.array(is_rekey), ops.REKEY, rows[_OP]))
        for column, flags in unchanged:
            rows = rows.append_column(unchanged_field(column.name), pa.array(flags))
        return self._message(replace(decoded, rows=rows))

    def copied(self, data: bytes, sizes: Int64s) -> list[Rows]:
        """Read lines of COPY's text format, which may be longer than a feed's."""
        records, batches = Records(data, 0, len(sizes)), []
        if (is_long := sizes > MAX_ROW_BYTES).any():
            fields = zip(*map(_fields, records.lines.filter(is_long).to_pylist()), strict=True)
            batches.append(_decoded(self._columns, [pa.array(each, pa.binary()) for each in fields]))
            short = records.lines.filter(~is_long)
            records = Records(bytes(concatenated(short)), 0, len(short))
        batches += self._copy_reader.read(records) if records.line_count else []
        return list(map(self._message, batches))

    def _message(self, decoded: Decoded) -> Rows:
        refusals = [replace(each, line=None) for each in decoded.refusals]
        return Rows(self._oid, decoded.rows, None, decoded.malformed, refusals)


def _net(tuples: Tuples) -> Tuples:
    """Cancel equal old and new rows, and put the old ones first. All must be whole.

    Rows may have shared a key on the way, as in `SET id = id + 1` under a deferred constraint.
    """
    names = list(map(str, range(len(tuples.values))))
    signed = pa.table([*tuples.values, np.where(tuples.is_old, -1, 1)], [*names, "sign"])
    net = signed.group_by(names, use_threads=False).aggregate([("sign", "sum")])
    counts = net["sign_sum"].to_numpy()
    order = np.argsort(counts > 0, kind="stable")
    rows = np.repeat(order, np.abs(counts[order]))
    values = [net[name].combine_chunks().take(rows) for name in names]
    return Tuples(np.arange(len(rows)), counts[rows] < 0, values, [np.zeros(len(rows), bool)] * len(names))


def _decoded(columns: tuple[Column, ...], fields: list[pa.BinaryArray]) -> Decoded:
    """A row's line is its index."""
    count = len(fields[0])
    shown = (field for field, column in zip(fields, columns, strict=True) if not isinstance(column, OpField))
    raw = pc.binary_join_element_wise(*shown, b"\t", null_handling="replace", null_replacement="\\N")
    verdicts = Verdicts(raw, np.arange(count), np.zeros(count, bool), POSTGRES_TEXT)
    try:
        texts = [field.cast(pa.string()) for field in fields]
    except pa.ArrowInvalid:
        # A SQL_ASCII database holds any bytes.
        verdicts.check_bytes(np.zeros(count, np.int64))
        texts = [field.take(verdicts.sound).cast(pa.string()) for field in fields]
    values = [parse_values(text, column.type, POSTGRES_TEXT) for text, column in zip(texts, columns, strict=True)]
    return verdicts.decoded(columns, texts, values)


def _fields(line: bytes) -> list[bytes | None]:
    """COPY's escapes are some of Python's."""
    return [None if field == b"\\N" else codecs.escape_decode(field)[0] for field in line[:-1].split(b"\t")]

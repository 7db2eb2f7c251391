"""JSON Lines as rows. Keys are columns, and a number is converted from its own text."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from tailrace.duck import json_forms, text_forms
from tailrace.duck.connection import calculator
from tailrace.duck.quoting import assigned
from tailrace.duck.templates import filled
from tailrace.formats.text.clean import checked, is_parsed_apart, is_utf8
from tailrace.formats.text.decoded import Decoded, Verdicts, mask, matches, slices
from tailrace.formats.text.records import MAX_ROW_BYTES, NEWLINE, Records, positions
from tailrace.formats.values.parse import computed, parse_values
from tailrace.formats.values.render import concatenated
from tailrace.formats.values.times import EPOCHS, TIME_TYPES
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlState
from tailrace.model.feeds import TextLayout

_IS_MARK = np.isin(np.arange(256), list(b'"{}[],:'))
_DEPTH = np.isin(np.arange(256), list(b"{[")).astype(np.int8) - np.isin(np.arange(256), list(b"}]"))
# pyarrow takes these, and JSON or PostgreSQL does not. Each is looked for only if its first byte is there.
_UNUSUAL = (b"NaN", b"Inf", b"\\u0000", b"\\ud", b"\\uD", b"\0")


class JsonReader:
    def __init__(self, columns: tuple[Column, ...], layout: TextLayout) -> None:
        self._columns = columns
        self._layout = layout
        schema = pa.schema([(column.name, self._parsed_as(column)) for column in columns])
        self._parse = pa.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
        self._can_be_quick = not any(column.type.array or column.type.duck == "JSON" for column in columns)

    def read(self, records: Records) -> Iterator[Decoded]:
        rows = self.read_quickly(records) if self._can_be_quick else None
        yield self.read_carefully(records) if rows is None else Decoded(rows, records.first_line)

    def read_quickly(self, records: Records) -> pa.Table | None:
        """Only if each line is one object, with a value of the usual kind under each column's exact name."""
        data = records.data
        view, ends = np.frombuffer(data, np.uint8), positions(data, NEWLINE)
        lasts, starts = ends - 1 - (view[ends - 1] == ord("\r")), np.append(0, ends[:-1] + 1)
        if (view[starts] != ord("{")).any() or (view[lasts] != ord("}")).any():
            return None
        if any(each[:1] in data and each in data for each in _UNUSUAL) or not (data.isascii() or is_utf8(data)):
            return None
        if (ends - starts).max() >= MAX_ROW_BYTES // 2:
            return None
        read = pa.json.ReadOptions(use_threads=len(data) > MAX_ROW_BYTES // 2, block_size=MAX_ROW_BYTES // 2)
        try:
            rows = pa.json.read_json(pa.py_buffer(data), read, self._parse)
        except pa.ArrowInvalid:
            return None
        if rows.num_rows != records.line_count or any(values.null_count for values in rows.columns):
            return None
        values = [
            each.cast(pa.string()) if column.type.is_timestamp else each
            for each, column in zip(rows.columns, self._columns, strict=True)
        ]
        return checked(pa.table(values, rows.column_names), self._columns, self._layout)

    def read_carefully(self, records: Records) -> Decoded:
        lines = records.lines
        numbers = records.first_line + np.arange(len(lines))
        verdicts = Verdicts(lines, numbers, matches(lines, rb"^\s*$"), self._layout)
        verdicts.check_bytes(pc.binary_length(lines).to_numpy())
        verdicts.refuse(~matches(lines, rb"^\s*\{"), SqlState.INVALID_TEXT, "the line is not a JSON object")
        invalid, sound = np.zeros(len(lines), bool), verdicts.sound
        invalid[sound] = ~mask(computed(json_forms.IS_VALID, lines.take(sound).cast(pa.string())))
        verdicts.refuse(invalid, SqlState.INVALID_TEXT, "the line is not valid JSON, or not all of one object")
        verdicts.refuse(matches(lines, rb"[^\\](\\\\)*\\u0000"), SqlState.INVALID_TEXT, "text cannot hold \\u0000")
        members, texts, values = _Members(lines.take(verdicts.sound)), [], []
        for column in self._columns:
            given = members.values(column.name)
            texts.append(_as_text(given, column))
            values.append(parse_values(texts[-1], column.type, self._layout))
            if column.default and given.null_count:
                sql = f"SELECT {assigned(column.default, column)} FROM range({len(given)})"
                defaults = calculator().query(sql).column(0).combine_chunks().cast(column.type.arrow)
                values[-1] = pc.if_else(given.is_null(), defaults, values[-1])
        return verdicts.decoded(self._columns, texts, values)

    def _parsed_as(self, column: Column) -> pa.DataType:
        if column.type.is_timestamp and self._layout.time_format in EPOCHS:
            return pa.int64()
        return pa.string() if is_parsed_apart(column.type) or column.type in TIME_TYPES else column.type.arrow


class _Members:
    """The keys and values, as written, of valid objects."""

    def __init__(self, objects: pa.BinaryArray) -> None:
        data, self._count = bytes(concatenated(objects)), len(objects)
        view = np.frombuffer(data.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in data else data, np.uint8)
        at = np.flatnonzero(_IS_MARK[view])
        is_quote = view[at] == ord('"')
        at = at[~is_quote & ~np.logical_xor.accumulate(is_quote)]
        steps = _DEPTH[view[at]]
        at = at[np.cumsum(steps) - np.maximum(steps, 0) == (steps == 0)]
        colons = np.flatnonzero(view[at] == ord(":"))
        self._rows = np.cumsum(view[at] == ord("{"))[colons] - 1
        keys, self._values = (
            pc.ascii_trim_whitespace(slices(data, at[after] + 1, at[after + 1]).cast(pa.string()))
            for after in (colons - 1, colons)
        )
        keys = keys.dictionary_encode()
        self._keys, self._key_of_member = _unquoted(keys.dictionary), keys.indices.to_numpy()
        self._lower_keys = pc.utf8_lower(self._keys)

    def values(self, name: str) -> pa.StringArray:
        """Return NULL where an object has no such key. The exact name wins, and then the last."""
        chosen = np.full(self._count, -1)
        for is_it in (pc.equal(self._lower_keys, name.lower()), pc.equal(self._keys, name)):
            members = np.flatnonzero(mask(is_it)[self._key_of_member])
            chosen[self._rows[members]] = members
        return self._values.take(pa.array(chosen, mask=chosen < 0))


def _as_text(given: pa.StringArray, column: Column) -> pa.StringArray:
    """Respell JSON values as CSV would have them."""
    given = pc.if_else(pc.equal(given, "null"), None, given)
    if column.type.duck == "JSON":
        return given
    text = pc.if_else(pc.starts_with(given, '"'), _unquoted(given), given)
    if not column.type.array:
        return text
    # DuckDB respells numbers, so it reads only the lists that have strings.
    listed = filled(text_forms.writer(types.TEXT.as_array), "json_extract_string($1, '$[*]')")
    template = f"""CASE WHEN contains($1, '"') THEN {listed} ELSE '{{' || $1[2:-2] || '}}' END"""
    return pc.if_else(pc.starts_with(given, "["), computed(template, given).cast(pa.string()), text)


def _unquoted(given: pa.StringArray) -> pa.StringArray:
    text, has_escapes = pc.utf8_slice_codeunits(given, 1, -1), pc.match_substring(given, "\\").fill_null(False)
    if not pc.any(has_escapes).as_py():
        return text
    unescaped = computed("json_extract_string($1, '$')", given.filter(has_escapes))
    return pc.replace_with_mask(text, has_escapes, unescaped.cast(pa.string()))

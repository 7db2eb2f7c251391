"""JSON Lines as rows. Keys are columns, and a number is converted from its own text."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.text.decoded import Decoded, Verdicts, mask, matches, slices
from tailrace.formats.text.json_values import as_csv_text, unquoted, with_default
from tailrace.formats.text.quick import QuickReader
from tailrace.formats.text.records import Records
from tailrace.formats.values.parse import parse_column
from tailrace.formats.values.render import concatenated
from tailrace.functions import json
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlState
from tailrace.model.feeds import TextLayout

_IS_MARK = np.isin(np.arange(256), list(b'"{}[],:'))
_DEPTH = np.isin(np.arange(256), list(b"{[")).astype(np.int8) - np.isin(np.arange(256), list(b"}]"))


class JsonReader:
    def __init__(self, columns: tuple[Column, ...], layout: TextLayout) -> None:
        self._columns = columns
        self._layout = layout
        self._quick = QuickReader(columns, layout, self.read_carefully)
        # Otherwise one key can stand for two columns.
        self._can_be_quick = len({column.name.lower() for column in columns}) == len(columns)

    def read(self, records: Records) -> Iterator[Decoded]:
        yield self._quick.read(records) if self._can_be_quick else self.read_carefully(records)

    def read_carefully(self, records: Records) -> Decoded:
        lines = records.lines
        numbers = records.first_line + np.arange(len(lines))
        verdicts = Verdicts(lines, numbers, matches(lines, rb"^\s*$"), self._layout)
        verdicts.check_bytes(pc.binary_length(lines).to_numpy())
        verdicts.refuse(~matches(lines, rb"^\s*\{"), SqlState.INVALID_TEXT, "the line is not a JSON object")
        invalid, sound = np.zeros(len(lines), bool), verdicts.sound
        invalid[sound] = mask(json.read(lines.take(sound).cast(pa.string()), is_jsonb=False).is_null())
        verdicts.refuse(invalid, SqlState.INVALID_TEXT, "the line is not valid JSON, or not all of one object")
        verdicts.refuse(matches(lines, rb"[^\\](\\\\)*\\u0000"), SqlState.INVALID_TEXT, "text cannot hold \\u0000")
        members, texts, values = _Members(lines.take(verdicts.sound)), [], []
        for column in self._columns:
            given = members.values(column.name)
            texts.append(as_csv_text(given, column))
            values.append(parse_column(texts[-1], column, self._layout))
            if column.default and given.null_count:
                values[-1] = with_default(values[-1], given.is_null(), column)
        return verdicts.decoded(self._columns, texts, values)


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
        self._keys, self._key_of_member = unquoted(keys.dictionary), keys.indices.to_numpy()
        self._lower_keys = pc.utf8_lower(self._keys)

    def values(self, name: str) -> pa.StringArray:
        """Return NULL where an object has no such key. The exact name wins, and then the last."""
        chosen = np.full(self._count, -1)
        for is_it in (pc.equal(self._lower_keys, name.lower()), pc.equal(self._keys, name)):
            members = np.flatnonzero(mask(is_it)[self._key_of_member])
            chosen[self._rows[members]] = members
        return self._values.take(pa.array(chosen, mask=chosen < 0))

"""The members of JSON objects, as they are written."""

import json as standard_json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.json.values import unquoted
from tailrace.formats.text.decoded import Mask, Verdicts, mask, matches, slices
from tailrace.formats.text.records import Records
from tailrace.formats.values.render import concatenated
from tailrace.functions import json
from tailrace.kernels import fields
from tailrace.kernels.json_input import read_json
from tailrace.model.arrow import text_from_parts
from tailrace.model.errors import SqlState

_IS_MARK = np.isin(np.arange(256), list(b'"{}[],:'))
_DEPTH = np.isin(np.arange(256), list(b"{[")).astype(np.int8) - np.isin(np.arange(256), list(b"}]"))

Found = dict[str, pa.StringArray]
"""For each key, its value in each object, or NULL where that has no such key."""


def check_objects(lines: pa.BinaryArray, verdicts: Verdicts) -> None:
    """Refuse the lines that are not one valid object. Those that are NULL are known to be."""
    is_unknown = mask(lines.is_valid())
    lines = lines.fill_null(b"{}") if lines.null_count else lines
    verdicts.check_bytes(pc.binary_length(lines).to_numpy(), lines)
    verdicts.refuse(~matches(lines, rb"^\s*\{"), SqlState.INVALID_TEXT, "the line is not a JSON object")
    invalid, sound = np.zeros(len(lines), bool), verdicts.sound[is_unknown[verdicts.sound]]
    invalid[sound] = mask(json.read(lines.take(sound).cast(pa.string()), is_jsonb=False).is_null())
    verdicts.refuse(invalid, SqlState.INVALID_TEXT, "the line is not valid JSON, or not all of one object")
    verdicts.refuse(matches(lines, rb"[^\\](\\\\)*\\u0000"), SqlState.INVALID_TEXT, "text cannot hold \\u0000")


def members_of_lines(records: Records, names: Sequence[str], verdicts: Verdicts) -> Found:
    """The lines that are no objects are refused."""
    found, is_declined = _found_quickly(records.data, records.line_count, names)
    if is_declined[verdicts.sound].any():
        check_objects(pc.if_else(is_declined, records.lines, None), verdicts)
    return _with_the_rest(found, records.lines, is_declined & np.isin(np.arange(len(is_declined)), verdicts.sound))


def members_of_values(values: pa.StringArray, names: Sequence[str]) -> Found:
    """The values are valid JSON on one line, or NULL. Those that are no objects have no members."""
    is_object = mask(pc.starts_with(values, "{"))
    if not (names and is_object.any()):
        return dict.fromkeys(names, pa.nulls(len(values), pa.string()))
    lines = pc.binary_join_element_wise(values, "", "\n", null_handling="replace")
    found, is_declined = _found_quickly(bytes(concatenated(lines)), len(values), names)
    return _with_the_rest(found, lines.view(pa.binary()), is_declined & is_object)


def _found_quickly(data: bytes, line_count: int, names: Sequence[str]) -> tuple[Found, Mask]:
    """Also return which lines the kernel has declined."""
    if len({name.lower() for name in names}) < len(names):
        return dict.fromkeys(names, pa.nulls(line_count, pa.string())), np.ones(line_count, bool)
    keys = [standard_json.dumps(name.lower(), ensure_ascii=False)[1:].encode() for name in names]
    table, edges = np.zeros((len(names), fields.ENTRY_WORDS), np.int64), np.cumsum([0, *map(len, keys)])
    table[:, fields.KIND], table[:, fields.NAME_START], table[:, fields.NAME_END] = (
        fields.AS_WRITTEN,
        edges[:-1],
        edges[1:],
    )
    words, states = np.empty((len(names), line_count), np.int64), np.empty((len(names), line_count), np.uint8)
    view, row_of_line = np.frombuffer(data, np.uint8), np.empty(line_count, np.int64)
    count = read_json(view, np.frombuffer(b"".join(keys), np.uint8), table, words, states, row_of_line)
    rows, found = pa.array(row_of_line, mask=row_of_line < 0), {}
    for name, entry, own_words, own_states in zip(names, table, words[:, :count], states[:, :count], strict=True):
        offsets, text = np.empty(count + 1, np.int32), np.empty(entry[fields.TEXT_BYTES] + fields.SPARE, np.uint8)
        fields.gather_text(view, own_words, own_states, 0, offsets, text)
        values = text_from_parts(offsets, text, own_states != fields.MISSING)
        if entry[fields.STATES_SEEN] & fields.NULL:
            values = pc.if_else(own_states == fields.NULL, "null", values)
        found[name] = values if count == line_count else values.take(rows)
    return found, row_of_line < 0


def _with_the_rest(found: Found, lines: pa.BinaryArray, is_rest: Mask) -> Found:
    if not is_rest.any():
        return found
    rest = Members(lines.filter(is_rest))
    return {name: pc.replace_with_mask(values, pa.array(is_rest), rest.values(name)) for name, values in found.items()}


class Members:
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

"""A field of change events as a column's values.

Debezium writes times as counts and decimals as base64, and only the schema says of what. Without a schema, a value that
could mean two things is refused, unless an option says which.
"""

import uuid
from base64 import b64encode, urlsafe_b64encode
from binascii import a2b_base64
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from hashlib import md5
from itertools import repeat
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck import text_forms
from tailrace.formats.json.values import unquoted
from tailrace.formats.text.decoded import Mask, mask, matches
from tailrace.formats.values.parse import computed, parse_column
from tailrace.formats.values.time_formats import AUTO, microseconds, parse_formatted
from tailrace.functions import json
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.feeds import TextLayout
from tailrace.model.times import DAY
from tailrace.model.types import SqlType

_CONNECT, _TIME = "org.apache.kafka.connect.data.", "io.debezium.time."
_DECIMAL = _CONNECT + "Decimal"
_COUNTS = {
    _TIME + "Date": (types.DATE, "epoch_days"),
    _TIME + "Timestamp": (types.TIMESTAMP, "epoch_ms"),
    _TIME + "MicroTimestamp": (types.TIMESTAMP, "epoch_us"),
    _TIME + "NanoTimestamp": (types.TIMESTAMP, "epoch_ns"),
    _TIME + "Time": (types.TIME, "epoch_ms"),
    _TIME + "MicroTime": (types.TIME, "epoch_us"),
    _TIME + "NanoTime": (types.TIME, "epoch_ns"),
    _TIME + "MicroDuration": (types.INTERVAL, "epoch_us"),
    _TIME + "NanoDuration": (types.INTERVAL, "epoch_ns"),
    _CONNECT + "Date": (types.DATE, "epoch_days"),
    _CONNECT + "Timestamp": (types.TIMESTAMP, "epoch_ms"),
    _CONNECT + "Time": (types.TIME, "epoch_ms"),
}
"""The logical types that are counts, each with what it stands for, and its unit."""
_INFINITY = r"^(-?)9223372036\d{9}$"
"""Debezium's releases have used several counts near the largest for it, in all units."""
_BASE64 = rb"^(?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?$"
_HEX = rb"^(?:[0-9a-f]{2})*$"
_SCALED = r'^\{\s*"scale"\s*:\s*(?P<scale>-?\d{1,4})\s*,\s*"value"\s*:\s*"(?P<value>[^"]*)"\s*\}$'
# Python does not write an integer of over 4,300 digits.
_LONGEST_DECIMAL = 2000
_UNAVAILABLE = b"__debezium_unavailable_value"


def _placeholder_pattern(text: bytes) -> bytes:
    """Match it as JSON. An array has it as its only element, or has a number for each of its bytes."""
    as_uuid = str(uuid.UUID(bytes=md5(text, usedforsecurity=False).digest(), version=3)).encode()
    string = b'"(?:%b)"' % b"|".join((text, b64encode(text), urlsafe_b64encode(text), text.hex().encode()))
    numbers = rb"\s*,\s*".join(rb'"?%d(?:\.0*)?"?' % byte for byte in text)
    hstore = rb'"?\{\s*\\?"%b\\?"\s*:\s*\\?"%b\\?"\s*\}"?' % (text, text)
    return rb'^(?:%b|[\[{]\s*(?:%b|"%b"|%b)\s*[\]}]|%b)$' % (string, string, as_uuid, numbers, hstore)


_PLACEHOLDER = _placeholder_pattern(_UNAVAILABLE)


class FieldType(NamedTuple):
    """A field's schema in Kafka Connect: its `kind` is such as int32 or bytes, and its `name` is its logical type's."""

    kind: str | None = None
    name: str | None = None
    scale: int | None = None
    items: "FieldType | None" = None


UNKNOWN = FieldType()
Doubts = list[tuple[Mask, str]]
"""Rows whose value cannot be read for sure, and why."""


@dataclass(frozen=True)
class Cells:
    """One column of some events. `values` are NULL also where the `text` is no valid value."""

    text: pa.StringArray
    values: pa.Array
    is_missing: Mask
    is_unavailable: Mask
    doubts: Doubts

    def where(self, chosen: Mask, others: "Cells") -> "Cells":
        """Return these in the chosen rows, and the others in the rest."""
        return Cells(
            pc.if_else(chosen, self.text, others.text),
            pc.if_else(chosen, self.values, others.values),
            np.where(chosen, self.is_missing, others.is_missing),
            np.where(chosen, self.is_unavailable, others.is_unavailable),
            [(which & chosen, why) for which, why in self.doubts] + [(w & ~chosen, why) for w, why in others.doubts],
        )

    def only(self, chosen: Mask) -> "Cells":
        """Return NULL in the other rows."""
        if chosen.all():
            return self
        nulls, none = pa.nulls(len(chosen)), np.zeros(len(chosen), bool)
        return self.where(chosen, Cells(nulls, nulls, none, none, []))


def are_unavailable(given: pa.StringArray) -> Mask:
    """Find the values, as JSON spells them, that stand for one which the event leaves out."""
    # Most columns have only shorter values, and so need no pattern.
    is_long = mask(pc.greater(pc.binary_length(given), len(_UNAVAILABLE)))
    return matches(given, _PLACEHOLDER) if is_long.any() else is_long


def cells_of(given: pa.StringArray, field: FieldType, column: Column, layout: TextLayout) -> Cells:
    """`given` has the values as JSON spells them, and NULL where an event lacks the field."""
    is_missing, is_unavailable = mask(given.is_null()), are_unavailable(given)
    text, doubts = _as_text(_without(given, is_unavailable), field, column, layout)
    if column.type.array:
        # Decimals show that they are the placeholder only once they are read.
        is_unavailable = is_unavailable | are_unavailable(text)
        text = _without(text, is_unavailable)
    if field.name in _COUNTS:
        layout = replace(layout, time_format=None, time_formats=())
    return Cells(text, parse_column(text, column, layout), is_missing, is_unavailable, doubts)


def _as_text(
    given: pa.StringArray, field: FieldType, column: Column, layout: TextLayout
) -> tuple[pa.StringArray, Doubts]:
    """Respell the values as CSV would have them."""
    given, kind = _without(given, mask(pc.equal(given, "null"))), column.type
    is_string = mask(pc.starts_with(given, '"'))
    text = pc.if_else(is_string, unquoted(given), given) if is_string.any() else given
    if kind.array:
        return _as_array_text(text, mask(pc.starts_with(given, "[")), field.items or UNKNOWN, column, layout)
    if field.name in _COUNTS and not kind.is_integer:
        return _from_counts(text, *_COUNTS[field.name], kind), []
    if field.name == _DECIMAL and field.scale is not None:
        return _from_unscaled(text, is_string, pa.repeat(str(field.scale), len(text))), []
    is_number = kind.is_numeric or kind.is_float or kind.is_integer
    if (is_number or field.name == "io.debezium.data.VariableScaleDecimal") and not is_string.all():
        text = _from_scaled_structs(text)
    if is_number and field.kind is None and is_string.any():
        return _as_number_text(text, is_string, column, layout)
    if field.kind == "bytes":
        return _from_base64(text, column)
    if kind == types.BYTEA:
        return _as_bytea_text(text, column, layout)
    if kind in (types.DATE, types.TIME, types.INTERVAL) or kind.is_timestamp:
        return _as_time_text(text, mask(text.is_valid()) & ~is_string, column, layout)
    return text, []


def _as_array_text(
    text: pa.StringArray, is_list: Mask, items: FieldType, column: Column, layout: TextLayout
) -> tuple[pa.StringArray, Doubts]:
    lists = json.parts(_without(text, ~is_list), 0)
    elements, doubts = _as_text(lists.values, items, replace(column, type=column.type.element), layout)
    owners = np.repeat(np.arange(len(text)), np.diff(lists.offsets.to_numpy()))
    arrays = computed(text_forms.writer(types.TEXT.as_array), pa.ListArray.from_arrays(lists.offsets, elements))
    own_doubts = [(np.isin(np.arange(len(text)), owners[which]), why) for which, why in doubts]
    return pc.if_else(is_list, arrays.cast(pa.string()), text), own_doubts


def _from_counts(text: pa.StringArray, meant: SqlType, unit: str, kind: SqlType) -> pa.StringArray:
    """A count that is out of range stays as it is, but is marked, so that it passes for no other kind of time."""
    if meant == types.INTERVAL or (meant == types.TIME and kind == types.INTERVAL):
        spelled = pc.binary_join_element_wise(microseconds(text, unit).cast(pa.string()), "microseconds", " ")
    elif meant == types.TIME:
        times = parse_formatted(text, meant, unit, TextLayout())
        # Arrow's times end before 24:00:00, which PostgreSQL has.
        spelled = pc.if_else(pc.equal(times.view(pa.int64()), DAY), "24:00:00", times.cast(pa.string()))
    else:
        spelled = parse_formatted(text, meant, unit, TextLayout()).cast(pa.string())
    if meant == types.TIMESTAMP and kind == types.TIMESTAMPTZ:
        spelled = pc.binary_join_element_wise(spelled, "Z", "")
    if meant == types.TIMESTAMP:
        spelled = _with_infinities(spelled, text)
    if spelled.null_count > text.null_count:
        spelled = pc.coalesce(spelled, pc.binary_join_element_wise(text, f"({unit})", " "))
    return spelled


def _with_infinities(spelled: pa.StringArray, counts: pa.StringArray) -> pa.StringArray:
    if not (is_infinite := matches(counts, _INFINITY.encode())).any():
        return spelled
    return pc.if_else(is_infinite, pc.replace_substring_regex(counts, _INFINITY, r"\1infinity"), spelled)


def _as_time_text(
    text: pa.StringArray, is_count: Mask, column: Column, layout: TextLayout
) -> tuple[pa.StringArray, Doubts]:
    """For a field whose type is not known. The unit of a count depends on the precision of the source's column."""
    if not is_count.any():
        return text, []
    if column.type.is_timestamp:
        text, is_count = _with_infinities(text, text), is_count & ~matches(text, _INFINITY.encode())
    if layout.time_format_of(column) not in (None, AUTO):
        return text, []
    if column.type == types.DATE:
        return _changed(text, is_count, lambda days: _from_counts(days, types.DATE, "epoch_days", types.DATE)), []
    units = f"'{column.name}=epoch_us' or '{column.name}=epoch_ms'"
    why = f'with no schema, the unit of a number is not known (column "{column.name}")'
    return text, [(is_count, f"{why}; give the option TIME_FORMAT {units}")]


def _as_number_text(
    text: pa.StringArray, is_string: Mask, column: Column, layout: TextLayout
) -> tuple[pa.StringArray, Doubts]:
    """For a field whose type is not known. "1234" is a number, but is also the base64 of -2658824."""
    is_base64 = is_string & matches(text, _BASE64) & ~mask(pc.is_in(text, pa.array(["", "Infinity"])))
    scale = 0 if column.type.is_integer else column.type.scale
    if layout.decimal_handling in ("string", "double") or not is_base64.any():
        return text, []
    if layout.decimal_handling == "precise" and scale is not None:
        return _from_unscaled(text, is_base64, pa.repeat(str(scale), len(text))), []
    why = f'with no schema, a decimal may be base64 of an unknown scale (column "{column.name}")'
    if layout.decimal_handling == "precise":
        return text, [(is_base64, f"{why}; give the column the source's scale, as in numeric(10, 2)")]
    advice = "give the option DECIMAL_HANDLING 'precise' if it is, and has the column's scale, or else 'string'"
    return text, [(is_base64, f"{why}; {advice}")]


def _from_scaled_structs(text: pa.StringArray) -> pa.StringArray:
    if not pc.starts_with(text, "{").true_count:
        return text
    parts = pc.extract_regex(text, _SCALED)
    is_struct = mask(parts.is_valid())
    return _from_unscaled(pc.if_else(is_struct, parts.field("value"), text), is_struct, parts.field("scale"))


def _from_unscaled(text: pa.StringArray, chosen: Mask, scales: pa.StringArray) -> pa.StringArray:
    """The chosen values are base64 of an integer in two's complement. Each step is a loop in C."""
    lengths = pc.binary_length(text).fill_null(0).to_numpy()
    chosen = chosen & matches(text, _BASE64) & (lengths > 0) & (lengths <= _LONGEST_DECIMAL)
    exponents = pc.negate(scales.filter(chosen).cast(pa.int32())).cast(pa.string())

    def spelled(encoded: pa.StringArray) -> pa.StringArray:
        digits = _strings(map(str, map(partial(int.from_bytes, signed=True), map(a2b_base64, _listed(encoded)))))
        return _strings(
            map(format, map(Decimal, _listed(pc.binary_join_element_wise(digits, exponents, "e"))), repeat("f"))
        )

    return _changed(text, chosen, spelled)


def _as_bytea_text(text: pa.StringArray, column: Column, layout: TextLayout) -> tuple[pa.StringArray, Doubts]:
    """For a field that is not known to be base64."""
    where = f'(column "{column.name}")'
    if layout.binary_handling == "hex":
        return pc.binary_join_element_wise("\\x", text, ""), []
    text = pc.replace_substring(pc.replace_substring(text, "-", "+"), "_", "/")
    spelled, doubts = _from_base64(text, column)
    if layout.binary_handling is None:
        may_be_hex = matches(text, _HEX) & mask(pc.not_equal(text, ""))
        doubts.insert(
            0, (may_be_hex, f"the bytes may be hex {where}; give the option BINARY_HANDLING 'hex' or 'base64'")
        )
    return spelled, doubts


def _from_base64(text: pa.StringArray, column: Column) -> tuple[pa.StringArray, Doubts]:
    is_base64 = matches(text, _BASE64)
    digits = _changed(text, is_base64, lambda encoded: _strings(map(bytes.hex, map(a2b_base64, _listed(encoded)))))
    doubt = mask(text.is_valid()) & ~is_base64, f'the bytes are not base64 (column "{column.name}")'
    return pc.binary_join_element_wise("\\x", digits, ""), [doubt]


def _changed(text: pa.StringArray, chosen: Mask, change: Callable[[pa.StringArray], pa.StringArray]) -> pa.StringArray:
    return pc.replace_with_mask(text, pa.array(chosen), change(text.filter(chosen))) if chosen.any() else text


def _without(text: pa.StringArray, unwanted: Mask) -> pa.StringArray:
    return pc.if_else(unwanted, None, text) if unwanted.any() else text


def _listed(text: pa.StringArray) -> Iterable[str]:
    listed: Iterable[str] = text.to_numpy(zero_copy_only=False)
    return listed


def _strings(texts: Iterable[str]) -> pa.StringArray:
    return pa.array(list(texts), pa.string())

"""Stored values as SQL's, a column at a time. One that stands for no value becomes NULL, and is noted as a fault."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck import text_forms
from tailrace.formats.avro import logical
from tailrace.formats.avro.schema import AvroType
from tailrace.formats.text.decoded import NOT_ASCII, Mask, mask, matches
from tailrace.formats.typed import as_text
from tailrace.formats.values.parse import computed, mostly
from tailrace.formats.values.render import render
from tailrace.functions.json import read as read_json
from tailrace.model import types
from tailrace.model.errors import SqlState
from tailrace.model.times import Int64s
from tailrace.model.types import SqlType

_TEXT = rb"^([\x01-\x7f]|%b)*$" % NOT_ASCII
_OWN_TYPES = {
    "boolean": types.BOOLEAN,
    "int": types.INTEGER,
    "long": types.BIGINT,
    "float": types.REAL,
    "double": types.DOUBLE,
    "bytes": types.BYTEA,
    "fixed": types.BYTEA,
    **dict.fromkeys(("null", "string", "enum"), types.TEXT),
}


@dataclass(frozen=True)
class Fault:
    records: Int64s
    state: SqlState
    detail: str


@dataclass(frozen=True)
class Values:
    """`stored` is as `records` reads it. For each value, `owners` has the index of the record that it is a part of.

    The values that are made from these add to the same list of `faults`.
    """

    type: AvroType
    stored: pa.Array
    owners: Int64s
    faults: list[Fault]

    @classmethod
    def of(cls, schema: AvroType, records: pa.Array) -> "Values":
        return cls(schema.without_null, records, np.arange(len(records)), [])

    def fields(self) -> dict[str, "Values"]:
        """Return a record's fields, or a union's branches, each of which is NULL where another was taken."""
        parts = zip(self.type.fields, self.stored.flatten(), strict=True)
        return {field.name: replace(self, type=field.type.without_null, stored=stored) for field, stored in parts}

    def items(self) -> "Values":
        owners = self.owners[pc.list_parent_indices(self.stored).to_numpy()]
        return Values(self.type.item.without_null, self.stored.flatten(), owners, self.faults)

    def regrouped(self, items: pa.Array) -> pa.ListArray:
        """Put what was made of an array's items into lists again."""
        offsets = np.append(0, np.cumsum(pc.list_value_length(self.stored).fill_null(0).to_numpy()))
        return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items, mask=self.stored.is_null())

    def refuse(self, which: Mask, state: SqlState, detail: str) -> None:
        if which.any():
            self.faults.append(Fault(self.owners[which], state, detail))


def own_type(avro: AvroType) -> SqlType:
    """Return the type of a column that holds such values as they are."""
    avro = avro.without_null
    if avro.logical:
        return logical.sql_type(avro)
    if avro.kind == "array" and not (element := own_type(avro.item)).array and element != types.JSONB:
        return element.as_array
    return _OWN_TYPES.get(avro.kind, types.JSONB)


def for_column(values: Values, target: SqlType) -> pa.Array:
    """Return values of a plain Arrow type, or else their text as the target's type would read it."""
    kind = values.type.kind
    is_spelled = kind in ("string", "bytes") and values.type.logical in ("", "json")
    if is_spelled and target == types.BYTEA:
        return values.stored
    if is_spelled:
        # As in Avro's own rules, bytes and strings stand for each other.
        return _as_utf8(values)
    if kind in ("int", "long") and target.is_integer:
        # An integer column takes a date or a time as the count that it is.
        return values.stored
    if target.duck == "JSON":
        return as_json(values)
    if kind == "union":
        branches = [as_text(for_column(each, target)) for each in values.fields().values()]
        return pc.coalesce(*branches)
    if kind == "array" and target.array:
        return render(values.regrouped(as_text(for_column(values.items(), target.element))), types.TEXT.as_array)
    return as_json(values) if _is_nested(values.type) else _scalars(values)


def as_json(values: Values) -> pa.StringArray:
    """A scalar is written as to_json writes it, and a union as its branch is."""
    avro = values.type
    if not _is_nested(avro):
        return _scalars_as_json(values)
    if avro.kind == "union":
        return pc.coalesce(*map(as_json, values.fields().values()))
    if avro.kind == "array":
        return _joined("[", pc.binary_join(values.regrouped(as_json(values.items()).fill_null("null")), ","), "]")
    if avro.kind == "map":
        keys, members = (as_json(each).fill_null("null") for each in values.items().fields().values())
        return _joined("{", pc.binary_join(values.regrouped(_joined(keys, ":", members)), ","), "}")
    parts = [pc.if_else(values.stored.is_valid(), "{", None)]
    for index, (name, each) in enumerate(values.fields().items()):
        parts += [f"{',' * bool(index)}{json.dumps(name)}:", as_json(each).fill_null("null")]
    return _joined(*parts, "}")


def _is_nested(avro: AvroType) -> bool:
    return avro.kind in ("record", "array", "map", "union") and not avro.logical


def _scalars(values: Values) -> pa.Array:
    avro, stored = values.type, values.stored
    if avro.kind == "string":
        return _as_utf8(values)
    if avro.kind == "enum":
        is_known = pc.and_(pc.greater_equal(stored, 0), pc.less(stored, len(avro.symbols)))
        result = pa.array(avro.symbols, pa.string()).take(pc.if_else(is_known, stored, None))
    elif avro.logical:
        result = logical.converted(avro, stored)
    else:
        return stored.cast(pa.string()) if avro.kind == "null" else stored
    if result.null_count > stored.null_count:
        is_lost = mask(pc.and_(result.is_null(), stored.is_valid()))
        values.refuse(is_lost, SqlState.OUT_OF_RANGE, f"value is out of range for Avro's {avro.logical or avro.kind}")
    return result


def _scalars_as_json(values: Values) -> pa.StringArray:
    scalars, own = _scalars(values), own_type(values.type)
    if own == types.JSONB:
        is_json = read_json(scalars, is_jsonb=False).is_valid()
        values.refuse(
            mask(pc.and_not(scalars.is_valid(), is_json)), SqlState.INVALID_TEXT, "the text is not valid JSON"
        )
        return pc.if_else(is_json, scalars, None)
    if own.is_numeric or own.is_integer or own == types.BOOLEAN:
        return scalars.cast(pa.string())
    if scalars.type == pa.string():
        is_plain = pc.match_substring_regex(scalars, r'^[^"\\\x00-\x1f]*$').fill_null(False)
        return mostly(is_plain, lambda text: _joined('"', text, '"'), text_forms.json_writer(types.TEXT), scalars)
    return computed(text_forms.json_writer(own), scalars).cast(pa.string())


def _as_utf8(values: Values) -> pa.StringArray:
    stored = values.stored
    is_invalid = ~matches(stored, _TEXT) & mask(stored.is_valid())
    if is_invalid.any():
        advice = "; a bytea column takes any bytes" * (values.type.kind == "bytes")
        values.refuse(is_invalid, SqlState.INVALID_ENCODING, f'invalid byte sequence for encoding "UTF8"{advice}')
        stored = pc.if_else(pa.array(is_invalid), None, stored)
    return stored.view(pa.string())


def _joined(*parts: str | pa.Array) -> pa.StringArray:
    return pc.binary_join_element_wise(*parts, "")

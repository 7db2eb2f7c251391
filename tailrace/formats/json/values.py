"""JSON's values, as written, on their way to a column."""

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck import text_forms
from tailrace.duck.connection import calculator
from tailrace.duck.quoting import assigned
from tailrace.formats.values.parse import computed
from tailrace.functions import json
from tailrace.kernels.json_parts import AS_TEXT
from tailrace.model import types
from tailrace.model.definitions import Column


def with_default(values: pa.Array, is_missing: pa.BooleanArray, column: Column) -> pa.Array:
    sql = f"SELECT {assigned(column.default or 'NULL', column)} FROM range({len(values)})"
    return pc.if_else(is_missing, calculator().query(sql).column(0).combine_chunks().cast(column.type.arrow), values)


def as_csv_text(given: pa.StringArray, column: Column) -> pa.StringArray:
    """Respell JSON values as CSV would have them."""
    given = pc.if_else(pc.equal(given, "null"), None, given)
    if column.type.duck == "JSON":
        return given
    text = pc.if_else(pc.starts_with(given, '"'), unquoted(given), given)
    if not column.type.array:
        return text
    is_list = pc.starts_with(given, "[")
    elements = json.parts(pc.if_else(is_list, given, None), 0 if column.type.element.duck == "JSON" else AS_TEXT)
    if column.type.element.duck == "JSON":
        items = pc.if_else(pc.equal(elements.values, "null"), None, elements.values)
        elements = pa.ListArray.from_arrays(elements.offsets, items)
    return pc.if_else(is_list, computed(text_forms.writer(types.TEXT.as_array), elements).cast(pa.string()), text)


def unquoted(given: pa.StringArray) -> pa.StringArray:
    text, has_escapes = pc.utf8_slice_codeunits(given, 1, -1), pc.match_substring(given, "\\").fill_null(False)
    if not pc.any(has_escapes).as_py():
        return text
    unescaped = computed("json_extract_string($1, '$')", given.filter(has_escapes))
    return pc.replace_with_mask(text, has_escapes, unescaped.cast(pa.string()))

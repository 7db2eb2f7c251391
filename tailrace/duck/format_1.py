"""The numbers of format 1 as values of today's types.

It held a plain numeric as a DECIMAL(38, s) with s of 9 or more, and a quotient as a DOUBLE. Each gets the digits that
it was printed with.
"""

import pyarrow as pa

from tailrace.duck import numeric_forms, text_forms
from tailrace.duck.connection import calculator, conform
from tailrace.duck.templates import filled, piped
from tailrace.model import types
from tailrace.model.types import SqlType

_LEAST_PLAIN_SCALE = 9
# A quotient that a double held exactly was padded to about the scale that PostgreSQL gives it.
_QUOTIENT_TEXT = piped(
    "{size: abs($1), text: CASE WHEN abs($1) BETWEEN 1e-20 AND 1e-4 THEN CAST(CAST($1 AS DECIMAL(38,36)) AS VARCHAR) "
    f"WHEN abs($1) >= 1e15 AND isfinite($1) THEN printf('%.0f', $1) ELSE {text_forms.writer(types.DOUBLE)} END}}",
    r"{text: if($1.size < 1e-4 AND $1.size >= 1e-20, regexp_extract(rtrim($1.text, '0'), '^-?[0.]*\d{1,16}'), "
    "$1.text), scale: CAST(16 - 4 * floor(log10(greatest(least($1.size, 1e15), 0.5)) / 4) AS INTEGER)}",
    r"CASE WHEN regexp_full_match($1.text, '[-\d.]{1,15}') AND len(split_part($1.text, '.', 2)) < $1.scale THEN "
    "split_part($1.text, '.', 1) || '.' || rpad(split_part($1.text, '.', 2), $1.scale, '0') ELSE $1.text END",
)
_NUMBERS = (types.SMALLINT, types.INTEGER, types.BIGINT, types.REAL, types.DOUBLE)


def conversion(source: SqlType, target: SqlType, is_quotient: bool = True) -> str:
    """Return a template. `source` is the type in which DuckDB holds the value."""
    if source.array and target.array:
        item = filled(conversion(source.element, target.element, is_quotient), "@old")
        template: str | None = f"list_transform($1, lambda @old: {item})"
    elif target == types.NUMERIC and source.is_float:
        text = _QUOTIENT_TEXT if is_quotient and source == types.DOUBLE else text_forms.writer(source)
        template = numeric_forms.call("read", text, "true")
    elif target == types.NUMERIC and source.length == types.MAX_PRECISION and (source.scale or 0) >= _LEAST_PLAIN_SCALE:
        template = numeric_forms.call("trim_scale", "$1")
    else:
        template = numeric_forms.conversion(source, target) if source.is_numeric or target.is_numeric else None
    return f"CAST({template or '$1'} AS {target.duck})"


def converted(values: pa.Array | pa.ChunkedArray, target: SqlType) -> pa.Array:
    if values.type != target.arrow:
        source = _number_type(values.type)
        template = conversion(source, target) if source else f"CAST($1 AS {target.duck})"
        result = calculator().query(
            f"""SELECT {filled(template, '"old"')} FROM given""", {"given": pa.table({"old": values})}
        )
        values = conform(result, pa.schema([("new", target.arrow)])).column(0)
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def retyped(rows: pa.Table, wanted: dict[str, SqlType]) -> pa.Table:
    """Convert the columns that are named, where the rows have them."""
    for index, field in enumerate(rows.schema):
        if field.name in wanted and field.type != wanted[field.name].arrow:
            rows = rows.set_column(index, field.name, converted(rows.column(index), wanted[field.name]))
    return rows


def _number_type(kind: pa.DataType) -> SqlType | None:
    if pa.types.is_list(kind):
        return (element := _number_type(kind.value_type)) and element.as_array
    if pa.types.is_decimal(kind):
        return SqlType("numeric", kind.precision, kind.scale)
    return next((each for each in _NUMBERS if each.arrow == kind), None)

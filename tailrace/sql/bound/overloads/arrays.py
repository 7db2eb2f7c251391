"""Functions of arrays."""

from tailrace.duck.comparing import PADDED_KEYS, key_template
from tailrace.duck.quoting import raising
from tailrace.duck.templates import filled
from tailrace.model import types
from tailrace.model.errors import SqlState
from tailrace.sql.bound.overloads.shorthand import strict, swapped

_LENGTH = "CAST(len($1) AS INTEGER)"
_IF_ITEMS = "CASE WHEN $2 = 1 AND len($1) > 0 THEN {} END"
_JOINED = "CASE WHEN $1 IS NOT NULL OR $2 IS NOT NULL THEN list_concat($1, $2) END"
_NO_START = raising(SqlState.NULL_NOT_ALLOWED, "initial position must not be null")
_BAD_TRIM = raising(SqlState.ARRAY_ELEMENT, "number of elements to trim must be between 0 and ", "len($1)")
# DuckDB would split text at each grapheme, where PostgreSQL takes each code point.


def _searches(array: str, element: str, key: str | None = None) -> dict[str, str]:
    """Return the lines that compare elements. `key` is the template by which they do, if it is not DuckDB's `=`."""

    def one(value: str) -> str:
        return filled(key, value) if key else value

    def every(values: str) -> str:
        return f"list_transform({values}, lambda @item: {one('@item')})" if key else values

    has_all = strict(f"list_has_all({every('$1')}, {every('$2')}) AND list_count($2) = len($2)")
    differs = f"{one('@e')} IS DISTINCT FROM {one('$2')}"
    return {
        f"array_position({array}, {element}) integer": f"CAST(list_position({every('$1')}, {one('$2')}) AS INTEGER)",
        f"array_position({array}, {element}, integer) integer": "CASE WHEN $3 IS NULL AND len($1) > 0 "
        f"AND ($2 IS NOT NULL OR list_count($1) < len($1)) THEN {_NO_START} ELSE "
        f"CAST(list_position({every('$1[greatest($3, 1):]')}, {one('$2')}) + greatest($3, 1) - 1 AS INTEGER) END",
        f"array_positions({array}, {element}) integer[]": "list_filter(list_transform($1, "
        f"lambda @e, @n: if({differs}, 0, CAST(@n AS INTEGER))), lambda @n: @n > 0)",
        f"array_remove({array}, {element}) {array}": f"list_filter($1, lambda @e: {differs})",
        f"array_replace({array}, {element}, {element}) {array}": "list_transform($1, "
        f"lambda @e: if({differs}, @e, $3))",
        f"@>({array}, {array}) boolean": has_all,
        f"<@({array}, {array}) boolean": swapped(has_all),
        f"&&({array}, {array}) boolean": f"list_has_any({every('$1')}, {every('$2')})",
    }


LINES = {
    **_searches("jsonb[]", "jsonb", key_template(types.JSONB.duck)),
    **_searches("numeric[]", "numeric", key_template(types.NUMERIC.duck)),
    **_searches("bpchar[]", "bpchar", PADDED_KEYS[types.BPCHAR]),
    **_searches("array", "element"),
    "array_length(array, integer) integer": _IF_ITEMS.format(_LENGTH),
    "array_upper(array, integer) integer": _IF_ITEMS.format(_LENGTH),
    "array_lower(array, integer) integer": _IF_ITEMS.format(1),
    "array_ndims(array) integer": "CASE WHEN len($1) > 0 THEN 1 END",
    "array_dims(array) text": "'[1:' || nullif(len($1), 0) || ']'",
    "cardinality(array) integer": _LENGTH,
    "array_append(array, element) array": "list_concat($1, [$2])",
    "array_prepend(element, array) array": "list_concat([$1], $2)",
    "array_cat(array, array) array": _JOINED,
    "trim_array(array, integer) array": strict(
        f"CASE WHEN $2 BETWEEN 0 AND len($1) THEN $1[1:len($1) - $2] ELSE {_BAD_TRIM} END"
    ),
    "unnest(array) setof element": "$1",
    "generate_subscripts(array, integer) setof integer": "CAST(range(1, if($2 = 1, len($1) + 1, 1)) AS INTEGER[])",
    "generate_subscripts(array, integer, boolean) setof integer": "CAST(CASE WHEN $2 = 1 AND $3 "
    "THEN range(len($1), 0, -1) WHEN $2 = 1 AND NOT $3 THEN range(1, len($1) + 1) END AS INTEGER[])",
    "_pg_expandarray(array) setof any": "list_transform($1, lambda @x, @n: {x: @x, n: CAST(@n AS INTEGER)})",
    "||(array, array) array": _JOINED,
    "||(array, element) array": "list_concat($1, [$2])",
    "||(element, array) array": "list_concat([$1], $2)",
}
BUILT: tuple[str, ...] = ()

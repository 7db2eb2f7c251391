"""Functions of arrays."""

from tailrace.sql.bound.overloads.shorthand import swapped

_LENGTH = "CAST(len($1) AS INTEGER)"
_IF_ITEMS = "CASE WHEN $2 = 1 AND len($1) > 0 THEN {} END"
_HAS_ALL = "list_has_all($1, $2) AND list_count($2) = len($2)"

LINES = {
    "array_length(array, integer) integer": _IF_ITEMS.format(_LENGTH),
    "array_upper(array, integer) integer": _IF_ITEMS.format(_LENGTH),
    "array_lower(array, integer) integer": _IF_ITEMS.format(1),
    "array_ndims(array) integer": "CASE WHEN len($1) > 0 THEN 1 END",
    "cardinality(array) integer": _LENGTH,
    "array_position(array, element) integer": "CAST(list_position($1, $2) AS INTEGER)",
    "array_append(array, element) array": "list_concat($1, [$2])",
    "array_prepend(element, array) array": "list_concat([$1], $2)",
    "array_cat(array, array) array": "CASE WHEN $1 IS NOT NULL OR $2 IS NOT NULL THEN list_concat($1, $2) END",
    "array_remove(array, element) array": "list_filter($1, lambda @e: @e IS DISTINCT FROM $2)",
    "array_replace(array, element, element) array": "list_transform($1, lambda @e: if(@e IS DISTINCT FROM $2, @e, $3))",
    "unnest(array) setof element": "$1",
    "generate_subscripts(array, integer) setof integer": "CAST(range(1, if($2 = 1, len($1) + 1, 1)) AS INTEGER[])",
    "_pg_expandarray(array) setof any": "list_transform($1, lambda @x, @n: {x: @x, n: CAST(@n AS INTEGER)})",
    "||(array, array) array": "CASE WHEN $1 IS NOT NULL OR $2 IS NOT NULL THEN list_concat($1, $2) END",
    "||(array, element) array": "list_concat($1, [$2])",
    "||(element, array) array": "list_concat([$1], $2)",
    "@>(array, array) boolean": _HAS_ALL,
    "<@(array, array) boolean": swapped(_HAS_ALL),
    "&&(array, array) boolean": "list_has_any($1, $2)",
}
BUILT: tuple[str, ...] = ()

"""Subscripts of arrays and jsonb, and slices of arrays. An array has one dimension."""

from sqlglot import exp

from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.types import SqlType
from tailrace.sql.bound import kinds, trees
from tailrace.sql.postgres import calls, casts

# DuckDB counts a negative position from the end. In PostgreSQL it lies before the start, as 0 does in both.
_ELEMENT = "list_extract($1, greatest(CAST($2 AS BIGINT) + {shift}, 0))"
_SLICE = (
    "CASE WHEN $2 IS NOT NULL AND $3 IS NOT NULL THEN "
    "list_slice($1, greatest(CAST($2 AS BIGINT) + {shift}, 1), greatest(CAST($3 AS BIGINT) + {shift}, 0)) END"
)
_OPEN_ENDS = (0, 2**31 - 1)


def bind_subscript(node: exp.Bracket) -> exp.Expr:
    whole, position = kinds.type_of(node.this), trees.position_of(node)
    if len(node.expressions) != 1 or (isinstance(index := node.expressions[0], exp.Slice) and index.args.get("step")):
        raise SqlError(SqlState.SYNTAX_ERROR, "a subscript is one index, or two with a colon", position=position)
    if whole == types.JSONB:
        return _of_jsonb(node.this, index, position)
    if whole is None or _is_subscript(node.this):
        raise not_built("a subscript of this value, or in several dimensions", position=position)
    if not whole.duck.endswith("]"):
        raise SqlError(SqlState.DATATYPE_MISMATCH, f"cannot subscript type {whole}", position=position)
    # The catalog's int2vector and oidvector count from 0.
    shift = int(not whole.array)
    if not isinstance(index, exp.Slice):
        return kinds.template(_ELEMENT.format(shift=shift), whole.element, node.this, _integer(index))
    ends = [
        exp.Literal.number(default) if end is None else _integer(end)
        for end, default in zip((index.this, index.expression), _OPEN_ENDS, strict=True)
    ]
    return kinds.template(_SLICE.format(shift=shift), whole.as_array, node.this, *ends)


def one_dimension(node: exp.Array | exp.ArrayAgg) -> exp.Expr:
    """Refuse an array of arrays. To DuckDB it is a list of lists, which has other elements, lengths and text."""
    item = node.this if isinstance(node, exp.ArrayAgg) else next(iter(node.expressions), None)
    while isinstance(item, exp.Order | exp.Distinct):
        item = item.this or next(iter(item.expressions), None)
    if item is None or isinstance(item, exp.Literal | exp.Star):
        return node
    found = kinds.type_of(exp.Subquery(this=item.copy()) if isinstance(item, exp.Select | exp.SetOperation) else item)
    if found and found.array:
        raise not_built("an array with several dimensions", position=trees.position_of(node))
    return node


def _is_subscript(node: exp.Expr) -> bool:
    return trees.is_template(node) and node.expressions[0].name in (_ELEMENT.format(shift=0), _SLICE.format(shift=0))


def _integer(index: exp.Expr) -> exp.Expr:
    found = kinds.type_of(index)
    if found and not _is_number(found):
        message = "array subscript must have type integer"
        raise SqlError(SqlState.DATATYPE_MISMATCH, message, position=trees.position_of(index))
    return casts.converted(index, types.INTEGER)


def _is_number(found: SqlType) -> bool:
    return found.is_integer or found.is_float or found.is_numeric


def _of_jsonb(value: exp.Expr, index: exp.Expr, position: int | None) -> exp.Expr:
    """j[x] -> j #> ARRAY[x::text]"""
    found = types.TEXT.as_array if isinstance(index, exp.Slice) else kinds.type_of(index) or types.TEXT
    if not (casts.widens(found, types.TEXT) or casts.widens(found, types.INTEGER)):
        raise SqlError(SqlState.DATATYPE_MISMATCH, "a jsonb subscript must be integer or text", position=position)
    return calls.call("#>", [value, kinds.template("[$1]", types.TEXT.as_array, casts.converted(index, types.TEXT))])

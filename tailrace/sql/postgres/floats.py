"""Functions and operators of floats and integers: their types, and their errors."""

from sqlglot import exp

from tailrace.duck.quoting import raising
from tailrace.model import types
from tailrace.model.errors import SqlState
from tailrace.sql.bound import kinds, printing, trees
from tailrace.sql.bound.overloads.floats import in_range
from tailrace.sql.postgres import calls, casts
from tailrace.sql.postgres.arguments import in_place_of

_NO_POWER = raising(SqlState.INVALID_POWER, "zero raised to a negative power is undefined")
_COMPLEX = raising(SqlState.INVALID_POWER, "a negative number raised to a non-integer power yields a complex result")
_POWER = (
    f"CASE WHEN $1 = 0 AND $2 < 0 THEN {_NO_POWER} WHEN $1 < 0 AND floor($2) <> $2 THEN {_COMPLEX} "
    f"ELSE {in_range('pow($1, $2)', 'isfinite($1) AND isfinite($2)')} END"
)
# What has no template is right in DuckDB once its argument is a double.
_TEMPLATES: dict[type, str | None] = {
    exp.Pow: _POWER,
    exp.Exp: in_range("exp($1)", may_be_zero="false"),
    exp.Sign: "CAST(CASE WHEN isnan($1) THEN 0 ELSE sign($1) END AS DOUBLE)",
    exp.Round: "round_even($1, 0)",
    **dict.fromkeys((exp.Trunc, exp.Ceil, exp.Floor, exp.Sqrt, exp.Ln)),
}
OF_DOUBLES = tuple(_TEMPLATES)
_PLACE = "($2 * (len($1) - 1))"
_BELOW, _ABOVE = (f"$1[CAST({side}({_PLACE}) AS BIGINT) + 1]" for side in ("floor", "ceil"))
_PERCENTILE = (
    f"CASE WHEN $2 NOT BETWEEN 0 AND 1 THEN {raising(SqlState.OUT_OF_RANGE, 'a percentile must be between 0 and 1')} "
    f"WHEN {_PLACE} = floor({_PLACE}) THEN {_BELOW} "
    f"ELSE {_BELOW} + ({_PLACE} - floor({_PLACE})) * ({_ABOVE} - {_BELOW}) END"
)
_PERCENTILES = f"CASE WHEN len($1) > 0 THEN list_transform($2, lambda @part: {_PERCENTILE.replace('$2', '@part')}) END"
_LEAST_INTEGER = "2147483648"


def of_doubles(node: exp.Expr) -> exp.Expr:
    """round(1) -> round(1::DOUBLE), unless the arguments make it a function of numerics."""
    arguments = list(node.iter_expressions())
    if len(arguments) != (2 if isinstance(node, exp.Pow) else 1):
        return node
    given = [found for each in arguments if (found := kinds.evident_type(each) or kinds.type_of(each))]
    has_numeric = any(each.name == "numeric" for each in given) and not any(each.is_float for each in given)
    if has_numeric or not all(casts.widens(each, types.DOUBLE) for each in given):
        return node
    for each in arguments:
        casts.replace(each, types.DOUBLE)
    template = _TEMPLATES[type(node)]
    return kinds.template(template, types.DOUBLE, *node.iter_expressions()) if template else node


def shifted(node: exp.Binary) -> exp.Expr:
    """PostgreSQL's shifts wrap around, and so do their counts."""
    if not ((left := kinds.type_of(node.this)) and left.is_integer):
        return node
    symbol = "<<" if isinstance(node, exp.BitwiseLeftShift) else ">>"
    return calls.call(symbol, [node.this, node.expression], trees.position_of(node))


def negated(node: exp.Neg) -> exp.Expr:
    """-2147483648 is an integer. DuckDB widens a constant whose negation does not fit."""
    operand = kinds.bare(node.this)
    if isinstance(operand, exp.Literal):
        return kinds.cast(node, types.INTEGER) if operand.is_int and operand.name == _LEAST_INTEGER else node
    found = None if operand.find(exp.Column) else kinds.type_of(operand)
    return kinds.cast(node, found) if found and found.is_integer else node


def widened(node: exp.Expr) -> exp.Expr:
    """lag(1, 1, 0.5) and nullif(1, 0.5::DOUBLE) have the wider type, where DuckDB keeps the first."""
    other = node.expression if isinstance(node, exp.Nullif) else node.args.get("default")
    if other is None or (isinstance(node, exp.Nullif) and isinstance(other, exp.Literal)):
        return node
    own, wanted = kinds.type_of(node.this), kinds.type_of(other)
    if not (own and wanted and casts.widens(own, wanted)):
        return node
    if isinstance(node, exp.Nullif):
        if wanted.is_float and not own.is_float:
            casts.replace(node.this, types.DOUBLE)
    elif not casts.widens(wanted, own) or (wanted.scale or 0) > (own.scale or 0):
        casts.replace(node.this, wanted.unlimited)
        casts.replace(other, wanted.unlimited)
    return node


def percentile(node: exp.Expr) -> exp.Expr:
    """For a call with any FILTER. DuckDB's percentile_cont interpolates by a formula that rounds otherwise."""
    core = trees.core_of(node)
    within = core.parent if isinstance(core, exp.PercentileCont) and trees.whole_call(node) is node else None
    if not isinstance(within, exp.WithinGroup):
        return node
    key = within.expression.expressions[0]
    if not ((given := kinds.type_of(key.this)) and casts.widens(given, types.DOUBLE)):
        return node
    is_many = bool((own := kinds.type_of(core.this)) and own.array)
    result = types.DOUBLE.as_array if is_many else types.DOUBLE
    listed = in_place_of(within, node, trees.call("list", casts.converted(key.this, types.DOUBLE)))
    order = "DESC" if key.args.get("desc") else "ASC"
    values = trees.template(f"list_sort(list_filter($1, lambda @value: @value IS NOT NULL), '{order}')", listed)
    return kinds.template(_PERCENTILES if is_many else _PERCENTILE, result, values, casts.converted(core.this, result))


def reals_compared(node: exp.Expr) -> exp.Expr:
    """real = integer -> real::DOUBLE = integer"""
    sides = [side for side in node.iter_expressions() if not isinstance(side, exp.Query)]
    has_real = [any(map(_is_real, side.walk())) and kinds.type_of(side) == types.REAL for side in sides]
    for side, is_real in zip(sides, has_real, strict=True):
        if is_real and not all(has_real) and not node.args.get("query"):
            casts.replace(side, types.DOUBLE)
    return node


def real_arithmetic(node: exp.Binary) -> exp.Expr:
    """real * integer -> real::DOUBLE * integer"""
    if any(map(_is_real, node.walk())):
        left, right = printing.types_of([node.this, node.expression])
        if (left == "FLOAT") != (right == "FLOAT"):
            side = "this" if left == "FLOAT" else "expression"
            node.set(side, trees.cast(node.args[side], "DOUBLE"))
    return node


def _is_real(node: exp.Expr) -> bool:
    return trees.given_type(node) == "FLOAT" or (isinstance(node, exp.Cast) and node.to.is_type("float"))

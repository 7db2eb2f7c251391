"""Arithmetic and functions of exact numbers.

DuckDB's decimals do the work where the types prove that the result fits them, and has one scale. All else is a plain
numeric, which `functions.numeric` computes.
"""

from sqlglot import exp

from tailrace.duck import numeric_forms as forms
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.types import MAX_PRECISION, SqlType
from tailrace.sql.bound import kinds, printing, trees
from tailrace.sql.bound.notes import ExactAggregate, Mark, StandIn, WhenPrinted
from tailrace.sql.postgres import casts

_OPERATORS: dict[type, str] = {
    exp.Add: "add",
    exp.Sub: "subtract",
    exp.Mul: "multiply",
    exp.Div: "divide",
    exp.Mod: "mod",
}
_AGGREGATES: dict[type, str] = {
    exp.Sum: "sum",
    exp.Avg: "avg",
    exp.Variance: "var_samp",
    exp.VariancePop: "var_pop",
    exp.Stddev: "stddev_samp",
    exp.StddevSamp: "stddev_samp",
    exp.StddevPop: "stddev_pop",
}
_SYNONYMS = {"ceiling": "ceil", "pow": "power", "log10": "log"}
# By name and number of arguments. Given only integers, the first kind are functions of integers or of doubles.
_OF_NUMERICS = {
    *((name, 1) for name in ("abs", "sign", "round", "trunc", "ceil", "floor", "sqrt", "exp", "ln", "log")),
    *((name, 2) for name in ("power", "mod", "gcd", "lcm")),
    ("width_bucket", 4),
}
_OF_ANY_EXACT = {("round", 2), ("trunc", 2), ("log", 2), ("div", 2), ("scale", 1), ("min_scale", 1), ("trim_scale", 1)}
_ENDS_WITH_INTEGER = {("round", 2), ("trunc", 2), ("width_bucket", 4)}
_OF_ANY_TYPE = (
    exp.Cast,
    exp.If,
    exp.Case,
    exp.Coalesce,
    exp.Array,
    exp.ArrayAgg,
    exp.Count,
    exp.Grouping,
    *kinds.OF_FIRST_ARGUMENT,
)
_INTERPOLATING = (exp.Median, exp.Quantile)


def operator(node: exp.Binary) -> exp.Expr:
    """For + - * / and %, whose operands have types."""
    sides = [node.this, node.expression]
    left, right = given = [kinds.evident_type(each) or kinds.type_of(each) for each in sides]
    if not (left and right and all(each and (each.is_exact or each.is_float) for each in given)):
        return node
    if left.is_float or right.is_float:
        for side, own in zip(sides, (left, right), strict=True):
            if own.is_numeric:
                casts.widen(side, types.DOUBLE)
        return kinds.note(node, types.DOUBLE) if types.DOUBLE in given else node
    if left.is_integer and right.is_integer:
        result = max(left, right, key=lambda each: each.size)
        # DuckDB may widen a constant that overflows.
        is_small_constant = result == types.SMALLINT and not node.find(exp.Column)
        return trees.cast(exp.Paren(this=node), result.duck) if is_small_constant else kinds.note(node, result)
    if types.NUMERIC not in given and not isinstance(node, exp.Div) and (fixed := _in_decimals(node)):
        return kinds.note(node if isinstance(node, exp.Mod) else Mark.CANNOT_FAIL.put_on(node), fixed)
    return _called(_OPERATORS[type(node)], *sides)


def computed_as_written(comparison: exp.Expr) -> exp.Expr:
    """x + 1 > 0  ->  +(x + 1) > 0. DuckDB would make that x > -1, and so miss the overflow."""
    for operand in map(kinds.bare, comparison.iter_expressions()):
        inner = kinds.bare(operand.this) if isinstance(operand, exp.Cast) else operand
        is_arithmetic = isinstance(inner, exp.Add | exp.Sub | exp.Mul | exp.Div)
        if (
            is_arithmetic
            and (found := kinds.evident_type(operand))
            and found.is_integer
            and not WhenPrinted.of(operand)
        ):
            WhenPrinted(lambda node, _: trees.template("+($1)", node.copy())).put_on(operand)
    return comparison


def _in_decimals(node: exp.Binary) -> SqlType | None:
    """Return the type of DuckDB's result if any result fits it, having given the operands the types for that."""
    (a_whole, a_scale), (b_whole, b_scale) = kinds.digits(node.this), kinds.digits(node.expression)

    def precision() -> int:
        if isinstance(node, exp.Mul):
            return a_whole + b_whole + scale
        return max(a_whole, b_whole) + scale + (not isinstance(node, exp.Mod))

    scale = a_scale + b_scale if isinstance(node, exp.Mul) else max(a_scale, b_scale)
    if max(a_whole + a_scale, b_whole + b_scale) <= forms.SHORT_DIGITS < precision():
        a_whole = forms.SHORT_DIGITS + 1 - a_scale
    if precision() > MAX_PRECISION:
        return None
    for side, whole, own_scale in ((node.this, a_whole, a_scale), (node.expression, b_whole, b_scale)):
        casts.widen(side, SqlType("numeric", whole + own_scale, own_scale))
    return SqlType("numeric", precision(), scale)


def negation(node: exp.Neg) -> exp.Expr:
    if kinds.evident_type(node.this) != types.NUMERIC:
        return node
    return _called("multiply", node.this, exp.Literal.number(-1))


def function(node: exp.Expr) -> exp.Expr:
    """Replace a call that PostgreSQL would compute in numerics."""
    name = "power" if isinstance(node, exp.Pow) else trees.function_name(node)
    name, arguments = _SYNONYMS.get(name, name), _arguments(node)
    if (name, len(arguments)) not in _OF_NUMERICS | _OF_ANY_EXACT:
        return node
    numbers = arguments[:-1] if (name, len(arguments)) in _ENDS_WITH_INTEGER else arguments
    given = [kinds.type_of(each) for each in numbers if not kinds.is_untyped(each)]
    if not all(each and each.is_exact for each in given):
        return node
    if (name, len(arguments)) in _OF_NUMERICS and not any(each and each.is_numeric for each in given):
        return node
    values = [casts.typed(each, types.NUMERIC) for each in numbers]
    for whole in arguments[len(numbers) :]:
        if (own := kinds.type_of(whole)) and not casts.widens(own, types.INTEGER):
            return node
        values.append(casts.converted(whole, types.INTEGER))
    return _function(name, values)


def _arguments(call: exp.Expr) -> list[exp.Expr]:
    if isinstance(call, exp.Anonymous):
        return list(call.expressions)
    return [each for key in call.arg_types if isinstance(each := call.args.get(key), exp.Expr)]


def _function(name: str, values: list[exp.Expr]) -> exp.Expr:
    if name == "mod":
        return operator(exp.Mod(this=exp.Paren(this=values[0]), expression=exp.Paren(this=values[1])))
    if (given := kinds.type_of(values[0])) and given.is_decimal and (native := _of_decimal(name, given, *values)):
        return native
    if name == "min_scale":
        name, values = "scale", [_called("trim_scale", *values)]
    elif name in ("round", "trunc") and len(values) == 1:
        values = [*values, exp.Literal.number(0)]
    elif name == "log" and len(values) == 1:
        values = [exp.Literal.number(10), *values]
    return _called(name, *values, result=types.INTEGER if name in ("scale", "width_bucket") else types.NUMERIC)


def _of_decimal(name: str, given: SqlType, value: exp.Expr, *more: exp.Expr) -> exp.Expr | None:
    whole, scale = forms.digits(given)
    if name == "abs":
        return kinds.note(trees.call("abs", value), given)
    if name == "sign":
        return trees.cast(trees.call("sign", value), "DECIMAL(1,0)")
    places = more[0].this if more and isinstance(more[0], exp.Cast) else next(iter(more), exp.Literal.number(0))
    is_constant = isinstance(places, exp.Literal) and places.name.isdecimal() and not StandIn.of(places)
    if name not in ("round", "trunc", "ceil", "floor") or not is_constant:
        return None
    if (wanted := int(places.name)) >= scale:
        fits = whole + wanted <= MAX_PRECISION
        return trees.cast(value, f"DECIMAL({whole + wanted},{wanted})") if fits else None
    call = trees.call(name, value, *([exp.Literal.number(wanted)] if more else []))
    return trees.cast(call, f"DECIMAL({whole + 1 + wanted},{wanted})")


def aggregate(call: exp.Expr) -> exp.Expr:
    if (name := _AGGREGATES.get(type(call))) is None or call.this is None or isinstance(call.this, exp.Star):
        return call
    argument = call.this.this if isinstance(call.this, exp.Order) else call.this
    argument = next(iter(argument.expressions), argument) if isinstance(argument, exp.Distinct) else argument
    if isinstance(argument, exp.Distinct) or not ((given := kinds.type_of(argument)) and given.is_exact):
        return call
    if given.length == MAX_PRECISION:
        # No decimal has room for a sum of these.
        casts.widen(argument, given := types.NUMERIC)
    if name == "sum" and given != types.NUMERIC:
        return kinds.note(call, forms.sum_type(given)) if given.is_decimal else call
    return kinds.declare(ExactAggregate(name, given).put_on(call), types.NUMERIC)


def as_doubles(call: exp.Expr) -> exp.Expr:
    """Convert the plain numerics that one of DuckDB's functions, such as sin or corr, would not take for numbers."""
    given = [each for each in call.iter_expressions() for each in _values_in(each)]
    if not (plain := [each for each in given if kinds.evident_type(each) == types.NUMERIC]) or kinds.declared(call):
        return call
    if not isinstance(call, _OF_ANY_TYPE) and not _takes_structs(call):
        for each in plain:
            casts.replace(each, types.TEXT if isinstance(call, exp.GroupConcat) else types.DOUBLE)
    return call


def _values_in(argument: exp.Expr) -> list[exp.Expr]:
    if isinstance(argument, exp.Order):
        return _values_in(argument.this)
    return argument.expressions if isinstance(argument, exp.Distinct) else [argument]


def _takes_structs(call: exp.Expr) -> bool:
    try:
        # One that makes text of any value would show the struct.
        return printing.type_of(call) not in ("VARCHAR", "JSON") and not isinstance(call, _INTERPOLATING)
    except SqlError as error:
        return error.state not in (SqlState.UNDEFINED_FUNCTION, SqlState.DATATYPE_MISMATCH)


def _called(name: str, *arguments: exp.Expr, result: SqlType = types.NUMERIC) -> exp.Expr:
    return kinds.template(forms.call(name, *(f"${n + 1}" for n in range(len(arguments)))), result, *arguments)

"""generate_series of numbers. DuckDB's takes only integers, and any step."""

from sqlglot import exp

from tailrace.duck.numeric_forms import call
from tailrace.duck.quoting import raising
from tailrace.model import types
from tailrace.model.errors import SqlState
from tailrace.sql.bound import kinds, trees
from tailrace.sql.postgres import casts

_ZERO_STEP = raising(SqlState.INVALID_PARAMETER_VALUE, "step size cannot equal zero")
_NOT_FINITE = raising(SqlState.INVALID_PARAMETER_VALUE, "a series cannot have NaN or an infinity")
_SPAN = call("add", call("subtract", "$2", "$1"), "$3")
_COUNT = (
    "CASE WHEN $1 IS NULL OR $2 IS NULL OR $3 IS NULL THEN 0 "
    f"WHEN {call('scale', _SPAN)} IS NULL THEN {_NOT_FINITE} WHEN {call('text', call('sign', '$3'))} = '0' "
    f"THEN {_ZERO_STEP} ELSE {call('integer', call('div', _SPAN, '$3'), 64)} END"
)
# The first value keeps its own scale.
_NUMERICS = (
    f"list_transform(range({_COUNT}), lambda @n: if(@n = 0, $1, {call('add', '$1', call('multiply', '@n', '$3'))}))"
)


def series(node: exp.GenerateSeries) -> exp.Expr:
    arguments = [each for key in ("start", "end", "step") if (each := node.args.get(key))]
    given = [found for each in arguments if (found := kinds.type_of(each))]
    if len(arguments) < 2 or not given or not all(each.is_exact for each in given):
        return node
    if any(each.is_numeric for each in given):
        values = [casts.converted(each, types.NUMERIC) for each in [*arguments, exp.Literal.number(1)][:3]]
        return kinds.declare(exp.Explode(this=trees.template(_NUMERICS, *values)), types.NUMERIC)
    if (step := node.args.get("step")) and not (step.is_int and step.to_py()):
        kind = kinds.type_of(step) or given[0]
        checked = f"CASE WHEN $1 = 0 THEN {_ZERO_STEP} ELSE $1 END"
        node.set("step", kinds.template(checked, kind, casts.converted(step, kind)))
    return node

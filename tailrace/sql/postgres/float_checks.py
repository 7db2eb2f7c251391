"""Errors of floats that overflow or underflow, which DuckDB turns into Infinity and zero.

The checks are added when a tree is printed, so planning sees plain arithmetic and shares it as such. Each has the form

    CASE WHEN <the operands are unusual> THEN tailrace_unusual_floats(...) ELSE <the plain value> END

of which the small evaluator runs only the last part, since it declines unusual values anyway.
"""

import sys
from collections.abc import Collection
from functools import partial

from sqlglot import exp

from tailrace.duck.quoting import identifier
from tailrace.functions.floats import UNUSUAL
from tailrace.functions.signature import PREFIX
from tailrace.model import types
from tailrace.model.types import SqlType
from tailrace.sql.bound import kinds, trees
from tailrace.sql.bound.notes import FloatResult, WhenPrinted
from tailrace.sql.bound.overloads.floats import OVERFLOW
from tailrace.sql.postgres.arguments import in_place_of

_SYMBOLS: dict[type, str] = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/"}
# For each type: the power of ten up to which it is safe both ways, and its digits.
_LIMITS = {types.DOUBLE: (300, 17), types.REAL: (34, 9)}
_INTEGER_DIGITS, _SHORT = 19, 9
_SPREADS = (exp.Variance, exp.VariancePop, exp.Stddev, exp.StddevSamp, exp.StddevPop)
_VALUE, _ALL_FINITE, _ALL_NEGATIVE = identifier("#value"), identifier("#finite"), identifier("#negative")
# DuckDB starts a sum from 0 and counts -0 as 0, so it loses the sign of negative zeros.
_SIGNED_ZERO = f"WHEN {_VALUE} = 0 AND {_ALL_NEGATIVE} THEN -abs({_VALUE})"


def check_arithmetic(node: exp.Binary) -> exp.Expr:
    """For + - * and /, once a real beside another type has become a double."""
    found = {float_type(node.this), float_type(node.expression)} - {None}
    if found:
        FloatResult(types.DOUBLE if types.DOUBLE in found else types.REAL).put_on(node)
        WhenPrinted(partial(_checked_arithmetic, " check")).put_on(node)
    return node


def float_type(node: exp.Expr) -> SqlType | None:
    """Return the type of an operand, if that is a float."""
    while isinstance(node, exp.Paren | exp.Neg):
        node = node.this
    if type(node) in _SYMBOLS:
        return result.type if (result := FloatResult.of(node)) else None
    found = kinds.evident_type(node) or kinds.type_of(node)
    return found if found and found.is_float else None


def check_aggregate(node: exp.Expr) -> exp.Expr:
    """For a call with any FILTER and OVER."""
    core = trees.core_of(node)
    is_whole_call = isinstance(core, (exp.Sum, exp.Avg, *_SPREADS)) and trees.whole_call(node) is node
    if is_whole_call and core.this and float_type(_argument(core)):
        WhenPrinted(_checked_aggregate).put_on(node)
    elif isinstance(core, exp.Mode) and trees.whole_call(node) is node and float_type(_argument(core)):
        WhenPrinted(_signed_mode).put_on(node)
    return node


def failing_when_read(argument: exp.Expr) -> exp.Expr:
    """Return the argument of a partial sum such that it does not overflow, but leaves that to `read_sum`."""
    waiting = [argument := argument.copy()]
    while waiting:
        node = kinds.bare(waiting.pop())
        if isinstance(node, exp.Case):
            waiting += kinds.alternatives(node)
        elif (result := FloatResult.of(node)) and result.type == types.DOUBLE:
            WhenPrinted(partial(_checked_arithmetic, "")).put_on(node)
    return argument


def partial_sum(value: str, only: str = "") -> str:
    """Return the aggregate for a sum that notes an overflow for `read_sum`. `only` is its FILTER clause."""
    overflowed = f"NOT isfinite({_VALUE}) AND {_ALL_FINITE}"
    body = _unless(overflowed, "0 overflow", [_VALUE], _VALUE, also=_SIGNED_ZERO)
    calls = f"sum({value}){only}, bool_and(isfinite({value})){only}, bool_and(signbit({value})){only}"
    return f"invoke(lambda {_VALUE}, {_ALL_FINITE}, {_ALL_NEGATIVE}: {body}, {calls})"


def read_sum(total: exp.Expr) -> exp.Expr:
    """Return the value of a partial sum, or the error that it has met."""
    body = _unless(f"isnan({_VALUE})", "0 check", [_VALUE], _VALUE)
    return WhenPrinted(lambda node, _: invoked(body, {_VALUE: node.this})).put_on(exp.Paren(this=total))


def read_average(total: exp.Expr, count: exp.Expr) -> exp.Expr:
    """PostgreSQL sums the squared deviations for an average too, and those of so large a total overflow.

    That sum starts from 0, so the average of negative zeros is 0.
    """
    rows = identifier("#rows")
    is_huge = f"abs({_VALUE}) BETWEEN 1e154 AND {sys.float_info.max} AND {rows} > 1"
    body = f"CASE WHEN {is_huge} THEN {OVERFLOW} ELSE ({_VALUE} + 0) / nullif({rows}, 0) END"
    return invoked(body, {_VALUE: trees.cast(total, "DOUBLE"), rows: count})


def read_variance(variance: str) -> str:
    """Return a template for a `variance` of the moments $1: their count, mean and sum of squared deviations."""
    overflow = f"{PREFIX}{UNUSUAL}('0 overflow check', [$1[3]])"
    spoiled = f"CASE WHEN ({variance}) IS NOT NULL THEN CAST('nan' AS DOUBLE) END"
    is_too_large = "NOT (isfinite($1[3]) AND isfinite($1[1] * $1[2]))"
    return f"CASE WHEN NOT isfinite($1[2]) THEN {spoiled} WHEN {is_too_large} THEN {overflow} ELSE {variance} END"


def _checked_arithmetic(ending: str, root: exp.Expr, keys: Collection[exp.Expr]) -> exp.Expr:
    """One check serves a whole formula: if no operand is far from 1, then no step can leave the type's range."""
    result = FloatResult.of(root)
    assert result
    formula = _Formula(result.type, keys)
    plain, degree, lost = formula.add(root, is_root=True)
    safe = (_LIMITS[result.type][0] - lost) // degree
    doubles = {name: f"CAST({name} AS DOUBLE)" for name, _ in formula.operands}
    tests = [
        f"(abs({doubles[name]}) NOT BETWEEN 1e-{safe} AND 1e{safe} AND {name} <> 0)"
        for name, operand in formula.operands
        if not _is_within(operand, safe)
    ]
    test, program = " OR ".join(tests) if safe > 0 else "true", " ".join(formula.program) + ending
    body = _unless(test or "false", program, [doubles[name] for name, _ in formula.operands], plain, result.type)
    return invoked(body, {name: operand for name, operand in formula.operands if not _is_within(operand, _SHORT)})


class _Formula:
    """Operators on floats of one type. A key of GROUP BY is an operand, since it must be printed as it is there."""

    def __init__(self, sql_type: SqlType, keys: Collection[exp.Expr]) -> None:
        self._type = sql_type
        self._keys = keys
        self.operands: list[tuple[str, exp.Expr]] = []
        """Each with its name in the SQL. A short constant stands for itself."""
        self.program: list[str] = []

    def add(self, node: exp.Expr, is_root: bool = False, in_sum: bool = False) -> tuple[str, int, int]:
        """Return its SQL, the most operands that it multiplies, and by how many digits its sums may stray from them."""
        node = kinds.bare(node)
        if not is_root and (FloatResult.of(node) != FloatResult(self._type) or node in self._keys):
            self.program += [str(len(self.operands)), *(["real"] if self._type == types.REAL else [])]
            name = node.name if _is_within(node, _SHORT) else identifier(f"#f{len(self.operands)}")
            self.operands.append((name, node))
            return name, 1, 0
        is_sum, symbol = isinstance(node, exp.Add | exp.Sub), _SYMBOLS[type(node)]
        left, left_degree, left_lost = self.add(node.this, in_sum=is_sum)
        right, right_degree, right_lost = self.add(node.expression, in_sum=is_sum)
        self.program.append(symbol)
        sql = f"{left} {symbol} {right}" if in_sum and node.arg_key == "this" and type(node.parent) in _SYMBOLS else ""
        sql = sql or f"({left} {symbol} {right})"
        if not is_sum:
            return sql, left_degree + right_degree, left_lost + right_lost
        # However many terms cancel, what is left is a multiple of the smallest one's last digit.
        lost = 0 if in_sum or is_root else _LIMITS[self._type][1]
        return sql, max(left_degree, right_degree), max(left_lost, right_lost) + lost


def _is_within(operand: exp.Expr, digits: int) -> bool:
    if isinstance(operand, exp.Literal) and not operand.is_string and "e" not in operand.name.lower():
        return len(operand.name) <= digits
    return trees.given_type(operand) in trees.INTEGERS and digits >= _INTEGER_DIGITS


def _checked_aggregate(whole: exp.Expr, _: Collection[exp.Expr]) -> exp.Expr:
    """An aggregate has overflowed if it is not finite although all of its inputs are."""
    core = trees.core_of(whole)
    arguments = {_VALUE: whole.copy()}
    arguments[_ALL_FINITE] = likewise(whole, trees.call("bool_and", trees.call("isfinite", _argument(core).copy())))
    overflowed, value, also = f"NOT isfinite({_VALUE})", _VALUE, ""
    if isinstance(core, exp.Sum):
        arguments[_ALL_NEGATIVE] = likewise(
            whole, trees.call("bool_and", trees.call("signbit", _argument(core).copy()))
        )
        also = _SIGNED_ZERO
    elif isinstance(core, exp.Avg):
        # PostgreSQL keeps the sum of squared deviations for an average too.
        arguments[spread := identifier("#spread")] = likewise(whole, trees.call("var_pop", _argument(core).copy()))
        overflowed = f"NOT (isfinite({_VALUE}) AND isfinite({spread}))"
    elif isinstance(core, _SPREADS):
        is_root = not isinstance(core, exp.Variance | exp.VariancePop)
        of_all = isinstance(core, exp.VariancePop | exp.StddevPop)
        arguments[_VALUE] = likewise(whole, trees.call("var_pop" if of_all else "var_samp", core.this.copy()))
        # PostgreSQL keeps the sum for a variance too.
        arguments[total := identifier("#total")] = likewise(whole, trees.call("sum", core.this.copy()))
        overflowed = f"NOT (isfinite({_VALUE}) AND isfinite({total}))"
        finite = f"sqrt({_VALUE})" if is_root else _VALUE
        value = f"CASE WHEN {_ALL_FINITE} OR {_VALUE} IS NULL THEN {finite} ELSE CAST('nan' AS DOUBLE) END"
    body = _unless(f"{overflowed} AND {_ALL_FINITE}", "0 overflow check", [_VALUE], value, also=also)
    return invoked(body, arguments)


def _signed_mode(whole: exp.Expr, _: Collection[exp.Expr]) -> exp.Expr:
    value = _argument(trees.core_of(whole)).copy()
    negative = likewise(whole, trees.call("bool_and", trees.template("$1 <> 0 OR signbit($1)", value)))
    return invoked(f"CASE {_SIGNED_ZERO} ELSE {_VALUE} END", {_VALUE: whole.copy(), _ALL_NEGATIVE: negative})


def likewise(whole: exp.Expr, aggregate: exp.Expr) -> exp.Expr:
    """Return an aggregate with a copy of the FILTER and OVER, if any, of the call `whole`."""
    core = trees.core_of(copy := whole.copy())
    return in_place_of(core.parent if isinstance(core.parent, exp.WithinGroup) else core, copy, aggregate)


def _argument(call: exp.Expr) -> exp.Expr:
    if isinstance(call.parent, exp.WithinGroup):
        return kinds.bare(call.parent.expression.expressions[0].this)
    argument: exp.Expr = call.this.this if isinstance(call.this, exp.Order) else call.this
    return argument.expressions[0] if isinstance(argument, exp.Distinct) and argument.expressions else argument


def _unless(
    test: str, program: str, operands: list[str], plain: str, sql_type: SqlType = types.DOUBLE, also: str = ""
) -> str:
    careful = f"CAST({PREFIX}{UNUSUAL}('{program}', [{', '.join(operands)}]) AS {sql_type.duck})"
    return f"CASE WHEN {test} THEN {careful}{also and ' '}{also} ELSE {plain} END"


def invoked(body: str, arguments: dict[str, exp.Expr]) -> exp.Expr:
    """Each argument is computed once, however often the body names it."""
    return trees.call("invoke", trees.raw(f"lambda {', '.join(arguments)}: {body}"), *arguments.values())

"""Arithmetic on times and intervals, OVERLAPS, and series of times."""

from typing import Any

import pyarrow as pa
from sqlglot import exp

from tailrace.duck import time_forms
from tailrace.duck.quoting import raising
from tailrace.duck.templates import filled, piped
from tailrace.duck.time_forms import DAYS, MICROSECONDS, MONTHS, in_range, out_of_range
from tailrace.functions.times import interval
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import DAY
from tailrace.model.types import DATE, DOUBLE, INTEGER, INTERVAL, TIME, TIMESTAMP, TIMESTAMPTZ, SqlType
from tailrace.sql.bound import kinds, trees
from tailrace.sql.postgres import casts

_INFINITE = raising(SqlState.DATETIME_OUT_OF_RANGE, "cannot subtract infinite times")
_FINITE = f"CASE WHEN isinf($1) AND $2 IS NOT NULL OR isinf($2) AND $1 IS NOT NULL THEN {_INFINITE} ELSE {{}} END"
_ELAPSED = _FINITE.format("timezone('UTC', $1) - timezone('UTC', $2)")
# DuckDB reports an overflow in a sum of intervals as one of integers.
_SUM = f"CASE WHEN $1 IS NOT NULL AND $2 IS NOT NULL THEN coalesce(TRY($1 + $2), {out_of_range(INTERVAL)}) END"
_OPERATORS: dict[tuple[SqlType, str, SqlType], tuple[SqlType, str | None]] = {
    (DATE, "+", INTEGER): (DATE, None),
    (DATE, "-", INTEGER): (DATE, None),
    (DATE, "-", DATE): (INTEGER, _FINITE.format("CAST($1 - $2 AS INTEGER)")),
    (DATE, "+", TIME): (TIMESTAMP, None),
    (TIME, "+", INTERVAL): (TIME, None),
    (TIME, "-", TIME): (INTERVAL, "to_microseconds(epoch_us($1) - epoch_us($2))"),
    (TIME, "-", INTERVAL): (TIME, None),
    (TIMESTAMP, "+", INTERVAL): (TIMESTAMP, None),
    (TIMESTAMP, "-", INTERVAL): (TIMESTAMP, None),
    (TIMESTAMP, "-", TIMESTAMP): (INTERVAL, _FINITE.format("$1 - $2")),
    (TIMESTAMPTZ, "+", INTERVAL): (TIMESTAMPTZ, None),
    (TIMESTAMPTZ, "-", INTERVAL): (TIMESTAMPTZ, None),
    (TIMESTAMPTZ, "-", TIMESTAMPTZ): (INTERVAL, _ELAPSED),
    (INTERVAL, "+", INTERVAL): (INTERVAL, _SUM),
    (INTERVAL, "-", INTERVAL): (INTERVAL, None),
    (INTERVAL, "*", DOUBLE): (INTERVAL, time_forms.scaled("*")),
    (INTERVAL, "/", DOUBLE): (INTERVAL, time_forms.scaled("/")),
}
"""The result, and a template unless DuckDB's operator serves. Of those that need as many casts, the first is taken."""
_IMPLICIT = ((DATE, TIMESTAMP), (TIME, INTERVAL))
# An hour that the clocks repeat is the later one. DuckDB's sum would keep the offset that it started with.
_BY_LOCAL_TIME = "CAST(CAST({} AS TIMESTAMP) + {} AS TIMESTAMPTZ)"
_CALENDAR_STEPS = (("to_months", MONTHS), ("to_days", DAYS))
# A period with one NULL starts at its other time, and has an unknown end.
_PERIODS = (
    "{start1: least($1, $2), end1: CASE WHEN $1 IS NOT NULL AND $2 IS NOT NULL THEN greatest($1, $2) END, "
    "start2: least($3, $4), end2: CASE WHEN $3 IS NOT NULL AND $4 IS NOT NULL THEN greatest($3, $4) END}"
)
_OVERLAPS = piped(
    _PERIODS,
    "CASE WHEN $1.start1 > $1.start2 AND $1.start1 < $1.end2 THEN true "
    "WHEN $1.start2 > $1.start1 AND $1.start2 < $1.end1 THEN true "
    "WHEN $1.end1 IS NOT NULL AND $1.end2 IS NOT NULL THEN $1.start1 = $1.start2 END",
)


def arithmetic(node: exp.Expr, symbol: str, given: list[SqlType | None]) -> exp.Expr:
    """For an operator of which a side is a time or an interval."""
    sides = [node.this, node.expression]
    known = next(filter(None, given))
    fitting = []
    for order in ((0, 1), (1, 0)) if symbol in "+*" else ((0, 1),):
        for (left, name, right), (result, template) in _OPERATORS.items():
            costs = [_cost(given[side], wanted, known) for side, wanted in zip(order, (left, right), strict=True)]
            if name == symbol and None not in costs:
                fitting.append((sum(filter(None, costs)), order, left, right, result, template))
    if not fitting:
        message = f"operator does not exist: {given[0] or 'unknown'} {symbol} {given[1] or 'unknown'}"
        raise SqlError(SqlState.UNDEFINED_FUNCTION, message, hint="A cast may help.", position=trees.position_of(node))
    _, order, left, right, result, template = min(fitting, key=lambda each: each[0])
    first, second = casts.converted(sides[order[0]], left), casts.converted(sides[order[1]], right)
    if template:
        return kinds.template(template, result, first, second)
    span = _constant_span(second)
    if result == TIMESTAMPTZ and (span is None or span.months or span.days):
        moved = kinds.template(_moved(symbol, span), result, first, second)
    else:
        first, second = (exp.Paren(this=each) if isinstance(each, exp.Binary) else each for each in (first, second))
        moved = kinds.declare(type(node)(this=first, expression=second), result)
    # A short constant step is left bare, so that DuckDB can skip blocks by it. Printing checks the range too.
    is_short = abs(span.months) <= 1200 and abs(span.days) <= 36500 if span else second.is_int and len(second.name) < 5
    if result in (TIME, INTERVAL) or right == TIME or is_short:
        return moved
    return kinds.template(in_range(result), result, moved)


def overlaps(node: exp.Overlaps) -> exp.Expr:
    periods = [kinds.bare(side) for side in (node.this, node.expression)]
    if not all(isinstance(each, exp.Tuple) and len(each.expressions) == 2 for each in periods):
        raise SqlError(SqlState.SYNTAX_ERROR, "OVERLAPS takes two pairs", position=trees.position_of(node))
    given = [kinds.type_of(each) for period in periods for each in period.expressions]
    kind = TIME if TIME in given[::2] else TIMESTAMP if TIMESTAMP in given and TIMESTAMPTZ not in given else TIMESTAMPTZ
    values = []
    for start, end in (period.expressions for period in periods):
        values.append(start := _widened(start, kind, "overlaps"))
        if kinds.type_of(end) == INTERVAL:
            end = arithmetic(exp.Add(this=start.copy(), expression=end), "+", [kind, INTERVAL])
        values.append(_widened(end, kind, "overlaps"))
    return kinds.template(_OVERLAPS, types.BOOLEAN, *values)


def series(node: exp.GenerateSeries) -> exp.Expr:
    """A series of dates is one of timestamptz. A series of numbers comes back as it is."""
    start, end, step = map(node.args.get, ("start", "end", "step"))
    if start is None or end is None or step is None:
        return node
    given = [kinds.type_of(start), kinds.type_of(end)]
    if not {*given, kinds.type_of(step)} & set(time_forms.KINDS):
        return node
    kind = TIMESTAMP if TIMESTAMP in given and TIMESTAMPTZ not in given else TIMESTAMPTZ
    start, end = (_widened(each, kind, "generate_series") for each in (start, end))
    span = _constant_span(step := _widened(step, INTERVAL, "generate_series"))
    if span is None or span.nanoseconds + (30 * span.months + span.days) * DAY * 1000 == 0:
        is_zero = raising(SqlState.INVALID_PARAMETER_VALUE, "step size cannot equal zero")
        step = kinds.template(f"CASE WHEN $1 = INTERVAL '0 s' THEN {is_zero} ELSE $1 END", INTERVAL, step)
    if kind == TIMESTAMP or (span and not (span.months or span.days)):
        for key, value in (("start", start), ("end", end), ("step", step)):
            node.set(key, value)
        return node
    # DuckDB's series differs only in a repeated hour, so each value is made again from the one before it.
    again = filled(_moved("+", span), "$1.times[@n - 1]", "$1.step")
    unsure = raising(SqlState.FEATURE_NOT_SUPPORTED, "a series by days and hours cannot meet a repeated hour")
    checked = f"CASE WHEN {again} = @time OR {filled(MICROSECONDS, '$1.step')} = 0 THEN {again} ELSE {unsure} END"
    template = piped(
        "{times: generate_series($1, $2, $3), last: $2, step: $3}",
        f"list_filter(list_transform($1.times, lambda @time, @n: if(@n = 1, @time, {checked})), "
        "lambda @time: @time <= $1.last OR $1.step < INTERVAL '0 s')",
    )
    return kinds.declare(exp.Explode(this=trees.template(template, start, end, step)), kind)


def _cost(source: SqlType | None, target: SqlType, known: SqlType) -> int | None:
    """An untyped constant is first taken to be of the other side's type."""
    if source is None:
        return 0 if target == known else 1 if target in (INTEGER, INTERVAL, DOUBLE) else 2
    if source == target:
        return 0
    return 3 if (source, target) in _IMPLICIT or casts.widens(source, target) else None


def _widened(node: exp.Expr, target: SqlType, function: str) -> exp.Expr:
    if _cost(source := kinds.type_of(node), target, target) is None:
        message = f"function {function} does not take {source} here"
        raise SqlError(SqlState.UNDEFINED_FUNCTION, message, position=trees.position_of(node))
    return casts.converted(node, target)


def _constant_span(node: exp.Expr) -> Any:
    """Return Arrow's months, days and nanoseconds of a constant interval, and otherwise None."""
    node = kinds.bare(node)
    if isinstance(node, exp.Cast) and node.this.is_string and kinds.declared(node) == INTERVAL:
        return interval(pa.array([node.this.name]), pa.array([False]))[0].as_py()
    return None


def _moved(symbol: str, span: Any) -> str:
    """Return a template for the instant $1 and the interval $2. Months move the zone's clock first, and then days."""
    template = "$1"
    if span is not None:
        sign = -1 if symbol == "-" else 1
        for (function, _), count in zip(_CALENDAR_STEPS, (span.months, span.days), strict=True):
            template = _BY_LOCAL_TIME.format(template, f"{function}({sign * count})") if count else template
        return f"{template} + to_microseconds({sign * span.nanoseconds // 1000})"
    steps = [f"{{time: $1, step: {symbol.strip('+')}$2}}"]
    for function, part in _CALENDAR_STEPS:
        count = part.replace("$1", "$1.step")
        moved = _BY_LOCAL_TIME.format("$1.time", f"{function}(CAST({count} AS INTEGER))")
        steps.append(f"{{time: if({count} = 0, $1.time, {moved}), step: $1.step}}")
    return piped(*steps, f"$1.time + to_microseconds({MICROSECONDS.replace('$1', '$1.step')})")

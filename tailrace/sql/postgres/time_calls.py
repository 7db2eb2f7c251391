"""Calls on times and intervals whose DuckDB form depends on a constant or on a type, and the syntax of times."""

import re
from functools import partial

import duckdb
from sqlglot import exp

from tailrace.duck import time_forms
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.times import HOUR, MINUTE
from tailrace.model.types import SqlType
from tailrace.sql.bound import kinds, trees
from tailrace.sql.bound.overloads.shorthand import strict
from tailrace.sql.bound.overloads.times import AGE, FROM_EPOCH, ZONED_AGE
from tailrace.sql.postgres import calls, casts, number_patterns, time_fields, time_zones, to_char, to_timestamp
from tailrace.sql.postgres.arguments import Arguments, Builder, constant_text

WITH_PRECISION = ("time", "timestamp", "timestamptz", "interval")
_INTERVAL_UNITS = ("years", "months", "weeks", "days", "hours", "mins", "secs")
_MADE_INTERVAL = strict(
    time_forms.interval_of(
        "12 * CAST($1 AS BIGINT) + $2",
        "7 * CAST($3 AS BIGINT) + $4",
        f"{HOUR} * CAST($5 AS HUGEINT) + {MINUTE} * CAST($6 AS HUGEINT) + TRY_CAST($7 * 1e6 AS BIGINT)",
    ),
    len(_INTERVAL_UNITS),
)
_CLOCK_TYPES: dict[type, SqlType] = {
    exp.CurrentTimestamp: types.TIMESTAMPTZ,
    exp.CurrentDate: types.DATE,
    exp.Localtimestamp: types.TIMESTAMP,
    exp.Localtime: types.TIME,
}
_FIELDS = ("YEAR", "MONTH", "DAY", "HOUR", "MINUTE")


def with_precision(value: exp.Expr, sql_type: SqlType, digits: int) -> exp.Expr:
    return value if digits >= 6 else kinds.template(time_forms.rounded_to(digits, sql_type), sql_type, value)


def for_python(argument: exp.Expr, sql_type: SqlType) -> exp.Expr:
    """A user's function gets its arguments through Arrow."""
    if sql_type.element != types.INTERVAL:
        return argument
    return kinds.template(time_forms.fit_for_arrow("$1", duckdb.sqltype(sql_type.duck)), sql_type, argument)


def clock_word(node: exp.Expr) -> exp.Expr:
    """current_date -> now()::date, so that all of these tell the one time at which the transaction began"""
    kind, digits = _CLOCK_TYPES[type(node)], node.this
    if kind == types.TIMESTAMPTZ and digits is None:
        return node
    if digits is not None and not digits.is_int:
        raise SqlError(SqlState.SYNTAX_ERROR, "a precision must be a whole number", position=trees.position_of(node))
    value = casts.converted(kinds.declare(exp.CurrentTimestamp(), types.TIMESTAMPTZ), kind)
    return with_precision(value, kind, 6 if digits is None else int(digits.name))


def date_of(node: exp.Date) -> exp.Expr:
    """date(x) -> x::date"""
    if node.this is None or len(list(node.iter_expressions())) > 1:
        raise SqlError(SqlState.UNDEFINED_FUNCTION, "function date takes one argument")
    return casts.converted(node.this, types.DATE, explicit=True)


def interval_literal(node: exp.Interval) -> exp.Expr:
    """INTERVAL '1' DAY is '1 day'::interval. But INTERVAL '1.5' DAY is one day too."""
    text, unit = node.this.name, node.args.get("unit")
    if not isinstance(unit, exp.Var | None):
        raise not_built("an interval with a range of fields, or a precision", position=trees.position_of(node))
    if unit and unit.name.upper() in _FIELDS and not node.args.get("fraction_in_string"):
        number = re.fullmatch(r"\s*([+-]?\d+)(\.\d*)?\s*", text)
        if not number or (number[2] and unit.name.upper() == "YEAR"):
            raise not_built("a field after an interval that is no whole number", position=trees.position_of(node))
        text = number[1]
    return casts.converted(exp.Literal.string(f"{text} {unit.name}" if unit else text), types.INTERVAL)


def _to_char(arguments: Arguments) -> exp.Expr:
    value, pattern = arguments
    source, text = kinds.type_of(value) or types.TIMESTAMPTZ, constant_text(pattern, "a pattern")
    if source not in time_forms.KINDS:
        return number_patterns.of_number(value, source, text)
    source = {types.DATE: types.TIMESTAMPTZ, types.TIME: types.INTERVAL}.get(source, source)
    value = casts.converted(value, source)
    template, literals = to_char.of_time(text, source)
    return kinds.template(template, types.TEXT, value, *map(exp.Literal.string, literals))


def _from_text(result: SqlType, arguments: Arguments) -> exp.Expr:
    if len(arguments) == 1 and result == types.TIMESTAMPTZ:
        return kinds.template(FROM_EPOCH, result, casts.converted(arguments[0], types.DOUBLE))
    value, pattern = arguments
    template, expression = to_timestamp.reader(constant_text(pattern, "a pattern"), result)
    return kinds.template(template, result, casts.converted(value, types.TEXT), exp.Literal.string(expression))


def _make_interval(arguments: Arguments) -> exp.Expr:
    values: Arguments = [exp.Literal.number(0) for _ in _INTERVAL_UNITS]
    for index, each in enumerate(arguments):
        is_named = isinstance(each, exp.Kwarg)
        values[_INTERVAL_UNITS.index(each.this.name) if is_named else index] = each.expression if is_named else each
    wanted = [types.DOUBLE if name == "secs" else types.INTEGER for name in _INTERVAL_UNITS]
    for value, target in zip(values, wanted, strict=True):
        if (source := kinds.evident_type(value) or kinds.type_of(value)) and not casts.widens(source, target):
            raise SqlError(SqlState.UNDEFINED_FUNCTION, f"function make_interval takes {target} here, and not {source}")
    return kinds.template(_MADE_INTERVAL, types.INTERVAL, *map(casts.converted, values, wanted))


def _make_timestamptz(arguments: Arguments) -> exp.Expr:
    local = calls.call("make_timestamp", arguments[:6])
    if len(arguments) == 6:
        return casts.converted(local, types.TIMESTAMPTZ)
    [zone] = arguments[6:]
    if zone.is_string and re.match(r"[-+\d]", zone.name):
        # Here, unlike in AT TIME ZONE, it lies east of Greenwich.
        raise not_built("an offset in make_timestamptz", "Use AT TIME ZONE with an interval.")
    return time_zones.at_time_zone(local, zone)


def _age(arguments: Arguments) -> exp.Expr:
    given = [kinds.type_of(each) for each in arguments]
    if not 0 < len(given) <= 2 or not set(given) <= {None, types.DATE, types.TIMESTAMP, types.TIMESTAMPTZ}:
        raise SqlError(SqlState.UNDEFINED_FUNCTION, "function age takes one or two timestamps")
    kind = types.TIMESTAMP if types.TIMESTAMP in given and types.TIMESTAMPTZ not in given else types.TIMESTAMPTZ
    values = [casts.converted(each, kind) for each in [clock_word(exp.CurrentDate()), *arguments][-2:]]
    return kinds.template(AGE if kind == types.TIMESTAMP else ZONED_AGE, types.INTERVAL, *values)


def _timezone(arguments: Arguments) -> exp.Expr:
    zone, value = arguments
    return time_zones.at_time_zone(value, zone)


BUILDERS: dict[str, Builder] = {
    "to_char": _to_char,
    "to_date": partial(_from_text, types.DATE),
    "to_timestamp": partial(_from_text, types.TIMESTAMPTZ),
    "timezone": _timezone,
    "date_part": time_fields.date_part,
    "date_trunc": time_fields.date_trunc,
    "make_interval": _make_interval,
    "make_timestamptz": _make_timestamptz,
    "age": _age,
}

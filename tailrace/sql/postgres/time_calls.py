"""Calls on times and intervals whose DuckDB form depends on a constant or on a type."""

from functools import partial

from sqlglot import exp

from tailrace.duck.templates import piped
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.types import SqlType
from tailrace.sql.bound import kinds, trees
from tailrace.sql.bound.overloads.times import INTERVAL_PARTS
from tailrace.sql.postgres import casts, number_patterns, to_char, written_times
from tailrace.sql.postgres.arguments import Arguments, Builder, constant_text

_INTERVAL_UNITS = ("years", "months", "weeks", "days", "hours", "mins", "secs")
_WHOLE_PARTS = (
    *("millennium", "century", "decade", "year", "isoyear", "quarter", "month", "week", "day", "dow", "isodow", "doy"),
    *("hour", "minute", "microsecond", "timezone", "timezone_hour", "timezone_minute", "julian"),
)


def _to_char(arguments: Arguments) -> exp.Expr:
    value, pattern = arguments
    source, text = kinds.type_of(value) or types.TIMESTAMPTZ, constant_text(pattern, "a pattern")
    if source == types.DATE or kinds.is_untyped(value):
        value, source = casts.converted(value, types.TIMESTAMPTZ), types.TIMESTAMPTZ
    if source.is_timestamp or source in (types.TIME, types.INTERVAL):
        template, literals = to_char.of_time(text, source)
    else:
        template, literals = number_patterns.of_number(text), []
        template = piped(casts.FIFTEEN_DIGITS, template) if source.duck == "DOUBLE" else template
    return kinds.template(template, types.TEXT, value, *map(exp.Literal.string, literals))


def _from_text(result: SqlType, arguments: Arguments) -> exp.Expr:
    if len(arguments) == 1 and result == types.TIMESTAMPTZ:
        return kinds.template("to_timestamp($1)", result, casts.converted(arguments[0], types.DOUBLE))
    value, pattern = arguments
    read = exp.Literal.string(to_char.for_strptime(constant_text(pattern, "a pattern")))
    return kinds.template(f"CAST(strptime($1, $2) AS {result.duck})", result, casts.converted(value, types.TEXT), read)


def extract(part: str, value: exp.Expr) -> exp.Expr:
    """It is a numeric, so seconds keep their fraction, and no part divides as an integer."""
    part = {"centuries": "century", "millennia": "millennium"}.get(part.lower(), part.lower().removesuffix("s"))
    value = casts.typed(value, types.TIMESTAMPTZ)
    if part in _WHOLE_PARTS:
        return kinds.template(f"CAST(datepart('{part}', $1) AS DECIMAL(18,0))", SqlType("numeric", 18, 0), value)
    if part not in ("second", "millisecond", "epoch"):
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f'unit "{part}" is not recognized')
    source, scale = kinds.type_of(value), 3 if part == "millisecond" else 6
    microseconds = "datepart('microsecond', $1)" if part != "epoch" else "epoch_us($1)"
    if part == "epoch" and source == types.DATE:
        microseconds, scale = "epoch_us($1) // 1000000", 0
    elif part == "epoch" and source == types.INTERVAL:
        # A year has 365.25 days, and not twelve months of 30.
        microseconds += " + 453600000000 * datepart('year', $1)"
    result = SqlType("numeric", 20, scale)
    template = f"CAST(CAST({microseconds} AS DECIMAL(20,0)) * {10**-scale:.{scale}f} AS {result.duck})"
    return kinds.template(template, result, value)


def _date_part(arguments: Arguments) -> exp.Expr:
    part, value = arguments
    return casts.converted(extract(constant_text(part, "a unit") or "day", value), types.DOUBLE)


def _make_interval(arguments: Arguments) -> exp.Expr:
    names = [each.this.name if isinstance(each, exp.Kwarg) else _INTERVAL_UNITS[i] for i, each in enumerate(arguments)]
    values = [each.expression if isinstance(each, exp.Kwarg) else each for each in arguments]
    functions = ("to_years", "to_months", "to_weeks", "to_days", "to_hours", "to_minutes", "to_seconds")
    parts = [f"{functions[_INTERVAL_UNITS.index(name)]}(${index + 1})" for index, name in enumerate(names)]
    wanted = [types.DOUBLE if name == "secs" else types.INTEGER for name in names]
    values = list(map(casts.converted, values, wanted))
    return kinds.template(" + ".join([*parts, "INTERVAL '0 s'"]), types.INTERVAL, *values)


def interval_sum(whole: exp.Expr, core: exp.Expr) -> exp.Expr:
    value, sums = core.this, []
    for part in INTERVAL_PARTS:
        core.set("this", trees.template(part, value.copy()))
        sums.append(whole.copy())
    template = "to_months(CAST($1 AS INTEGER)) + to_days(CAST($2 AS INTEGER)) + to_microseconds(CAST($3 AS BIGINT))"
    return kinds.template(template, types.INTERVAL, *sums)


BUILDERS: dict[str, Builder] = {
    "to_char": _to_char,
    "to_date": partial(_from_text, types.DATE),
    "to_timestamp": partial(_from_text, types.TIMESTAMPTZ),
    "timezone": lambda arguments: written_times.at_time_zone(arguments[1], arguments[0]),
    "date_part": _date_part,
    "make_interval": _make_interval,
}

"""extract, date_part and date_trunc. Each has a template for every unit that a type has."""

from collections.abc import Callable
from contextlib import suppress

from sqlglot import exp

from tailrace.duck.quoting import raising
from tailrace.duck.templates import piped
from tailrace.duck.time_forms import DAYS, KINDS, MICROSECONDS, MONTHS
from tailrace.kernels.intervals import UNIT_WORDS
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.times import DAY, HOUR, MINUTE, SECOND
from tailrace.model.types import SqlType
from tailrace.sql.bound import kinds, trees
from tailrace.sql.bound.notes import StandIn
from tailrace.sql.postgres import casts, time_zones
from tailrace.sql.postgres.arguments import Arguments, constant_text

_WORDS = (*UNIT_WORDS, "quarter qtr", "timezone", "timezone_hour", "timezone_minute")
_TRUNCATED_UNITS = {word[:10]: words.split()[0] for words in _WORDS for word in words.split()}
_UNITS = _TRUNCATED_UNITS | {word: word for word in ("epoch", "dow", "doy", "isodow", "isoyear")}
_UNITS |= {"julian": "julian", "j": "julian", "jd": "julian", "mm": "minute"}
"""By their first ten letters."""

# DuckDB calls the year before 1 the year 0, and PostgreSQL -1.
_YEAR = "datepart('year', $1)"
_DAYS_SINCE_1970 = "(CAST($1 AS DATE) - DATE '1970-01-01')"
JULIAN_DAY = f"({_DAYS_SINCE_1970} + 2440588)"
_OF_DATES = {
    **{unit: f"datepart('{unit}', $1)" for unit in ("day", "week", "month", "quarter", "dow", "isodow", "doy")},
    "year": f"if({_YEAR} > 0, {_YEAR}, {_YEAR} - 1)",
    "isoyear": "if(isoyear($1) > 0, isoyear($1), isoyear($1) - 1)",
    "decade": f"({_YEAR} + 10000) // 10 - 1000",
    "century": f"if({_YEAR} > 0, ({_YEAR} + 99) // 100, ({_YEAR} - 100) // 100)",
    "millennium": f"if({_YEAR} > 0, ({_YEAR} + 999) // 1000, ({_YEAR} - 1000) // 1000)",
    "julian": JULIAN_DAY,
}
_OF_CLOCKS = {
    **{unit: f"datepart('{unit}', $1)" for unit in ("hour", "minute")},
    **dict.fromkeys(("microsecond", "millisecond", "second"), "datepart('microsecond', $1)"),
    "epoch": "epoch_us($1)",
}
# Of a timestamptz, DuckDB would give a year without its era.
_LOCAL = "CAST($1 AS TIMESTAMP)"
_OFFSET = "datepart('timezone', $1)"
_OF_ZONES = {"timezone": _OFFSET, "timezone_hour": f"{_OFFSET} // 3600", "timezone_minute": f"{_OFFSET} // 60 % 60"}
# A year has 365.25 days, and any other month 30.
_INTERVAL_SECONDS = (f"31557600 * {_YEAR}", "2592000 * datepart('month', $1)", f"86400 * {DAYS}")
_FIELDS = {
    types.DATE: _OF_DATES | {"epoch": f"CAST({_DAYS_SINCE_1970} AS BIGINT) * 86400"},
    types.TIME: _OF_CLOCKS,
    types.TIMESTAMP: _OF_DATES | _OF_CLOCKS,
    types.TIMESTAMPTZ: {unit: each.replace("$1", _LOCAL) for unit, each in _OF_DATES.items()} | _OF_CLOCKS | _OF_ZONES,
    types.INTERVAL: {
        **_OF_CLOCKS,
        **{unit: f"datepart('{unit}', $1)" for unit in ("day", "month", "year")},
        **{unit: f"{_YEAR} // {size}" for unit, size in (("decade", 10), ("century", 100), ("millennium", 1000))},
        "quarter": "datepart('month', $1) // 3 + 1",
        "epoch": f"CAST({' + '.join(_INTERVAL_SECONDS)} AS HUGEINT) * {SECOND} + {MICROSECONDS}",
    },
}
"""Each is a whole number, with the decimals of `_scale` at its end."""
_GROWING = ("year", "isoyear", "decade", "century", "millennium", "julian", "epoch")
"""These are infinite for an infinite time. The others are NULL."""
_TIME_OF_DAY = "epoch_us(CAST(CAST($1 AS TIMESTAMP) AS TIME))"
# The fraction is a quotient of numerics, whose scale grows as the dividend shrinks.
_JULIAN_TEXT = piped(
    f"{{day: {JULIAN_DAY}, time: CAST({_TIME_OF_DAY} AS HUGEINT)}}",
    "{day: $1.day, time: $1.time, scale: CASE WHEN $1.time < 865 THEN 28 WHEN $1.time < 8650000 THEN 24 ELSE 20 END}",
    "$1.day || '.' || lpad(CAST(($1.time * CAST(rpad('1', $1.scale + 1, '0') AS HUGEINT) "
    f"+ {DAY // 2}) // {DAY} AS VARCHAR), $1.scale, '0')",
)
_CLOCK_SIZES = {"microsecond": 1, "millisecond": 1000, "second": SECOND, "minute": MINUTE, "hour": HOUR}
_MONTH_SIZES = {"month": 1, "quarter": 3, "year": 12, "decade": 120, "century": 1200, "millennium": 12000}


def extract(word: str, value: exp.Expr) -> exp.Expr:
    value, source = _time(value, "extract")
    unit = _unit(word, _UNITS, source, _FIELDS[source])
    template, scale = _FIELDS[source][unit], _scale(unit, source)
    if is_text := unit == "julian" and source.is_timestamp:
        template = _JULIAN_TEXT
    digits = 24 if unit == "epoch" and source == types.INTERVAL else 20 if scale else 18
    result = SqlType("numeric", digits, scale)
    if not is_text:
        exact = f"CAST({template} AS DECIMAL({digits},0)) * {10**-scale:.{scale}f}" if scale else template
        template = f"CAST({exact} AS {result.duck})"
    if unit in _GROWING and source not in (types.TIME, types.INTERVAL):
        refusal = raising(SqlState.FEATURE_NOT_SUPPORTED, "a numeric cannot be infinite; use date_part")
        template = f"CASE WHEN isinf($1) THEN {refusal} ELSE {template} END"
    node = kinds.template(template, types.TEXT if is_text else result, value)
    return casts.converted(node, types.NUMERIC) if is_text else node


def date_part(arguments: Arguments) -> exp.Expr:
    word, value = arguments
    value, source = _time(value, "date_part")
    if source == types.DATE:
        value, source = casts.converted(value, types.TIMESTAMP), types.TIMESTAMP

    def template(name: str) -> str:
        return _as_double(_unit(name, _UNITS, source, _FIELDS[source]), source)

    return _by_unit(word, _UNITS, template, types.DOUBLE, value)


def date_trunc(arguments: Arguments) -> exp.Expr:
    word, value, *zones = arguments
    value, source = _time(value, "date_trunc")
    source = {types.DATE: types.TIMESTAMPTZ, types.TIME: types.INTERVAL}.get(source, source)
    local, zoned = _LOCAL, "CAST($1 AS TIMESTAMPTZ)"
    if zones:
        [zone], source = zones, types.TIMESTAMPTZ
        local, zoned, zones = time_zones.conversions(zone)
    units = [*_CLOCK_SIZES, "day", *_MONTH_SIZES, *["week"] * source.is_timestamp]

    def template(name: str) -> str:
        unit = _unit(name, _TRUNCATED_UNITS, source, units)
        if source != types.TIMESTAMPTZ:
            return _truncated_interval(unit) if source == types.INTERVAL else _truncated(unit)
        if size := _CLOCK_SIZES.get(unit):
            # An hour that the clocks repeat keeps its offset.
            excess = f"coalesce((epoch_us({local}) % {size} + {size}) % {size}, 0)"
            return (
                f"CASE WHEN {local} IS NOT NULL THEN $1 - to_microseconds({excess}) END"
                if zones
                else f"$1 - to_microseconds({excess})"
            )
        return zoned.replace("$1", f"({_truncated(unit).replace('$1', local)})")

    return _by_unit(word, _TRUNCATED_UNITS, template, source, casts.converted(value, source), *zones)


def _time(value: exp.Expr, function: str) -> tuple[exp.Expr, SqlType]:
    value = casts.typed(value, types.TIMESTAMPTZ)
    if (source := kinds.type_of(value)) is None or source not in KINDS:
        message = f"function {function}(text, {source or 'unknown'}) does not exist"
        raise SqlError(SqlState.UNDEFINED_FUNCTION, message, position=trees.position_of(value))
    return value, source


def _unit(word: str, units: dict[str, str], source: SqlType, allowed: list[str] | dict[str, str]) -> str:
    if (unit := units.get(word.lower()[:10])) is None:
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, f'unit "{word}" not recognized for type {source}')
    if unit not in allowed:
        raise not_built(f'the unit "{word}" for type {source}')
    return unit


def _by_unit(
    word: exp.Expr, units: dict[str, str], template: Callable[[str], str], result: SqlType, *values: exp.Expr
) -> exp.Expr:
    if word.is_string or StandIn.of(word):
        name = word.name if word.is_string else constant_text(word, "a unit") or "hour"
        return kinds.template(template(name), result, *values)
    place, cases = f"${len(values) + 1}", []
    for unit in dict.fromkeys(units.values()):
        spellings = ", ".join(f"'{each}'" for each in units if units[each] == unit)
        with suppress(SqlError):
            cases.append(f"WHEN left(lower({place}), 10) IN ({spellings}) THEN {template(unit)}")
    error = raising(SqlState.INVALID_PARAMETER_VALUE, "unit not recognized for this type: ", place)
    chosen = f"CASE {' '.join(cases)} WHEN $1 IS NOT NULL AND {place} IS NOT NULL THEN {error} END"
    return kinds.template(chosen, result, *values, casts.converted(word, types.TEXT))


def _scale(unit: str, source: SqlType) -> int:
    return 0 if source == types.DATE else {"millisecond": 3, "second": 6, "epoch": 6}.get(unit, 0)


def _as_double(unit: str, source: SqlType) -> str:
    """The steps are in PostgreSQL's order, since each one rounds."""
    whole = _FIELDS[source][unit]
    template = f"CAST({whole} AS DOUBLE)"
    if unit == "epoch" and source == types.INTERVAL:
        template = " + ".join([f"CAST({MICROSECONDS} AS DOUBLE) / 1e6", *_INTERVAL_SECONDS])
    elif unit == "epoch":
        template += " / 1e6"
    elif scale := _scale(unit, source):
        template = f"{whole} // {SECOND} * {10 ** (6 - scale)} + CAST({whole} % {SECOND} AS DOUBLE) / 1e{scale}"
    elif unit == "julian":
        template += f" + ({_TIME_OF_DAY} // {SECOND} + CAST({_TIME_OF_DAY} % {SECOND} AS DOUBLE) / 1e6) / 86400"
    if unit in _GROWING and source.is_timestamp:
        return f"CASE WHEN isinf($1) THEN CAST(CAST($1 AS VARCHAR) AS DOUBLE) ELSE {template} END"
    return template


def _truncated(unit: str) -> str:
    if _MONTH_SIZES.get(unit, 0) <= 12:
        return f"date_trunc('{unit}', $1)"
    # A decade starts with a year that ends in 0, and a century with one that ends in 1. No year is below -10000.
    years, first = _MONTH_SIZES[unit] // 12, int(unit != "decade")
    year = f"({_YEAR} + {10000 - first}) // {years} * {years} - {10000 - first}"
    return f"coalesce(CAST(make_date({year}, 1, 1) AS TIMESTAMP), $1)"


def _truncated_interval(unit: str) -> str:
    if size := _MONTH_SIZES.get(unit):
        return f"to_months(CAST({MONTHS} // {size} * {size} AS INTEGER))"
    return f"$1 - to_microseconds({MICROSECONDS}{f' % {_CLOCK_SIZES[unit]}' if unit != 'day' else ''})"

"""Templates that read, write, convert and check times and intervals as PostgreSQL does."""

from typing import Any

from tailrace.duck.quoting import raising
from tailrace.model import types
from tailrace.model.errors import SqlState
from tailrace.model.times import DAY, HOUR, LONGEST_INTERVAL_TIME, MINUTE
from tailrace.model.types import SqlType

KINDS = (types.DATE, types.TIME, types.TIMESTAMP, types.TIMESTAMPTZ, types.INTERVAL)
MONTHS = "(12 * datepart('year', $1) + datepart('month', $1))"
DAYS = "datepart('day', $1)"
MICROSECONDS = f"({HOUR} * datepart('hour', $1) + {MINUTE} * datepart('minute', $1) + datepart('microsecond', $1))"
PARTS = (MONTHS, DAYS, MICROSECONDS)
"""The three parts of the interval $1."""

_CLOCK = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,6})?"
_ISO = rf"[12]\d\d\d-\d\d-\d\d([ T]{_CLOCK}(Z|[+-](0\d|1[0-5])(:?[0-5]\d)?)?)?"
_FIRST_DATE = "4714-11-24 (BC)"
_ENDS = {
    types.DATE: (f"DATE '{_FIRST_DATE}'", "DATE '5874897-12-31'"),
    types.TIMESTAMP: (f"TIMESTAMP '{_FIRST_DATE}'", "TIMESTAMP '294246-12-31 23:59:59.999999'"),
    types.TIMESTAMPTZ: (f"TIMESTAMPTZ '{_FIRST_DATE} 00:00:00+00'", "TIMESTAMPTZ '294246-12-31 23:59:59.999999+00'"),
}
_WRITE_INTERVAL = (
    r"regexp_replace(regexp_replace(replace(CAST($1 AS VARCHAR), 'month', 'mon'), "
    r"'(-1 (year|mon|day))\b', '\1s', 'g'), '(-\d+ [a-z]+ )(\d)', '\1+\2', 'g')"
)
_TOO_LONG = raising(SqlState.DATETIME_OUT_OF_RANGE, "interval out of range: its time must be under 2562047 hours")
_TIME_OF_DAY = "CASE WHEN isfinite($1) THEN CAST(CAST($1 AS TIMESTAMP) AS TIME) END"
CONVERSIONS = {
    (types.TIMESTAMP, types.TIME): _TIME_OF_DAY,
    (types.TIMESTAMPTZ, types.TIME): _TIME_OF_DAY,
    (types.TIME, types.INTERVAL): "to_microseconds(epoch_us($1))",
    (types.INTERVAL, types.TIME): f"TIME '00:00:00' + to_microseconds({MICROSECONDS} % {DAY})",
}
"""The casts among these types that DuckDB lacks, or fails in."""


def out_of_range(what: object) -> str:
    return raising(SqlState.DATETIME_OUT_OF_RANGE, f"{what} out of range")


def plain_shape(sql_type: SqlType) -> str:
    """Return a pattern for the usual text, which DuckDB's own cast reads right. It would drop a PM in silence."""
    return _CLOCK if sql_type == types.TIME else _ISO


def reader(sql_type: SqlType, strict: bool = False) -> str:
    """Where the text $1 spells no value, the template fails if `strict`, and is NULL otherwise."""
    if sql_type == types.INTERVAL:
        return f"tailrace_interval($1, {strict})"
    is_plain = f"$1 IS NULL OR regexp_full_match($1, '{plain_shape(sql_type)}')"
    text = f"CASE WHEN {is_plain} THEN $1 ELSE tailrace_iso_time($1, '{sql_type}', {strict}) END"
    return f"{'CAST' if strict else 'TRY_CAST'}({text} AS {sql_type.duck})"


def writer(sql_type: SqlType) -> str:
    if sql_type in _ENDS:
        return rf"regexp_replace(CAST({in_range(sql_type)} AS VARCHAR), ' \(BC\)(.*)', '\1 BC')"
    return _WRITE_INTERVAL if sql_type == types.INTERVAL else "CAST($1 AS VARCHAR)"


def iso_writer(sql_type: SqlType) -> str:
    """For a timestamp in JSON, which has a T, and the minutes of its offset."""
    return rf"regexp_replace(regexp_replace({writer(sql_type)}, ' ', 'T'), '(:.*[+-]\d\d)( BC)?$', '\1:00\2')"


def in_range(sql_type: SqlType) -> str:
    """DuckDB's dates and timestamps go further than PostgreSQL's."""
    first, last = _ENDS[sql_type]
    return f"CASE WHEN isfinite($1) AND $1 NOT BETWEEN {first} AND {last} THEN {out_of_range(sql_type)} ELSE $1 END"


def fit_for_arrow(value: str, kind: Any) -> str:
    """Arrow counts an interval's time in nanoseconds, and DuckDB would let those wrap around on the way there.

    `kind` is DuckDB's object for the value's type.
    """
    test = _is_too_long(value, kind)
    return f"CASE WHEN {test} THEN {_TOO_LONG} ELSE {value} END" if test else value


def _is_too_long(value: str, kind: Any) -> str | None:
    """Return a condition on the intervals in a value, if it has any."""
    if kind.id == "interval":
        return f"abs({MICROSECONDS.replace('$1', value)}) > {LONGEST_INTERVAL_TIME}"
    if kind.id == "list" and (test := _is_too_long("item", kind.children[0][1])):
        return f"list_bool_or(list_transform({value}, lambda item: {test}))"
    members = enumerate(kind.children, 1) if kind.id == "struct" else ()
    tests = (_is_too_long(f"struct_extract_at({value}, {number})", member) for number, (_, member) in members)
    return " OR ".join(filter(None, tests)) or None


def interval_of(months: str, days: str, time: str) -> str:
    """Return SQL for the interval of these whole numbers. It fails if one is too large."""
    parts = (("to_months", months, "INTEGER"), ("to_days", days, "INTEGER"), ("to_microseconds", time, "BIGINT"))
    made = " + ".join(f"{function}(TRY_CAST({part} AS {kind}))" for function, part, kind in parts)
    return f"CASE WHEN {months} IS NOT NULL THEN coalesce({made}, {out_of_range('interval')}) END"


def scaled(operator: str) -> str:
    """Return a template for the interval $1 times, or divided by, the double $2."""
    return f"tailrace_scaled_interval({', '.join(PARTS)}, $2, {operator == '/'})"


def rounded_to(digits: int, sql_type: SqlType) -> str:
    """For a type such as timestamp(3). A half goes away from zero, which for a timestamp is the start of 2000."""
    unit = 10 ** (6 - digits)
    count = {types.INTERVAL: MICROSECONDS, types.TIME: "epoch_us($1)"}.get(sql_type, "(epoch_us($1) - 946684800000000)")
    change = f"({count} + sign({count}) * {unit // 2}) // {unit} * {unit} - {count}"
    if sql_type == types.TIME:
        # Adding to a time would wrap around at midnight.
        return f"if(epoch_us($1) + {change} = {DAY}, TIME '24:00:00', $1 + to_microseconds({change}))"
    return f"$1 + to_microseconds(coalesce({change}, 0))"

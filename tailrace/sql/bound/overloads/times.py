"""Functions of times and intervals."""

from tailrace.duck.quoting import raising
from tailrace.duck.templates import filled, piped
from tailrace.duck.time_forms import DAYS, MICROSECONDS, MONTHS, in_range, interval_of, out_of_range
from tailrace.model import types
from tailrace.model.errors import SqlState
from tailrace.model.times import DAY, HOUR, MINUTE, SECOND
from tailrace.sql.bound.overloads.shorthand import strict

_HAS_MONTHS = raising(SqlState.FEATURE_NOT_SUPPORTED, "timestamps cannot be binned by months or years")
_NO_STRIDE = raising(SqlState.DATETIME_OUT_OF_RANGE, "stride must be greater than zero")
_BIN = strict(
    f"CASE WHEN isinf($2) THEN $2 WHEN isinf($3) THEN {out_of_range('origin')} WHEN {MONTHS} <> 0 THEN {_HAS_MONTHS} "
    f"WHEN epoch_us($1) <= 0 THEN {_NO_STRIDE} "
    "ELSE $2 - to_microseconds(((epoch_us($2) - epoch_us($3)) % epoch_us($1) + epoch_us($1)) % epoch_us($1)) END",
    3,
)
AGE = strict(f"coalesce(CASE WHEN isfinite($1) AND isfinite($2) THEN age($1, $2) END, {out_of_range('timestamp')})")
_REPEATED_HOUR = raising(SqlState.FEATURE_NOT_SUPPORTED, "age is not supported within an hour that the clocks repeat")
_LOCAL = ("CAST($1 AS TIMESTAMP)", "CAST($2 AS TIMESTAMP)")
ZONED_AGE = f"CASE WHEN ($1 < $2) <> ({' < '.join(_LOCAL)}) THEN {_REPEATED_HOUR} ELSE {filled(AGE, *_LOCAL)} END"
_BAD_FIELD = out_of_range("date/time field value")
# DuckDB has a year 0.
_DATE = f"coalesce(CASE WHEN $1 <> 0 THEN TRY(make_date(if($1 < 0, $1 + 1, $1), $2, $3)) END, {_BAD_FIELD})"
_TIME = piped(
    f"CASE WHEN $1 BETWEEN 0 AND 24 AND $2 BETWEEN 0 AND 59 AND TRY_CAST($3 * 1e6 AS BIGINT) BETWEEN 0 AND {MINUTE} "
    f"THEN {HOUR} * CAST($1 AS BIGINT) + {MINUTE} * CAST($2 AS BIGINT) + CAST($3 * 1e6 AS BIGINT) END",
    f"CASE WHEN $1 < {DAY} THEN TIME '00:00:00' + to_microseconds($1) WHEN $1 = {DAY} THEN TIME '24:00:00' "
    f"ELSE {_BAD_FIELD} END",
)
_TIMESTAMP = strict(piped(f"{_DATE} + {filled(_TIME, '$4', '$5', '$6')}", in_range(types.TIMESTAMP)), 6)
_FIELDS = "integer, integer, integer, integer, integer, double precision"
# PostgreSQL counts from 2000, which decides how a double is rounded.
FROM_EPOCH = piped(
    "CASE WHEN isinf($1) THEN CAST(if($1 > 0, 'infinity', '-infinity') AS TIMESTAMPTZ) "
    f"WHEN $1 < -210866803200 OR $1 > 9224317152000 THEN {out_of_range('timestamp')} "
    f"ELSE make_timestamptz(CAST(($1 - 946684800) * 1e6 AS BIGINT) + {946684800 * SECOND}) END"
)
_BELOW_MONTHS = f"(CAST({DAYS} AS HUGEINT) * {DAY} + {MICROSECONDS})"
_ALL_DAYS = f"(30 * {MONTHS} + {DAYS})"
_WHOLE = f"(CAST({_ALL_DAYS} AS HUGEINT) * {DAY} + {MICROSECONDS})"

LINES = {
    "date_bin(interval, timestamp, timestamp) timestamp": _BIN,
    "date_bin(interval, timestamptz, timestamptz) timestamptz": _BIN,
    "justify_hours(interval) interval": interval_of(MONTHS, f"{_BELOW_MONTHS} // {DAY}", f"{_BELOW_MONTHS} % {DAY}"),
    "justify_days(interval) interval": interval_of(f"{_ALL_DAYS} // 30", f"{_ALL_DAYS} % 30", MICROSECONDS),
    "justify_interval(interval) interval": piped(
        _WHOLE, interval_of(f"$1 // {30 * DAY}", f"$1 // {DAY} % 30", f"$1 % {DAY}")
    ),
    **{f"isfinite({kind}) boolean": "isfinite($1)" for kind in ("date", "timestamp", "timestamptz")},
    "isfinite(interval) boolean": "CASE WHEN $1 IS NOT NULL THEN true END",
    "make_date(integer, integer, integer) date": strict(piped(_DATE, in_range(types.DATE)), 3),
    "make_time(integer, integer, double precision) time": strict(_TIME, 3),
    f"make_timestamp({_FIELDS}) timestamp": _TIMESTAMP,
    "pg_sleep(double precision) text": "coalesce(CAST(sleep_ms(CAST(1000 * $1 AS BIGINT)) AS VARCHAR), '')",
}
BUILT: tuple[str, ...] = (
    *("to_char", "to_date", "to_timestamp", "date_part", "date_trunc", "timezone", "age"),
    *("make_interval", "make_timestamptz"),
)

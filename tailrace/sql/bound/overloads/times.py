"""Functions of times and intervals."""

from tailrace.duck.quoting import raising
from tailrace.duck.templates import filled, piped
from tailrace.model.errors import SqlState
from tailrace.sql.bound.overloads.shorthand import swapped

_BAD_STRIDE = raising(
    SqlState.FEATURE_NOT_SUPPORTED, "timestamps can be binned only by a positive number of days or less"
)
_BIN = (
    f"CASE WHEN datepart('year', $1) <> 0 OR datepart('month', $1) <> 0 OR epoch_us($1) <= 0 THEN {_BAD_STRIDE} ELSE "
    "$2 - to_microseconds(((epoch_us($2) - epoch_us($3)) % epoch_us($1) + epoch_us($1)) % epoch_us($1)) END"
)
_TRUNCATED = (
    "CASE WHEN lower($1) IN ('century', 'millennium') THEN date_trunc($1, $2 - INTERVAL 1 YEAR) + INTERVAL 1 YEAR "
    "ELSE date_trunc($1, $2) END"
)
# An hour that the clocks repeat keeps its offset.
_IS_SHORT = "regexp_matches(lower($1), '^(hour|minute|(micro|milli)?second)s?$')"
_BY_LOCAL_TIME = "$2 - (CAST($2 AS TIMESTAMP) - date_trunc($1, CAST($2 AS TIMESTAMP)))"
_ELAPSED = piped(
    "epoch_us($1) - epoch_us($2)", "to_days(CAST($1 // 86400000000 AS INTEGER)) + to_microseconds($1 % 86400000000)"
)
# Months, days and microseconds.
INTERVAL_PARTS = (
    "12 * datepart('year', $1) + datepart('month', $1)",
    "datepart('day', $1)",
    "3600000000 * datepart('hour', $1) + 60000000 * datepart('minute', $1) + datepart('microsecond', $1)",
)
_DIVIDED = piped(
    "{{months: ({}) * $2, days: {} * $2, time: ({}) * $2}}".format(*INTERVAL_PARTS),
    "{months: trunc($1.months), days: round($1.days + 30 * ($1.months - trunc($1.months)), 11), time: $1.time}",
    "to_months(CAST($1.months AS INTEGER)) + to_days(CAST(trunc($1.days) AS INTEGER)) "
    "+ to_microseconds(CAST($1.time + 86400000000 * ($1.days - trunc($1.days)) AS BIGINT))",
)

LINES = {
    "date_bin(interval, timestamp, timestamp) timestamp": _BIN,
    "date_bin(interval, timestamptz, timestamptz) timestamptz": _BIN,
    "date_trunc(text, timestamp) timestamp": _TRUNCATED,
    "date_trunc(text, timestamptz) timestamptz": f"CASE WHEN {_IS_SHORT} THEN {_BY_LOCAL_TIME} ELSE {_TRUNCATED} END",
    "date_trunc(text, interval) interval": "date_trunc($1, $2)",
    "date_trunc(text, timestamptz, text) timestamptz": "timezone($3, date_trunc($1, timezone($3, $2)))",
    "justify_hours(interval) interval": "$1 + to_days(CAST(datepart('hour', $1) // 24 AS INTEGER)) "
    "- to_hours(datepart('hour', $1) // 24 * 24)",
    "-(date, date) integer": "CAST($1 - $2 AS INTEGER)",
    "-(timestamp, timestamp) interval": "$1 - $2",
    "-(timestamptz, timestamptz) interval": _ELAPSED,
    "-(time, time) interval": "to_microseconds(epoch_us($1) - epoch_us($2))",
    "*(interval, double precision) interval": _DIVIDED,
    "*(double precision, interval) interval": swapped(_DIVIDED),
    "/(interval, double precision) interval": filled(_DIVIDED, "$1", "1 / $2"),
    "pg_sleep(double precision) text": "coalesce(CAST(sleep_ms(CAST(1000 * $1 AS BIGINT)) AS VARCHAR), '')",
}
BUILT: tuple[str, ...] = ("to_char", "date_part", "make_interval", "to_date", "to_timestamp", "timezone")

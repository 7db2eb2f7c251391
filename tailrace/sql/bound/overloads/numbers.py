"""Functions of numbers."""

from tailrace.duck.templates import filled

_BUCKET = "CASE WHEN $1 < $2 THEN 0 WHEN $1 >= $3 THEN $4 + 1 ELSE floor(($1 - $2) * $4 / ($3 - $2)) + 1 END"
_SIZE_UNITS = " ".join(
    f"WHEN abs($1) < {10240 << 10 * power} THEN CAST(round($1 / {1 << 10 * power}.0) AS BIGINT) || ' {unit}'"
    for power, unit in enumerate(("bytes", "kB", "MB", "GB", "TB"))
)

LINES = {
    "width_bucket(double precision, double precision, double precision, integer) integer": "CAST(CASE WHEN $2 < $3 "
    f"THEN {_BUCKET} ELSE {filled(_BUCKET, '-$1', '-$2', '-$3', '$4')} END AS INTEGER)",
    "mod(integer, integer) integer": "$1 % $2",
    "mod(bigint, bigint) bigint": "$1 % $2",
    "pg_size_pretty(bigint) text": f"CASE {_SIZE_UNITS} END",
}
BUILT: tuple[str, ...] = ("div", "scale", "min_scale", "trim_scale")

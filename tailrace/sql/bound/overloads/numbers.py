"""Functions of numbers."""

_SIZE_UNITS = " ".join(
    f"WHEN abs($1) < {10240 << 10 * power} THEN CAST(round($1 / {1 << 10 * power}.0) AS BIGINT) || ' {unit}'"
    for power, unit in enumerate(("bytes", "kB", "MB", "GB", "TB"))
)

LINES = {
    "mod(integer, integer) integer": "$1 % $2",
    "mod(bigint, bigint) bigint": "$1 % $2",
    "pg_size_pretty(bigint) text": f"CASE {_SIZE_UNITS} END",
}
BUILT: tuple[str, ...] = ("div", "scale", "min_scale", "trim_scale")

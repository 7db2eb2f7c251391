"""Functions of floats and integers. Those that numerics have too are chosen in `postgres.floats`."""

from tailrace.duck.quoting import raising
from tailrace.duck.templates import filled, piped
from tailrace.model.errors import SqlState

OVERFLOW = raising(SqlState.OUT_OF_RANGE, "value out of range: overflow")
UNDERFLOW = raising(SqlState.OUT_OF_RANGE, "value out of range: underflow")
_OUTSIDE = raising(SqlState.OUT_OF_RANGE, "input is out of range")
_DOUBLE = "double precision"
_INFINITY = "CAST('inf' AS DOUBLE)"


def in_range(value: str, operands_finite: str = "isfinite($1)", may_be_zero: str = "$1 = 0") -> str:
    """Return a template for a `value` that is an error where it has overflowed or underflowed."""
    return (
        f"CASE WHEN isinf({value}) AND {operands_finite} THEN {OVERFLOW} "
        f"WHEN {value} = 0 AND {operands_finite} AND NOT ({may_be_zero}) THEN {UNDERFLOW} ELSE {value} END"
    )


def _bad_bucket(message: str) -> str:
    return raising(SqlState.INVALID_WIDTH_BUCKET, message)


_BUCKET = "CASE WHEN $1 < $2 THEN 0 WHEN $1 >= $3 THEN $4 + 1 ELSE floor($4 * ($1 - $2) / ($3 - $2) + 1) END"
_WIDTH_BUCKET = (
    "CAST(CASE WHEN $1 IS NULL OR $2 IS NULL OR $3 IS NULL OR $4 IS NULL THEN NULL "
    f"WHEN $4 <= 0 THEN {_bad_bucket('count must be greater than zero')} "
    f"WHEN isnan($1) OR NOT isfinite($2) OR NOT isfinite($3) THEN {_bad_bucket('a NaN, or an infinite bound')} "
    f"WHEN $2 = $3 THEN {_bad_bucket('lower bound cannot equal upper bound')} "
    f"WHEN $2 < $3 THEN {_BUCKET} ELSE {filled(_BUCKET, '-$1', '-$2', '-$3', '$4')} END AS INTEGER)"
)

# In degrees, each function is scaled by its own value at 30, 45 or 60, so that it is exact there.
_SINE = "sin(radians($1)) / sin(radians(30)) / 2"
_COSINE = "1 - (1 - cos(radians($1))) / (1 - cos(radians(60))) / 2"
_SINE_TO_90 = f"CASE WHEN $1 <= 30 THEN {_SINE} ELSE {_COSINE.replace('$1', '90 - $1')} END"
_COSINE_TO_90 = f"CASE WHEN $1 <= 60 THEN {_COSINE} ELSE {_SINE.replace('$1', '90 - $1')} END"
_ARC_SINE, _ARC_COSINE = "asin(abs($1)) / asin(0.5) * 30", "acos(abs($1)) / acos(0.5) * 60"
_ARC_SINE_TO_1 = f"CASE WHEN abs($1) <= 0.5 THEN {_ARC_SINE} ELSE 90 - {_ARC_COSINE} END"
_ARC_COSINE_TO_1 = f"CASE WHEN abs($1) <= 0.5 THEN 90 - {_ARC_SINE} ELSE {_ARC_COSINE} END"
# The angle is brought into the first quadrant, with the signs that its sine and cosine have.
_QUADRANT = piped(
    f"CASE WHEN isinf($1) THEN {_OUTSIDE} ELSE $1 % 360 END",
    "{angle: if(abs($1) > 180, 360 - abs($1), abs($1)), sine: if(signbit($1) <> (abs($1) > 180), -1, 1)}",
    "{angle: if($1.angle > 90, 180 - $1.angle, $1.angle), sine: $1.sine, cosine: if($1.angle > 90, -1, 1)}",
)
_SIN, _COS = (each.replace("$1", "$1.angle") for each in (_SINE_TO_90, _COSINE_TO_90))


def _ratio(above: str, below: str) -> str:
    at_45 = f"({above} / {below})".replace("$1.angle", "CAST(45 AS DOUBLE)")
    size = f"CASE WHEN {below} = 0 THEN {_INFINITY} ELSE {above} / {below} / {at_45} END"
    return piped(_QUADRANT, f"$1.sine * $1.cosine * {size}", "if($1 = 0, abs($1), $1)")


_OF_ONE_DOUBLE = {
    "acosh": f"CASE WHEN $1 < 1 THEN {_OUTSIDE} ELSE acosh($1) END",
    "cot": f"CASE WHEN $1 = 0 THEN if(signbit($1), -1, 1) * {_INFINITY} ELSE cot($1) END",
    "degrees": in_range("($1 / radians(1))"),
    "radians": in_range("radians($1)"),
    "sind": piped(_QUADRANT, f"$1.sine * {_SIN}"),
    "cosd": piped(_QUADRANT, f"$1.cosine * {_COS}"),
    "tand": _ratio(_SIN, _COS),
    "cotd": _ratio(_COS, _SIN),
    "asind": f"if(signbit($1), -1, 1) * {_ARC_SINE_TO_1}",
    "acosd": f"CASE WHEN $1 < 0 THEN 90 + {_ARC_SINE_TO_1} ELSE {_ARC_COSINE_TO_1} END",
    "atand": "atan($1) / atan(1) * 45",
}
# For each type: its bits, those of the register in which it is shifted, and a type that holds any product.
_WIDTHS = {"smallint": (16, 32, "BIGINT"), "integer": (32, 32, "BIGINT"), "bigint": (64, 64, "HUGEINT")}


def _of_integers(name: str, bits: int, register: int, wide: str) -> dict[str, str]:
    count, half = f"($2 & {register - 1})", 2 ** (bits - 1)
    shifted = f"CAST($1 AS {wide}) * (CAST(1 AS {wide}) << {count})"
    lines = {
        f"<<({name}, integer) {name}": f"CAST((({shifted} + {half}) & {2 * half - 1}) - {half} AS {name})",
        f">>({name}, integer) {name}": f"CAST(CAST($1 AS BIGINT) >> {count} AS {name})",
    }
    for function in ("mod",) if name == "smallint" else ("gcd", "lcm"):
        value = "$1 % $2" if function == "mod" else f"{function}(CAST($1 AS HUGEINT), CAST($2 AS HUGEINT))"
        lines[f"{function}({name}, {name}) {name}"] = f"CAST({value} AS {name})"
    return lines


LINES = {
    **{f"{name}({_DOUBLE}) {_DOUBLE}": template for name, template in _OF_ONE_DOUBLE.items()},
    f"atan2d({_DOUBLE}, {_DOUBLE}) {_DOUBLE}": "atan2($1, $2) / atan(1) * 45",
    f"width_bucket({_DOUBLE}, {_DOUBLE}, {_DOUBLE}, integer) integer": _WIDTH_BUCKET,
    "width_bucket(element, array) integer": "CASE WHEN $1 IS NULL THEN NULL WHEN list_count($2) < len($2) THEN "
    f"{raising(SqlState.NULL_NOT_ALLOWED, 'thresholds array must not contain NULLs')} "
    "ELSE CAST(len(list_filter($2, lambda @low: @low <= $1)) AS INTEGER) END",
    **{line: text for name, widths in _WIDTHS.items() for line, text in _of_integers(name, *widths).items()},
}
BUILT: tuple[str, ...] = ()

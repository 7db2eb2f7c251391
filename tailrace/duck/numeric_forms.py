"""Templates for exact numerics. A numeric(p, s) is a DECIMAL, and a plain one is `functions.numeric`'s struct."""

from tailrace.functions.numeric.sums import LIMBS
from tailrace.functions.signature import PREFIX
from tailrace.model import types
from tailrace.model.types import SqlType

SHORT_DIGITS = 18
"""DuckDB keeps a sum or product of decimals of so many digits as short as they are, and so may overflow."""
_DOUBLE_DIGITS = 15
_SQUARED_DIGITS = 14
_INTEGER_DIGITS = {types.SMALLINT: 5, types.INTEGER: 10, types.BIGINT: 19}


def call(name: str, *arguments: object) -> str:
    return f"{PREFIX}numeric_{name}({', '.join(map(str, arguments))})"


KEY = "struct_extract($1, 'digits')"
CONSTANT = "struct_pack(digits := $1, scale := CAST($2 AS SMALLINT))"
TEXT = call("text", "$1")


def digits(given: SqlType) -> tuple[int, int]:
    """Return how many an integer or a decimal has before its point, and after it."""
    if given.is_integer:
        return _INTEGER_DIGITS[given], 0
    assert given.length is not None and given.scale is not None
    return given.length - given.scale, given.scale


def reader(target: SqlType) -> str:
    """For text that may be no value of the type, which gives NULL."""
    plain = call("read", "$1", "false")
    if not target.is_decimal:
        return plain
    return f"TRY_CAST({call('fitted', plain, target.length, target.scale, 'false')} AS {target.duck})"


def conversion(source: SqlType, target: SqlType) -> str | None:
    """One is a numeric, and the other a number or text to be read. DuckDB's cast follows, and may be all it takes."""
    if source.is_text or source.is_float:
        # PostgreSQL keeps as many of a float's digits as are sure.
        text = (
            "$1" if source.is_text else f"replace(printf('%.{6 if source == types.REAL else 15}g', $1), '-nan', 'nan')"
        )
        value = call("read", text, "true")
    elif target.is_float:
        is_one_division = source.is_decimal and target == types.DOUBLE and sum(digits(source)) <= _DOUBLE_DIGITS
        return None if is_one_division else call("double" if target == types.DOUBLE else "real", "$1")
    elif source == types.NUMERIC:
        value = "$1"
    else:
        return call("of", "$1") if target == types.NUMERIC else None
    if target == types.NUMERIC:
        return None if value == "$1" else value
    if target.is_decimal:
        return call("fitted", value, target.length, target.scale, "true")
    return call("integer", value, 8 * target.size)


def unrounded(target: SqlType) -> str:
    """For a place that needs a decimal, where a value with more digits must fail."""
    return f"CAST({call('unrounded', '$1', target.length, target.scale)} AS {target.duck})"


def sum_type(given: SqlType) -> SqlType:
    """Return a type that is wide enough for any sum of such numbers."""
    if given in (types.SMALLINT, types.INTEGER):
        return types.BIGINT
    if given.is_float or given == types.NUMERIC:
        return types.DOUBLE if given.is_float else given
    return SqlType("numeric", types.MAX_PRECISION, given.scale or 0)


def total(value: str, given: SqlType, only: str | None = None, over: str = "") -> str:
    """Return SQL for the sum of a value. `only` is the condition of its FILTER, and `over` its OVER."""
    tail = (f" FILTER (WHERE {only})" if only else "") + over
    if given != types.NUMERIC:
        return f"sum({value}){tail}"
    limbs = call("limbs", value)
    is_outside = f"struct_extract({limbs}, 'outside')" + (f" AND ({only})" if only else "")
    scale, outside = f"max(struct_extract({value}, 'scale')){tail}", f"list({value}) FILTER (WHERE {is_outside}){over}"
    return call("total", scale, outside, *(f"sum(struct_extract({limbs}, '{limb}')){tail}" for limb in LIMBS))


def square(value: str, given: SqlType) -> tuple[str, SqlType]:
    """Return SQL for an exact number's square, and a type for that."""
    if given == types.NUMERIC or (precision := sum(digits(given))) > _SQUARED_DIGITS:
        return call("multiply", value, value), types.NUMERIC
    scale, wide = digits(given)[1], SHORT_DIGITS + 1
    product = f"CAST({value} AS DECIMAL({wide},{scale})) * CAST({value} AS DECIMAL({precision},{scale}))"
    return product, SqlType("numeric", wide + precision, 2 * scale)


def statistic(name: str, count: str, summed: str, squares: str = "") -> str:
    """Return avg, or one of the variances and standard deviations, from a count and sums."""
    if name == "avg":
        return call("divide", summed, count)
    return call("spread", count, summed, squares, name.endswith("_samp"), name.startswith("stddev"))

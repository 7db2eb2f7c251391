"""Numerics as values of narrower types."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from tailrace.functions.numeric.arithmetic import rounded
from tailrace.functions.numeric.columns import Exact, Numerics
from tailrace.model.arrow import Mask, digits_of, fixed_width, numbers_of, validity_of
from tailrace.model.errors import SqlError, SqlState, not_built

_INTEGERS = {16: "smallint", 32: "integer", 64: "bigint"}
_EXACT_POWERS_OF_TEN = 22


def fitted(values: Exact, precision: int, scale: int, is_strict: bool = True) -> pa.StringArray:
    """Return the text of each as a numeric(precision, scale). Unless it `is_strict`, one that is none gives NULL."""
    a = Numerics.of(values)
    # Rounding the very largest would overflow.
    near = rounded(a.only(a.is_finite & (a.exponents <= precision + 1)), scale)
    fits = near.present & ((near.exponents <= precision - scale) | (near.signs == 0))
    if is_strict:
        _check_fit(a, a.present & ~fits, precision, scale)
    return near.only(fits).text


def unrounded(values: Exact, precision: int, scale: int) -> pa.StringArray:
    a = Numerics.of(values)
    with suppress(SqlError):
        _check_fit(a, a.least_scales > scale, precision, scale)
        return fitted(a, precision, scale)
    raise not_built(f"a RANGE frame over values that do not fit numeric({precision},{scale})", "Round them.")


def _check_fit(values: Numerics, misfits: Mask, precision: int, scale: int) -> None:
    if misfits.any():
        shown = values.text[int(misfits.argmax())].as_py()[:100]
        message = f"numeric field overflow: {shown} does not fit numeric({precision},{scale})"
        raise SqlError(SqlState.OUT_OF_RANGE, message)


def as_integer(values: Exact, bits: int) -> pa.Array:
    a = Numerics.of(values)
    if (a.present & ~a.is_finite).any():
        raise not_built(f"converting NaN or an infinity to {_INTEGERS[bits]}")
    try:
        return rounded(a).text.cast(f"int{bits}").cast(pa.int64())
    except pa.ArrowInvalid:
        raise SqlError(SqlState.OUT_OF_RANGE, f"{_INTEGERS[bits]} out of range") from None


def as_float(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """Return the nearest. Where digits and scale are both exact as doubles, one division gives that."""
    if pa.types.is_decimal(values.type) and kind == pa.float64() and values.type.scale <= _EXACT_POWERS_OF_TEN:
        words = digits_of(values)
        if words is not None and max(int(words.max(initial=0)), -int(words.min(initial=0))) <= 2**53:
            return fixed_width(words / float(10**values.type.scale), validity_of(values), kind)
    floats = (a := Numerics.of(values)).text.cast(kind)
    numbers = numbers_of(floats, "f")
    if (a.is_finite & (np.isinf(numbers) | ((numbers == 0) & (a.signs != 0)))).any():
        name = "double precision" if kind == pa.float64() else "real"
        raise SqlError(SqlState.OUT_OF_RANGE, f"value is out of range for type {name}")
    return floats

"""A column of plain numerics as the kernels take it, and its conversions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.kernels import numeric_keys, numeric_text
from tailrace.kernels.numeric_keys import INFINITY, MINUS_INFINITY, MOST_DIGITS, NAN, ZERO_CODE
from tailrace.kernels.primitives import Bytes, Floats, Int32s, Int64s
from tailrace.model import types
from tailrace.model.arrow import Mask, digits_of, fixed_width, numbers_of, text_from_parts, text_parts, validity_of
from tailrace.model.errors import SqlError, SqlState

_USUAL_BYTES = 24


@dataclass(frozen=True)
class Numerics:
    """`valid` is None if there is no NULL."""

    offsets: Int32s
    keys: Bytes
    scales: Int64s
    valid: Mask | None

    def __len__(self) -> int:
        return len(self.scales)

    @classmethod
    def of(cls, values: "Exact") -> "Numerics":
        if isinstance(values, Numerics):
            return values
        if pa.types.is_struct(values.type):
            keys, scales = values.flatten()
            return cls(*text_parts(keys), numbers_of(scales).astype(np.int64), validity_of(values))
        if (short := words_of(values)) is None:
            return read(values.cast(pa.string()))
        return cls.of_words(*short, validity_of(values))

    @classmethod
    def of_words(cls, words: Int64s, scale: int = 0, valid: Mask | None = None) -> "Numerics":
        return cls(*written(len(words), numeric_keys.keys_of_words, words, scale), np.full(len(words), scale), valid)

    @property
    def arrow(self) -> pa.Array:
        if self.scales.max(initial=0) > MOST_DIGITS:
            raise too_large()
        keys = text_from_parts(self.offsets, self.keys, self.valid)
        scales = fixed_width(self.scales.astype(np.int16), self.valid, pa.int16())
        return pa.Array.from_buffers(types.NUMERIC.arrow, len(self), keys.buffers()[:1], children=[keys, scales])

    @property
    def text(self) -> pa.StringArray:
        edges, text = written(len(self), numeric_text.write_numerics, self.offsets, self.keys, self.scales)
        return text_from_parts(edges, text, self.valid)

    @cached_property
    def codes(self) -> Int64s:
        numeric_keys.read_codes(self.offsets, self.keys, codes := np.empty(len(self), np.int64))
        return codes

    @property
    def present(self) -> Mask:
        return np.ones(len(self), bool) if self.valid is None else self.valid

    @cached_property
    def is_finite(self) -> Mask:
        """A NULL is not."""
        return self.present & (self.codes > MINUS_INFINITY) & (self.codes < INFINITY)

    @property
    def signs(self) -> Int64s:
        """That of NaN is 1."""
        return np.sign(self.codes - ZERO_CODE)

    @property
    def exponents(self) -> Int64s:
        """The number of digits before the point, or less that of the zeros after it. It is 1 for zero."""
        return np.where(self.codes == ZERO_CODE, 1, np.abs(self.codes - ZERO_CODE) - MOST_DIGITS - 1)

    @property
    def greatest_exponent(self) -> int:
        lowest, highest = int(self.codes.min(initial=ZERO_CODE)), int(self.codes.max(initial=ZERO_CODE))
        return max(highest - ZERO_CODE, ZERO_CODE - lowest) - MOST_DIGITS - 1

    @property
    def least_scales(self) -> Int64s:
        counts = np.diff(self.offsets) - 2 - (self.signs < 0)
        return np.where(self.is_finite, np.maximum(counts - self.exponents, 0), 0)

    @property
    def stand_ins(self) -> Floats:
        """Floats that act alike beside NaN and the infinities: those themselves, and the signs of all others."""
        return np.where(self.codes == NAN, np.nan, self.signs * np.where(self.is_finite | (self.signs == 0), 1, np.inf))

    def where(self, rows: Mask, others: "Numerics") -> "Numerics":
        """Return these values in the `rows`, and the `others` elsewhere."""
        if rows.all() or not rows.any():
            return self if rows.all() else others
        return Numerics.of(pc.if_else(pa.array(rows), self.arrow, others.arrow))

    def only(self, rows: Mask) -> "Numerics":
        """Make all other rows NULL."""
        valid = self.present & rows
        return replace(self, valid=None if valid.all() else valid)

    def with_floats(self, rows: Mask, floats: Floats) -> "Numerics":
        """Put in the `rows` these floats, each of which is whole or not finite."""
        if not rows.any():
            return self
        return read(pa.array(np.where(rows, floats, 0)).cast(pa.string())).where(rows, self)


Exact: TypeAlias = pa.Array | Numerics


class NotShortError(Exception):
    """A kernel for short values has met another."""


def words_of(values: pa.Array) -> tuple[Int64s, int] | None:
    """Return the digits and the scale of integers or decimals, if each fits a word."""
    if pa.types.is_decimal(values.type):
        words, scale = digits_of(values), values.type.scale
    else:
        words, scale = numbers_of(values.cast(pa.int64())), 0
    return None if words is None or words.min(initial=0) == -(2**63) else (words, scale)


def written(count: int, write: Callable[..., int], *arguments: object) -> tuple[Int32s, Bytes]:
    """Call a kernel whose last two parameters are for its text, with more room until that is enough."""
    offsets, room = np.empty(count + 1, np.int32), _USUAL_BYTES * count + 4 * MOST_DIGITS
    while (size := write(*arguments, offsets, text := np.empty(room, np.uint8))) == numeric_keys.NO_ROOM:
        room *= 4
    if size == numeric_keys.NOT_SHORT:
        raise NotShortError
    if size == numeric_keys.ZERO_DIVISOR:
        raise division_by_zero()
    if size < 0:
        raise too_large()
    return offsets, text[:size]


def too_large() -> SqlError:
    message = f"value overflows numeric format: it has more than {MOST_DIGITS} digits on one side of the point"
    return SqlError(SqlState.OUT_OF_RANGE, message)


def division_by_zero() -> SqlError:
    return SqlError(SqlState.DIVISION_BY_ZERO, "division by zero")


def read(text: pa.StringArray, is_strict: bool = True) -> Numerics:
    """Unless it `is_strict`, a text that is no numeric gives NULL."""
    scales = np.empty(len(text), np.int64)
    offsets, keys = written(len(text), numeric_text.read_numerics, *text_parts(text), scales)
    values = Numerics(offsets, keys, np.maximum(scales, 0), validity_of(text))
    if not (is_bad := values.present & (scales < 0)).any():
        return values
    if not is_strict:
        return values.only(~is_bad)
    if scales[row := int(is_bad.argmax())] == numeric_text.OUT_OF_RANGE:
        raise too_large()
    raise SqlError(SqlState.INVALID_TEXT, f'invalid input syntax for type numeric: "{text[row].as_py()[:100]}"')


def constant(text: str) -> tuple[str, int]:
    """Return the key and the scale of one value.

    >>> constant("12.50"), constant("-12.50")
    (('_[125', 2), ('@E874~', 2))
    """
    value = read(pa.array([text]))
    return value.keys.tobytes().decode(), int(value.scales[0])

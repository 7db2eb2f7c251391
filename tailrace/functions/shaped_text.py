"""Written times, a column at a time.

A shape is such text in lower case, with each digit a 9. A column has few shapes, however many values it has. So Python
finds where the parts stand in each shape, and NumPy takes them from the values.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tailrace.model.arrow import Mask
from tailrace.model.times import DAY, HOUR, MINUTE, SECOND, Int64s

_MONTH_NAMES = "january february march april may june july august september october november december"
MONTHS = {name[:size]: n for n, name in enumerate(_MONTH_NAMES.split(), 1) for size in (3, 9)} | {"sept": 9}
FRACTION_DIGITS = 15
"""A double holds so many exactly."""
_SHAPE_OF_BYTE = bytes.maketrans(b"012345678\tABCDEFGHIJKLMNOPQRSTUVWXYZ", b"999999999 abcdefghijklmnopqrstuvwxyz")


@dataclass
class Shape:
    """With `either`, the digits of month and day may be the other way round. `offset` is that of a zone's name."""

    spans: dict[str, tuple[int, int]] = field(default_factory=dict)
    month: int = 0
    half: str = ""
    sign: int = 0
    offset: int | None = None
    zone: str | None = None
    either: bool = False
    is_bc: bool = False
    is_refused: bool = False
    """PostgreSQL may read it, but we do not."""


_NO_SHAPE = Shape()


class ShapedText:
    """Each method that takes a part of the values clears `in_range` where that part is not."""

    def __init__(self, text: pa.StringArray, read_shape: Callable[[str], Shape | None]) -> None:
        """The text has no NULL."""
        _, offsets, data = text.buffers()
        written = bytes(data or b"") + b"0"
        self._digits = np.frombuffer(written, np.uint8)
        self._starts = np.frombuffer(offsets, np.int32)[text.offset :][: len(text)]
        buffers = [None, offsets, pa.py_buffer(written.translate(_SHAPE_OF_BYTE))]
        shaped = pa.Array.from_buffers(pa.binary(), len(text), buffers, offset=text.offset).dictionary_encode()
        self.which = shaped.indices.to_numpy()
        self.shapes = [read_shape(each.decode("latin-1")) or _NO_SHAPE for each in shaped.dictionary.to_pylist()]
        self.has_shape = self.where([shape is not _NO_SHAPE and not shape.is_refused for shape in self.shapes])
        self.in_range = np.ones(len(text), np.bool_)

    def days(self) -> Int64s:
        """Since 1970."""
        year, day, is_bc = self._number("year"), self._number("day"), self.where([s.is_bc for s in self.shapes])
        year += np.where((self._size("year") <= 2) & ~is_bc, np.where(year < 70, 2000, 1900), 0)
        self.in_range &= year > 0
        year = np.where(is_bc, 1 - year, year)
        month = self._number("month") + self._each([shape.month for shape in self.shapes])
        either = self.where([shape.either for shape in self.shapes])
        self.in_range &= ~either | (month > 12) | (day > 12) | (month == day)
        swapped = either & (month > 12)
        month, day = np.where(swapped, day, month), np.where(swapped, month, day)
        months = (year - 1970) * 12 + month - 1
        first, after = ((months + more).astype("M8[M]").astype("M8[D]").astype(np.int64) for more in (0, 1))
        self.in_range &= (month >= 1) & (month <= 12) & (day >= 1) & (first + day <= after)
        days: Int64s = first + day - 1
        return days

    def time(self) -> Int64s:
        """PostgreSQL reads the fraction as a double, and takes a half to the even side."""
        hour, minute, second = map(self._number, ("hour", "minute", "second"))
        half = self._each([("", "am", "pm").index(shape.half) for shape in self.shapes])
        self.in_range &= (hour <= np.where(half > 0, 12, 24)) & (minute < 60) & (second <= 60)
        hour = np.where(half > 0, hour % 12 + 12 * (half - 1), hour)
        fraction = np.rint(self._number("fraction") / 10 ** self._size("fraction") * SECOND).astype(np.int64)
        time: Int64s = hour * HOUR + minute * MINUTE + second * SECOND + fraction
        self.in_range &= time <= DAY
        return time

    def offsets(self) -> Int64s:
        hour, minute, second = map(self._number, ("zone_hour", "zone_minute", "zone_second"))
        self.in_range &= (hour < 16) & (minute < 60) & (second < 60)
        written = self._each([shape.sign for shape in self.shapes]) * (hour * HOUR + minute * MINUTE + second * SECOND)
        offsets: Int64s = written + self._each([shape.offset or 0 for shape in self.shapes])
        return offsets

    def where(self, by_shape: Sequence[bool]) -> Mask:
        return self._each(by_shape).astype(bool)

    def _each(self, by_shape: Sequence[int]) -> Int64s:
        if len(set(by_shape)) == 1:
            return np.full(len(self.which), by_shape[0], np.int64)
        values: Int64s = np.array(by_shape, np.int64)[self.which]
        return values

    def _size(self, part: str) -> Int64s:
        return self._each([end - start for start, end in (shape.spans.get(part, (0, 0)) for shape in self.shapes)])

    def _number(self, part: str) -> Int64s:
        value: Int64s = np.zeros(len(self.which), np.int64)
        if not any(part in shape.spans for shape in self.shapes):
            return value
        sizes = self._size(part)
        at = self._starts + self._each([shape.spans.get(part, (0, 0))[0] for shape in self.shapes])
        for place in range(sizes.max(initial=0)):
            value[:] = np.where(
                place < sizes, value * 10 + (self._digits.take(at + place, mode="clip") - ord("0")), value
            )
        return value

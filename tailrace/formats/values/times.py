"""Dates and times as people write them, a column at a time. What could be read two ways is not read."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck.connection import calculator
from tailrace.duck.quoting import literal
from tailrace.formats.values.time_shapes import Shape, read_shape
from tailrace.model import types
from tailrace.model.feeds import TextLayout
from tailrace.model.times import DAY, EARLIEST, HOUR, LATEST, MINUTE, SECOND, UTC, Int64s
from tailrace.model.types import SqlType

# For each, the nanoseconds of its unit.
EPOCHS = {"epoch": 10**9, "epoch_ms": 10**6, "epoch_us": 10**3, "epoch_ns": 1}
TIME_TYPES = (types.DATE, types.TIME, types.TIMESTAMP, types.TIMESTAMPTZ)
_LONGEST = 80
_SHAPE_OF_BYTE = bytes.maketrans(b"012345678\tABCDEFGHIJKLMNOPQRSTUVWXYZ", b"999999999 abcdefghijklmnopqrstuvwxyz")
_NO_SHAPE = Shape()


def parse_times(text: pa.StringArray, sql_type: SqlType, layout: TextLayout) -> pa.Array:
    """Return NULL also where the text is no such value."""
    text = pc.ascii_trim_whitespace(text)
    if layout.time_format in EPOCHS and sql_type.is_timestamp:
        return _from_epoch(text, EPOCHS[layout.time_format]).view(sql_type.arrow)
    if layout.time_format and sql_type.is_timestamp:
        return _by_pattern(text, layout.time_format, sql_type, layout.zone)
    # Arrow is quickest, but slow to fail on many values.
    with suppress(pa.ArrowInvalid):
        if sql_type != types.TIME and text[:1].cast(sql_type.arrow) is not None:
            return text.cast(sql_type.arrow)
    text = pc.if_else(pc.less_equal(pc.binary_length(text), _LONGEST), text, None).fill_null("")
    return _Parts(text, sql_type != types.TIME, layout.date_order).values(sql_type, layout.zone)


class _Parts:
    def __init__(self, text: pa.StringArray, has_date: bool, date_order: str | None) -> None:
        _, offsets, data = text.buffers()
        written = bytes(data or b"") + b"0"
        self._digits = np.frombuffer(written, np.uint8)
        self._starts = np.frombuffer(offsets, np.int32)[text.offset :][: len(text)]
        buffers = [None, offsets, pa.py_buffer(written.translate(_SHAPE_OF_BYTE))]
        shaped = pa.Array.from_buffers(pa.binary(), len(text), buffers, offset=text.offset).dictionary_encode()
        self._which = shaped.indices.to_numpy()
        self._shapes = [
            read_shape(each.decode("latin-1"), has_date, date_order) or _NO_SHAPE
            for each in shaped.dictionary.to_pylist()
        ]
        self._valid = self._each([shape is not _NO_SHAPE for shape in self._shapes]).astype(bool)

    def values(self, sql_type: SqlType, zone: str) -> pa.Array:
        time = self._time()
        if sql_type == types.TIME:
            values = time
        elif sql_type == types.DATE:
            values = self._days().astype(np.int32)
        else:
            values = self._days() * DAY + time
        offsets = self._offsets()
        if sql_type == types.TIMESTAMPTZ:
            values = self._in_zones(values - offsets, zone)
        return pa.array(values, mask=~self._valid).view(sql_type.arrow)

    def _days(self) -> Int64s:
        year, day = self._number("year"), self._number("day")
        year += np.where(self._size("year") == 2, np.where(year < 70, 2000, 1900), 0)
        month = self._number("month") + self._each([shape.month for shape in self._shapes])
        either = self._each([shape.either for shape in self._shapes]).astype(bool)
        self._valid &= ~either | (month > 12) | (day > 12) | (month == day)
        swapped = either & (month > 12)
        month, day = np.where(swapped, day, month), np.where(swapped, month, day)
        months = (year - 1970) * 12 + month - 1
        first, after = ((months + more).astype("M8[M]").astype("M8[D]").astype(np.int64) for more in (0, 1))
        self._valid &= (month >= 1) & (month <= 12) & (day >= 1) & (first + day <= after)
        days: Int64s = first + day - 1
        return days

    def _time(self) -> Int64s:
        hour, minute, second = map(self._number, ("hour", "minute", "second"))
        half = self._each([("", "am", "pm").index(shape.half) for shape in self._shapes])
        self._valid &= (minute < 60) & (second <= 60) & ((half == 0) | (hour <= 12))
        hour = np.where(half > 0, hour % 12 + 12 * (half - 1), hour)
        fraction = (self._number("fraction") * 10 ** (7 - self._size("fraction")) + 5) // 10
        time: Int64s = hour * HOUR + minute * MINUTE + second * SECOND + fraction
        self._valid &= time <= DAY
        return time

    def _offsets(self) -> Int64s:
        hour, minute, second = map(self._number, ("zone_hour", "zone_minute", "zone_second"))
        self._valid &= (hour < 16) & (minute < 60) & (second < 60)
        written = self._each([shape.sign for shape in self._shapes]) * (hour * HOUR + minute * MINUTE + second * SECOND)
        offsets: Int64s = written + self._each([shape.offset or 0 for shape in self._shapes])
        return offsets

    def _in_zones(self, times: Int64s, usual: str) -> Int64s:
        zones = [UTC if shape.sign or shape.offset is not None else shape.zone or usual for shape in self._shapes]
        for zone in set(zones) - {UTC}:
            chosen = self._each([each == zone for each in zones]).astype(bool) & self._valid
            local = pa.table({"v": pa.array(times[chosen]).view(types.TIMESTAMP.arrow)})
            sql = f"SELECT epoch_us(timezone({literal(zone)}, v)) FROM given"
            times[chosen] = calculator().query(sql, {"given": local}).column(0).to_numpy()
        return times

    def _each(self, by_shape: list[int] | list[bool]) -> Int64s:
        if len(set(by_shape)) == 1:
            return np.full(len(self._which), by_shape[0], np.int64)
        values: Int64s = np.array(by_shape, np.int64)[self._which]
        return values

    def _size(self, part: str) -> Int64s:
        return self._each([end - start for start, end in (shape.spans.get(part, (0, 0)) for shape in self._shapes)])

    def _number(self, part: str) -> Int64s:
        value: Int64s = np.zeros(len(self._which), np.int64)
        sizes = self._size(part)
        at = self._starts + self._each([shape.spans.get(part, (0, 0))[0] for shape in self._shapes])
        for place in range(sizes.max(initial=0)):
            value[:] = np.where(
                place < sizes, value * 10 + (self._digits.take(at + place, mode="clip") - ord("0")), value
            )
        return value


def _from_epoch(text: pa.StringArray, nanoseconds: int) -> pa.Array:
    """It never passes through a double, which would lose the microseconds."""
    digits = min(19, 22 - len(str(nanoseconds)))
    parts = pc.extract_regex(text, rf"^(?P<sign>-?)(?P<whole>\d{{1,{digits}}})(?:\.(?P<rest>\d{{0,9}})\d*)?$")
    sign, whole, rest = (parts.field(index).fill_null("") for index in range(3))
    units = pc.ascii_lpad(whole, 1, "0").cast(pa.uint64()).to_numpy()
    seconds, units = np.divmod(units, np.uint64(10**9 // nanoseconds))
    billionths = pc.ascii_rpad(rest, 9, "0").cast(pa.int64()).to_numpy()
    below_second = units.astype(np.int64) * nanoseconds + billionths * nanoseconds // 10**9
    values = seconds.astype(np.int64) * SECOND + (below_second + 500) // 1000
    values = np.where(pc.equal(sign, "-").to_numpy(zero_copy_only=False), -values, values)
    is_bad = parts.is_null().to_numpy(zero_copy_only=False) | (values < EARLIEST) | (values > LATEST)
    return pa.array(values, mask=is_bad)


def _by_pattern(text: pa.StringArray, pattern: str, sql_type: SqlType, zone: str) -> pa.Array:
    if sql_type == types.TIMESTAMP and pattern.endswith("%z"):
        pattern, text = pattern.removesuffix("%z").rstrip(), pc.replace_substring_regex(text, r"\s*(Z|[+-][\d:]+)$", "")
    value = f"CAST(try_strptime(v, {literal(pattern)}) AS {sql_type.duck})"
    sql = f"SELECT CASE WHEN isfinite(t) AND year(t) > 100 THEN t END FROM (SELECT v, {value} AS t FROM given)"
    found = calculator(zone).query(sql, {"given": pa.table({"v": text})})
    return found.column(0).combine_chunks().cast(sql_type.arrow)

"""Text as PostgreSQL reads it for a date, a time or an interval, and an interval's product with a number.

Where text spells no value, a reader raises the error if `strict`, and gives NULL otherwise. That argument, the type's
name and `divides` are constants.
"""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.functions.shaped_text import ShapedText
from tailrace.functions.signature import Function
from tailrace.functions.sql_shapes import read_sql_shape
from tailrace.kernels.intervals import INVALID, MOST_FIELDS, NOT_BUILT, READ, TOO_LARGE, read_intervals
from tailrace.kernels.primitives import Bytes
from tailrace.model.arrow import fixed_width, numbers_of, text_parts
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.times import (
    DAY,
    FIRST_DAY,
    HOUR,
    INTERVAL_LAYOUT,
    LAST_DAY,
    LAST_TIMESTAMP_DAY,
    LONGEST_INTERVAL_TIME,
    MINUTE,
    SECOND,
    Int64s,
)

_LONGEST = 128
_WORDS = {"infinity": "infinity", "-infinity": "-infinity", "epoch": "1970-01-01 00:00:00+00"}
_TIME_WORDS = {"allballs": "00:00:00"}


def iso_time(text: pa.StringArray, type_name: pa.StringArray, strict: pa.BooleanArray) -> pa.StringArray:
    """Respell each value so that DuckDB's cast reads it right. That cast knows the zones, the session's included."""
    kind = type_name[0].as_py()
    short = pc.if_else(pc.less_equal(pc.binary_length(text), _LONGEST), text, None).fill_null("")
    parts = ShapedText(short, partial(read_sql_shape, has_date=kind != "time"))
    time, offsets = parts.time(), parts.offsets()
    if kind == "time":
        # A date may come first, and is then checked.
        was_in_range = parts.in_range.copy()
        parts.days()
        parts.in_range |= was_in_range & parts.where(["day" not in each.spans for each in parts.shapes])
        spelled = _clocks(time)
    else:
        days, more_days = parts.days(), 0
        if kind != "date":
            more_days, time = np.divmod(time - offsets * (kind == "timestamptz"), DAY)
        days += more_days
        parts.in_range &= (days >= FIRST_DAY) & (days <= (LAST_DAY if kind == "date" else LAST_TIMESTAMP_DAY))
        spelled = _dates(days) if kind == "date" else _joined(_dates(days), " ", _clocks(time))
    if kind == "timestamptz":
        zones = ["+00" if s.sign or s.offset is not None else f" {s.zone}" if s.zone else "" for s in parts.shapes]
        spelled = _joined(spelled, pa.array(zones).take(parts.which))
    statuses = np.where(parts.has_shape, np.where(parts.in_range, READ, TOO_LARGE), INVALID).astype(np.uint8)
    if not parts.has_shape.all():
        statuses[parts.where([each.is_refused for each in parts.shapes])] = NOT_BUILT
        words = _TIME_WORDS if kind == "time" else _WORDS
        which = pc.index_in(pc.ascii_lower(pc.ascii_trim_whitespace(short)), pa.array(words.keys()))
        spelled = pc.coalesce(pa.array(words.values()).take(which), spelled)
        statuses[which.is_valid().to_numpy(zero_copy_only=False)] = READ
    if strict[0].as_py():
        _check(text, statuses, kind)
    return pc.if_else(pa.array(statuses == READ), spelled, None)


def interval(text: pa.StringArray, strict: pa.BooleanArray) -> pa.Array:
    values, statuses = np.empty(2 * len(text), np.int64), np.empty(len(text), np.uint8)
    room = np.empty(2 * MOST_FIELDS, np.int64), np.empty(4, np.int64)
    read_intervals(*text_parts(text.fill_null("")), *room, values, statuses)
    if strict[0].as_py():
        _check(text, statuses, "interval")
    return fixed_width(values.reshape(-1, 2), statuses == READ, pa.month_day_nano_interval())


def scaled_interval(months: pa.Array, days: pa.Array, time: pa.Array, factor: pa.Array, divides: pa.Array) -> pa.Array:
    """What is left of a month passes down to days, and of a day to seconds. Each is rounded to six places."""
    valid = pc.and_(months.is_valid(), factor.is_valid()).to_numpy(zero_copy_only=False)
    by, operation = np.where(valid, numbers_of(factor, "f"), 1), np.divide if divides[0].as_py() else np.multiply
    if operation is np.divide and not by.all():
        raise SqlError(SqlState.DIVISION_BY_ZERO, "division by zero")
    with np.errstate(all="ignore"):
        month_rest, whole_months = np.modf(operation(numbers_of(months), by))
        day_rest, whole_days = np.modf(operation(numbers_of(days), by))
        spare_days = np.rint(month_rest * 30 * 1e6) / 1e6
        seconds = np.rint((day_rest + spare_days - np.trunc(spare_days)) * 86400 * 1e6) / 1e6
        carried = np.trunc(seconds / 86400)
        whole_days += carried + np.trunc(spare_days)
        micros = np.rint(operation(numbers_of(time), by) + (seconds - carried * 86400) * 1e6)
    counts = np.stack([whole_months, whole_days])
    if not ((counts >= -(2**31)) & (counts < 2**31) & (abs(micros) < LONGEST_INTERVAL_TIME)).all():
        raise SqlError(SqlState.DATETIME_OUT_OF_RANGE, "interval out of range")
    values = np.empty(len(valid), INTERVAL_LAYOUT)
    values["months"], values["days"], values["nanoseconds"] = whole_months, whole_days, micros.astype(np.int64) * 1000
    return fixed_width(values.view(np.int64).reshape(-1, 2), valid, pa.month_day_nano_interval())


def _check(text: pa.StringArray, statuses: Bytes, kind: str) -> None:
    faults = np.flatnonzero((statuses != READ) & text.is_valid().to_numpy(zero_copy_only=False))
    if not len(faults):
        return
    status, shown = statuses[faults[0]], text[int(faults[0])].as_py()[:100]
    if status == NOT_BUILT:
        raise not_built(f'the spelling "{shown}" for type {kind}')
    if status == TOO_LARGE:
        raise SqlError(SqlState.DATETIME_OUT_OF_RANGE, f'{kind} value out of range: "{shown}"')
    raise SqlError(SqlState.INVALID_DATETIME, f'invalid input syntax for type {kind}: "{shown}"')


def _dates(days: Int64s) -> pa.StringArray:
    months = days.astype("M8[D]").astype("M8[M]")
    year, month = np.divmod(months.astype(np.int64) + 1970 * 12, 12)
    day = days - months.astype("M8[D]").astype(np.int64)
    era = pc.if_else(pa.array(year > 0), "", " (BC)")
    return _joined(_digits(np.where(year > 0, year, 1 - year), 4), "-", _digits(month + 1), "-", _digits(day + 1), era)


def _clocks(time: Int64s) -> pa.StringArray:
    hour, minute, second = (_digits(each) for each in (time // HOUR, time // MINUTE % 60, time // SECOND % 60))
    return _joined(hour, ":", minute, ":", second, ".", _digits(time % SECOND, 6))


def _digits(numbers: Int64s, width: int = 2) -> pa.StringArray:
    return pc.ascii_lpad(pa.array(numbers).cast(pa.string()), width, "0")


def _joined(*parts: pa.StringArray | str) -> pa.StringArray:
    return pc.binary_join_element_wise(*parts, "")


FUNCTIONS = {
    "iso_time": Function(iso_time, ("VARCHAR", "VARCHAR", "BOOLEAN"), "VARCHAR"),
    "interval": Function(interval, ("VARCHAR", "BOOLEAN"), "INTERVAL"),
    "scaled_interval": Function(scaled_interval, ("BIGINT", "BIGINT", "BIGINT", "DOUBLE", "BOOLEAN"), "INTERVAL"),
}

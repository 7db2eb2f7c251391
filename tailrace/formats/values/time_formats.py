"""The values of the option TIME_FORMAT: counts since a date, digits with no separators, and strptime patterns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck.connection import calculator
from tailrace.duck.quoting import literal
from tailrace.formats.values.times import parse_times
from tailrace.model import types
from tailrace.model.feeds import TextLayout
from tailrace.model.times import DAY, EARLIEST, LATEST, SECOND
from tailrace.model.types import SqlType

EPOCHS = {"epoch": 10**9, "epoch_ms": 10**6, "epoch_us": 10**3, "epoch_ns": 1}
"""For each, the nanoseconds of its unit."""
SERIALS = {"epoch_days": 0, "excel": -25569, "excel_1904": -24107}
"""Counts of days, each with its day 0 as a count from 1970."""
COMPACT = "compact"
AUTO = "auto"
"""The usual spellings, for a column to which the other columns' format does not apply."""
NAMED_FORMATS = (*EPOCHS, *SERIALS, COMPACT, AUTO)
_NUMBER = r"^[+-]?[\d.,]*$"
# Excel takes 1900 for a leap year, so its days before this one are off by one.
_FIRST_TRUE_EXCEL_DAY = 61


def parse_formatted(text: pa.StringArray, sql_type: SqlType, time_format: str, layout: TextLayout) -> pa.Array:
    """Return NULL also where the text is no such value. A named format is for numbers alone."""
    text = pc.ascii_trim_whitespace(text)
    if time_format == AUTO:
        return parse_times(text, sql_type, layout)
    if time_format not in NAMED_FORMATS:
        return _by_pattern(text, time_format, sql_type, layout.zone)
    if time_format == COMPACT:
        return parse_times(_with_seconds(without_compact_gap(text)), sql_type, layout)
    number = pc.replace_substring(text, layout.decimal, ".") if layout.decimal != "." else text
    if time_format in EPOCHS:
        values = _as_type(microseconds(number, time_format), sql_type)
    elif sql_type == types.TIMESTAMPTZ and time_format != "epoch_days":
        # A spreadsheet's time is one on the wall, like text with no zone.
        local = _as_type(_from_serial(number, time_format), types.TIMESTAMP)
        values = parse_times(local.cast(pa.string()), sql_type, layout)
    else:
        values = _as_type(_from_serial(number, time_format), sql_type)
    if (is_text := pc.invert(pc.match_substring_regex(text, _NUMBER)).fill_null(False)).true_count:
        values = pc.replace_with_mask(values, is_text, parse_times(text.filter(is_text), sql_type, layout))
    return values


def microseconds(text: pa.StringArray, epoch: str) -> pa.Int64Array:
    """Read counts of an epoch's unit. They never pass through a double, which would lose the microseconds."""
    nanoseconds = EPOCHS[epoch]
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


def _as_type(counts: pa.Int64Array, sql_type: SqlType) -> pa.Array:
    """A time of day counts from midnight."""
    if sql_type == types.DATE:
        return counts.view(types.TIMESTAMP.arrow).cast(sql_type.arrow)
    if sql_type == types.TIME:
        counts = pc.if_else(pc.and_(pc.greater_equal(counts, 0), pc.less_equal(counts, DAY)), counts, None)
    return counts.view(sql_type.arrow)


def _from_serial(text: pa.StringArray, serial: str) -> pa.Int64Array:
    """A serial that is the rounding of a whole second is that second: 45719.33333 is 08:00:00, and not 07:59:59.712.

    Others are rounded to milliseconds, which is all that spreadsheets keep.
    """
    parts = pc.extract_regex(text, r"^(?P<days>-?\d{1,7})(?:\.(?P<fraction>\d{0,15})\d*)?$")
    whole, fraction = (parts.field(index).fill_null("") for index in range(2))
    days = pc.ascii_lpad(whole, 1, "0").cast(pa.int64()).to_numpy()
    seconds = pc.ascii_rpad(fraction, 15, "0").cast(pa.int64()).to_numpy() * (86400 / 1e15)
    uncertainty = 43200 / 10.0 ** pc.binary_length(fraction).to_numpy()
    seconds = np.where(abs(seconds - seconds.round()) <= uncertainty, seconds.round(), seconds)
    values = (days + SERIALS[serial]) * DAY + (seconds * 1000).round().astype(np.int64) * 1000
    is_bad = np.array(parts.is_null()) | (values < EARLIEST) | (values > LATEST)
    is_bad |= np.array(pc.starts_with(whole, "-")) & (seconds > 0)
    return pa.array(values, mask=is_bad | ((serial == "excel") & (days < _FIRST_TRUE_EXCEL_DAY)))


def without_compact_gap(text: pa.StringArray) -> pa.StringArray:
    """
    >>> without_compact_gap(pa.array(["20250303 100509123", "20250303-10:05:09.5"])).to_pylist()
    ['20250303100509123', '20250303100509.5']
    """
    text = pc.replace_substring_regex(text, r"^(\d{8})-(\d\d):(\d\d):(\d\d(?:\.\d+)?)$", r"\1\2\3\4")
    return pc.replace_substring_regex(text, r"^(\d{8})[ _-](\d{4}|\d{6}|\d{9})$", r"\1\2")


def _with_seconds(text: pa.StringArray) -> pa.StringArray:
    """
    >>> _with_seconds(pa.array(["2025030310", "202503031005", "20250303100509123"])).to_pylist()
    ['20250303100000', '20250303100500', '20250303100509.123']
    """
    text = pc.if_else(pc.match_substring_regex(text, r"^\d{10}(\d\d)?$"), pc.ascii_rpad(text, 14, "0"), text)
    return pc.replace_substring_regex(text, r"^(\d{14})(\d{3}|\d{6}|\d{9})$", r"\1.\2")


def _by_pattern(text: pa.StringArray, pattern: str, sql_type: SqlType, zone: str) -> pa.Array:
    if sql_type != types.TIMESTAMPTZ and pattern.endswith("%z"):
        pattern, text = pattern.removesuffix("%z").rstrip(), pc.replace_substring_regex(text, r"\s*(Z|[+-][\d:]+)$", "")
    is_sound = "isfinite(t)" + " AND year(t) > 100" * (sql_type != types.TIME)
    times = f"SELECT try_strptime(v, {literal(pattern)}) AS t FROM given"
    sql = f"SELECT CASE WHEN {is_sound} THEN CAST(t AS {sql_type.duck}) END FROM ({times})"
    found = calculator(zone).query(sql, {"given": pa.table({"v": text})})
    return found.column(0).combine_chunks().cast(sql_type.arrow)

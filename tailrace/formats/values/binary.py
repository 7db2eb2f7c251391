"""Values in PostgreSQL's binary format, a column at a time."""

from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck import networks
from tailrace.formats.values.parse import computed
from tailrace.formats.values.render import concatenated, render
from tailrace.kernels.numeric_keys import MOST_DIGITS
from tailrace.model import types
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.times import DAY, SECOND, Int64s, interval_parts
from tailrace.model.types import SqlType

_YEAR_2000 = 946_684_800 * SECOND
# For each: its layout, and what PostgreSQL takes off.
_FIXED = {
    "boolean": ("u1", 0),
    "smallint": (">i2", 0),
    "integer": (">i4", 0),
    "bigint": (">i8", 0),
    "oid": (">u4", 0),
    "real": (">f4", 0),
    "double precision": (">f8", 0),
    "date": (">i4", _YEAR_2000 // DAY),
    "time": (">i8", 0),
    "timestamp": (">i8", _YEAR_2000),
    "timestamptz": (">i8", _YEAR_2000),
}
_INTERVAL = np.dtype([("time", ">i8"), ("days", ">i4"), ("months", ">i4")])
_NEGATIVE, _NOT_FINITE = 0x4000, {"NaN": 0xC000, "Infinity": 0xD000, "-Infinity": 0xF000}
_ARRAY_HEADER = 20
_MOST_GROUPS = 2 * MOST_DIGITS // 4 + 2
_DIGIT_WEIGHTS = [1000, 100, 10, 1]
_NETWORK = (
    f"unhex(printf('%02x%02x0{{}}%02x', if($1[1] = '4', 2, 3), {networks.MASK_LENGTH}, {networks.FULL_LENGTH} // 8) "
    f"|| {networks.ADDRESS})"
)


def write_values(values: pa.Array, sql_type: SqlType) -> pa.BinaryArray:
    if sql_type.duck.endswith("]"):
        return _write_arrays(values, sql_type.element)
    match sql_type.name:
        case name if name in _FIXED:
            layout, epoch = _FIXED[name]
            plain = values.cast(pa.from_numpy_dtype(np.dtype(layout).newbyteorder("=")))
            numbers = pc.fill_null(plain, 0).to_numpy()
            if epoch:
                # DuckDB's infinities are the largest number and its negative.
                most = np.iinfo(numbers.dtype).max
                numbers = np.where(numbers == most, most, np.where(numbers == -most, -most - 1, numbers - epoch))
            return _only_valid(packed(numbers.astype(layout)), values)
        case "interval":
            given = interval_parts(values)
            spans = np.empty(len(values), _INTERVAL)
            spans["time"], spans["days"], spans["months"] = given["nanoseconds"] // 1000, given["days"], given["months"]
            return _only_valid(packed(spans), values)
        case "numeric":
            return _only_valid(_write_numerics(pc.fill_null(render(values, sql_type), "0")), values)
        case "uuid":
            return computed("unhex(replace($1, '-', ''))", values).cast(pa.binary())
        case "inet" | "cidr":
            return computed(_NETWORK.replace("{}", str(int(sql_type.name == "cidr"))), values).cast(pa.binary())
        case "jsonb":
            return pc.binary_join_element_wise(b"\1", values.cast(pa.binary()), b"")
    return (values if sql_type == types.BYTEA else render(values, sql_type)).cast(pa.binary())


def _with_lengths(values: pa.Array) -> pa.BinaryArray:
    """Put its length before each value. That of a NULL is -1."""
    values, sizes = values.cast(pa.binary()), pc.binary_length(values)
    if values.null_count:
        values, sizes = values.fill_null(b""), sizes.fill_null(-1)
    return pc.binary_join_element_wise(packed(sizes.to_numpy().astype(">i4")), values, b"")


def packed(records: npt.NDArray[Any]) -> pa.BinaryArray:
    """Return the bytes of each item, or of each row of a matrix."""
    size = records.dtype.itemsize * (records.shape[1] if records.ndim > 1 else 1)
    offsets = np.arange(len(records) + 1, dtype=np.int32) * np.int32(size)
    return pa.Array.from_buffers(
        pa.binary(), len(records), [None, pa.py_buffer(offsets), pa.py_buffer(records.tobytes())]
    )


def read_as_text(data: pa.BinaryArray, sql_type: SqlType) -> pa.StringArray:
    """Return the values as they would have come in the text format. Raise if any is malformed."""
    try:
        return _read(data, sql_type)
    except (ValueError, IndexError, OverflowError):
        raise SqlError(SqlState.INVALID_BINARY, f"incorrect binary data format for type {sql_type}") from None


def sliced(data: bytes | memoryview, starts: Int64s, sizes: Int64s) -> pa.BinaryArray:
    """Return these parts of the data, which are in order. A negative size is a NULL."""
    offsets = np.append(np.column_stack((starts, starts + np.maximum(sizes, 0))).ravel(), len(data)).astype(np.int32)
    parts = pa.Array.from_buffers(pa.binary(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])
    return parts.take(pa.array(np.arange(0, len(offsets) - 1, 2), mask=sizes < 0))


def numbers_at(data: bytes | memoryview, places: Int64s, layout: str) -> Int64s:
    size = np.dtype(layout).itemsize
    numbers: Int64s = np.frombuffer(data, np.uint8)[places[:, None] + np.arange(size)].view(layout).astype(np.int64)
    return numbers.ravel()


def chained(starts: Int64s, ends: Int64s) -> Int64s:
    """Of places where a record may start, in order, return the indexes of those that follow each other from byte 0.

    Each record says only where the next is. So all are linked, and the chain is followed in steps that double.

    >>> chained(np.array([0, 2, 5, 6, 9]), np.array([5, 6, 9, 7, 12])).tolist()
    [0, 2, 4]
    """
    if not len(starts) or starts[0]:
        return np.empty(0, np.int64)
    following = np.searchsorted(starts, ends)
    following[starts.take(following, mode="clip") != ends] = len(starts)
    chain, steps = np.zeros(1, np.int64), np.append(following, len(starts))
    while chain[-1] < len(starts):
        chain, steps = np.concatenate((chain, steps[chain])), steps[steps]
    return chain[chain < len(starts)]


def _only_valid(data: pa.BinaryArray, values: pa.Array) -> pa.BinaryArray:
    return pc.if_else(values.is_valid(), data, None) if values.null_count else data


def _write_arrays(values: pa.ListArray, element: SqlType) -> pa.BinaryArray:
    offsets, items = values.offsets.to_numpy(), write_values(values.values, element)
    counts, nulls = np.diff(offsets), np.append(0, np.cumsum(items.is_null().to_numpy(zero_copy_only=False)))
    header = [counts > 0, np.diff(nulls[offsets]) > 0, np.full(len(counts), element.oid), counts, np.ones_like(counts)]
    headers = packed(np.column_stack(header).astype(">i4"))
    headers = pc.if_else(pa.array(counts > 0), headers, pc.binary_slice(headers, 0, 12))
    bodies = pc.binary_join(pa.ListArray.from_arrays(offsets, _with_lengths(items)), b"")
    return _only_valid(pc.binary_join_element_wise(headers, bodies, b""), values)


def _write_numerics(text: pa.StringArray) -> pa.BinaryArray:
    """A count, a weight, a sign and a scale, then the digits in groups of four."""
    parts = pc.extract_regex(text, r"^-?(?P<whole>\d*)\.?(?P<fraction>\d*)")
    whole, fraction = parts.field("whole"), parts.field("fraction")
    before, after = ((pc.max(pc.binary_length(each)).as_py() or 0) // 4 + 1 for each in (whole, fraction))
    digits = pc.binary_join_element_wise(
        pc.ascii_lpad(whole, 4 * before, "0"), pc.ascii_rpad(fraction, 4 * after, "0"), ""
    )
    groups = (np.frombuffer(concatenated(digits), np.uint8) - ord("0")).reshape(-1, before + after, 4) @ _DIGIT_WEIGHTS
    first, used = (groups > 0).argmax(axis=1), (groups > 0).any(axis=1)
    counts = np.where(used, before + after - (groups[:, ::-1] > 0).argmax(axis=1) - first, 0)
    signs = np.where(used & pc.starts_with(text, "-").to_numpy(zero_copy_only=False), _NEGATIVE, 0)
    special = pc.fill_null(pc.index_in(text, pa.array(list(_NOT_FINITE))), -1).to_numpy()
    signs = np.where(special >= 0, np.array([*_NOT_FINITE.values()])[special], signs)
    weights = np.where(used, before - 1 - first, 0)
    places = np.arange(-4, before + after)
    kept = (places < 0) | ((places >= first[:, None]) & (places < (first + counts)[:, None]))
    words = np.column_stack((counts, weights, signs, pc.binary_length(fraction).to_numpy(), groups))
    sizes = 2 * (counts + 4)
    return sliced(words[kept].astype(">u2").tobytes(), np.cumsum(sizes) - sizes, sizes)


def _read(data: pa.BinaryArray, sql_type: SqlType) -> pa.StringArray:
    if data.null_count or not len(data):
        valid = data.is_valid().to_numpy(zero_copy_only=False)
        if not valid.any():
            return pa.nulls(len(data), pa.string())
        return _read(data.drop_null(), sql_type).take(pa.array(np.cumsum(valid) - 1, mask=~valid))
    raw, sizes = concatenated(data), pc.binary_length(data).to_numpy().astype(np.int64)
    starts = np.cumsum(sizes) - sizes
    if sql_type.array:
        return _read_arrays(raw, starts, sizes, sql_type)
    match sql_type.name:
        case name if name in _FIXED or sql_type.is_oid:
            layout, epoch = _FIXED.get(name, _FIXED["oid"])
            numbers = _records(raw, sizes, np.dtype(layout)).astype(np.dtype(layout).newbyteorder("="))
            if epoch:
                most = np.iinfo(numbers.dtype).max
                numbers = np.where(numbers > most - epoch, most, np.where(numbers <= -most, -most, numbers + epoch))
            if name == "time" and ((numbers < 0) | (numbers > DAY)).any():
                raise ValueError
            return render(pa.array(numbers).cast(sql_type.arrow), sql_type)
        case "interval":
            spans = _records(raw, sizes, _INTERVAL)
            months, days, time = (
                pa.array(spans[part].astype(np.int64)).cast(pa.string()) for part in ("months", "days", "time")
            )
            return pc.binary_join_element_wise(months, "months", days, "days", time, "microseconds", " ")
        case "numeric":
            return _read_numerics(raw, starts, sizes)
        case "uuid":
            _records(raw, sizes, np.dtype("V16"))
            return computed("CAST(CAST(hex($1) AS UUID) AS VARCHAR)", data).cast(pa.string())
        case "inet" | "cidr":
            if not np.isin(sizes, (8, 20)).all():
                raise ValueError
            return computed(networks.FROM_BINARY, data).cast(pa.string())
        case "bytea":
            return render(data, sql_type)
        case "jsonb":
            data = pc.binary_slice(data, 1, int(sizes.max()) + 1)
    if not np.frombuffer(concatenated(data), np.uint8).all():
        raise ValueError
    return data.cast(pa.string())


def _records(raw: memoryview, sizes: Int64s, layout: np.dtype[Any]) -> npt.NDArray[Any]:
    if (sizes != layout.itemsize).any():
        raise ValueError
    return np.frombuffer(raw, layout)


def _read_numerics(raw: memoryview, starts: Int64s, sizes: Int64s) -> pa.StringArray:
    counts, weights, signs, scales = (numbers_at(raw, starts + 2 * n, ">i2" if n == 1 else ">u2") for n in range(4))
    before, after = max(int(weights.max()) + 1, 1), max(int((counts - weights).max()), int(scales.max()) // 4) + 1
    if (sizes != 8 + 2 * counts).any() or before + after > _MOST_GROUPS:
        raise ValueError
    rows = np.repeat(np.arange(len(starts)), counts)
    nth = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    groups = np.zeros((len(starts), before + after), np.int64)
    groups[rows, before - 1 - weights[rows] + nth] = numbers_at(raw, starts[rows] + 8 + 2 * nth, ">u2")
    if (groups > 9999).any():
        raise ValueError
    digits = (groups[:, :, None] // _DIGIT_WEIGHTS % 10 + ord("0")).astype(np.uint8).reshape(len(starts), -1)
    digits = np.insert(digits, 4 * before, ord("."), axis=1)
    places, lengths = np.arange(len(starts)) * digits.shape[1], 4 * before + scales + (scales > 0)
    text = sliced(digits.tobytes(), places, lengths).cast(pa.string())
    text = pc.replace_substring_regex(text, r"^0*(\d)", r"\1", max_replacements=1)
    text = pc.binary_join_element_wise(pc.if_else(pa.array(signs == _NEGATIVE), "-", ""), text, "")
    for name, sign in _NOT_FINITE.items():
        text = pc.if_else(pa.array(signs == sign), name, text)
    return text


def _read_arrays(raw: memoryview, starts: Int64s, sizes: Int64s, sql_type: SqlType) -> pa.StringArray:
    """Each round finds the next item of every array."""
    if ((dimensions := numbers_at(raw, starts, ">i4")) > 1).any():
        raise not_built("an array with several dimensions")
    counts, at = np.zeros(len(starts), np.int64), starts + np.where(dimensions > 0, _ARRAY_HEADER, 12)
    counts[dimensions > 0] = numbers_at(raw, starts[dimensions > 0] + 12, ">i4")
    if (counts < 0).any() or (4 * counts > sizes).any():
        raise ValueError
    firsts = np.cumsum(counts) - counts
    places, lengths = np.zeros(counts.sum(), np.int64), np.zeros(counts.sum(), np.int64)
    for nth in range(counts.max()):
        more = np.flatnonzero(counts > nth)
        length = numbers_at(raw, at[more], ">i4")
        lengths[firsts[more] + nth], places[firsts[more] + nth] = length, at[more] + 4
        at[more] += 4 + np.maximum(length, 0)
    if (at != starts + sizes).any():
        raise ValueError
    items = _read(sliced(raw, places, lengths), sql_type.element)
    return render(pa.ListArray.from_arrays(np.append(firsts, len(items)).astype(np.int32), items), types.TEXT.as_array)

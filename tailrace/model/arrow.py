"""Arrow's arrays as NumPy's and back, without copies. Kernels work on those."""

from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

Mask = npt.NDArray[np.bool_]


def fixed_width(values: npt.NDArray[Any], valid: Mask | None, arrow_type: pa.DataType) -> pa.Array:
    """The values have the type's layout, except that Booleans take a byte each."""
    data = np.packbits(values, bitorder="little") if values.dtype == np.bool_ else values
    return pa.Array.from_buffers(arrow_type, len(values), [_bitmap(valid), pa.py_buffer(data)])


def text_parts(values: pa.Array) -> tuple[npt.NDArray[np.int32], npt.NDArray[np.uint8]]:
    """Return where each value of a string or binary array starts, and the last ends, and the bytes."""
    _, offsets, data = values.buffers()
    edges = np.frombuffer(offsets or bytes(4), np.int32, len(values) + 1, 4 * values.offset)
    return edges, np.frombuffer(data or b"", np.uint8)


def text_from_parts(offsets: npt.NDArray[np.int32], data: npt.NDArray[np.uint8], valid: Mask | None) -> pa.Array:
    return pa.Array.from_buffers(
        pa.string(), len(offsets) - 1, [_bitmap(valid), pa.py_buffer(offsets), pa.py_buffer(data)]
    )


def in_one_piece(values: pa.ChunkedArray) -> pa.Array:
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


def validity_of(values: pa.Array) -> Mask | None:
    """Return None if there is no NULL."""
    return _bits(values, 0) if values.null_count else None


def numbers_of(values: pa.Array, kind: str = "i") -> npt.NDArray[Any]:
    """Return the values of a fixed width, as integers or floats ("f"), with zero for NULL. A decimal is two words."""
    if values.type == pa.bool_():
        return _bits(values, 1)
    size, data = values.type.byte_width, values.buffers()[1] or b""
    numbers = np.frombuffer(data, (np.int64, 2) if size == 16 else f"{kind}{size}", len(values), size * values.offset)
    if values.null_count:
        numbers = np.where(_bits(values, 0), numbers.T, 0).T
    return numbers


def digits_of(decimals: pa.Array) -> npt.NDArray[np.int64] | None:
    """Return None unless each fits in one word."""
    low, high = numbers_of(decimals).T
    return low.copy() if (high == low >> 63).all() else None


def _bitmap(valid: Mask | None) -> pa.Buffer | None:
    return None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))


def _bits(values: pa.Array, buffer: int) -> Mask:
    packed, first = np.frombuffer(values.buffers()[buffer] or b"", np.uint8)[values.offset // 8 :], values.offset % 8
    return np.unpackbits(packed, count=first + len(values), bitorder="little")[first:].view(np.bool_)

"""Arrow's arrays as NumPy's and back, without copies. Kernels work on those."""

import math
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

Mask = npt.NDArray[np.bool_]
_SMALL = 8192


def allocated(shape: tuple[int, ...], dtype: type[np.generic]) -> npt.NDArray[Any]:
    """Like `np.empty`. Arrow's allocator reuses large blocks, where the system's maps new pages for each."""
    if (count := math.prod(shape)) < _SMALL:
        return np.empty(shape, dtype)
    return np.frombuffer(pa.allocate_buffer(count * np.dtype(dtype).itemsize), dtype).reshape(shape)


def fixed_width(values: npt.NDArray[Any], valid: Mask | None, arrow_type: pa.DataType) -> pa.Array:
    """The values have the type's layout, except that Booleans take a byte each."""
    data = np.packbits(values, bitorder="little") if values.dtype == np.bool_ else values
    validity = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(arrow_type, len(values), [validity, pa.py_buffer(data)])


def text_parts(values: pa.Array) -> tuple[npt.NDArray[np.int32], npt.NDArray[np.uint8]]:
    """Return where each value of a string or binary array starts, and the last ends, and the bytes."""
    _, offsets, data = values.buffers()
    return np.frombuffer(offsets, np.int32, len(values) + 1, 4 * values.offset), np.frombuffer(data or b"", np.uint8)

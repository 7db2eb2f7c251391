"""The text of floating-point numbers."""

import numpy as np
import pyarrow as pa

from tailrace.kernels.value_output import LONGEST, write_floats
from tailrace.model.arrow import numbers_of, text_from_parts, validity_of


def float_text(values: pa.Array) -> pa.Array:
    """
    >>> float_text(pa.array([1e15, 1e23, -0.0, None])).to_pylist()
    ['1e+15', '9.999999999999999e+22', '-0', None]
    """
    offsets, text = np.empty(len(values) + 1, np.int32), np.empty(LONGEST * len(values), np.uint8)
    size = write_floats(numbers_of(values).astype(np.int64, copy=False), values.type == pa.float32(), offsets, text)
    return text_from_parts(offsets, text[:size], validity_of(values))

"""Between arrays of lists and their flat items."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.model.times import Int64s


def unnested(lists: pa.Array) -> tuple[pa.Array, Int64s]:
    """Return the items, and the number of each one's list."""
    lengths = pc.fill_null(pc.list_value_length(lists), 0).to_numpy()
    return lists.flatten(), np.repeat(np.arange(len(lists)), lengths)


def nested(items: pa.Array, groups: Int64s, count: int) -> pa.Array:
    """The inverse, for items in the order of their groups."""
    return pa.ListArray.from_arrays(pa.array(np.searchsorted(groups, np.arange(count + 1)), pa.int32()), items)


def ranks(groups: Int64s) -> Int64s:
    """
    >>> ranks(np.array([0, 0, 4, 4, 4])).tolist()
    [0, 1, 0, 1, 2]
    """
    return np.arange(len(groups)) - np.searchsorted(groups, groups)

"""A relation's changes as rows."""

import numpy as np
import pyarrow as pa

from tailrace.ipc.spool import LIMIT_BYTES
from tailrace.model.definitions import CQDIFF
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.sizes import format_size
from tailrace.state.delta import Delta


def one_for_each_copy(changes: Delta[pa.Table]) -> tuple[pa.Table, pa.Array]:
    """Return the rows, with all removals first, and the cqdiff of each."""
    rows, counts = changes.rows, changes.signs
    if not (counts == 1).all():
        copies = np.abs(counts)
        # A join can give one row a count far beyond what would fit in memory.
        if (copies - 1).sum(dtype=float) * (rows.nbytes / len(rows) + 8) > LIMIT_BYTES:
            message = f"with a row for each copy, one commit's changes are larger than {format_size(LIMIT_BYTES)}"
            raise SqlError(SqlState.LIMIT_EXCEEDED, message, hint="Use DISTINCT, or count the copies with GROUP BY.")
        order = np.argsort(counts > 0, kind="stable")
        which = np.repeat(order, copies[order])
        rows, counts = rows.take(which), np.sign(counts)[which]
    return rows, pa.array(counts, CQDIFF.type.arrow)

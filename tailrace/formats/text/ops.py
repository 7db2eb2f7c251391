"""The values of the field that the option OP names."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.model.errors import SqlState

DELETE, WRITE = "d", "u"
REKEY = "#rekey"
"""A delete of a row's old key. The next record has its new key, and takes its unchanged values from this row."""
TRUNCATE = "#truncate"
"""A record that empties the table. Its other fields are not looked at."""
_DELETES = (DELETE, "delete", "-")
_WRITES = ("i", "c", "r", WRITE, "insert", "update", "upsert", "+")


def are_deletes(ops: pa.Array | pa.ChunkedArray) -> npt.NDArray[np.bool_]:
    """
    >>> are_deletes(pa.array(["D", " delete", "u", None])).tolist()
    [True, True, False, False]
    """
    return _are_among(ops, (*_DELETES, REKEY))


def are_exactly(ops: pa.Array | pa.ChunkedArray, op: str) -> npt.NDArray[np.bool_]:
    return np.array(pc.is_in(ops, pa.array([op])), bool)


def are_unknown(ops: pa.Array) -> npt.NDArray[np.bool_]:
    return ~_are_among(ops, _DELETES + _WRITES)


def explain_unknown(op: str | None, field: str) -> tuple[SqlState, str]:
    fault = "the op is missing" if op is None else f'unknown op "{op[:100]}"'
    advice = f"{', '.join(_DELETES)} delete a row, and {', '.join(_WRITES)} write it"
    return SqlState.INVALID_TEXT, f'{fault} (field "{field}"); {advice}'


def _are_among(ops: pa.Array | pa.ChunkedArray, words: tuple[str, ...]) -> npt.NDArray[np.bool_]:
    plain = pc.ascii_lower(pc.ascii_trim_whitespace(ops.cast(pa.string())))
    return np.array(pc.is_in(plain, pa.array(words)), bool)

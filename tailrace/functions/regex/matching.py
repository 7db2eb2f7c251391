"""Finding the matches of a regular expression in each of an array of texts."""

import numpy as np
import pyarrow as pa

from tailrace.functions.regex.programs import compiled
from tailrace.kernels.regex import SCRATCH_PER_STATE, STEP_WIDTH, find_matches
from tailrace.model.arrow import numbers_of, text_from_parts, text_parts
from tailrace.model.errors import SqlError, SqlState

_MOST_BYTES = 2**31 - 1


def pieces(texts: pa.Array, patterns: pa.Array, flags: pa.Array, starts: pa.Array, limits: pa.Array) -> pa.Array:
    """Return for each text a list with [the text skipped, the match, its groups...] for each match, and then the rest.

    The search begins at the character `starts`, counted from 1, and ends after `limits` matches, if that is not zero.
    The pattern and flags are constants.

    >>> pieces(*(pa.array([each]) for each in ("a1b22c", "[0-9]([0-9])?", "", 1, 0))).to_pylist()
    [[['a', '1', None], ['b', '22', '2'], ['c', None, None]]]
    """
    if len(texts) == 0:
        return pa.array([], pa.list_(pa.list_(pa.string())))
    program = compiled(patterns[0].as_py(), flags[0].as_py())
    firsts, mosts = (numbers_of(each).astype(np.int64) for each in (starts, limits))
    is_null = texts.is_null().to_numpy(False) | starts.is_null().to_numpy(False) | limits.is_null().to_numpy(False)
    if ((firsts < 1) & ~is_null).any():
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, 'invalid value for parameter "start"')
    offsets, data = text_parts(texts)
    width, longest = program.group_count + 2, int(np.diff(offsets).max()) + 1
    scratch = np.zeros(SCRATCH_PER_STATE * len(program.states), np.int64)
    pending = np.empty(3 * (len(program.steps) // STEP_WIDTH + 2), np.int64)
    work = np.empty(4 * longest, np.int32), scratch, pending, np.empty(2 * width, np.int64)
    lists, count, size = np.zeros(len(texts) + 1, np.int32), 4 * width * len(texts), int(offsets[-1] - offsets[0]) * 2
    while True:
        ends, valid, out = np.zeros(count + 1, np.int32), np.empty(count, np.uint8), np.empty(size, np.uint8)
        # The kernel counts on when it runs out of room, so the second try fits.
        needed = find_matches(offsets, data, firsts, mosts, *program, *work, lists, ends, valid, out)
        if max(needed, 4 * width * int(lists[-1])) > _MOST_BYTES or lists[-1] < 0:
            raise SqlError(SqlState.PROGRAM_LIMIT, "the matches of a regular expression are too large")
        is_done = needed <= size and width * int(lists[-1]) <= count
        count, size = width * int(lists[-1]), needed
        if is_done:
            break
    strings = text_from_parts(ends[: count + 1], out[:size], valid[:count].view(bool))
    matches = pa.ListArray.from_arrays(np.arange(0, count + 1, width, dtype=np.int32), strings)
    return pa.ListArray.from_arrays(lists, matches, mask=pa.array(is_null))

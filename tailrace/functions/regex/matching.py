"""Finding the matches of a regular expression in each of an array of texts."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.functions.regex.programs import Program, compiled
from tailrace.kernels.primitives import Int64s
from tailrace.kernels.regex import SCRATCH_PER_STATE, STEP_WIDTH, find_matches
from tailrace.model.arrow import numbers_of, text_from_parts, text_parts
from tailrace.model.errors import SqlError, SqlState

_MOST_BYTES = 2**31 - 1
_PIECES = pa.list_(pa.list_(pa.string()))


def pieces(texts: pa.Array, patterns: pa.Array, flags: pa.Array, starts: pa.Array, limits: pa.Array) -> pa.Array:
    """Return for each text a list with [the text skipped, the match, its groups...] for each match, and then the rest.

    The search begins at the character `starts`, counted from 1, and ends after `limits` matches, if that is not zero.
    The flags are a constant. The rows that have one pattern are searched together.

    >>> pieces(*(pa.array([each]) for each in ("a1b22c", "[0-9]([0-9])?", "", 1, 0))).to_pylist()
    [[['a', '1', None], ['b', '22', '2'], ['c', None, None]]]
    """
    is_wanted = pc.and_(pc.and_(texts.is_valid(), patterns.is_valid()), pc.and_(starts.is_valid(), limits.is_valid()))
    if not len(rows := np.flatnonzero(numbers_of(is_wanted))):
        return pa.nulls(len(texts), _PIECES)
    firsts, mosts = (numbers_of(each).astype(np.int64) for each in (starts, limits))
    if (firsts[rows] < 1).any():
        raise SqlError(SqlState.INVALID_PARAMETER_VALUE, 'invalid value for parameter "start"')
    encoded, options = patterns.take(rows).dictionary_encode(), flags[0].as_py()
    numbers = numbers_of(encoded.indices)
    rows = rows[np.argsort(numbers, kind="stable")]
    groups = np.split(rows, np.cumsum(np.bincount(numbers))[:-1])
    found = [
        _searched(compiled(pattern, options), texts.take(own), firsts[own], mosts[own])
        for pattern, own in zip(encoded.dictionary.to_pylist(), groups, strict=True)
    ]
    if len(groups[0]) == len(texts):
        return found[0]
    places = np.full(len(texts), -1)
    places[rows] = np.arange(len(rows))
    return pa.concat_arrays(found).take(pa.array(places, mask=places < 0))


def _searched(program: Program, texts: pa.Array, firsts: Int64s, mosts: Int64s) -> pa.Array:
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
    return pa.ListArray.from_arrays(lists, matches)

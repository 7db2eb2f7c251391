"""Which partition a row belongs to. Snapshots have partitions by number, so this is part of the stored format."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from tailrace.duck.comparing import key_values
from tailrace.kernels import routing
from tailrace.model.arrow import in_one_piece, numbers_of, text_parts
from tailrace.model.times import Int64s
from tailrace.model.types import SqlType
from tailrace.state.key_bytes import value_bytes

_CACHED_ROWS = 131_072


def partitions_of(keys: Sequence[pa.Array | pa.ChunkedArray], types: Sequence[SqlType | None], count: int) -> Int64s:
    """Equal keys get the same. Integers may differ in width, but other types must be the same for that.

    A key with no type is compared as it is stored.

    >>> partitions_of([pa.array([1, 2, 3, 1, None])], [None], 8).tolist()
    [6, 2, 0, 6, 0]
    """
    hashes = np.zeros(len(keys[0]), np.int64)
    for key, kind in zip(keys, types, strict=True):
        values = in_one_piece(key) if isinstance(key, pa.ChunkedArray) else key
        _mix(hashes, key_values(values, kind) if kind else values)
    routing.to_partitions(hashes, count)
    return hashes


def split(partitions: Int64s, count: int) -> Iterator[tuple[int, Int64s]]:
    """Yield each partition that has any rows, with their indexes in order."""
    ends, order = np.zeros(count, np.int64), np.empty(len(partitions), np.int64)
    routing.sort_by_partition(partitions, ends, order)
    for partition, own in enumerate(np.split(order, ends[:-1])):
        if len(own):
            yield partition, own


def scatter(rows: pa.Table, keys: Mapping[str, SqlType], count: int) -> Iterator[tuple[int, pa.Table, Int64s]]:
    """Yield each partition that has any rows, with those and their indexes.

    A partition's rows lie far apart. So all take theirs from one block at a time, while that is in the cache.
    """
    found: dict[int, list[tuple[pa.Table, Int64s]]] = {}
    for start in range(0, len(rows), _CACHED_ROWS):
        block, taken = rows.slice(start, _CACHED_ROWS).combine_chunks(), 0
        parts = list(split(partitions_of([block[name] for name in keys], list(keys.values()), count), count))
        block = block.take(np.concatenate([own for _, own in parts]))
        for partition, own in parts:
            found.setdefault(partition, []).append((block.slice(taken, len(own)), own + start))
            taken += len(own)
    for partition, pieces in sorted(found.items()):
        yield partition, pa.concat_tables(own for own, _ in pieces), np.concatenate([at for _, at in pieces])


def _mix(hashes: Int64s, values: pa.Array) -> None:
    """NULL counts as zero, or as empty."""
    kind = values.type
    if pa.types.is_signed_integer(kind) or pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        words = numbers_of(values).astype(np.int64, copy=False)
        routing.mix_words(np.where(values.is_valid(), words, 0) if values.null_count else words, hashes)
        return
    is_text = pa.types.is_string(kind)
    data = values if is_text else value_bytes([values], len(values))
    routing.mix_texts(*text_parts(data.fill_null("") if is_text and data.null_count else data), hashes)

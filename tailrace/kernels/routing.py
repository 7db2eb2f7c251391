"""The hash by which rows go to partitions. It is part of the stored format, so it must never change."""

from tailrace.kernels.calling import kernel
from tailrace.kernels.primitives import Bytes, Int32s, Int64s, shift_right, word_at

_MULTIPLIER = 0x9E3779B97F4A7C15 - 2**64


@kernel
def mix_words(words: Int64s, hashes: Int64s) -> int:
    for row in range(len(words)):
        hashes[row] = _mixed(hashes[row], words[row])
    return 0


@kernel
def mix_texts(offsets: Int32s, text: Bytes, hashes: Int64s) -> int:
    for row in range(len(hashes)):
        at, end, value = offsets[row], offsets[row + 1], hashes[row]
        while end - at >= 8:
            value = _mixed(value, word_at(text, at))
            at += 8
        hashes[row] = _mixed(value, word_at(text, at) & ((1 << 8 * (end - at)) - 1))
    return 0


@kernel
def to_partitions(hashes: Int64s, count: int) -> int:
    for row in range(len(hashes)):
        hashes[row] = shift_right(shift_right(_mixed(hashes[row], 0), 32) * count, 32)
    return 0


@kernel
def sort_by_partition(partitions: Int64s, ends: Int64s, order: Int64s) -> int:
    """A counting sort. `ends` starts as zeros, and gets where each partition's rows end in `order`."""
    for row in range(len(partitions)):
        ends[partitions[row]] += 1
    start = 0
    for partition in range(len(ends)):
        size = ends[partition]
        ends[partition] = start
        start += size
    for row in range(len(partitions)):
        order[ends[partitions[row]]] = row
        ends[partitions[row]] += 1
    return 0


def _mixed(value: int, word: int) -> int:
    product = (value ^ word) * _MULTIPLIER
    return product ^ shift_right(product, 29)

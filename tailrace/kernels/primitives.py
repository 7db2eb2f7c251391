"""What kernels can do besides arithmetic and indexing. `compiler` has a few instructions for each of these.

Integers have 64 bits and a sign. Sums and products wrap around.
"""

import struct

import numpy as np
import numpy.typing as npt

Bytes = npt.NDArray[np.uint8]
Int32s = npt.NDArray[np.int32]
Int64s = npt.NDArray[np.int64]
Floats = npt.NDArray[np.float64]

BLOCK = 16
"""How many bytes are compared at once."""


def word_at(data: Bytes, at: int) -> int:
    """Return the eight bytes from `at` on, with the first as the lowest. Those past the end count as zero."""
    return int.from_bytes(data[at : at + 8].tobytes().ljust(8, b"\0"), "little", signed=True)


def put_word(data: Bytes, at: int, word: int) -> None:
    data[at : at + 8] = np.frombuffer(word.to_bytes(8, "little", signed=True), np.uint8)


def bytes_equal(data: Bytes, at: int, byte: int) -> int:
    """Return a bit for each byte of the block from `at` on that has this value. Those past the end count as zero."""
    return sum(1 << place for place, each in enumerate(_block(data, at)) if each == byte)


def bytes_outside(data: Bytes, at: int, lowest: int) -> int:
    """Likewise, for each that is below `lowest` or is not ASCII."""
    return sum(1 << place for place, each in enumerate(_block(data, at)) if not lowest <= each < 128)


def trailing_zeros(word: int) -> int:
    return (word & -word).bit_length() - 1 if word else 64


def leading_zeros(word: int) -> int:
    return 64 - (word % 2**64).bit_length()


def count_ones(word: int) -> int:
    return (word % 2**64).bit_count()


def shift_right(word: int, places: int) -> int:
    """Zeros come in, and not copies of the sign."""
    return _signed(word % 2**64 >> places)


def prefetch(words: Int64s, at: int) -> None:
    """Start to bring a word into the CPU's cache. Any index will do, as nothing is read."""


def prefetch_bytes(data: Bytes, at: int) -> None:
    """Likewise."""


def is_below(a: int, b: int) -> bool:
    """Compare two words as if they had no sign."""
    return a % 2**64 < b % 2**64


def high_product(a: int, b: int) -> int:
    """Return the upper word of the product of two words with no sign."""
    return _signed((a % 2**64) * (b % 2**64) >> 64)


def bits_of(value: float) -> int:
    return int(struct.unpack("q", struct.pack("d", value))[0])


def float_of(bits: int) -> float:
    return float(struct.unpack("d", struct.pack("q", bits))[0])


def _signed(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


def _block(data: Bytes, at: int) -> bytes:
    return data[at : at + BLOCK].tobytes().ljust(BLOCK, b"\0")

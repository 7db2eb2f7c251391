"""Hosts' addresses, to and from the form that `duck.networks` holds them in. That reads all others, more slowly."""

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.duck.networks import DOTTED_QUAD

_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_DIGIT_VALUES = np.zeros(256, np.uint8)
_DIGIT_VALUES[_HEX] = np.arange(16)
_DECIMALS = pa.array([str(octet) for octet in range(256)])
_V4_LENGTH = 19


def from_octets(octets: npt.NDArray[np.uint8], present: npt.NDArray[np.bool_] | None = None) -> pa.StringArray:
    """Each row has 4 or 16 of them."""
    digits = _HEX[np.stack((octets >> 4, octets & 15), axis=2).reshape(len(octets), 2 * octets.shape[1])]
    family, bits = (
        np.tile(np.frombuffer(each, np.uint8), (len(octets), 1))
        for each in ((b"4", b"20") if octets.shape[1] == 4 else (b"6", b"80"))
    )
    text = np.hstack((family, digits, bits, digits))
    absent = None if present is None else ~present
    return pa.array(text.view(f"S{text.shape[1]}")[:, 0], pa.binary(), mask=absent).cast(pa.string())


def is_dotted_quad(text: pa.StringArray) -> pa.BooleanArray:
    return pc.match_substring_regex(text, f"^{DOTTED_QUAD}$").fill_null(False)


def read_dotted_quads(text: pa.StringArray) -> pa.StringArray:
    return from_octets(pc.split_pattern(text, ".").flatten().cast(pa.uint8()).to_numpy().reshape(-1, 4))


def is_v4_host(values: pa.StringArray) -> pa.BooleanArray:
    has_all_bits = pc.equal(pc.binary_slice(values.cast(pa.binary()), 9, 11), b"20")
    return pc.and_(pc.equal(pc.binary_length(values), _V4_LENGTH), has_all_bits).fill_null(False)


def show_v4_hosts(values: pa.StringArray) -> pa.StringArray:
    packed = values.cast(pa.binary(_V4_LENGTH))
    text = np.frombuffer(packed.buffers()[1], np.uint8, len(packed) * _V4_LENGTH, packed.offset * _V4_LENGTH)
    digits = _DIGIT_VALUES[text.reshape(-1, _V4_LENGTH)[:, -8:].T]
    return pc.binary_join_element_wise(*map(_DECIMALS.take, digits[::2] << 4 | digits[1::2]), ".")

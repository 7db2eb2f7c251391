"""Inflating a container's block, up to a bound."""

import bz2
import lzma
import zlib
from collections.abc import Callable
from typing import Any

import pyarrow as pa

from tailrace.formats.avro.records import DamageError

MAX_BLOCK_BYTES = 64 << 20
"""Both as it is stored and when it is inflated. Writers' blocks usually have 16 to 64 kB."""
TOO_LARGE = "it has over 64 MiB"
_XZ_MEMORY = 256 << 20
_PIECE_BYTES = 1 << 18


def inflated(data: bytes, codec: str) -> bytes:
    try:
        result = CODECS[codec](data)
    except (OSError, EOFError, zlib.error, lzma.LZMAError, pa.ArrowException):
        raise DamageError(f"it is not valid {codec} data") from None
    if len(result) > MAX_BLOCK_BYTES:
        raise DamageError(TOO_LARGE)
    return result


def _whole(decompressor: Any, data: bytes) -> bytes:
    result: bytes = decompressor.decompress(data, MAX_BLOCK_BYTES + 1)
    if not decompressor.eof and len(result) <= MAX_BLOCK_BYTES:
        raise EOFError
    return result


def _snappy(data: bytes) -> bytes:
    """The data starts with its inflated size, seven bits to a byte. Avro adds a checksum at the end."""
    size = 0
    for place, byte in enumerate(data[:5]):
        size |= (byte & 127) << 7 * place
        if byte < 128:
            break
    if size > MAX_BLOCK_BYTES:
        raise DamageError(TOO_LARGE)
    result: bytes = pa.decompress(data[:-4], size, "snappy", asbytes=True)
    if zlib.crc32(result).to_bytes(4, "big") != data[-4:]:
        raise DamageError("its checksum is wrong")
    return result


def _zstandard(data: bytes) -> bytes:
    """Java's writer does not give the inflated size, so it is read as a stream."""
    stream, result = pa.CompressedInputStream(pa.BufferReader(data), "zstd"), bytearray()
    while len(result) <= MAX_BLOCK_BYTES and (piece := stream.read(_PIECE_BYTES)):
        result += piece
    return bytes(result)


CODECS: dict[str, Callable[[bytes], bytes]] = {
    "null": bytes,
    "deflate": lambda data: _whole(zlib.decompressobj(-zlib.MAX_WBITS), data),
    "snappy": _snappy,
    "zstandard": _zstandard,
    "bzip2": lambda data: _whole(bz2.BZ2Decompressor(), data),
    "xz": lambda data: _whole(lzma.LZMADecompressor(memlimit=_XZ_MEMORY), data),
}

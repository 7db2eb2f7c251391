"""Inflating gzip or zlib as it arrives, in pieces of bounded size."""

import zlib
from collections.abc import Iterator

from tailrace.model.errors import SqlError, SqlState

GZIP = b"\x1f\x8b"
"""How gzip starts, and no text does."""
GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_PIECE_BYTES = 2 << 20
FREE_BYTES, MOST_TIMES = 64 << 20, 200
"""Past the first, bytes may inflate to so many times their size. Rows seldom pass 20, and a bomb has 1,000."""


class Inflater:
    """Several members, one after another, are one text, as they are for gunzip."""

    def __init__(self) -> None:
        self._member = zlib.decompressobj(GZIP_OR_ZLIB)
        self._allowance = FREE_BYTES

    def feed(self, data: bytes) -> Iterator[bytes]:
        self._allowance += MOST_TIMES * len(data)
        is_full = False
        while data or is_full:
            if self._member.eof:
                # Some writers pad the last member with NULs.
                if not (data := data.lstrip(b"\0")):
                    return
                self._member = zlib.decompressobj(GZIP_OR_ZLIB)
            try:
                piece = self._member.decompress(data, _PIECE_BYTES)
            except zlib.error as error:
                cause = str(error).rpartition(": ")[2]
                raise SqlError(SqlState.BAD_COPY_FORMAT, f"the compressed data is damaged: {cause}") from None
            data = self._member.unused_data if self._member.eof else self._member.unconsumed_tail
            is_full = len(piece) == _PIECE_BYTES
            self._allowance -= len(piece)
            if self._allowance < 0:
                message = f"the compressed data inflates to over {MOST_TIMES} times its size"
                raise SqlError(SqlState.PROGRAM_LIMIT, message, hint="Send it uncompressed.")
            yield piece

    def check_ended(self) -> None:
        if not self._member.eof:
            raise SqlError(SqlState.BAD_COPY_FORMAT, "the compressed data was cut off")

"""A feed's bytes as UTF-8 with newlines, whatever its encoding and line ends."""

import codecs
import re
from collections.abc import Sequence
from typing import Any

from tailrace.model.feeds import TextLayout

_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
# No row may hold a NUL, so bytes that cannot be decoded cost their row.
_AS_NUL = "tailrace.nul"
codecs.register_error(_AS_NUL, lambda error: ("\0", getattr(error, "end", 0)))


class Transcoder:
    """A byte order mark overrules the layout. With `finds_line_end`, a first line that ends in a lone CR makes all."""

    def __init__(self, layout: TextLayout, finds_line_end: bool) -> None:
        self._given = layout.encoding
        self._quote = (layout.quote or '"').encode()
        self._encoding: str | None = None
        self._decoder: codecs.IncrementalDecoder | None = None
        self._line_end = None if finds_line_end else "\n"
        self._in_quote = False
        self._held = b""

    def feed(self, chunks: Sequence[bytes], is_last: bool = False) -> Sequence[bytes]:
        if self._encoding is None:
            data = self._held + b"".join(chunks)
            if not is_last and (len(data) < 2 * self._given.startswith("utf-16") or _may_become_mark(data)):
                self._held = data
                return []
            mark = next((each for each in _MARKS if data.startswith(each)), b"")
            unmarked = f"utf-16-{'be' if data[:1] == bytes(1) else 'le'}" if self._given == "utf-16" else self._given
            self._use(_MARKS.get(mark, unmarked))
            chunks, self._held = [data[len(mark) :]], b""
        if self._decoder:
            chunks = [self._decoder.decode(b"".join(chunks), is_last).encode()]
        if self._line_end is None:
            return [self._find_line_end(self._held + b"".join(chunks), is_last)]
        return [chunk.replace(b"\r", b"\n") for chunk in chunks] if self._line_end == "\r" else chunks

    def save(self) -> list[Any]:
        undecoded = self._decoder.getstate()[0] if self._decoder else b""
        return [self._encoding, self._line_end, self._in_quote, self._held.hex(), undecoded.hex()]

    def restore(self, saved: list[Any]) -> None:
        encoding, self._line_end, self._in_quote, held, undecoded = saved
        self._held = bytes.fromhex(held)
        if encoding:
            self._use(encoding)
        if self._decoder:
            self._decoder.decode(bytes.fromhex(undecoded))

    def _use(self, encoding: str) -> None:
        self._encoding = encoding
        self._decoder = None if encoding == "utf-8" else codecs.getincrementaldecoder(encoding)(_AS_NUL)

    def _find_line_end(self, data: bytes, is_last: bool) -> bytes:
        self._held = b""
        counted, has_line_end = 0, b"\n" in data or b"\r" in data
        for found in re.finditer(rb"[\r\n]", data) if has_line_end else ():
            at, following = found.start(), data[found.end() : found.end() + 1]
            self._in_quote, counted = self._in_quote ^ (data.count(self._quote, counted, at) % 2 == 1), at
            if b"\n" in (found[0], following):
                self._line_end = "\n"
                break
            if not self._in_quote and (following or is_last):
                self._line_end = "\r"
                return data[:at] + data[at:].replace(b"\r", b"\n")
            if not self._in_quote:
                self._held = b"\r"
                return data[:at]
        self._in_quote ^= data.count(self._quote, counted) % 2 == 1
        return data


def _may_become_mark(data: bytes) -> bool:
    return any(mark.startswith(data) and mark != data for mark in _MARKS)

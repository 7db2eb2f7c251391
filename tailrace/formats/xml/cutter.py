"""Cuts a feed of XML, whose bytes may end anywhere, into scans of whole rows in UTF-8."""

import codecs
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from tailrace.formats.layouts import codec_of
from tailrace.formats.text.records import MAX_ROW_BYTES
from tailrace.formats.text.transcoder import Transcoder
from tailrace.formats.xml.scans import Scan
from tailrace.kernels import xml_input as xml
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.feeds import TextLayout

_STEP_BYTES = 2 << 20
_OPENING_BYTES = 32 << 10
_MOST_NAMES = 20
_DECLARATION = re.compile(rb"(?:\xef\xbb\xbf)?<\?xml\s[^<>\\]{0,200}>")
_PART_OF_DECLARATION = re.compile(
    rb"(?:(?:\xef\xbb\xbf)?<(?:\?(?:x(?:m(?:l[^<>\\]{0,201})?)?)?)?|\xef(?:\xbb\xbf?)?)\Z"
)
_SECTION_START = re.compile(rb"<!--|<!\[|<\?")
_NO_DATA = re.compile(
    rb"""<!--.*?(?:-->|\Z)|<\?.*?(?:\?>|\Z)|<!(?:"[^"]*"|'[^']*'|[^<>"'])*+>?|\]\s*>|^\\[^\n]*|\xef\xbb\xbf""",
    re.DOTALL | re.MULTILINE,
)
_EMPTY_DOCUMENTS = re.compile(
    rb"""(?:\s*+<[^\s<>/]++(?:\s++(?:xmlns|xsi:)[^\s=]*+\s*=\s*(?:"[^"]*"|'[^']*'))*+\s*+(?:/>|>\s*+</[^<>]*>))*+\s*"""
)


class XmlCutter:
    """It keeps the bytes of a row that is not whole yet, and scans them again when more have come."""

    def __init__(self, layout: TextLayout) -> None:
        assert layout.row is not None
        self._layout, self._row = layout, layout.row
        self._codec = layout.encoding
        self._transcoder = Transcoder(layout, finds_line_end=False)
        self._undecoded = b""
        """What may be the start of an XML declaration."""
        # A control line is known by the newline before it, so the feed starts with one.
        self._pending, self._line = b"\n", 0
        self._is_in_bad_row = False
        self._opening: bytes | None = b""
        """The feed's first bytes, until it has had a row."""

    def feed(self, data: bytes, is_last: bool = False) -> Iterator[Scan]:
        if not self._layout.finds_encoding:
            yield from self._take(data, is_last)
            return
        data, start = self._undecoded + data, 0
        unfinished = None if is_last else _PART_OF_DECLARATION.search(data, max(0, len(data) - 256))
        data, self._undecoded = (data[: unfinished.start()], unfinished[0]) if unfinished else (data, b"")
        if b"<?xml" in data and set(map(_declared_encoding, set(_DECLARATION.findall(data)))) - {self._codec}:
            for found in _DECLARATION.finditer(data):
                if (encoding := _declared_encoding(found[0])) != self._codec:
                    yield from self._take(data[start : found.start()], False)
                    start = found.start()
                    self._start_document(encoding)
        yield from self._take(data[start:], is_last)

    def check_for_rows(self) -> None:
        """Raise if the feed has had data, and yet no row."""
        if seen := self.seen_instead_of_rows():
            message = f'the XML has no element "{self._row}", which the option ROW names; {seen}'
            raise SqlError(SqlState.BAD_COPY_FORMAT, message)

    def seen_instead_of_rows(self) -> str | None:
        """If the feed has had data and yet no row, say what. A document that is only an empty root has no data."""
        text = _NO_DATA.sub(b"", self._opening or b"")
        if _EMPTY_DOCUMENTS.fullmatch(text):
            return None
        names = ", ".join(element_names(text))
        return f"the elements seen are {names}" if names else "it has no element at all, and may not be XML"

    @property
    def line_of_open_row(self) -> int | None:
        return self._line if self._pending.startswith(b"<") else None

    def give_up_open_row(self) -> Iterator[Scan]:
        """If whole rows wait inside a row that is still open, take it to have no end tag."""
        trial = Scan.of(self._pending, self._row, self._line, True)
        if len(whole := np.flatnonzero(trial.kinds == xml.ROW)):
            end = int(trial.items[whole[-1], xml.END])
            scan = replace(trial.rows(0, int(whole[-1]) + 1), settled=end, ends_in_bad_row=False)
            self._settle(scan)
            yield scan

    def save(self) -> dict[str, Any]:
        return {
            "encoding": [self._codec, self._transcoder.save(), self._undecoded.hex()],
            "cutter": [self._pending.decode("latin-1"), self._is_in_bad_row, self._line],
            "opening": None if self._opening is None else self._opening.decode("latin-1"),
        }

    def restore(self, saved: dict[str, Any]) -> None:
        self._codec, transcoder, undecoded = saved["encoding"]
        self._transcoder = Transcoder(replace(self._layout, encoding=self._codec), finds_line_end=False)
        self._transcoder.restore(transcoder)
        pending, self._is_in_bad_row, self._line = saved["cutter"]
        self._pending, self._undecoded = pending.encode("latin-1"), bytes.fromhex(undecoded)
        self._opening = None if saved["opening"] is None else saved["opening"].encode("latin-1")

    def _start_document(self, encoding: str) -> None:
        """A declaration inside CDATA or a comment starts none. It is one that the kernel would not get past."""
        trial = Scan.of(self._pending + b"<?xml?>", self._row, 0, False)
        if trial.settled == len(trial.data):
            self._codec = codec_of(encoding)
            self._transcoder = Transcoder(replace(self._layout, encoding=self._codec), finds_line_end=False)

    def _take(self, raw: bytes, is_last: bool) -> Iterator[Scan]:
        for start in range(0, len(raw) + 1, _STEP_BYTES):
            is_end = is_last and start + _STEP_BYTES > len(raw)
            data = b"".join([self._pending, *self._transcoder.feed([raw[start : start + _STEP_BYTES]], is_end)])
            scan = Scan.of(data, self._row, self._line, is_end, self._is_in_bad_row)
            self._settle(scan)
            yield scan
            if len(scan.items) and scan.kinds[-1] == xml.OPEN_SECTION:
                message = f"a comment, CDATA or declaration is still open at line {scan.lines[-1]}, and never ends"
                raise SqlError(SqlState.BAD_COPY_FORMAT, message + ", so no row after it was read")
            if len(self._pending) > MAX_ROW_BYTES:
                self._shorten_section()

    def _settle(self, scan: Scan) -> None:
        self._line += scan.data.count(b"\n", 0, scan.settled)
        self._pending, self._is_in_bad_row = scan.data[scan.settled :], scan.ends_in_bad_row
        if self._opening is not None:
            more = scan.data[: min(scan.settled, _OPENING_BYTES - len(self._opening))]
            self._opening = None if len(scan.rows().items) else self._opening + more

    def _shorten_section(self) -> None:
        """Of a long comment between rows, only the start and what may be part of its end need to be kept."""
        if (opener := _SECTION_START.match(self._pending)) is None:
            raise SqlError(SqlState.PROGRAM_LIMIT, f"the name or declaration at line {self._line} is longer than 1 MiB")
        self._line += self._pending.count(b"\n", 0, -2)
        self._pending = opener[0] + b" " + self._pending[-2:]


def element_names(text: bytes) -> list[str]:
    """Return the first names of elements in the start of some XML, for a message.

    >>> element_names(b"<a><!-- <b> --><c/><c/>")
    ['a', 'c']
    """
    names = re.findall(rb"<([A-Za-z_\x80-\xff][^\s<>/]{0,99})[\s/>]", _NO_DATA.sub(b"", text[:_OPENING_BYTES]))
    return [name.decode(errors="replace") for name in dict.fromkeys(names)][:_MOST_NAMES]


def _declared_encoding(declaration: bytes) -> str:
    """A declaration that can be read as ASCII is not in UTF-16, though many a program says so of its strings."""
    found = re.search(rb"""encoding\s*=\s*["']([\w.-]+)""", declaration)
    name = found[1].decode() if found and not declaration.startswith(codecs.BOM_UTF8) else "utf-8"
    try:
        name = codec_of(name)
    except SqlError:
        return name
    return "utf-8" if name.startswith("utf-16") else name

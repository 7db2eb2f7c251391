"""A file or a pipe as chunks of bytes, or of UTF-8 text, whether it is gzip or in another encoding."""

import codecs
import hashlib
import io
import os
import select
import stat
import sys
import tempfile
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import pyarrow as pa

from tailrace.formats.text.transcoder import Transcoder
from tailrace.model.errors import StartupError
from tailrace.model.feeds import TextLayout

GATHER_SECONDS = 0.05
_CHUNK_BYTES = 8 << 20
_GZIP = 16 + zlib.MAX_WBITS
_HEAD_BYTES = 1 << 20
_MOST_HELD_BYTES = 1 << 30
_PATIENCE = 1.0
_LIVE_RATE = 1 << 20
"""A pipe that brings fewer bytes a second is taken for a live feed, whose end is not worth waiting for."""
_OTHER_FILES = {
    b"PK\3\4": "a zip file or a spreadsheet",
    b"\xd0\xcf\x11\xe0": "a spreadsheet",
    b"\x28\xb5\x2f\xfd": "zstd",
    b"\xfd7zX": "xz",
    b"BZh9": "bzip2",
}


class Input:
    """A file can be read again and again. So can the part of a pipe that is held in a temporary file.

    `done` counts up to `size`, which is known for a file, and for a pipe that is held to its end.
    """

    def __init__(self, path: Path | None) -> None:
        self.name = "standard input" if path is None else str(path)
        with self.reading():
            given = io.BufferedReader(io.FileIO(path or sys.stdin.fileno(), closefd=path is not None))
            status, start = os.fstat(given.fileno()), given.peek(4)[:4]
            self._pipe = None if stat.S_ISREG(status.st_mode) else given
            self.file: IO[bytes] = tempfile.SpooledTemporaryFile(_CHUNK_BYTES) if self._pipe else given  # noqa: SIM115
        self.size = None if self._pipe else status.st_size
        self.done = 0
        self.must_be_utf8 = False
        """Other bytes stop the reading, rather than cost their rows."""
        self._start = self.file.tell()
        self._is_gzip, self.is_parquet = start.startswith(b"\x1f\x8b"), start == b"PAR1"
        if start in _OTHER_FILES or (self.is_parquet and self._pipe):
            what = _OTHER_FILES.get(start, "Parquet, which cannot come through a pipe")
            takes = "CSV, JSON, XML, logs and Avro, also as gzip, and Parquet files"
            raise StartupError(f"{self.name} is {what}; send takes {takes}")

    @contextmanager
    def reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
            raise StartupError(f'cannot read "{self.name}": {getattr(error, "strerror", None) or error}') from None

    def hold_start(self, layout: TextLayout) -> None:
        """Wait for a pipe's first text."""
        while self._pipe and not self.head(layout, is_cut=False).strip() and self._held < _HEAD_BYTES:
            self.hold_more()

    def hold(self, layout: TextLayout, fewest_lines: int) -> None:
        """Hold a pipe to its end, or from the `fewest_lines` on until it turns out to be live or very long."""
        while self._pipe and self._held < _HEAD_BYTES and self.head(layout, is_cut=False).count(b"\n") < fewest_lines:
            self.hold_more()
        began = time.monotonic()
        while self._pipe and (time.monotonic() - began - _PATIENCE) * _LIVE_RATE <= self._held <= _MOST_HELD_BYTES:
            if not select.select([self._pipe], [], [], _PATIENCE)[0]:
                break
            self.hold_more()

    def hold_more(self) -> None:
        with self.reading():
            if self._held > _MOST_HELD_BYTES + 2 * _CHUNK_BYTES:
                raise EOFError("it has no rows in its first gigabyte")
            self.file.seek(0, os.SEEK_END)
            if not self.file.write(self._gather()):
                self._pipe, self.size = None, self._held

    @property
    def _held(self) -> int:
        return self.file.seek(0, os.SEEK_END)

    def head(self, layout: TextLayout, is_cut: bool = True) -> bytes:
        """Return the first text. If more follows, it `is_cut` after a line."""
        text = b""
        for chunk in self._transcoded(self.raw(False, _HEAD_BYTES), layout):
            if len(text := text + chunk) >= _HEAD_BYTES:
                break
        is_all = len(text) < _HEAD_BYTES and not self._pipe
        return text if is_all or not is_cut else text[: text.rfind(b"\n") + 1] or text

    def digest(self) -> str:
        """Of a file's bytes."""
        with self.reading():
            self.file.seek(self._start)
            digest = hashlib.sha256()
            while chunk := self.file.read(_CHUNK_BYTES):
                digest.update(chunk)
        return digest.hexdigest()

    def chunks(self, layout: TextLayout, to_the_end: bool = True) -> Iterator[bytes]:
        """Unless it is `to_the_end`, a pipe gives only the whole lines that are held."""
        chunks = self._transcoded(self.raw(to_the_end), layout)
        if self._pipe and not to_the_end:
            chunks = _whole_lines(chunks)
        return _checked_as_utf8(chunks) if self.must_be_utf8 and not to_the_end else chunks

    def raw(self, to_the_end: bool, most: int = _CHUNK_BYTES) -> Iterator[bytes]:
        """Yield the bytes, inflated if they are gzip."""
        with self.reading():
            chunks = self._stored(to_the_end, most)
            yield from _inflated(chunks, most, is_whole=to_the_end or not self._pipe) if self._is_gzip else chunks

    def _stored(self, to_the_end: bool, most: int) -> Iterator[bytes]:
        place = self._start
        while self.file.seek(place) == place and (chunk := self.file.read(most)):
            self.done = place = place + len(chunk)
            yield chunk
        while self._pipe and to_the_end and (chunk := self._gather()):
            self.done += len(chunk)
            yield chunk

    @staticmethod
    def _transcoded(chunks: Iterable[bytes], layout: TextLayout) -> Iterator[bytes]:
        transcoder = Transcoder(layout, finds_line_end=True)
        for chunk in chunks:
            yield from transcoder.feed([chunk])
        yield from transcoder.feed([], is_last=True)

    def _gather(self) -> bytes:
        """Each chunk costs the server a commit, and a pipe gives only a little at a time."""
        assert self._pipe
        parts = [self._pipe.read1(_CHUNK_BYTES)]
        deadline, size = time.monotonic() + GATHER_SECONDS, len(parts[0])
        while parts[-1] and size < _CHUNK_BYTES and (left := deadline - time.monotonic()) > 0:
            if select.select([self._pipe], [], [], left)[0]:
                parts.append(self._pipe.read1(_CHUNK_BYTES))
                size += len(parts[-1])
        return b"".join(parts)


def _inflated(chunks: Iterator[bytes], most: int, is_whole: bool) -> Iterator[bytes]:
    """Unlike the gzip module, this gives what it has without waiting for more."""
    member = zlib.decompressobj(_GZIP)
    for chunk in chunks:
        while True:
            if member.eof:
                if not (chunk := chunk.lstrip(b"\0")):
                    break
                member = zlib.decompressobj(_GZIP)
            yield (text := member.decompress(chunk, most))
            if not (chunk := member.unused_data if member.eof else member.unconsumed_tail) and len(text) < most:
                break
    if is_whole and not member.eof:
        raise EOFError("the gzip data is cut short")


def _whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for chunk in chunks:
        lines, newline, rest = (rest + chunk).rpartition(b"\n")
        yield lines + newline
        if len(rest) > _CHUNK_BYTES:
            yield rest
            rest = b""


def _checked_as_utf8(chunks: Iterable[bytes]) -> Iterator[bytes]:
    decoder, line = codecs.getincrementaldecoder("utf-8")(), 1
    for chunk in chunks:
        try:
            if decoder.getstate()[0] or not chunk.isascii():
                decoder.decode(chunk)
        except UnicodeDecodeError as error:
            line += error.object.count(b"\n", 0, error.start)
            advice = "give --encoding, such as latin1 or win1252, or utf8 to have such rows refused"
            raise StartupError(f"line {line} is not UTF-8; {advice}") from None
        line += chunk.count(b"\n")
        yield chunk

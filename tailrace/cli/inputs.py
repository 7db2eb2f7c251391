"""A file or a pipe as chunks of UTF-8 text, whether it is gzip, Parquet or in another encoding.

Only XML stays in its encoding, which it declares itself.
"""

import hashlib
import io
import itertools
import os
import select
import stat
import sys
import time
import zlib
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tailrace.formats.text.headers import plain_name
from tailrace.formats.text.transcoder import Transcoder
from tailrace.formats.typed import as_text
from tailrace.formats.values.render import concatenated, render_lines
from tailrace.model import types
from tailrace.model.errors import StartupError
from tailrace.model.feeds import CSV, TextLayout
from tailrace.model.types import SqlType

GATHER_SECONDS = 0.05
_CHUNK_BYTES = 8 << 20
_GZIP = 16 + zlib.MAX_WBITS
_SAMPLE_BYTES = 2 << 20
_SAMPLE_PATIENCE = 1.0
_PARQUET_ROWS = 65_536
_OTHER_FILES = {b"PK\3\4": "a zip file or a spreadsheet", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zX": "xz"}


class Input:
    """A pipe can be read once, though `sample` does not use it up. `done` counts up to `size`, if that is known."""

    def __init__(self, path: Path | None) -> None:
        self.name = "standard input" if path is None else str(path)
        try:
            self._file = io.BufferedReader(io.FileIO(path or sys.stdin.fileno(), closefd=path is not None))
            status, start = os.fstat(self._file.fileno()), self._file.peek(4)[:4]
        except OSError as error:
            raise StartupError(f'cannot read "{self.name}": {error.strerror}') from None
        self.size = status.st_size if stat.S_ISREG(status.st_mode) else None
        self.done = 0
        self.types: dict[str, SqlType | None] = {}
        """Those that a Parquet file declares."""
        self._start = self._file.tell() if self.size else 0
        self._is_gzip, self.is_parquet = start.startswith(b"\x1f\x8b"), start == b"PAR1"
        self._sampled: list[bytes] = []
        self._rest: Iterator[bytes] | None = None
        if start in _OTHER_FILES or (self.is_parquet and self.size is None):
            what = _OTHER_FILES.get(start, "Parquet, which cannot come through a pipe")
            raise StartupError(f"{self.name} is {what}; send takes CSV, JSON Lines, gzip of those, and Parquet files")

    def sample(self, layout: TextLayout, most: int = _SAMPLE_BYTES) -> tuple[bytes, bool]:
        """Return the first text, and whether that is all. It does not wait long for a slow pipe that has given rows."""
        self._rest = self._rest or self._read(layout)
        while len(text := b"".join(self._sampled)) < most:
            if text.count(b"\n") > 1 and not select.select([self._file], [], [], _SAMPLE_PATIENCE)[0]:
                break
            if (chunk := next(self._rest, None)) is None:
                return text, True
            self._sampled.append(chunk)
        return text, False

    def digest(self) -> str:
        """Of a file's bytes. It leaves the file to be read from its start."""
        self._file.seek(self._start)
        try:
            return hashlib.file_digest(self._file, "sha256").hexdigest()
        except OSError as error:
            raise StartupError(f'cannot read "{self.name}": {error.strerror}') from None
        finally:
            self._file.seek(self._start)

    def chunks(self, layout: TextLayout) -> Iterator[bytes]:
        if self.size is None and self._rest:
            return itertools.chain(self._sampled, self._rest)
        self._sampled, self._rest = [], None
        return self._read(layout)

    def _read(self, layout: TextLayout) -> Iterator[bytes]:
        if self.size:
            self._file.seek(self._start)
        try:
            yield from self._parquet() if self.is_parquet else self._text(layout)
        except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
            raise StartupError(f'cannot read "{self.name}": {getattr(error, "strerror", None) or error}') from None

    def _text(self, layout: TextLayout) -> Iterator[bytes]:
        transcoder, self.done = Transcoder(layout, finds_line_end=True), 0
        chunks = iter(lambda: (self._file.read if self.size else self._gather)(_CHUNK_BYTES), b"")
        for chunk in _inflated(chunks) if self._is_gzip else chunks:
            self.done = self._file.tell() if self.size else self.done + len(chunk)
            yield from [chunk] if layout.format == "xml" else transcoder.feed([chunk])
        yield from transcoder.feed([], is_last=True)

    def _gather(self, most: int) -> bytes:
        """Each chunk costs the server a commit, and a pipe gives only a little at a time."""
        parts = [self._file.read1(most)]
        deadline, size = time.monotonic() + GATHER_SECONDS, len(parts[0])
        while parts[-1] and size < most and (left := deadline - time.monotonic()) > 0:
            if select.select([self._file], [], [], left)[0]:
                parts.append(self._file.read1(most))
                size += len(parts[-1])
        return b"".join(parts)

    def _parquet(self) -> Iterator[bytes]:
        """It becomes CSV with a header, which the server matches to the stream's columns."""
        file, count = pq.ParquetFile(self._file), 0
        self.types = {plain_name(field.name): _sql_type(field.type) for field in file.schema_arrow}
        yield _csv([pa.array([name]) for name in file.schema_arrow.names])
        for batch in file.iter_batches(_PARQUET_ROWS):
            count += len(batch)
            self.done = (self.size or 0) * count // max(1, file.metadata.num_rows)
            yield _csv([as_text(values) for values in batch.columns])


def _inflated(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Unlike the gzip module, this gives what it has without waiting for more."""
    member = zlib.decompressobj(_GZIP)
    for chunk in chunks:
        while True:
            if member.eof:
                if not (chunk := chunk.lstrip(b"\0")):
                    break
                member = zlib.decompressobj(_GZIP)
            yield (text := member.decompress(chunk, _CHUNK_BYTES))
            if not (chunk := member.unused_data if member.eof else member.unconsumed_tail) and len(text) < _CHUNK_BYTES:
                break
    if not member.eof:
        raise EOFError("the gzip data is cut short")


def _sql_type(kind: pa.DataType) -> SqlType | None:
    """Return None where the text must tell, as for times that are kept as strings."""
    if pa.types.is_decimal(kind) and 0 <= kind.scale <= kind.precision <= types.MAX_PRECISION:
        return SqlType("numeric", kind.precision, kind.scale)
    if pa.types.is_struct(kind) or pa.types.is_map(kind):
        return types.JSONB
    is_text = pa.types.is_string(kind) or pa.types.is_large_string(kind)
    return types.DOUBLE if pa.types.is_floating(kind) else types.TEXT if is_text else None


def _csv(texts: list[pa.StringArray]) -> bytes:
    return bytes(concatenated(pc.binary_join_element_wise(render_lines(texts, CSV), "\n", "")))

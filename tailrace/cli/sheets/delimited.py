"""CSV and its kin as a sheet."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.cli.inputs import Input
from tailrace.cli.sheets.preamble import read_preamble
from tailrace.cli.sheets.sheet import Sheet, column_names, decoded
from tailrace.formats.text.decoded import Decoded
from tailrace.formats.text.decoder import Event
from tailrace.formats.text.records import MAX_ROW_BYTES
from tailrace.model.feeds import TextLayout

_UNUSED = "\x01"


def delimited_sheet(source: Input, layout: TextLayout) -> Sheet:
    preamble = read_preamble(source.head(layout).decode(errors="replace"), layout)
    names = column_names(preamble.header)
    body = replace(layout, delimiter=preamble.delimiter, finds_delimiter=False, header=False)
    body = replace(body, quote=_UNUSED) if preamble.has_plain_quotes else body
    header = (preamble.delimiter.join(names) + "\n").encode()

    def read(to_the_end: bool, short_rows: bool) -> Iterator[Event]:
        chunks = _from_line(source.chunks(layout, to_the_end), preamble.first_line)
        if preamble.is_padded and preamble.delimiter == " ":
            chunks = _with_single_spaces(chunks, layout.quote or '"')
        fields, shift = {name: name for name in names}, preamble.first_line - 2
        for event in decoded(chain([header], chunks), fields, replace(body, short_rows=short_rows), shift):
            yield _trimmed(event) if preamble.is_padded and isinstance(event, Decoded) else event

    unnamed = frozenset(name for name, given in zip(names, preamble.header, strict=True) if not given.strip())
    return Sheet(names, read, len(unnamed) < len(names), preamble.delimiter, unnamed=unnamed, notes=preamble.notes)


def _from_line(chunks: Iterable[bytes], line: int) -> Iterator[bytes]:
    left = line - 1
    for chunk in chunks:
        if left:
            *skipped, chunk = chunk.split(b"\n", left)
            left -= len(skipped)
        if not left:
            yield chunk


def _with_single_spaces(chunks: Iterable[bytes], quote: str) -> Iterator[bytes]:
    """Leave one space between fields that are lined up with many, and none at a line's ends."""
    mark, rest = re.escape(quote), b""
    field = rf"(?:{mark}[^{mark}\n]*{mark}|[^ \t\r\n{mark}])+"
    for chunk in chain(chunks, [b"\n"]):
        lines, newline, rest = (rest + chunk).rpartition(b"\n")
        if len(rest) > MAX_ROW_BYTES:
            lines, newline, rest = lines + newline + rest, b"", b""
        text = pc.replace_substring_regex(pa.array([lines]), rf"({field})[ \t]*", r"\1 ")
        yield pc.replace_substring_regex(text, r"(?m)^[ \t]+| \r?$", "")[0].as_py() + newline


def _trimmed(batch: Decoded) -> Decoded:
    columns = [pc.ascii_trim(each, " ") for each in batch.rows.columns]
    columns = [pc.if_else(pc.equal(each, ""), None, each) for each in columns]
    return replace(batch, rows=pa.table(columns, names=batch.rows.column_names))

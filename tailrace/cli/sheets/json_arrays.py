"""A JSON array whose rows are arrays too, as exchanges and statistics offices give them, as a sheet."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.cli.inputs import Input
from tailrace.cli.sheets.preamble import Kind, kind_of
from tailrace.cli.sheets.sheet import NoRowsError, Sheet, column_names
from tailrace.formats.json.cutter import JsonCutter
from tailrace.formats.text.decoded import NOT_ASCII, Decoded, malformed, mask
from tailrace.formats.text.decoder import Event
from tailrace.formats.text.records import PORT_CONTROLS, BrokenLine, Piece, Records
from tailrace.formats.values.parse import computed
from tailrace.model.errors import SqlState
from tailrace.model.feeds import MAX_REFUSALS, TextLayout


def array_sheet(source: Input, layout: TextLayout) -> Sheet:
    """The first row sets the width. It is a header if it has only words."""

    def pieces(to_the_end: bool) -> Iterator[Piece]:
        cutter, chunks = JsonCutter(PORT_CONTROLS), source.chunks(layout, to_the_end)
        # The cutter enters only an array that starts with an object, so it is shown one in place of the bracket.
        list(cutter.feed([b"[{},"]))
        for chunk in chain([next(filter(None, chunks), b"").replace(b"[", b" ", 1)], chunks):
            yield from cutter.feed([chunk])
        yield from cutter.finish(clean=True) if to_the_end or source.size is not None else ()

    opening = (_cells(each)[0].as_py() for each in pieces(False) if isinstance(each, Records))
    if not (first := next(opening, None)):
        raise NoRowsError
    has_header = layout.header or all(kind_of(cell or "") == Kind.WORD for cell in first)
    names = column_names([cell or "" if has_header else "" for cell in first])

    def read(to_the_end: bool, short_rows: bool) -> Iterator[Event]:
        skipped = int(has_header)
        for piece in pieces(to_the_end):
            if isinstance(piece, Records):
                yield _rows(piece, names, skipped)
                skipped = 0
            elif isinstance(piece, BrokenLine):
                refusal = malformed(piece.line, SqlState.BAD_COPY_FORMAT, piece.detail, piece.data)
                yield Decoded(pa.table({name: pa.nulls(0, pa.string()) for name in names}), piece.line, 1, [refusal])
            else:
                yield piece

    return Sheet(names, read, has_header, unnamed=frozenset(() if has_header else names))


def _cells(records: Records) -> pa.ListArray:
    """Return NULL for a record that is no array."""
    is_utf8 = pc.match_substring_regex(records.lines, rb"^\s*\[([\x01-\x7f]|%b)*$" % NOT_ASCII)
    lines = pc.if_else(is_utf8, records.lines, None).cast(pa.string())
    return computed("CASE WHEN json_valid($1) THEN json_extract_string($1, '$[*]') END", lines)


def _rows(records: Records, names: list[str], skipped: int) -> Decoded:
    cells, texts = _cells(records)[skipped:], records.lines[skipped:]
    counted = records.first_line + np.arange(records.line_count)
    lines = (counted if records.true_lines is None else records.true_lines)[skipped:]
    fits = mask(pc.equal(pc.list_value_length(cells), len(names)))
    good, bad = cells.filter(pa.array(fits)), np.flatnonzero(~fits)
    rows = pa.table({name: pc.list_element(good, place).cast(pa.string()) for place, name in enumerate(names)})
    detail = f"row is not an array of {len(names)} values, as the first is"
    refusals = [
        malformed(int(lines[index]), SqlState.BAD_COPY_FORMAT, detail, texts[index].as_py())
        for index in bad[:MAX_REFUSALS].tolist()
    ]
    return Decoded(rows, lines[fits], len(bad), refusals, lines[bad])

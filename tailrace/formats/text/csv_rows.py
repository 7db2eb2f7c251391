"""Records of CSV or COPY text as rows, by the quickest reader that can take them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tailrace.formats.text.careful import read_carefully, runs_by_width
from tailrace.formats.text.clean import CleanReader
from tailrace.formats.text.decoded import Decoded
from tailrace.formats.text.records import Records
from tailrace.formats.text.sieve import plain_line, read_sifted
from tailrace.model.definitions import Column
from tailrace.model.feeds import TextLayout

UNWANTED = "#"
"""The start of the name of a field that is read and then left out."""
# For fewer lines, the careful reader alone is as quick. RE2 refuses the pattern of very many fields.
_FEWEST_SIFTED, _MOST_SIFTED_FIELDS = 64, 200


class CsvReader:
    """A record has from `fewest` to all of the `fields`."""

    def __init__(self, fields: tuple[Column, ...], fewest: int, layout: TextLayout, skip_empty: bool) -> None:
        self._fields = fields
        self._fewest = fewest
        self._layout = layout
        self._skip_empty = skip_empty
        self._ways: dict[int, tuple[CleanReader, bytes]] = {}
        self._was_dirty = False

    def read(self, records: Records) -> Iterator[Decoded]:
        most = len(self._fields)
        runs = [(records, most)] if self._fewest == most else runs_by_width(records, self._layout, self._fewest, most)
        for run, width in runs:
            decoded = self._read(run, self._fields[:width])
            unwanted = [name for name in decoded.rows.column_names if name.startswith(UNWANTED)]
            yield replace(decoded, rows=decoded.rows.drop_columns(unwanted)) if unwanted else decoded

    def _read(self, records: Records, fields: tuple[Column, ...]) -> Decoded:
        if len(fields) not in self._ways:
            self._ways[len(fields)] = CleanReader(fields, self._layout), plain_line(fields, self._layout)
        clean, pattern = self._ways[len(fields)]
        careful = partial(read_carefully, columns=fields, layout=self._layout, skip_empty=self._skip_empty)
        sifts = records.line_count >= _FEWEST_SIFTED and len(fields) <= _MOST_SIFTED_FIELDS
        # After a dirty run the next is likely dirty too, and a failed attempt costs as much as a good one.
        if not (self._was_dirty and sifts) and (rows := clean.read(records)) is not None:
            return Decoded(rows, records.first_line)
        decoded = read_sifted(records, pattern, self._layout.quote, clean.read, careful) if sifts else careful(records)
        self._was_dirty = decoded.malformed > 0
        return decoded

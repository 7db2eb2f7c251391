"""Records of CSV or COPY text as rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tailrace.formats.text.careful import read_carefully, runs_by_width
from tailrace.formats.text.decoded import Decoded
from tailrace.formats.text.quick import QuickReader
from tailrace.formats.text.records import Records
from tailrace.model.definitions import Column
from tailrace.model.feeds import TextLayout

UNWANTED = "#"
"""The start of the name of a field that is read and then left out."""


class CsvReader:
    """A record has from `fewest` to all of the `fields`."""

    def __init__(self, fields: tuple[Column, ...], fewest: int, layout: TextLayout, skip_empty: bool) -> None:
        self._fields = fields
        self._fewest = fewest
        self._layout = layout
        self._skip_empty = skip_empty
        self._readers: dict[int, QuickReader] = {}

    def read(self, records: Records) -> Iterator[Decoded]:
        most = len(self._fields)
        runs = [(records, most)] if self._fewest == most else runs_by_width(records, self._layout, self._fewest, most)
        for run, width in runs:
            decoded = self._read(run, self._fields[:width])
            unwanted = [name for name in decoded.rows.column_names if name.startswith(UNWANTED)]
            yield replace(decoded, rows=decoded.rows.drop_columns(unwanted)) if unwanted else decoded

    def _read(self, records: Records, fields: tuple[Column, ...]) -> Decoded:
        if len(fields) not in self._readers:
            careful = partial(read_carefully, columns=fields, layout=self._layout, skip_empty=self._skip_empty)
            self._readers[len(fields)] = QuickReader(fields, self._layout, careful)
        return self._readers[len(fields)].read(records)

"""JSON Lines as rows. Keys are columns, and a number is converted from its own text."""

from collections.abc import Iterator

import numpy as np

from tailrace.formats.json.members import Members, check_objects
from tailrace.formats.json.values import as_csv_text, with_default
from tailrace.formats.text.decoded import Decoded, Verdicts, matches, with_true_lines
from tailrace.formats.text.quick import QuickReader
from tailrace.formats.text.records import Records
from tailrace.formats.values.parse import parse_column
from tailrace.model.definitions import Column
from tailrace.model.feeds import TextLayout


class JsonReader:
    def __init__(self, columns: tuple[Column, ...], layout: TextLayout) -> None:
        self._columns = columns
        self._layout = layout
        self._quick = QuickReader(columns, layout, self.read_carefully)
        # Otherwise one key can stand for two columns.
        self._can_be_quick = len({column.name.lower() for column in columns}) == len(columns)

    def read(self, records: Records) -> Iterator[Decoded]:
        yield with_true_lines(
            records, self._quick.read(records) if self._can_be_quick else self.read_carefully(records)
        )

    def read_carefully(self, records: Records) -> Decoded:
        lines = records.lines
        numbers = records.first_line + np.arange(len(lines))
        verdicts = Verdicts(lines, numbers, matches(lines, rb"^\s*$"), self._layout)
        check_objects(lines, verdicts)
        members, texts, values = Members(lines.take(verdicts.sound)), [], []
        for column in self._columns:
            given = members.values(column.name)
            texts.append(as_csv_text(given, column))
            values.append(parse_column(texts[-1], column, self._layout))
            if column.default and given.null_count:
                values[-1] = with_default(values[-1], given.is_null(), column)
        return verdicts.decoded(self._columns, texts, values)

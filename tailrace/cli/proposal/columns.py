"""The columns that are sent: the type of each, and how its text is respelled for the server."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.cli.proposal import numbers
from tailrace.cli.proposal.profiles import DATED, Profile, cleaned
from tailrace.cli.proposal.time_readings import TimeReading
from tailrace.cli.sheets.sheet import listed, shown, texts
from tailrace.formats.values.render import render
from tailrace.formats.values.time_formats import AUTO
from tailrace.model import types
from tailrace.model.types import SqlType


@dataclass(frozen=True)
class SentColumn:
    """It comes from the sheet's column `source`, or else by its `reading`. With no `markers`, text goes as it is."""

    name: str
    type: SqlType
    source: str | None
    markers: Sequence[str] = ()
    decimal: str | None = None
    reading: TimeReading | None = None

    def text(self, rows: pa.Table, date_order: str | None) -> pa.StringArray:
        """A value that does not fit stays as it was written, for the server to refuse."""
        if self.source is None:
            assert self.reading
            text = self.reading.written(rows)
        else:
            text = texts(rows, self.source)
        text = cleaned(text, self.markers) if self.markers else text
        if self.reading and (self.reading.format != AUTO or len(self.reading.names) > 1):
            times = self.reading.read(rows, date_order)
            kind = types.DATE if self.type == types.DATE else types.TIMESTAMP
            return pc.if_else(text.is_valid(), pc.coalesce(render(times.cast(kind.arrow), kind), text), None)
        if self.decimal:
            text = numbers.without_ornaments(text) if numbers.has_ornaments(numbers.shapes_of(text)) else text
            text = numbers.plain_numbers(text, self.decimal)
            # Spreadsheets and pandas write 12.0 for 12.
            return pc.replace_substring_regex(text, r"^(-?\d+)\.0*$", r"\1") if self.type.is_integer else text
        return text


def type_of(profile: Profile, decimal: str | None) -> SqlType:
    """Return the type that fits all of a column's values."""
    if DATED in profile.alive and profile.count:
        return profile.time_type
    if spelled := profile.spelled_type:
        return spelled
    return profile.numbers[decimal].type if decimal and len(profile.currencies) < 2 else types.TEXT


def notes_on(name: str, kind: SqlType, profile: Profile) -> list[str]:
    """Say why a column that looks typed is text, and what a typed one loses."""
    if kind.is_text:
        if len(profile.currencies) > 1 and profile.marks:
            return [f'Column "{name}" is text, as it has amounts in {listed(sorted(profile.currencies))}.']
        if not profile.misfits or profile.marks:
            return []
        misfit = profile.misfits[max(profile.misfits, key=profile.fitting.__getitem__)]
        return [f'Column "{name}" is text, as line {misfit.line} has {shown(misfit.value)}.']
    return [f'Column "{name}" has amounts in {sign}, which are stored without it.' for sign in profile.currencies]

"""The columns that are sent: the type of each, and how its text is respelled for the server."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.cli.proposal import numbers
from tailrace.cli.proposal.profiles import DATED, Profile, cleaned
from tailrace.cli.proposal.time_readings import TimeReading
from tailrace.cli.sheets.sheet import Sheet, column_names, texts
from tailrace.cli.target import Target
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
            # Spreadsheets and pandas write 12.0 for 12, but 12.000 may have thousands.
            return (
                pc.replace_substring_regex(text, r"^(-?\d+)\.(?:00?|0{4,})$", r"\1") if self.type.is_integer else text
            )
        return text


def sent_column(name: str, profile: Profile, mark: str | None, sheet: Sheet, target: Target | None) -> SentColumn:
    """`mark` is the decimal mark, if it has numbers."""
    declared, is_dated = sheet.declared.get(name), DATED in profile.alive and profile.count > 0
    if target:
        kind = target.columns.get(name, types.TEXT)
    else:
        kind = declared if declared and not (is_dated and declared.is_text) else _type_of(profile, mark)
    if kind.is_text or (declared and not declared.is_text and not is_dated):
        return SentColumn(name, kind, name)
    if sheet.is_whole and profile.is_plain and not (is_dated or (profile.marked and (kind.is_integer or mark == ","))):
        return SentColumn(name, kind, name)
    return SentColumn(
        name, kind, name, profile.markers, None if is_dated else mark, profile.reading if is_dated else None
    )


def event_column(
    reading: TimeReading, profiles: Mapping[str, Profile], names: list[str], target: Target | None
) -> SentColumn:
    """Several columns, or one of years, stay as they are, so their time gets a name that is not among the `names`."""
    own = reading.names[0] if len(reading.names) == 1 and reading.format != "%Y" else None
    has_zones = profiles[own].has_zones if own else reading.has_zones
    name = (target.time_column if target else own) or column_names([*names, "event_time"], str)[-1]
    return SentColumn(name, types.TIMESTAMPTZ if has_zones else types.TIMESTAMP, None, reading=reading)


def _type_of(profile: Profile, mark: str | None) -> SqlType:
    """Return the type that fits all of a column's values."""
    if DATED in profile.alive and profile.count:
        return profile.time_type
    if spelled := profile.spelled_type:
        return spelled
    return profile.numbers[mark].type if mark and len(profile.currencies) < 2 else types.TEXT

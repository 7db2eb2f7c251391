"""The ways in which a row's fields can spell a time."""

from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.cli.proposal.numbers import any_like, plain_numbers, shapes_of
from tailrace.cli.sheets.sheet import texts
from tailrace.formats.values.time_formats import AUTO, EPOCHS, SERIALS, parse_formatted
from tailrace.formats.values.time_shapes import read_shape
from tailrace.model import types
from tailrace.model.feeds import CSV

_MOST_SHAPES = 500


@dataclass(frozen=True)
class TimeReading:
    """`fields` are one column, or a year's, a month's and a day's. A time of day may come from the `clock` fields.

    These are one column, or an hour's, a minute's and a second's. `clock_digits` is 4 for 930 and 6 for 93000.
    """

    fields: tuple[str, ...]
    format: str = AUTO
    clock: tuple[str, ...] = ()
    clock_digits: int = 0
    has_zones: bool = False
    is_date: bool = False
    is_doubtful: bool = False
    """Only its digits speak for it, and an id or an amount could have the same."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.fields + self.clock

    def read(self, rows: pa.Table, date_order: str | None) -> pa.TimestampArray:
        """Return NULL where a row has no such time. Those with zones are in UTC."""
        times = self._dates(rows, date_order)
        if not self.clock:
            return times
        clocks = parse_formatted(self._clock_text(rows), types.TIME, AUTO, CSV).view(pa.int64())
        return pc.add(times.view(pa.int64()), clocks).view(times.type)

    def written(self, rows: pa.Table) -> pa.StringArray:
        """Return the fields as they stand, for the message about a row whose time cannot be read."""
        if len(self.names) == 1:
            return texts(rows, self.names[0])
        return pc.binary_join_element_wise(*(texts(rows, name).fill_null("?") for name in self.names), " + ")

    def _dates(self, rows: pa.Table, date_order: str | None) -> pa.TimestampArray:
        parts = [pc.ascii_trim_whitespace(texts(rows, name)) for name in self.fields]
        text = parts[0]
        if len(parts) > 1:
            parts = [_without_zero_fraction(each) for each in parts]
            text, date_order = pc.binary_join_element_wise(*parts, *["1"] * (3 - len(parts)), "-"), "YMD"
        if self.format in EPOCHS or self.format in SERIALS:
            text = as_counts(text)
        kind = types.TIMESTAMPTZ if self.has_zones else types.TIMESTAMP
        return parse_formatted(text, kind, self.format, replace(CSV, date_order=date_order)).view(types.TIMESTAMP.arrow)

    def _clock_text(self, rows: pa.Table) -> pa.StringArray:
        parts = [pc.ascii_trim_whitespace(texts(rows, name)) for name in self.clock]
        if self.clock_digits:
            digits = pc.ascii_lpad(pc.if_else(pc.equal(parts[0], ""), None, parts[0]), self.clock_digits, "0")
            return pc.replace_substring_regex(
                pc.ascii_rpad(digits, 6, "0"), r"^(\d\d)(\d\d)(\d\d(\.\d+)?)$", r"\1:\2:\3"
            )
        if len(parts) > 1:
            padded = [pc.replace_substring_regex(_without_zero_fraction(each), r"^\d(\.|$)", r"0\0") for each in parts]
            return pc.binary_join_element_wise(*padded, ":")
        return pc.replace_substring_regex(parts[0], r"^(\d\d?)\.(\d\d)\.(\d\d)$", r"\1:\2:\3")


def as_counts(text: pa.StringArray) -> pa.StringArray:
    """Respell epochs or serials that a spreadsheet has formatted. They have too many digits for a doubt about marks."""
    shapes = shapes_of(text).dictionary
    if not any_like(shapes, r"^[\d.]*\d[^\d:/-]\d[^:/a-z]*[^\d:/-]\d+$|^\d+,\d+$"):
        return text
    return plain_numbers(text, "," if any_like(shapes, r"^\d{5,},\d+$|^\d+\.\d{3}[.,]") else ".")


def any_has_zone(text: pa.StringArray) -> bool:
    for each in shapes_of(pc.ascii_trim_whitespace(text)).dictionary[:_MOST_SHAPES].to_pylist():
        shape = read_shape(each.lower().replace("0", "9")[:100], True, "DMY")
        if shape and (shape.sign or shape.zone or shape.offset is not None):
            return True
    return False


def _without_zero_fraction(text: pa.StringArray) -> pa.StringArray:
    return pc.replace_substring_regex(text, r"\.0*$", "")

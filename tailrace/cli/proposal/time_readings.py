"""The ways in which a row's fields can spell a time."""

from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.cli.proposal.numbers import any_like, plain_numbers, shapes_of
from tailrace.cli.sheets.sheet import texts
from tailrace.formats.values.parse import computed
from tailrace.formats.values.render import render
from tailrace.formats.values.time_formats import AUTO, EPOCHS, SERIALS, parse_formatted
from tailrace.formats.values.time_shapes import read_shape
from tailrace.model import types
from tailrace.model.feeds import CSV

YEAR_AND_DAY = "%Y-%j"
DAY_FRACTION = "epoch_days"
"""A spreadsheet's time of day, in which 0.75 is 18:00."""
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
    clock_format: str = AUTO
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
        if self.has_zones:
            days = render(times.cast(types.DATE.arrow, safe=False), types.DATE)
            text = pc.binary_join_element_wise(days, self._clock_text(rows), " ")
            return parse_formatted(text, types.TIMESTAMPTZ, AUTO, CSV).view(times.type)
        clocks = parse_formatted(self._clock_text(rows), types.TIME, self.clock_format, CSV).view(pa.int64())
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
            first_day = ["1"] if len(parts) == 2 and self.format != YEAR_AND_DAY else []
            text, date_order = pc.binary_join_element_wise(*parts, *first_day, "-"), "YMD"
        if self.format in EPOCHS or self.format in SERIALS:
            text = as_counts(text)
        kind = types.TIMESTAMPTZ if self.has_zones else types.TIMESTAMP
        return parse_formatted(text, kind, self.format, replace(CSV, date_order=date_order)).view(types.TIMESTAMP.arrow)

    def _clock_text(self, rows: pa.Table) -> pa.StringArray:
        parts = [pc.ascii_trim_whitespace(texts(rows, name)) for name in self.clock]
        if self.clock_format == DAY_FRACTION:
            return pc.replace_substring(parts[0], ",", ".")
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
    """Respell epochs or serials that have separators or an exponent. Their many digits leave no doubt about marks."""
    shapes = shapes_of(text).dictionary
    if any_like(shapes, r"^\d(\.\d+)?[eE]\+\d+$"):
        return pc.coalesce(computed("CAST(TRY_CAST($1 AS DECIMAL(38, 9)) AS VARCHAR)", text), text)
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

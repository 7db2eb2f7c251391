"""The second pass over a sheet: a profile of each column, over all rows that the stream will take."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tailrace.cli.proposal.numbers import DECIMAL_MARKS
from tailrace.cli.proposal.profiles import DATED, Guess, Profile
from tailrace.cli.proposal.timing import Timing
from tailrace.cli.sheets.sheet import Sheet, texts
from tailrace.cli.sheets.words import MISSING_MARKERS
from tailrace.formats.text.decoded import mask
from tailrace.model import types
from tailrace.model.feeds import TextLayout
from tailrace.model.types import SqlType


@dataclass
class Scan:
    profiles: dict[str, Profile]
    short_rows: bool
    row_count: int = 0
    short_lines: list[int] = field(default_factory=list)
    """The first of those that were refused for lack of fields."""
    notes: list[str] = field(default_factory=list)


def scan_values(
    sheet: Sheet, timing: Timing, layout: TextLayout, settled: Mapping[str, SqlType], has_mark: bool
) -> Scan:
    """Some columns' types are `settled`. With `has_mark`, the layout's decimal mark is the user's."""
    marks = layout.decimal if has_mark else DECIMAL_MARKS if sheet.delimiter else "."

    def scan(short_rows: bool) -> Scan:
        profiles = {name: _profile(name, sheet, timing, layout, settled.get(name), marks) for name in sheet.names}
        return _filled(Scan(profiles, short_rows), sheet, timing)

    strict = scan(layout.short_rows)
    if not strict.short_lines:
        return strict
    # A lone row without its last number is more likely cut off than shortened.
    last = strict.profiles[sheet.names[-1]]
    if len(strict.short_lines) < 2 and last.marks and not last.has_empty:
        return strict
    lenient = scan(short_rows=True)
    if any(_has_shifted(each, lenient.profiles[name]) for name, each in strict.profiles.items()):
        return strict
    lenient.notes.append(f"Rows that end early, as at line {strict.short_lines[0]}, are NULL in their last columns.")
    return lenient


def _has_shifted(whole: Profile, with_short: Profile) -> bool:
    """If the short rows bring a column words for numbers, they lack a field in the middle."""
    return bool(whole.count and whole.marks and not with_short.marks and with_short.count < 2 * whole.count)


def _profile(name: str, sheet: Sheet, timing: Timing, layout: TextLayout, kind: SqlType | None, marks: str) -> Profile:
    event = timing.event.reading if timing.event else None
    reading = event if event and event.names == (name,) else timing.readings.get(name)
    guesses: list[Guess]
    is_settled = kind is not None
    if reading and (kind is None or kind.is_timestamp or kind == types.DATE or reading is event):
        guesses = [DATED, *marks] if reading.format != "auto" and not is_settled and reading is not event else [DATED]
    elif reading and reading.format == "auto" and sheet.declared.get(name) is kind and not sheet.unnamed:
        # Parquet and Avro often keep times as strings.
        guesses, is_settled = [DATED], False
    elif event and event.clock_digits > 2 and name in event.clock:
        # The digits of a time of day are no quantity, with or without a zero in front.
        guesses = []
    elif kind is None:
        guesses = [*marks, types.BOOLEAN, types.INET, types.TIME, *[types.JSONB] * (not sheet.delimiter)]
    else:
        guesses = [] if kind.is_text else [*marks] if kind.is_integer or kind.is_float or kind.is_numeric else []
    return Profile(guesses, (*MISSING_MARKERS, *layout.missing), reading, is_settled)


def _filled(scan: Scan, sheet: Sheet, timing: Timing) -> Scan:
    for batch in sheet.batches(scan.short_rows):
        batch = timing.asides.removed_from(batch)[0] if timing.asides else batch
        short = [
            each.line or 0
            for each in batch.refusals
            if each.detail.startswith("missing data") and sheet.delimiter and sheet.delimiter in each.raw
        ]
        scan.short_lines = (scan.short_lines + short)[:2]
        rows, lines = batch.rows, batch.row_lines
        if timing.event and (times := timing.event.reading.read(rows, timing.date_order)).null_count:
            # The server refuses these rows, so they have no say.
            rows, lines = rows.filter(times.is_valid()), lines[mask(times.is_valid())]
        scan.row_count += len(rows)
        for name, profile in scan.profiles.items():
            profile.add(texts(rows, name), lines, timing.date_order)
    return scan

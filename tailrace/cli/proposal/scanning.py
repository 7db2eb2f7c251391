"""The second pass over a sheet: a profile of each column, over all rows that the stream will take."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tailrace.cli.proposal.numbers import DECIMAL_MARKS
from tailrace.cli.proposal.profiles import DATED, Guess, Profile
from tailrace.cli.proposal.timing import Timing
from tailrace.cli.sheets.preamble import Kind, kind_of
from tailrace.cli.sheets.sheet import Sheet, texts
from tailrace.cli.sheets.words import MISSING_MARKERS
from tailrace.formats.text.decoded import Decoded, mask
from tailrace.formats.values.time_formats import AUTO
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
    sheet: Sheet, timing: Timing, layout: TextLayout, settled: Mapping[str, SqlType], has_mark: bool, is_new: bool
) -> Scan:
    """Some columns' types are `settled`, by the file or by a stream that is not new.

    With `has_mark`, the layout's decimal mark is the user's.
    """
    marks = layout.decimal if has_mark else DECIMAL_MARKS if sheet.delimiter else "."

    def scan(short_rows: bool) -> Scan:
        profiles = {}
        for name in sheet.names:
            # Parquet and Avro often keep times as strings.
            is_open = is_new and settled.get(name) == types.TEXT and name in timing.readings
            kind = None if is_open and timing.readings[name].format == AUTO else settled.get(name)
            profiles[name] = _profile(name, kind, marks, timing, layout, may_be_json=not sheet.delimiter)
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


def _profile(
    name: str, kind: SqlType | None, marks: str, timing: Timing, layout: TextLayout, may_be_json: bool
) -> Profile:
    """`kind` is the column's type, if that is settled."""
    event = timing.event.reading if timing.event else None
    is_part = event is not None and name in event.names and (len(event.names) > 1 or event.format == "%Y")
    is_event = event is not None and name in event.names and not is_part
    reading = event if is_event else timing.readings.get(name)
    guesses: list[Guess] = []
    if reading and reading.format != "%Y" and (kind is None or kind.is_timestamp or kind == types.DATE or is_event):
        guesses = [DATED] if reading.format == AUTO or kind or is_event else [DATED, *marks]
    elif kind:
        guesses = [*marks] if kind.is_integer or kind.is_float or kind.is_numeric else [] if kind.is_text else [kind]
    elif not (event and event.clock_digits > 2 and name in event.clock):
        # A time of day such as 093000 is no quantity, and stays text.
        guesses = [*marks, types.BOOLEAN, types.INET, types.TIME, *[types.JSONB] * may_be_json]
    profile = Profile(guesses, (*MISSING_MARKERS, *layout.missing), reading, is_settled=kind is not None)
    for facts in profile.numbers.values():
        facts.may_be_padded = is_part
    return profile


def _filled(scan: Scan, sheet: Sheet, timing: Timing) -> Scan:
    for batch in sheet.batches(scan.short_rows):
        batch = timing.asides.removed_from(batch)[0] if timing.asides else batch
        scan.short_lines = (scan.short_lines + _short_lines(batch, sheet.delimiter))[:2]
        rows, lines = batch.rows, batch.row_lines
        if (
            timing.event
            and timing.event.unread
            and (times := timing.event.reading.read(rows, timing.date_order)).null_count
        ):
            # The server refuses these rows, so they have no say.
            rows, lines = rows.filter(times.is_valid()), lines[mask(times.is_valid())]
        scan.row_count += len(rows)
        for name, profile in scan.profiles.items():
            profile.add(texts(rows, name), lines, timing.date_order)
    return scan


def _short_lines(batch: Decoded, delimiter: str | None) -> list[int]:
    """A line of words with no delimiter at all is more likely a remark than a row."""
    short = [each for each in batch.refusals if delimiter and each.detail.startswith("missing data")]
    return [each.line or 0 for each in short if (delimiter or "") in each.raw or kind_of(each.raw) != Kind.WORD]

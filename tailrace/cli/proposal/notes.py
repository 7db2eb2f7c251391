"""What the user is told about a proposal: each choice that a person might have made otherwise."""

from collections.abc import Iterator, Mapping

from tailrace.cli.proposal.columns import SentColumn
from tailrace.cli.proposal.profiles import Profile
from tailrace.cli.proposal.scanning import Scan
from tailrace.cli.proposal.timing import Timing
from tailrace.cli.sheets.sheet import Sheet, listed, quoted_names, shown
from tailrace.cli.target import Target
from tailrace.formats.values.time_formats import AUTO
from tailrace.model.types import SqlType


def on_spellings(
    columns: list[SentColumn], scan: Scan, found: Mapping[str, str], flags: Mapping[str, str]
) -> Iterator[str]:
    if new := [f"--{name} {value}" for name, value in found.items() if value != "." and name not in flags]:
        yield f"It is read as with {' and '.join(new)}"
    typed = [scan.profiles[each.source] for each in columns if each.source and each.markers]
    if seen := sorted({marker for profile in typed for marker in profile.markers_seen} - {""}):
        yield f"Among numbers and times, {listed([*map(shown, seen)])} {'are' if seen[1:] else 'is'} NULL."


def on_stream(sheet: Sheet, columns: list[SentColumn], scan: Scan, timing: Timing) -> Iterator[str]:
    for column in columns:
        if column.source:
            yield from _on_type(column.name, column.type, scan.profiles[column.source])
    if timing.event is None:
        yield "No column has the rows' times, so rows are stamped as they arrive. --time-column names one."
    else:
        reading = timing.event.reading
        note = f"The event time is {'made of columns' if reading.names[1:] else 'column'} {quoted_names(reading.names)}"
        note += f", read as {reading.format}" * (reading.format != AUTO)
        yield note + ". It has only dates, so each row's time is midnight" * reading.is_date + "."
    if not sheet.is_whole:
        yield f"The input goes on, so the types come from its first {scan.row_count:,} rows."


def _on_type(name: str, kind: SqlType, profile: Profile) -> Iterator[str]:
    """Say why a column that looks typed is text, and what a typed one loses."""
    if not kind.is_text:
        yield from (f'Column "{name}" has amounts in {sign}, and is stored without it.' for sign in profile.currencies)
        yield from [f'Column "{name}" has numbers in brackets, which are negative.'] * profile.has_brackets
    elif profile.marks and len(profile.currencies) > 1:
        yield f'Column "{name}" is text, as it has amounts in {listed(sorted(profile.currencies))}.'
    elif profile.marks and profile.numbers[profile.marks[0]].code:
        yield f'Column "{name}" is text, as it has codes such as {shown(profile.numbers[profile.marks[0]].code or "")}.'
    elif profile.misfits and not profile.marks:
        misfit = profile.misfits[max(profile.misfits, key=profile.fitting.__getitem__)]
        yield f'Column "{name}" is text, as line {misfit.line} has {shown(misfit.value)}.'


def on_target(sheet: Sheet, scan: Scan, target: Target, timing: Timing) -> Iterator[str]:
    used = {*target.columns, *sheet.optional, *(timing.event.reading.names if timing.event else ())}
    if strangers := [name for name in sheet.names if name not in used and scan.profiles[name].count]:
        yield f"There is no column for {quoted_names(strangers)}, so those values are not stored."
    for name, profile in scan.profiles.items():
        if name in target.columns and profile.marks and (code := profile.numbers[profile.marks[0]].code):
            yield f'Column "{name}" holds numbers, so a code such as {shown(code)} loses what leads it.'

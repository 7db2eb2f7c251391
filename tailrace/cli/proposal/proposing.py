"""The proposal for a sheet: for a new stream, or for the stream or table that there is."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from tailrace.cli.proposal.columns import SentColumn, notes_on, type_of
from tailrace.cli.proposal.decimal_marks import find_decimal_marks
from tailrace.cli.proposal.event_time import NO_TIME, Survey
from tailrace.cli.proposal.footers import Asides
from tailrace.cli.proposal.matching import matched_columns
from tailrace.cli.proposal.profiles import DATED, Profile
from tailrace.cli.proposal.scanning import Scan, scan_values
from tailrace.cli.proposal.timing import Timing, study_times
from tailrace.cli.sheets.sheet import Sheet, column_names, listed, quoted_names, shown
from tailrace.cli.sheets.words import MISSING_MARKERS
from tailrace.cli.target import Target
from tailrace.formats.layouts import layout_of
from tailrace.formats.values.time_formats import AUTO
from tailrace.model import types
from tailrace.model.feeds import TextLayout
from tailrace.model.types import SqlType

_HINTS = ("datestyle", "decimal")
"""A stream's own values for these only settle what a file leaves in doubt."""


@dataclass(frozen=True)
class Proposal:
    """`flags` are for the stream to keep, and `notes` are for the user."""

    columns: list[SentColumn]
    time_column: str | None = None
    times: Survey | None = None
    date_order: str | None = None
    short_rows: bool = False
    asides: Asides | None = None
    flags: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def flags_for(given: Mapping[str, str], target: Target | None) -> dict[str, str]:
    """Add to the command's flags those that the stream keeps."""
    kept = target.flags or {} if target else {}
    return {name: value for name, value in kept.items() if name not in _HINTS} | dict(given)


def as_it_is(sheet: Sheet) -> Proposal:
    return Proposal([SentColumn(name, types.TEXT, name) for name in sheet.names])


def propose(
    sheet: Sheet, flags: Mapping[str, str], target: Target | None, is_whole: bool, is_paced: bool = False
) -> Proposal:
    """Unless the sheet `is_whole`, more rows follow than can be studied. Rows that are paced need times in any case."""
    layout, usual = _spellings(flags), target.flags or {} if target else {}
    notes, sent_as = list(sheet.notes), matched_columns(sheet, target)
    settled = {name: target.columns[sent] for name, sent in sent_as.items() if sent in target.columns} if target else {}
    asked = flags.get("time_column")
    if target and asked is None:
        asked = next((name for name, sent in sent_as.items() if sent == target.time_column), None)
        asked = asked or (None if target.time_column or is_paced else NO_TIME)
    known = {name for name, kind in settled.items() if kind.is_timestamp or kind == types.DATE}
    timing = study_times(sheet, layout, asked, known, usual.get("datestyle"), time.time_ns() // 1000, is_whole)
    scan = scan_values(sheet, timing, layout, sheet.declared | settled, "decimal" in flags or "thousands" in flags)
    numeric = {name: each for name, each in scan.profiles.items() if each.marks and not each.spelled_type}
    marks = find_decimal_marks(numeric, sheet.delimiter, usual.get("decimal"), notes)
    markers = (*MISSING_MARKERS, *layout.missing)
    columns = {
        name: _column(name, sent, settled.get(name), sheet, scan.profiles[name], marks.get(name), markers, is_whole)
        for name, sent in sent_as.items()
        if name not in sheet.optional
        and (
            (target and sent in target.columns)
            or name not in sheet.unnamed
            or scan.profiles[name].count
            or not sheet.has_names
        )
    }
    if not sheet.has_names and not target:
        # Each row ends with a delimiter.
        while len(columns) > 1 and not scan.profiles[last := [*columns][-1]].count:
            del columns[last]
    time_column = _add_event_time(columns, timing, scan, target)
    found = {"time_column": ",".join(timing.event.reading.names) if timing.event else NO_TIME} | sheet.flags
    found |= {"datestyle": timing.date_order} if timing.date_order else {}
    shown_marks = {mark for name, mark in marks.items() if numeric[name].marked}
    found |= {"decimal": min(shown_marks)} if len(shown_marks) == 1 and sheet.delimiter else {}
    if not target:
        notes += [
            note
            for name, each in columns.items()
            if name in scan.profiles
            for note in notes_on(name, each.type, scan.profiles[name])
        ]
        notes += _notes_on_time(timing)
    notes += [
        f'Field "{name}" is not a column, and is left out.'
        for name in sheet.names
        if target and name not in sent_as and name not in sheet.optional and scan.profiles[name].count
    ]
    notes += scan.notes + _notes_on_spellings(columns, scan, found, flags)
    if not (is_whole or target):
        notes.append(f"The input goes on, so the types come from its first {scan.row_count:,} rows.")
    times = timing.event if timing.event and timing.event.count else None
    return Proposal(
        [*columns.values()],
        time_column,
        times,
        timing.date_order,
        scan.short_rows,
        timing.asides,
        {**flags, **found},
        notes,
    )


def _spellings(flags: Mapping[str, str]) -> TextLayout:
    names = ("decimal", "thousands", "missing", "datestyle", "time_format", "short_rows")
    implied = {"decimal": ","} if flags.get("thousands") == "." else {}
    return layout_of(implied | {name: flags[name] for name in names if name in flags}, "csv")


def _column(
    name: str,
    sent_as: str,
    settled: SqlType | None,
    sheet: Sheet,
    profile: Profile,
    mark: str | None,
    markers: tuple[str, ...],
    is_whole: bool,
) -> SentColumn:
    declared = sheet.declared.get(name)
    is_dated = DATED in profile.alive and bool(profile.count)
    kind = settled or (declared if declared and not (is_dated and declared.is_text) else type_of(profile, mark))
    if kind.is_text or (declared and not declared.is_text and not is_dated):
        return SentColumn(sent_as, kind, name)
    if is_dated:
        return SentColumn(sent_as, kind, name, markers, reading=profile.reading)
    if is_whole and profile.is_plain and not (kind.is_integer and profile.marked):
        return SentColumn(sent_as, kind, name)
    return SentColumn(sent_as, kind, name, markers, mark)


def _add_event_time(columns: dict[str, SentColumn], timing: Timing, scan: Scan, target: Target | None) -> str | None:
    """Make it a column of timestamps, or put a new one in front. Return its name."""
    if timing.event is None or (target and not target.time_column):
        return None
    reading = timing.event.reading
    own = reading.names[0] if len(reading.names) == 1 else None
    has_zones = scan.profiles[own].has_zones if own else reading.has_zones
    kind = types.TIMESTAMPTZ if has_zones else types.TIMESTAMP
    name = target.time_column if target else own
    name = name or column_names([*(each.name for each in columns.values()), "event_time"], str)[-1]
    column = SentColumn(name, kind, None, reading=reading)
    if key := next((key for key, each in columns.items() if each.name == name), None):
        columns[key] = column
    else:
        others = dict(columns)
        columns.clear()
        columns |= {name: column} | others
    return name


def _notes_on_time(timing: Timing) -> list[str]:
    if timing.event is None:
        return ["No column has the rows' times, so rows are stamped as they arrive. --time-column names one."]
    reading = timing.event.reading
    names = quoted_names(reading.names)
    note = f"The event time is {'made of columns' if reading.names[1:] else 'column'} {names}"
    note += f", read as {reading.format}" * (reading.format != AUTO)
    note += ". It has only dates, so each row's time is midnight" * reading.is_date
    return [note + "."]


def _notes_on_spellings(
    columns: Mapping[str, SentColumn], scan: Scan, found: dict[str, str], flags: Mapping[str, str]
) -> list[str]:
    new = [f"--{name} {found[name]}" for name in _HINTS if found.get(name, ".") != "." and name not in flags]
    notes = [f"It is read with {' and '.join(new)}"] if new else []
    seen = {marker for name, each in columns.items() if each.markers for marker in scan.profiles[name].markers_seen} - {
        ""
    }
    if seen:
        notes.append(
            f"Among numbers and times, {listed([*map(shown, sorted(seen))])} {'are' if len(seen) > 1 else 'is'} NULL."
        )
    return notes

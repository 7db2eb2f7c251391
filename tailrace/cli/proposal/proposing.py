"""The proposal for a sheet: for a new stream, or for the stream or table that there is."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from tailrace.cli.proposal import notes
from tailrace.cli.proposal.columns import SentColumn, event_column, sent_column
from tailrace.cli.proposal.decimal_marks import find_decimal_marks
from tailrace.cli.proposal.event_time import NO_TIME, Survey
from tailrace.cli.proposal.footers import Asides
from tailrace.cli.proposal.scanning import Scan, scan_values
from tailrace.cli.proposal.timing import study_times
from tailrace.cli.sheets.sheet import Sheet
from tailrace.cli.target import Target
from tailrace.formats.layouts import layout_of
from tailrace.model import types
from tailrace.model.feeds import TextLayout

_HINTS = ("datestyle", "decimal")
"""A stream's own values for these only settle what a file leaves in doubt."""


@dataclass(frozen=True)
class Proposal:
    """`flags` are for a new stream to keep, and `notes` are for the user."""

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
    return {name: value for name, value in _kept_flags(target).items() if name not in _HINTS} | dict(given)


def as_it_is(sheet: Sheet) -> Proposal:
    return Proposal([SentColumn(name, types.TEXT, name) for name in sheet.names])


def propose(sheet: Sheet, flags: Mapping[str, str], target: Target | None, is_paced: bool = False) -> Proposal:
    """The sheet's columns have the `target`'s names. Rows that are paced need times even if the target does not."""
    layout, usual = _spellings(flags), _kept_flags(target)
    settled = sheet.declared | ({n: kind for n, kind in target.columns.items() if n in sheet.names} if target else {})
    known = {name for name, kind in settled.items() if kind.is_timestamp or kind == types.DATE}
    asked = _asked_time(sheet, flags, target, is_paced)
    timing = study_times(sheet, layout, asked, known, usual.get("datestyle"), time.time_ns() // 1000)
    has_mark = bool(flags.keys() & {"decimal", "thousands"})
    scan = scan_values(sheet, timing, layout, settled, has_mark, is_new=target is None)
    marks = find_decimal_marks(scan.profiles, sheet.delimiter, usual.get("decimal"))
    columns = [
        sent_column(name, scan.profiles[name], marks.by_column.get(name), sheet, target)
        for name in _sent_names(sheet, scan, target)
    ]
    found = {"time_column": ",".join(timing.event.reading.names) if timing.event else NO_TIME} | sheet.flags
    hints = {"datestyle": timing.date_order} if timing.date_order and timing.is_order_proven else {}
    hints |= {"decimal": marks.usual} if marks.usual else {}
    time_column = None
    if timing.event and (target is None or target.time_column):
        event = event_column(timing.event.reading, scan.profiles, [each.name for each in columns], target)
        time_column, is_own = event.name, any(each.name == event.name for each in columns)
        columns = [event if each.name == event.name else each for each in columns] if is_own else [event, *columns]
    told = [*sheet.notes, *scan.notes, *marks.notes, *notes.on_spellings(columns, scan, hints, flags)]
    told += notes.on_target(sheet, scan, target, timing) if target else notes.on_stream(sheet, columns, scan, timing)
    times = timing.event if timing.event and timing.event.count else None
    kept = {**flags, **found, **hints}
    return Proposal(columns, time_column, times, timing.date_order, scan.short_rows, timing.asides, kept, told)


def _kept_flags(target: Target | None) -> dict[str, str]:
    return target.flags if target and target.flags else {}


def _spellings(flags: Mapping[str, str]) -> TextLayout:
    names = ("decimal", "thousands", "missing", "datestyle", "time_format", "short_rows")
    implied = {"decimal": ","} if flags.get("thousands") == "." else {}
    return layout_of(implied | {name: flags[name] for name in names if name in flags}, "csv")


def _asked_time(sheet: Sheet, flags: Mapping[str, str], target: Target | None, is_paced: bool) -> str | None:
    """Return it as --time-column has it, or None if it is to be found."""
    asked = flags.get("time_column")
    if target is None or asked != _kept_flags(target).get("time_column", None if asked is None else ""):
        return asked
    if target.time_column in sheet.names:
        return target.time_column
    return asked or (None if target.time_column or is_paced else NO_TIME)


def _sent_names(sheet: Sheet, scan: Scan, target: Target | None) -> list[str]:
    """A named stranger in CSV is sent too, for the server to judge the header."""
    if target:
        is_judged = sheet.delimiter is not None
        return [name for name in sheet.names if name in target.columns or (is_judged and name not in sheet.unnamed)]
    names = [name for name in sheet.names if name not in sheet.optional]
    if sheet.has_names:
        return [name for name in names if name not in sheet.unnamed or scan.profiles[name].count]
    # With no header, a delimiter at the end of each row looks like one more field.
    return names if scan.profiles[names[-1]].count or len(names) == 1 else names[:-1]

"""A derived stream's time: which column it is, and how far the stream's clock must be held back for it."""

from dataclasses import replace

from tailrace.model.definitions import Column
from tailrace.model.times import UTC
from tailrace.model.types import SqlType
from tailrace.plan.plans import Bound, Emit, Stamp
from tailrace.plan.windows import LastRows, Window
from tailrace.sql.bound import shape
from tailrace.sql.bound.uses import use_of
from tailrace.sql.lowering.continuous import ContinuousQuery

_ADDED_TIME = "cqtime"


def with_time(query: ContinuousQuery, columns: list[Column], marked: int | None) -> tuple[list[Column], int]:
    """Return the stream's columns, and which is CQTIME. Failing any other, the tick's time is added."""
    index = _natural_time(query, columns) if marked is None else marked
    columns = [*columns, *[Column(_ADDED_TIME, query.time_type)] * (index == len(columns))]
    columns[index] = replace(columns[index], not_null=True)
    return columns, index


def stamp_of(query: ContinuousQuery, index: int, stored_as: SqlType) -> tuple[Stamp | None, bool]:
    """Return what a column's values are, if it is known how far back they can lie, and whether they are window ends."""
    if query.zone != UTC and index < len(query.columns) and query.columns[index].type != stored_as:
        # The cast between the two kinds of timestamp moves it.
        return None, False
    bound = Bound.END if index == len(query.columns) else query.bound_of(index)
    windows: list[Window] = [use_of(table).window for table in query.live]
    if bound is Bound.END or (bound and windows[0].is_now):
        at_end = all(use_of(table).stream.stamped_at_end for table in query.driving)
        return Stamp(Bound.END), at_end or all(window.ticks_by_time for window in windows)
    if bound:
        return (Stamp(bound) if _lets_rows_go(windows[0]) else None), False
    tables = query.timed_by(index) if query.emit is not Emit.DSTREAM else []
    at_end = all(use_of(table).stream.stamped_at_end for table in tables)
    if tables and all(use_of(table).window.is_now for table in tables):
        return Stamp(Bound.END), at_end
    alike = len({(use_of(table).stream, use_of(table).window) for table in query.live}) == 1
    if tables and (alike or len(tables) == 1):
        window, once = use_of(tables[0]).window, query.emits_rows_once
        if _lets_rows_go(window) or (once and not window.ticks_by_key):
            first = next(index for index, table in enumerate(query.live) if table is tables[0])
            return Stamp(None, 0 if alike else first, once), at_end
    return None, False


def _lets_rows_go(window: Window) -> bool:
    """Otherwise one old row, of a key that has gone quiet perhaps, would hold the clock back for good."""
    pinned = isinstance(window.extent, LastRows) and window.partition and not window.extent.within
    return not (window.keeps_all or pinned)


def _natural_time(query: ContinuousQuery, columns: list[Column]) -> int:
    """A row's own time will do only if it is never NULL, and never late."""
    timestamps = [index for index, column in enumerate(columns) if column.type.is_timestamp]
    ends = [index for index in timestamps if query.bound_of(index) is Bound.END and not query.is_padded_bound(index)]
    single_istream = query.emit is Emit.ISTREAM and len({use_of(table).stream for table in query.live}) == 1
    passed = [
        index
        for index in timestamps
        if (tables := query.timed_by(index))
        and (single_istream or all(use_of(table).window.is_now for table in tables))
        and not (any(map(shape.may_be_padded, tables)) or query.lineage.is_subtotalled(index))
        and stamp_of(query, index, columns[index].type)[0]
    ]
    return next((found[0] for found in (ends, passed) if len(found) == 1), len(columns))

"""A derived stream's time: which column it is, and how far the stream's clock must be held back for it."""

from dataclasses import replace

from tailrace.model.definitions import Column
from tailrace.model.times import UTC
from tailrace.model.types import SqlType
from tailrace.plan.logical import sources
from tailrace.plan.logical.operators import GroupBy
from tailrace.plan.plans import Bound, Emit, Stamp
from tailrace.plan.windows import LastRows, Window
from tailrace.sql.lowering.lowered import LogicalQuery

_ADDED_TIME = "cqtime"


def with_time(query: LogicalQuery, columns: list[Column], marked: int | None) -> tuple[list[Column], int]:
    """Return the stream's columns, and which is CQTIME. Failing any other, the tick's time is added."""
    index = _natural_time(query, columns) if marked is None else marked
    columns = [*columns, Column(_ADDED_TIME, query.time_type)] if index == len(columns) else list(columns)
    columns[index] = replace(columns[index], not_null=True)
    return columns, index


def stamp_of(query: LogicalQuery, index: int, stored_as: SqlType) -> tuple[Stamp | None, bool]:
    """Return what a column's values are, if it is known how far back they can lie, and whether they are window ends."""
    if query.settings.zone != UTC and index < len(query.columns) and query.columns[index].type != stored_as:
        # The cast between the two kinds of timestamp moves it.
        return None, False
    bound = Bound.END if index == len(query.columns) else query.results.bound_of(index)
    windows = [each.window for each in query.windows]
    if bound is Bound.END or (bound and windows[0].is_now):
        at_end = all(each.stream.stamped_at_end for each in _driving(query))
        return Stamp(Bound.END), at_end or all(window.ticks_by_time for window in windows)
    if bound:
        return (Stamp(bound) if _lets_rows_go(windows[0]) else None), False
    timing = _timed_by(query, index) if query.emit is not Emit.DSTREAM else []
    at_end = all(each.stream.stamped_at_end for each in timing)
    if timing and all(each.window.is_now for each in timing):
        return Stamp(Bound.END), at_end
    alike = len({(each.stream, each.window) for each in query.windows}) == 1
    if timing and (alike or len(timing) == 1):
        window = timing[0].window
        once = query.emit is Emit.ISTREAM and query.root.is_linear and not (query.stored or query.varies)
        if _lets_rows_go(window) or (once and not window.ticks_by_key):
            return Stamp(None, 0 if alike else query.windows.index(timing[0]), once), at_end
    return None, False


def _timed_by(query: LogicalQuery, index: int) -> list[sources.Window]:
    """Return the windows whose CQTIME a column passes on, if it is nothing else."""
    lineage = query.results.lineage
    origins = lineage.origins(index)
    aliases = [each.text("table") for each in origins] if all(map(lineage.is_stream_time, origins)) else []
    return [each for each in query.windows if each.input.alias in aliases]


def _driving(query: LogicalQuery) -> list[sources.Window]:
    """Return the windows on whose rows it can emit: one under NOW if every row of output needs that, or else all."""
    block = query.block
    if block is None or query.emit is Emit.DSTREAM or (block.aggregate and block.aggregate.by is GroupBy.NOTHING):
        return query.windows
    return [each for each in query.windows if each.window.is_now and block.requires(each)][:1] or query.windows


def _lets_rows_go(window: Window) -> bool:
    """Otherwise one old row, of a key that has gone quiet perhaps, would hold the clock back for good."""
    pinned = isinstance(window.extent, LastRows) and window.partition and not window.extent.within
    return not (window.keeps_all or pinned)


def _natural_time(query: LogicalQuery, columns: list[Column]) -> int:
    """A row's own time will do only if it is never NULL, and never late."""
    results = query.results
    timestamps = [index for index, column in enumerate(columns) if column.type.is_timestamp]
    timestamps = [index for index in timestamps if not results.lineage.may_be_nulled(index)]
    ends = [index for index in timestamps if results.bound_of(index) is Bound.END]
    single_istream = query.emit is Emit.ISTREAM and len({each.stream for each in query.windows}) == 1
    passed = [
        index
        for index in timestamps
        if (timing := _timed_by(query, index))
        and (single_istream or all(each.window.is_now for each in timing))
        and stamp_of(query, index, columns[index].type)[0]
    ]
    return next((found[0] for found in (ends, passed) if len(found) == 1), len(columns))

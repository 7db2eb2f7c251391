"""Where a new query starts: its position, and how far back in the archives its windows reach."""

from collections.abc import Container, Sequence

from tailrace.engine.ticks.query import Position, Query
from tailrace.model.definitions import Stream
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import DAY, EARLIEST, FOREVER, Span
from tailrace.plan.plans import QueryPlan
from tailrace.plan.windows import Range
from tailrace.runtime.nodes.sources import Offset
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink
from tailrace.runtime.storage.database import Storage, compare_time


def new_position(
    plan: QueryPlan, stream_nodes: list[StreamNode], from_the_first_row: bool, to_be_filled: Container[object]
) -> Position:
    """The inline streams that are `to_be_filled` have no rows yet, but will get some from their sources' past."""
    position = Position()
    for stream, stream_node in zip(plan.streams, stream_nodes, strict=True):
        state, after = stream_node.clock.state, start_after(plan, stream.oid)
        if after and after > state.released and stream_node not in to_be_filled:
            # TRUNCATE is starting the query again, and the number is that of a row which is gone.
            after = 0
        if from_the_first_row and plan.start_at is None:
            after = after or 0
        goes_back = plan.has_history(stream) and (after is not None or plan.start_at is not None)
        position.seen.append((after or 0) if goes_back else max(state.released, after or 0))
        position.starts.append(state.origin if goes_back and after is not None else state.clock)
    position.first_row = 0 if plan.streams[0].archived else position.seen[0] + 1
    position.firsts = list(position.seen)
    position.is_open = not plan.has_start and (from_the_first_row or all(each is None for each in position.starts))
    if not (plan.streams[0].archived and stream_nodes[0].fed.rows):
        position.kept_from = -FOREVER
    return position


def position_now(plan: QueryPlan, stream_nodes: list[StreamNode]) -> Position:
    seen, starts = [each.fed.rows for each in stream_nodes], [each.fed.clock for each in stream_nodes]
    first_row = 0 if plan.streams[0].archived else seen[0] + 1
    return Position(seen, starts, first_row=first_row, skips_past=True, firsts=list(seen))


def rows_before(position: Position, streams: Sequence[StreamNode]) -> list[int]:
    """Return the cqseq after which a query has each one's rows. With no archive, it has those since it was made."""
    firsts = position.firsts or [0] * len(streams)
    return [0 if each.stream.archived else firsts[index] for index, each in enumerate(streams)]


def start_after(plan: QueryPlan, oid: int) -> int | None:
    windows = (each.window for each in plan.inputs if each.relation.oid == oid)
    return max((window.start_after for window in windows if window.start_after is not None), default=None)


def check_rows_are_kept(plan: QueryPlan, stream_node: StreamNode) -> None:
    """A reader that resumes must not miss rows without knowing. START AFTER 0 asks for whatever there is."""
    if not (after := start_after(plan, stream_node.stream.oid)):
        return
    check_has_row(stream_node, after)
    if after + 1 < (first := stream_node.first_kept_row):
        message = f'retention has removed rows {after + 1} to {first - 1} of stream "{stream_node.stream.name}"'
        raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, message, hint=f"START AFTER {first - 1} reads all the rest.")


def check_has_row(stream_node: StreamNode, cqseq: int) -> None:
    if cqseq > stream_node.fed.rows:
        message = f'stream "{stream_node.stream.name}" has no row {cqseq}: its last cqseq is {stream_node.fed.rows}'
        hint = "TRUNCATE, a restore or a crash may have taken its numbers back. START AFTER 0 reads all that it has."
        raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, message, hint=hint)


def first_row_since(stream_node: StreamNode, time: int, storage: Storage) -> int | None:
    return storage.first_row(stream_node.stream.stored_name, compare_time(stream_node.stream, ">=", time))


def needed_since(plan: QueryPlan, position: Position, stream: Stream, resumes: bool, storage: Storage) -> int | None:
    """Return how far back a query's own windows on a stream can reach, or None if they need no earlier row."""
    known = [start for start in (*position.starts, plan.start_at) if start is not None]
    # A stream that has no clock yet may still put the starting point anywhere.
    start = (EARLIEST if None in position.starts else min(known)) if position.start is None else position.clock
    if plan.pattern:
        return EARLIEST if plan.pattern.reach is None else start - plan.pattern.reach - 1
    times = []
    for each in plan.inputs:
        window = each.window
        if each.relation.oid != stream.oid:
            continue
        if each.appended or (each.filtered and not window.is_now) or isinstance(window.advance, int):
            times.append(EARLIEST)
        elif isinstance(window.extent, Range):
            reach = window.extent.span.nominal + (window.advance.nominal if isinstance(window.advance, Span) else 0)
            # An eager window last moved on a row. A month or a day may be longer than is nominal.
            moved = storage.last_time_before(stream, start) if window.is_eager else None
            leeway = reach // 8 + DAY if reach >= DAY else 0
            times.append((start if moved is None else moved) - reach - 1 - leeway)
        elif not window.is_now:
            times.append(EARLIEST)
        elif resumes or plan.start_at is not None:
            times.append(start - 1)
    return min(times, default=None)


def first_offset(
    query: Query, index: int, stream_node: StreamNode, since: int | None, goal: Offset, storage: Storage
) -> Offset:
    """Return the point in an archive from which to read: before the rows that fill windows, and those that tick."""
    rows = goal.rows if query.plan.start_at is not None else min(goal.rows, query.position.seen[index])
    # A row that was behind is older than those around it, and is needed only if a window reaches it or it is news.
    skips_older = stream_node.is_disordered and rows == goal.rows
    if since is not None and (first := first_row_since(stream_node, since, storage)):
        rows = min(rows, first - 1)
    return Offset(max(rows, stream_node.first_kept_row - 1), since if skips_older else None)


def is_removed(stream_node: StreamNode, since: int | None) -> bool:
    """Has retention taken any row from this time on?"""
    cut = stream_node.removed_before
    return since is not None and cut is not None and since < cut and stream_node.first_kept_row > 1


def is_ahead(table: TableSink, position: Position) -> bool:
    """Has a REPLACE table had ticks that sort after some which the query is yet to have?"""
    clocks = position.starts if position.start is None else [position.clock]
    return table.table.replace and table.clock is not None and any(c is None or c < table.clock for c in clocks)

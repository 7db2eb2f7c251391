"""Where a new query starts: its position, and how far back in the archives its windows reach."""

from collections.abc import Iterator

from tailrace.engine.shared.shared_query import SharedQuery
from tailrace.engine.ticks.query import Position
from tailrace.model.errors import Notice, SqlError, SqlState, warning
from tailrace.model.times import DAY, EARLIEST, Span, format_instant
from tailrace.plan.plans import QueryPlan
from tailrace.plan.windows import Range
from tailrace.runtime.nodes.sinks import TableSink
from tailrace.runtime.nodes.sources import Offset, Source
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.task import Task
from tailrace.runtime.storage.database import Storage, compare_time


def new_position(plan: QueryPlan, stream_nodes: list[StreamNode], from_the_first_row: bool) -> Position:
    position = Position()
    for stream, stream_node in zip(plan.streams, stream_nodes, strict=True):
        state, after = stream_node.clock.state, start_after(plan, stream.oid)
        if after and after > state.released and stream.oid > 0:
            # TRUNCATE is starting the query again, and the number is that of a row which is gone.
            after = 0
        if from_the_first_row and plan.start_at is None:
            after = after or 0
        goes_back = plan.has_history(stream) and (after is not None or plan.start_at is not None)
        position.seen.append((after or 0) if goes_back else max(state.released, after or 0))
        position.starts.append(state.origin if goes_back and after is not None else state.clock)
    position.first_row = 0 if plan.streams[0].archived else position.seen[0] + 1
    return position


def fill_through(pattern: Task, helper: Task) -> None:
    """Give a new pattern its helper's starting point, and move the helper back as far as the pattern reaches."""
    plan, position, storage = pattern.query.plan, helper.query.position, helper.services.storage
    clocks = [start for start in position.starts if start is not None]
    if not plan.pattern or len(clocks) < len(position.starts):
        return
    assert isinstance(helper.sink, StreamNode)
    pattern.query.position.starts[pattern.stream_nodes.index(helper.sink)] = min(clocks)
    since = EARLIEST if plan.pattern.reach is None else max(EARLIEST, min(clocks) - plan.pattern.reach - 1)
    for index, stream_node in enumerate(helper.stream_nodes):
        first = storage.first_row(stream_node.stream.stored_name, compare_time(stream_node.stream, ">=", since))
        position.seen[index] = first - 1 if first else position.seen[index]
        position.starts[index] = max(
            since, EARLIEST if stream_node.clock.state.origin is None else stream_node.clock.state.origin
        )


def note_as_history(pattern: Task, stream: StreamNode) -> None:
    """No row that an inline stream has had so far causes a tick of this pattern."""
    pattern.query.position.seen[pattern.stream_nodes.index(stream)] = stream.clock.state.accepted


def start_after(plan: QueryPlan, oid: int) -> int | None:
    windows = (each.window for each in plan.inputs if each.relation.oid == oid)
    return max((window.start_after for window in windows if window.start_after is not None), default=None)


def check_rows_are_kept(plan: QueryPlan, stream_node: StreamNode, storage: Storage) -> None:
    """A reader that resumes must not miss rows without knowing. START AFTER 0 asks for whatever there is."""
    if not (after := start_after(plan, stream_node.stream.oid)):
        return
    if after > stream_node.fed.rows:
        message = f'stream "{stream_node.stream.name}" has no row {after}: its last cqseq is {stream_node.fed.rows}'
        hint = "TRUNCATE, a restore or a crash may have taken its numbers back. START AFTER 0 reads all that it has."
        raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, message, hint=hint)
    if after + 1 < (first := first_kept_row(stream_node, storage)):
        message = f'retention has removed rows {after + 1} to {first - 1} of stream "{stream_node.stream.name}"'
        raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, message, hint=f"START AFTER {first - 1} reads all the rest.")


def first_kept_row(stream_node: StreamNode, storage: Storage) -> int:
    if stream_node.removed_before is None:
        return 1
    return storage.first_row(stream_node.stream.stored_name) or stream_node.fed.rows + 1


def needed_since(task: Task, stream_node: StreamNode, resumes: bool) -> int | None:
    """Return how far back its windows on a stream can reach, or None if they need no earlier row."""
    query, plan, position = task.query, task.query.plan, task.query.position
    if isinstance(query, SharedQuery) and plan.state:
        return EARLIEST if query.oldest_needed is None else query.oldest_needed - spare_time(task, resumes)
    known = [start for start in (*position.starts, plan.start_at) if start is not None]
    # A stream that has no clock yet may still put the starting point anywhere.
    start = (EARLIEST if None in position.starts else min(known)) if position.start is None else position.clock
    if plan.pattern:
        return EARLIEST if plan.pattern.reach is None else start - plan.pattern.reach - 1
    times = []
    for each in plan.inputs:
        window = each.window
        if each.relation.oid != stream_node.stream.oid or isinstance(query, SharedQuery):
            continue
        if each.appended or (each.filtered and not window.is_now) or isinstance(window.advance, int):
            times.append(EARLIEST)
        elif isinstance(window.extent, Range):
            reach = window.extent.span.nominal + (window.advance.nominal if isinstance(window.advance, Span) else 0)
            # An eager window last moved on a row. A month or a day may be longer than is nominal.
            moved = task.services.storage.last_time_before(stream_node.stream, start) if window.is_eager else None
            times.append((start if moved is None else moved) - reach - 1 - (reach // 8 + DAY) * (reach >= DAY))
        elif not window.is_now:
            times.append(EARLIEST)
        elif resumes or plan.start_at is not None:
            times.append(start - 1)
    return min(times, default=None)


def spare_time(task: Task, resumes: bool) -> int:
    """How much more than its next window a shared query needs, if its latest tick is to be evaluated again."""
    query, window = task.query, task.query.plan.inputs[0].window.plain
    if window is None or not (query.plan.replaces or (resumes and query.changes)):
        return 0
    return query.position.next_tick - latest_tick(query.position, window.advance, resumes)


def latest_tick(position: Position, advance: int, resumes: bool) -> int:
    had_tick = position.last_good_tick if resumes else None
    return position.next_tick - advance if had_tick is None else had_tick


def first_fed(task: Task, index: int, since: int | None, goal: Offset) -> Offset:
    """Return the point in an archive from which to read: before the rows that fill windows, and those that tick."""
    stream_node, storage = task.stream_nodes[index], task.services.storage
    rows = goal.rows if task.query.plan.start_at is not None else min(goal.rows, task.query.position.seen[index])
    if since is not None and (
        first := storage.first_row(stream_node.stream.stored_name, compare_time(stream_node.stream, ">=", since))
    ):
        rows = min(rows, first - 1)
    return Offset(max(rows, first_kept_row(stream_node, storage) - 1), None)


def is_removed(stream_node: StreamNode, since: int | None, storage: Storage) -> bool:
    """Has retention taken any row from this time on?"""
    cut = stream_node.removed_before
    return since is not None and cut is not None and since < cut and first_kept_row(stream_node, storage) > 1


def is_ahead(table: TableSink, position: Position) -> bool:
    """Has a REPLACE table had ticks that sort after some which the query is yet to have?"""
    clocks = position.starts if position.start is None else [position.clock]
    return table.table.replace and table.clock is not None and any(c is None or c < table.clock for c in clocks)


def lost_past(source: Source) -> Notice:
    if isinstance(source, TableSink):
        until = format_instant(source.clock or 0)
        return warning(
            f'REPLACE table "{source.table.name}" keeps no past, so ticks before {until} see it as it is now'
        )
    assert isinstance(source, StreamNode)
    before = format_instant(source.removed_before or 0)
    return warning(
        f'retention has removed the rows of stream "{source.stream.name}" before {before}; windows lack them'
    )


def partial_windows(task: Task) -> Iterator[Notice]:
    """Say which windows lack rows that came before the query, because their stream keeps none."""
    plan = task.query.plan
    for stream, stream_node in zip(plan.streams, task.stream_nodes, strict=True):
        clock = _missed_until(task, stream_node)
        extents = [each.window.extent for each in plan.inputs if each.relation == stream and not each.window.is_now]
        if (extents or plan.pattern) and clock is not None:
            which = "windows are partial at first"
            if plan.pattern:
                which = "the pattern sees only rows from now on"
            elif all(isinstance(extent, Range) for extent in extents):
                longest = max(extent.span.nominal for extent in extents if isinstance(extent, Range))
                which = f"windows that end by {format_instant(clock + longest)} are partial"
            hint = "A stream of TYPE ARCHIVED starts a new query with full windows."
            if stream.oid < 0 and plan.has_history(stream):
                hint = "< ... START AT 'timestamp' > reads its archives from then on."
            yield Notice(f'{which}: stream "{stream.name}" keeps no earlier rows', hint=hint)


def _missed_until(task: Task, stream_node: StreamNode) -> int | None:
    """Return the time up to which a new query lacks a stream's rows, if it lacks any."""
    helper = next((each for each in task.helpers if each.sink is stream_node), None)
    if helper is None:
        return (
            stream_node.clock.state.clock
            if stream_node.clock.state.released and not stream_node.stream.archived
            else None
        )
    plan = task.query.plan
    if helper.fills or helper.query.plan.has_start or (plan.has_start and plan.has_history(stream_node.stream)):
        return None
    states = (
        stream_node.clock.state
        for each in helper.with_helpers()
        for stream_node in each.stream_nodes
        if stream_node.stream.oid > 0
    )
    return max((state.clock for state in states if state.released and state.clock is not None), default=None)

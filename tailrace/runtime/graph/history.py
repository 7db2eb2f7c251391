"""Where a new query starts: its position, and how far back in the archives its windows reach."""

from collections.abc import Iterator

from tailrace.engine.shared.shared_query import SharedQuery
from tailrace.engine.ticks.query import Position
from tailrace.model.errors import Notice, SqlError, SqlState, warning
from tailrace.model.times import DAY, EARLIEST, Span, format_instant
from tailrace.plan.plans import QueryPlan
from tailrace.plan.windows import Range
from tailrace.runtime.nodes.sinks import TableSink
from tailrace.runtime.nodes.sources import Fed, Source
from tailrace.runtime.nodes.stream import Flow
from tailrace.runtime.nodes.task import Reader
from tailrace.runtime.storage.database import Storage, compare_time


def new_position(plan: QueryPlan, flows: list[Flow], from_the_first_row: bool) -> Position:
    position = Position()
    for stream, flow in zip(plan.streams, flows, strict=True):
        state, after = flow.clock.state, start_after(plan, stream.oid)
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


def fill_through(pattern: Reader, helper: Reader) -> None:
    """Give a new pattern its helper's starting point, and move the helper back as far as the pattern reaches."""
    plan, position, storage = pattern.query.plan, helper.query.position, helper.services.storage
    clocks = [start for start in position.starts if start is not None]
    if not plan.pattern or len(clocks) < len(position.starts):
        return
    assert isinstance(helper.sink, Flow)
    pattern.query.position.starts[pattern.flows.index(helper.sink)] = min(clocks)
    since = EARLIEST if plan.pattern.reach is None else max(EARLIEST, min(clocks) - plan.pattern.reach - 1)
    for index, flow in enumerate(helper.flows):
        first = storage.first_row(flow.stream.stored_name, compare_time(flow.stream, ">=", since))
        position.seen[index] = first - 1 if first else position.seen[index]
        position.starts[index] = max(since, EARLIEST if flow.clock.state.origin is None else flow.clock.state.origin)


def note_as_history(pattern: Reader, stream: Flow) -> None:
    """No row that an inline stream has had so far causes a tick of this pattern."""
    pattern.query.position.seen[pattern.flows.index(stream)] = stream.clock.state.accepted


def start_after(plan: QueryPlan, oid: int) -> int | None:
    windows = (each.window for each in plan.inputs if each.relation.oid == oid)
    return max((window.start_after for window in windows if window.start_after is not None), default=None)


def check_rows_are_kept(plan: QueryPlan, flow: Flow, storage: Storage) -> None:
    """A reader that resumes must not miss rows without knowing. START AFTER 0 asks for whatever there is."""
    if not (after := start_after(plan, flow.stream.oid)):
        return
    if after > flow.fed.rows:
        message = f'stream "{flow.stream.name}" has no row {after}: its last cqseq is {flow.fed.rows}'
        hint = "TRUNCATE, a restore or a crash may have taken its numbers back. START AFTER 0 reads all that it has."
        raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, message, hint=hint)
    if after + 1 < (first := first_kept_row(flow, storage)):
        message = f'retention has removed rows {after + 1} to {first - 1} of stream "{flow.stream.name}"'
        raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, message, hint=f"START AFTER {first - 1} reads all the rest.")


def first_kept_row(flow: Flow, storage: Storage) -> int:
    if flow.removed_before is None:
        return 1
    return storage.first_row(flow.stream.stored_name) or flow.fed.rows + 1


def needed_since(reader: Reader, flow: Flow, resumes: bool) -> int | None:
    """Return how far back its windows on a stream can reach, or None if they need no earlier row."""
    query, plan, position = reader.query, reader.query.plan, reader.query.position
    if isinstance(query, SharedQuery) and plan.state:
        return EARLIEST if query.oldest_needed is None else query.oldest_needed - spare_time(reader, resumes)
    known = [start for start in (*position.starts, plan.start_at) if start is not None]
    # A stream that has no clock yet may still put the starting point anywhere.
    start = (EARLIEST if None in position.starts else min(known)) if position.start is None else position.clock
    if plan.pattern:
        return EARLIEST if plan.pattern.reach is None else start - plan.pattern.reach - 1
    times = []
    for each in plan.inputs:
        window = each.window
        if each.relation.oid != flow.stream.oid or isinstance(query, SharedQuery):
            continue
        if each.appended or (each.filtered and not window.is_now) or isinstance(window.advance, int):
            times.append(EARLIEST)
        elif isinstance(window.extent, Range):
            reach = window.extent.span.nominal + (window.advance.nominal if isinstance(window.advance, Span) else 0)
            # An eager window last moved on a row. A month or a day may be longer than is nominal.
            moved = reader.services.storage.last_time_before(flow.stream, start) if window.is_eager else None
            times.append((start if moved is None else moved) - reach - 1 - (reach // 8 + DAY) * (reach >= DAY))
        elif not window.is_now:
            times.append(EARLIEST)
        elif resumes or plan.start_at is not None:
            times.append(start - 1)
    return min(times, default=None)


def spare_time(reader: Reader, resumes: bool) -> int:
    """How much more than its next window a shared query needs, if its latest tick is to be evaluated again."""
    query, window = reader.query, reader.query.plan.inputs[0].window.plain
    if window is None or not (query.plan.replaces or (resumes and query.changes)):
        return 0
    return query.position.next_tick - latest_tick(query.position, window.advance, resumes)


def latest_tick(position: Position, advance: int, resumes: bool) -> int:
    had_tick = position.last_good_tick if resumes else None
    return position.next_tick - advance if had_tick is None else had_tick


def first_fed(reader: Reader, index: int, since: int | None, goal: Fed) -> Fed:
    """Return the point in an archive from which to read: before the rows that fill windows, and those that tick."""
    flow, storage = reader.flows[index], reader.services.storage
    rows = goal.rows if reader.query.plan.start_at is not None else min(goal.rows, reader.query.position.seen[index])
    if since is not None and (
        first := storage.first_row(flow.stream.stored_name, compare_time(flow.stream, ">=", since))
    ):
        rows = min(rows, first - 1)
    return Fed(max(rows, first_kept_row(flow, storage) - 1), None)


def is_removed(flow: Flow, since: int | None, storage: Storage) -> bool:
    """Has retention taken any row from this time on?"""
    cut = flow.removed_before
    return since is not None and cut is not None and since < cut and first_kept_row(flow, storage) > 1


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
    assert isinstance(source, Flow)
    before = format_instant(source.removed_before or 0)
    return warning(
        f'retention has removed the rows of stream "{source.stream.name}" before {before}; windows lack them'
    )


def partial_windows(reader: Reader) -> Iterator[Notice]:
    """Say which windows lack rows that came before the query, because their stream keeps none."""
    plan = reader.query.plan
    for stream, flow in zip(plan.streams, reader.flows, strict=True):
        clock = _missed_until(reader, flow)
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


def _missed_until(reader: Reader, flow: Flow) -> int | None:
    """Return the time up to which a new query lacks a stream's rows, if it lacks any."""
    helper = next((each for each in reader.helpers if each.sink is flow), None)
    if helper is None:
        return flow.clock.state.clock if flow.clock.state.released and not flow.stream.archived else None
    plan = reader.query.plan
    if helper.fills or helper.query.plan.has_start or (plan.has_start and plan.has_history(flow.stream)):
        return None
    states = (flow.clock.state for each in helper.with_helpers() for flow in each.flows if flow.stream.oid > 0)
    return max((state.clock for state in states if state.released and state.clock is not None), default=None)

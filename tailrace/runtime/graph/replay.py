"""Feeding a query from the archives, a slice at a time, until it is live.

    archive   ----|--------------------|-----------------|------>
                  first needed row     history           the stream now
                  ticks are silent,    `_finish_history` `lag` ends, and the query
                  unless after START                     takes its sources' news

Other work runs between two slices. The last slice and the change to live news are one step of the engine's thread,
so no row is missed or taken twice.
"""

import time
from collections.abc import Sequence

from tailrace.engine.relational.merged_query import MergedQuery
from tailrace.engine.shared.shared_query import SharedQuery
from tailrace.engine.streams.clock import Release
from tailrace.engine.ticks.query import Outputs
from tailrace.model.times import EARLIEST, FOREVER
from tailrace.runtime.graph import history
from tailrace.runtime.nodes.sinks import TableSink
from tailrace.runtime.nodes.sources import Offset, Source
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.task import Lag, Task

# Slices grow and shrink to take about this long, which is how long they delay other queries.
_SLICE_SECONDS = 0.1
_FEWEST_ROWS, MOST_ROWS = 1024, 1 << 20


def begin(task: Task, resumes: bool, goals: list[Offset] | None = None) -> list[Source]:
    """Start a query that has empty windows. Return the sources that no longer have all of the past that it needs.

    The archives and the tables that it follows must be committed. `goals` is where history ends, if not now.
    """
    query, storage = task.query, task.services.storage
    goals, lacking = goals or [source.fed for source in task.sources], list[Source]()
    if isinstance(query, SharedQuery):
        task.begin([])
        task.lead()
    fed, since = [Offset(goal.rows, None) for goal in goals], None
    for index, source in enumerate(task.sources):
        if isinstance(source, TableSink):
            query.push(index, source.as_it_stands())
            fed[index] = source.fed
            lacking += [source] * history.is_ahead(source, query.position)
        elif isinstance(source, StreamNode) and task.reads_archive(index) and goals[index].clock is not None:
            since = history.needed_since(task, source, resumes)
            fed[index] = history.first_fed(task, index, since, goals[index])
            lacking += [source] * history.is_removed(source, since, storage)
    if _can_be_live(task, fed, goals, since):
        task.share()
        task.take(next_news(task, fed, goals, 0))
        finish_history(task, resumes)
    else:
        removed = task.sources[0].removed_before if task.sources[0] in lacking else None
        task.keep_apart(fed[0], max(each for each in (EARLIEST, since, removed) if each is not None))
        task.lag = Lag(fed, goals, resumes)
    return lacking


def step(task: Task) -> None:
    """Read and evaluate one slice. There must be no changes since the writer's last mark."""
    lag, began = task.lag, time.monotonic()
    assert lag
    if task.query.plan.followed:
        task.services.writer.flush()
    now = [source.fed for source in task.sources]
    goals = [goal if task.reads_archive(i) else now[i] for i, goal in enumerate(lag.history or now)]
    news = next_news(task, lag.fed, goals, lag.slice_rows)
    if task.shared_state and news[0]:
        task.shared_state.add(news[0], lag.fed[0])
    made = task.query.position.rows_made
    task.take(news)
    if lag.history and task.fills and isinstance(task.sink, StreamNode) and task.query.position.rows_made > made:
        history.note_as_history(task.fills, task.sink)
    if lag.history and lag.fed == goals:
        finish_history(task, lag.resumes, goals)
        # Recovery repeats the rows after a snapshot, but not that step.
        lag.history = task.saved = None
    if task.shared_state:
        task.shared_state.trim(history.spare_time(task, lag.resumes) if lag.history else 0)
    if lag.fed == now:
        task.lag = None
        task.share()
    scale = min(_SLICE_SECONDS / max(time.monotonic() - began, 1e-6), 2)
    lag.slice_rows = min(max(int(lag.slice_rows * scale), _FEWEST_ROWS), MOST_ROWS)


def next_news(
    task: Task, fed: list[Offset], goals: list[Offset], most: int, others: Sequence[Task] = ()
) -> list[Release | None]:
    """Read on towards the goals, and move `fed`. Streams that are ahead of the others wait, so that few rows do.

    The rows also have the columns that `others` need, which have the same sources.
    """
    news: list[Release | None] = [None] * len(fed)
    clocks = {i: -FOREVER if each.clock is None else each.clock for i, each in enumerate(fed) if each != goals[i]}
    for index, clock in clocks.items():
        source, after, goal = task.sources[index], fed[index], goals[index]
        is_live = index < len(task.query.plan.streams)
        columns = [name for each in (task, *others) for name in each.query.columns_read(index)] if is_live else None
        has_rows = source.log is not None and (is_live or isinstance(source, TableSink))
        if not has_rows or goal.rows - after.rows <= most:
            news[index] = source.again(after, goal.rows if has_rows else after.rows, goal.clock, columns)
            fed[index] = goal
        elif clock == min(clocks.values()):
            news[index] = release = source.again(after, after.rows + most, None, columns)
            fed[index] = Offset(after.rows + most, release.clock)
    return news


def finish_history(task: Task, resumes: bool, fed: list[Offset] | None = None, has_windows: bool = False) -> None:
    """A REPLACE table starts out filled. A query that `resumes` another's output needs a relation to compare with."""
    query = task.query
    had_tick = resumes and query.position.last_good_tick is not None
    is_full = all(stream.archived for stream in query.plan.streams) or has_windows
    if not is_full or task.stopped or not query.has_begun or _starts_later(task, fed or task.fed):
        return
    made, again = query.position.rows_made, _latest_again(task, resumes, (fed or task.fed)[0])
    if query.plan.replaces:
        task.deliver(again)
    elif had_tick and isinstance(query, MergedQuery) and query.windows.prober:
        query.has_ticked = True
        query.windows.prober.take_as_seen()
    elif had_tick and (query.changes or (isinstance(query, MergedQuery) and query.groups)):
        list(again)
    query.position.rows_made = made


def _starts_later(task: Task, fed: list[Offset]) -> bool:
    """Until its START, a query has had no tick."""
    query, start_at = task.query, task.query.plan.start_at
    latest = query.windows.latest if isinstance(query, MergedQuery) else []
    if start_at is not None and latest and latest[1] < start_at:
        return True
    return any(seen > each.rows for seen, each in zip(query.position.seen, fed, strict=False))


def _can_be_live(task: Task, fed: list[Offset], goals: list[Offset], since: int | None) -> bool:
    """Is there nothing to read, or nothing that the state of other queries does not have?"""
    query, stream_node = task.query, task.stream_nodes[0]
    if not any(task.reads_archive(index) and goal.clock is not None for index, goal in enumerate(goals)):
        return goals == task.fed
    if not isinstance(query, SharedQuery) or goals != task.fed:
        return False
    if query.plan.state is None:
        return fed[0].rows == goals[0].rows
    shared, is_ahead = stream_node.shared_states.get(query.plan.state), query.position.next_tick > (goals[0].clock or 0)
    if is_ahead and shared is not None and since is not None and shared.reach_of(query.plan.lane) <= since:
        fed[0] = Offset(goals[0].rows, None)
        return True
    return False


def _latest_again(task: Task, resumes: bool, fed: Offset) -> Outputs:
    query, stream_node = task.query, task.stream_nodes[0]
    if isinstance(query, MergedQuery):
        yield from query.latest_again()
        return
    assert isinstance(query, SharedQuery)
    if window := query.plan.inputs[0].window.plain:
        tick, origin = history.latest_tick(query.position, window.advance, resumes), stream_node.clock.state.origin
        if origin is not None and tick > origin and (query.plan.start_at is None or tick >= query.plan.start_at):
            yield from query.tick_again(tick)
    elif fed.rows >= history.first_kept_row(stream_node, task.services.storage):
        yield from query.tick_on_rows(stream_node.again(Offset(fed.rows - 1, None), fed.rows, fed.clock).rows)

"""Folding a continuous query into the shared plan, as a task with a helper for each of its inline streams."""

from collections.abc import Container, Mapping

from tailrace.engine.ticks.query import Position
from tailrace.model import system
from tailrace.model.changes import ChangeStream
from tailrace.model.definitions import MaterializedView, Relation
from tailrace.model.errors import Notice, SqlError, SqlState
from tailrace.plan.plans import QueryPlan, Shared
from tailrace.runtime.graph.graph import NEW, Graph, Node
from tailrace.runtime.nodes.sources import Sink, Source, wall_clock
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink
from tailrace.runtime.storage.database import Progress
from tailrace.runtime.tasks import history
from tailrace.runtime.tasks.lag import Lag
from tailrace.runtime.tasks.notices import lost_past, partial_windows
from tailrace.runtime.tasks.own_task import OwnTask
from tailrace.runtime.tasks.shared_task import SharedTask
from tailrace.runtime.tasks.starting import new_query
from tailrace.runtime.tasks.task import Task
from tailrace.runtime.views.node import ViewNode


def check(graph: Graph, plan: QueryPlan, afresh: Container[Source] = ()) -> None:
    """Raise if the query cannot start, once these sources are as new. It also commits what the start reads."""
    inner = {stream.oid: own for stream, own in plan.inner}
    if plan.followed or any(stream.archived or isinstance(stream, ChangeStream) for stream in plan.streams):
        graph.services.writer.flush()
    for relation in plan.sources:
        if relation.oid in inner:
            check(graph, inner[relation.oid], afresh)
        elif relation.oid in system.SYSTEM_STREAMS:
            continue
        elif isinstance(relation, ChangeStream):
            graph.check_exists(relation)
        elif (source := graph.sources.get(relation.oid)) is None:
            raise SqlError(SqlState.UNDEFINED_TABLE, "a stream or table that the query reads was dropped")
        elif isinstance(source, StreamNode) and source not in afresh:
            history.check_rows_are_kept(plan, source)
    for view in (graph.sources.get(relation.oid) for relation in (*plan.followed, *plan.tables)):
        if isinstance(view, ViewNode) and view not in afresh and isinstance(trouble := view.trouble, SqlError):
            raise SqlError(trouble.state, trouble.message, hint=trouble.hint)


def start(graph: Graph, name: str, plan: QueryPlan, sink: Sink) -> tuple[list[Node], list[Notice]]:
    """Fold a checked query into the running plan, in place of any that fills the same sink.

    Return the nodes to run next, and what to tell its creator.
    """
    for stream in (graph.sources.get(each.oid) for each in plan.named_streams):
        if isinstance(stream, StreamNode):
            graph.groups.prepare(stream)
    old, notices = graph.tasks.pop(sink, None), list[Notice]()
    if isinstance(sink, TableSink) and not (old or sink.began):
        streams = (graph.sources.get(each.oid) for each in plan.named_streams)
        sink.began = {str(each.stream.oid): each.fed for each in streams if isinstance(each, StreamNode)}
    # Inline streams are made anew, so no position in the old ones can be taken over.
    skips_past = bool(old and old.query.has_begun and plan.inner and not plan.output.replaces)
    task = attach(graph, name, plan, sink, skips_past=skips_past)
    has_windows = old is not None and task.take_over(old)
    for each in task.with_helpers():
        if old and skips_past:
            each.inherit_from(old)
        resumes, is_full = (old is not None, has_windows) if each is task else (False, False)
        if not is_full:
            notices += partial_windows(each)
        with each.guarded():
            notices += map(lost_past, each.start(resumes, is_full))
            if sink.is_paused:
                each.pause()
    if old:
        graph.detach(old)
    return list(task.with_helpers()), notices


def attach(
    graph: Graph,
    name: str,
    whole: QueryPlan,
    consumer: Sink,
    past: Mapping[str, Progress] = NEW,
    skips_past: bool = False,
) -> Task:
    """Connect a query that has empty windows and has not begun."""

    def new_task(plan: QueryPlan, sink: Sink, goes_back: bool) -> Task:
        """One that `goes_back` runs as though it had been made before its streams' first rows."""
        _add_system_streams(graph, plan, past)
        for changes in (each for each in plan.streams if isinstance(each, ChangeStream)):
            graph.followed(changes, past)
        known, helpers = dict(graph.sources), []
        for index, (stream, inner) in enumerate(plan.inner):
            known[stream.oid] = graph.new_stream_node(stream, inner, sink.node and f"{sink.node}.{index}", past)
            starts = goes_back or plan.start_at is not None or history.start_after(plan, stream.oid) is not None
            helpers.append(new_task(inner, known[stream.oid], starts and plan.has_history(stream)))
        sources = [_as_read(graph, known[relation.oid], relation, past) for relation in plan.sources]
        stream_nodes = [source for source in sources[: len(plan.streams)] if isinstance(source, StreamNode)]
        progress = past.get(sink.node or "", {})
        if saved := progress.get("query"):
            position = Position(**saved)
        elif skips_past:
            position = history.position_now(plan, stream_nodes)
        else:
            to_be_filled = [helper.sink for helper in helpers if helper.has_had_input]
            position = history.new_position(plan, stream_nodes, goes_back, to_be_filled)
            # An inline stream has no clock yet, but it starts where its own query does.
            position.is_open &= goes_back or all(helper.query.position.is_open for helper in helpers)
        for source in sources:
            if isinstance(source, TableSink):
                source.followers += 1
        kind = SharedTask if isinstance(plan.strategy, Shared) else OwnTask
        query = new_query(plan, position, graph.services, graph.groups.partition_count(plan, sources, consumer))
        lag = Lag.from_progress(progress["lag"], sources, query, graph.services) if progress.get("lag") else None
        task: Task = kind(name, query, sink, consumer, sources, graph.services, lag, helpers)
        for (stream, _), helper in zip(plan.inner, helpers, strict=True):
            if plan.is_filled_through(stream) and not goes_back:
                task.fill_from(helper, is_new=not saved)
        graph.groups.add(task)
        return task

    graph.tasks[consumer] = new_task(whole, consumer, goes_back=False)
    graph.reorder()
    if isinstance(consumer, Source):
        consumer.failure = None
    return graph.tasks[consumer]


def _as_read(graph: Graph, source: Source, relation: Relation, past: Mapping[str, Progress]) -> Source:
    if isinstance(source, ViewNode) and isinstance(relation, MaterializedView):
        return graph.views.follow(source, graph.stream_node(relation.derivation.live[0]), past)
    return source


def _add_system_streams(graph: Graph, plan: QueryPlan, past: Mapping[str, Progress]) -> None:
    for stream in plan.streams:
        is_missing = stream.oid in system.SYSTEM_STREAMS and stream.oid not in graph.sources
        if is_missing and (stream_node := graph.add(stream, None, past)).fed.clock is None:
            stream_node.advance(wall_clock())

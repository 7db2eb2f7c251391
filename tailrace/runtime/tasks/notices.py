"""Telling whoever makes a query which rows its first windows lack."""

from collections.abc import Iterator

from tailrace.model.changes import ChangeStream
from tailrace.model.errors import Notice, warning
from tailrace.model.times import format_instant
from tailrace.plan.windows import Range
from tailrace.runtime.nodes.sources import Source
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink
from tailrace.runtime.tasks.task import Task


def lost_past(source: Source) -> Notice:
    if isinstance(source, TableSink):
        name, until = source.table.name, format_instant(source.clock or 0)
        return warning(f'REPLACE table "{name}" keeps no past, so ticks before {until} see it as it is now')
    assert isinstance(source, StreamNode)
    name, before = source.stream.name, format_instant(source.removed_before or 0)
    return warning(f'retention has removed the rows of stream "{name}" before {before}; windows lack them')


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
    if isinstance(stream_node.stream, ChangeStream):
        return None
    if helper is None:
        return stream_node.fed.clock if stream_node.fed.rows and not stream_node.stream.archived else None
    plan = task.query.plan
    if helper.fills or helper.query.plan.has_start or (plan.has_start and plan.has_history(stream_node.stream)):
        return None
    named = (each.fed for task in helper.with_helpers() for each in task.stream_nodes if each.stream.oid > 0)
    return max((fed.clock for fed in named if fed.rows and fed.clock is not None), default=None)

"""Where a raw stream's release must be cut, so that what comes out of a tick does not depend on the batches.

Within one round, the ticks come first, and then the rows that are behind. A table ends up right either way. But a
cursor or a derived stream gets each tick as it was when it closed, with all the rows that had come by then:

    arrival     a  b  x  c | d  e          x is behind, and the tick | is after the clock that it met
    rounds     [a  b  x  c][| d  e]
"""

from collections.abc import Callable, Iterable

import numpy as np

from tailrace.engine.shared.revising import ticks_holding
from tailrace.model.times import FOREVER, Int64s
from tailrace.plan.plans import Emit, Shared
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink
from tailrace.runtime.tasks.task import Task


def next_tick_of(stream: StreamNode, downstream: Iterable[object]) -> Callable[[Int64s, Int64s], int] | None:
    """Return the stream's `next_tick`."""
    tasks = [each for each in downstream if isinstance(each, Task)]
    # A query that reads an archive as a table needs a commit between two rounds.
    if any(task.query.plan.followed for task in tasks):
        return None
    strict = [task for task in tasks if _is_strict(task)]
    if not any(task.query.plan.revises for task in strict):
        return None
    plain = [task for task in strict if _reads_plainly(task, stream)]
    # Where nothing further on has windows, only a row that an open window holds can change a tick to come.
    plain = plain if len(plain) == len(strict) else []
    windows = {task.query.plan.inputs[0].window.plain for task in plain}
    others = list({tuple(each.window for each in task.query.plan.inputs): task for task in strict}.values())

    def next_tick(places: Int64s, met: Int64s) -> int:
        if not windows:
            return min(task.query.tick_after(int(met[0])) for task in others)
        ticks = [FOREVER]
        for window in filter(None, windows):
            if len(open_ones := np.flatnonzero(ticks_holding(window, places)[1] > met)):
                ticks.append(window.tick_after(int(met[open_ones[0]])))
        return min(ticks)

    return next_tick


def _is_strict(task: Task) -> bool:
    """Is its first output of a tick for good?"""
    plan = task.query.plan
    if plan.revises:
        window, retention = plan.inputs[0].window.plain, plan.streams[0].retention
        outlasts_rows = window is not None and retention is not None and window.visible + window.advance > retention
        is_counted = plan.output.limit is not None or plan.output.offset > 0
        return not (plan.output.replaces or isinstance(task.sink, TableSink)) or is_counted or outlasts_rows
    return plan.keeps_rows and not plan.output.replaces and any(each.is_revised for each in task.stream_nodes)


def _reads_plainly(task: Task, stream: StreamNode) -> bool:
    plan = task.query.plan
    return isinstance(plan.strategy, Shared) and task.sources == [stream] and plan.output.emit is Emit.RSTREAM

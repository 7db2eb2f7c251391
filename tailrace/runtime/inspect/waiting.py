"""Why a query is silent."""

from tailrace.model.times import format_instant
from tailrace.runtime.nodes.sources import Source
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink
from tailrace.runtime.tasks import idling
from tailrace.runtime.tasks.rounds import Round
from tailrace.runtime.tasks.task import Task


def waiting_for(task: Task) -> str:
    query, sources = task.query, task.sources
    if task.is_paused:
        return "RESUME"
    if task.lag and task.is_behind:
        rows = sum(source.fed.rows - fed.rows for source, fed in zip(sources, task.committed_fed, strict=True))
        if not (task.consumer.is_full or task.lag.history):
            return f"its own work, with {counted_rows(rows)} to go"
        what = "its reader to take rows" if task.consumer.is_full else "its replay of history"
        return f"{what}, with {counted_rows(rows)} of the archive to go"
    if query.finished:
        return "nothing: it has reached its LIMIT"
    if query.position.passed:
        sources = [each.source for each in idling.leaders(idling.inputs_in(Round.of(sources), sources))]
    if clockless := [source for source in sources if source.fed.clock is None]:
        if holder := _holder(clockless[0]):
            return f"the first row of {holder}, which holds the clock of {_name(clockless[0])}"
        return _through(task, clockless[0], f"the first row or heartbeat of {' and '.join(map(_name, clockless))}")
    slowest = min(sources, key=lambda source: source.fed.clock or 0)
    clock = slowest.fed.clock or 0
    stands = f"; it is at {format_instant(clock)}"
    if isinstance(slowest, StreamNode) and (count := slowest.clock.waiting_count):
        cause = "out its slack" if slowest.stream.slack else "for it"
        cause = f"for {holder}, which holds it" if (holder := _holder(slowest)) else cause
        stands += f", with {counted_rows(count)} waiting {cause}"
    if (due := min(query.next_due(), default=None)) is not None and due > clock:
        if count := query.waiting_rows:
            stands += f", with {counted_rows(count)} waiting for it"
        return _through(task, slowest, f"the clock of {_name(slowest)} to reach {format_instant(due)}{stands}")
    if isinstance(slowest, StreamNode) and (due := slowest.clock.next_release) is not None:
        return f"the clock of {_name(slowest)} to reach {format_instant(due)}{stands}"
    if query.plan.pattern:
        return _through(task, slowest, f"rows of {' or '.join(map(_name, task.stream_nodes))} that complete a match")
    which = f" with {query.plan.shared.predicate}" if query.plan.shared.predicate.conjuncts else ""
    return _through(task, slowest, f"a row of {' or '.join(map(_name, task.stream_nodes))}{which}")


def counted_rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count} rows"


def _through(task: Task, source: Source, text: str) -> str:
    """Go on to the cause, where no other row of tcq_queries would tell it."""
    if source.failure:
        return f"{_name(source)}, whose query has stopped: {source.failure.message}"
    return next((waiting_for(helper) for helper in task.helpers if helper.sink is source), text)


def _holder(source: Source) -> str | None:
    return source.clock.holder if isinstance(source, StreamNode) else None


def _name(source: Source) -> str:
    if isinstance(source, TableSink):
        return f"{source.table.kind} {source.table.name}"
    assert isinstance(source, StreamNode)
    return f"stream {source.stream.name}"

"""Why a query is silent."""

from tailrace.engine.patterns.query import PatternQuery
from tailrace.model.times import format_instant
from tailrace.runtime.nodes.sinks import TableSink
from tailrace.runtime.nodes.sources import Source
from tailrace.runtime.nodes.stream import Flow
from tailrace.runtime.nodes.task import Reader


def waiting_for(reader: Reader) -> str:
    query, sources = reader.query, reader.sources
    if reader.lag:
        rows = sum(source.fed.rows - fed.rows for source, fed in zip(sources, reader.lag.fed, strict=True))
        what = "its reader to take rows" if reader.consumer.paused else "its replay of history"
        return f"{what}, with {counted_rows(rows)} of the archive to go"
    if query.finished:
        return "nothing: it has reached its LIMIT"
    if clockless := [source for source in sources if source.fed.clock is None]:
        return _through(reader, clockless[0], f"the first row or heartbeat of {' and '.join(map(_name, clockless))}")
    slowest = min(sources, key=lambda source: source.fed.clock or 0)
    clock = slowest.fed.clock or 0
    stands = f"; it is at {format_instant(clock)}"
    if isinstance(slowest, Flow) and (count := slowest.clock.waiting_count):
        stands += f", with {counted_rows(count)} waiting out its slack"
    if (due := min(query.next_due(), default=None)) is not None and due > clock:
        if count := query.waiting_rows:
            stands += f", with {counted_rows(count)} waiting for it"
        return _through(reader, slowest, f"the clock of {_name(slowest)} to reach {format_instant(due)}{stands}")
    if isinstance(slowest, Flow) and (due := slowest.clock.next_release) is not None:
        return f"the clock of {_name(slowest)} to reach {format_instant(due)}{stands}"
    if isinstance(query, PatternQuery):
        return _through(reader, slowest, f"rows of {' or '.join(map(_name, reader.flows))} that complete a match")
    which = f" with {query.plan.predicate}" * bool(query.plan.predicate.conjuncts)
    return _through(reader, slowest, f"a row of {' or '.join(map(_name, reader.flows))}{which}")


def counted_rows(count: int) -> str:
    return f"{count} row" + "s" * (count != 1)


def _through(reader: Reader, source: Source, text: str) -> str:
    """Go on to the cause, where no other row of tcq_queries would tell it."""
    if source.failure:
        return f"{_name(source)}, whose query has stopped: {source.failure.message}"
    return next((waiting_for(helper) for helper in reader.helpers if helper.sink is source), text)


def _name(source: Source) -> str:
    if isinstance(source, TableSink):
        return f"active table {source.table.name}"
    assert isinstance(source, Flow)
    return f"stream {source.stream.name}"

"""By which columns a query with windows of its own can be partitioned, so that each of its ticks needs one partition.

That follows from its windows and lookups alone, since a tick's SQL sees only the rows that those give it. So a query
that replaces another, and goes on with its windows, has the same keys.
"""

from collections.abc import Iterator
from typing import NamedTuple

from tailrace.model import types
from tailrace.model.definitions import Column, Stream
from tailrace.model.times import Span
from tailrace.plan.events import EventPattern
from tailrace.plan.plans import Bound, Emit, Input, Probing, QueryPlan, Whole
from tailrace.plan.windows import Landmark, LastRows, Now, Range, Session

_ALIKE = ({types.SMALLINT.name, types.INTEGER.name, types.BIGINT.name}, {types.TEXT.name, "character varying"})


class Routing(NamedTuple):
    """For each of the plan's streams, the columns by which its rows are routed. Or else the `reason` for none."""

    keys: tuple[tuple[Column, ...], ...] = ()
    reason: str = ""


class _Link(NamedTuple):
    """Rows of two streams meet only if they agree in each of these pairs of columns."""

    source: int
    target: int
    equal: tuple[tuple[str, str], ...]


def routing_of(plan: QueryPlan) -> Routing:
    if reason := next(_obstacles(plan), None):
        return Routing(reason=reason)
    if not (routes := _routes(plan)):
        return Routing(reason="no column is a key of all its windows, joins and patterns")
    return Routing(tuple(zip(*routes, strict=True)))


def emits_history(plan: QueryPlan) -> bool:
    """Does its first tick put out the matches among the rows that its windows had already?"""
    return any(not plan.inputs[probe.driver].window.is_now for probe in plan.probes)


def is_evaluated_by_runtime(plan: QueryPlan) -> bool:
    """A worker lacks tables, counts of shed rows and other keys' ticks. It then only finds each tick's rows."""
    compares_ticks = isinstance(plan.strategy, Whole) and plan.output.emit is not Emit.RSTREAM
    return bool(plan.tables or plan.shedding.shed_logs) or compares_ticks


def _obstacles(plan: QueryPlan) -> Iterator[str]:
    if plan.followed:
        yield "each tick waits for an archive or active table"
    if plan.pattern and plan.tables:
        yield "a condition of its pattern reads a table"
    if plan.pattern:
        return
    first = plan.inputs[0].window
    if isinstance(plan.strategy, Probing):
        yield from _obstacles_to_probes(plan)
    elif not (isinstance(plan.strategy, Whole) and len(plan.inputs) == 1 and first.ticks_by_key):
        yield "a tick's result may depend on several keys"
    elif plan.output.replaces:
        yield "its table has only the latest tick of any key"
    if any(map(_may_move_back, plan.inputs)):
        yield "the edge of a window by the calendar depends on all earlier ticks"
    stamp = plan.output.stamp
    if stamp and stamp.bound is not Bound.END and not isinstance(plan.inputs[stamp.input].window.extent, Now | Session):
        yield "the clock of the stream that it fills depends on the oldest row of any key"


def _obstacles_to_probes(plan: QueryPlan) -> Iterator[str]:
    if not all(each.window.is_eager for each in plan.inputs):
        yield "one of its windows advances for all keys at once"
    if plan.evaluation.reads_start and not isinstance(plan.inputs[0].window.extent, Now | Range | Landmark):
        yield "the start of its window is the time of a row of any key"
    may_drop_rows = (each.filtered or each.appended or isinstance(each.window.extent, LastRows) for each in plan.inputs)
    if emits_history(plan) and any(may_drop_rows):
        yield "which row causes its first tick depends on all keys"


def _may_move_back(spec: Input) -> bool:
    """A month before the 31st at 01:00 can be earlier than a month before the 30th at 23:00."""
    window = spec.window
    span = getattr(window.extent, "span", None) or getattr(window.extent, "within", None)
    return isinstance(span, Span) and bool(span.months or (span.days and window.zone))


def _routes(plan: QueryPlan) -> list[tuple[Column, ...]]:
    """Return each choice of a column for every stream that never parts two rows that may meet."""
    links, routes = list(_links(plan)), list[tuple[Column, ...]]([()])
    for count, stream in enumerate(plan.streams, 1):
        known = [link for link in links if max(link.source, link.target) < count]
        longer = ((*route, column) for route in routes for column in _candidates(plan, stream, links))
        routes = [
            route
            for route in longer
            if _hash_alike(route[0], route[-1])
            and all((route[link.source].name, route[link.target].name) in link.equal for link in known)
        ]
    return routes


def _candidates(plan: QueryPlan, stream: Stream, links: list[_Link]) -> list[Column]:
    own = plan.streams.index(stream)
    allowed = [set(each.keyed_by) for each in plan.inputs if each.relation == stream and each.keyed_by is not None]
    allowed += [{name for name, _ in link.equal} for link in links if link.source == own]
    allowed += [{name for _, name in link.equal} for link in links if link.target == own]
    if plan.pattern and not isinstance(plan.pattern, EventPattern):
        allowed.append(set(plan.pattern.partition))
    return [column for column in stream.columns if allowed and all(column.name in names for names in allowed)]


def _links(plan: QueryPlan) -> Iterator[_Link]:
    streams = [plan.streams.index(each.relation) for each in plan.inputs]
    for probe in plan.probes:
        yield from (_Link(streams[each.source], streams[each.target], each.equal) for each in probe.lookups)
    if isinstance(plan.pattern, EventPattern):
        yield from (_Link(streams[each.source], streams[each.variable], each.equal) for each in plan.pattern.steps)


def _hash_alike(one: Column, other: Column) -> bool:
    names = {one.type.name, other.type.name}
    if one.type.array or other.type.array:
        return one.type == other.type
    return any(names <= each for each in _ALIKE) or (len(names) == 1 and one.type.duck == other.type.duck)

"""Making a task's query, and finding or moving its starting point."""

from collections.abc import Sequence

from tailrace.cluster.keyed.kinds import PartitionedPattern, PartitionedWindows
from tailrace.cluster.keyed.query import saved_partition_count
from tailrace.cluster.lineage import Tables
from tailrace.engine.patterns.event_query import EventQuery
from tailrace.engine.patterns.recognize_query import RecognizeQuery
from tailrace.engine.relational.kinds import OPERATORS
from tailrace.engine.shared.shared_query import SharedQuery
from tailrace.engine.streams.release import Release
from tailrace.engine.ticks.query import Position, Query
from tailrace.plan.events import EventPattern
from tailrace.plan.plans import QueryPlan, Shared
from tailrace.runtime.nodes.sources import Services
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.storage.database import Storage
from tailrace.runtime.tasks import history
from tailrace.state.ranges import Ranges


def new_query(plan: QueryPlan, position: Position, services: Services, partition_count: int = 1) -> Query:
    """Return one with empty windows. If it is to have partitions, its plan must have keys for those."""
    database = services.connect(plan)
    if partition_count > 1:
        partitioned = PartitionedPattern if plan.pattern else PartitionedWindows
        inspect = services.read_system_table
        return partitioned(plan, position, database, services.new_overflow, inspect, services.pool, partition_count)
    if isinstance(plan.strategy, Shared):
        return SharedQuery(plan, position, database)
    if plan.pattern:
        kind = EventQuery if isinstance(plan.pattern, EventPattern) else RecognizeQuery
        return kind(plan, position, database, services.new_overflow)
    return OPERATORS[type(plan.strategy)](
        plan, position, database, services.new_overflow, services.read_system_table, services.spill_files
    )


def restored_query(plan: QueryPlan, position: Position, services: Services, saved: Tables) -> Query:
    """It has as many partitions as it had when it was saved, however many workers there are."""
    query = new_query(plan, position, services, saved_partition_count(saved))
    query.restore(saved)
    return query


def begin_if_known(query: Query, news: Sequence[Release | None]) -> bool:
    """The starting point is the least of its streams', once each has one."""
    position, plan = query.position, query.plan
    if (start := position.start) is None:
        for index, release in enumerate(news[: len(position.starts)]):
            if release is not None and position.starts[index] is None:
                position.starts[index] = release.origin
        if len(starts := [each for each in position.starts if each is not None]) < len(position.starts):
            return False
        start = min(starts)
        if plan.start_at is not None:
            # START moves it: forward on any stream, and back on those with a history.
            goes_back = all(map(plan.has_history, plan.streams)) and not position.skips_past
            start = plan.start_at - 1 if goes_back else max(start, plan.start_at - 1)
    query.begin(start)
    return True


def go_back(position: Position, streams: Sequence[StreamNode], since: int, storage: Storage) -> None:
    """Have a new query start at an earlier time in its archives."""
    for index, stream in enumerate(streams):
        if first := history.first_row_since(stream, since, storage):
            position.seen[index] = first - 1
        origin = stream.clock.state.origin
        position.starts[index] = since if origin is None else max(since, origin)


def stand_at(plan: QueryPlan, position: Position, clock: int) -> None:
    """Take a position back, so that it has had no tick after this time."""
    position.starts = [each and min(each, clock) for each in position.starts]
    position.passed = [each and min(each, clock) for each in position.passed]
    if position.start is not None:
        position.clock = min(position.clock, clock if plan.start_at is None else max(clock, plan.start_at - 1))
        position.start = min(position.start, position.clock)
    position.skipped = list(Ranges.from_json(position.skipped).within(high=position.clock))
    if position.inherited is not None:
        position.inherited = min(position.inherited, position.clock)
    if (tick := position.last_good_tick) is not None and tick > position.clock:
        position.last_good_tick = None if position.start == position.clock else position.clock

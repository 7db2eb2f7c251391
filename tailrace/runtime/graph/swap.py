"""CREATE OR REPLACE: a new query goes on from where the old one stands."""

from tailrace.engine.relational.merged_query import MergedQuery
from tailrace.engine.shared.shared_query import SharedQuery
from tailrace.runtime.nodes.task import Task


def carry_over(old: Task, new: Task) -> bool:
    """Move the new query to the old one's position. Return whether it also has the old one's windows."""
    before, query = old.query, new.query
    was, position, plan = before.position, query.position, query.plan
    if was.start is None or old.sources[: len(was.seen)] != new.sources[: len(position.seen)]:
        return False
    position.last_good_tick = was.last_good_tick
    if isinstance(query, MergedQuery):
        position.start = position.clock = was.clock if plan.start_at is None else max(was.clock, plan.start_at - 1)
        # Rows that still wait in the old query's merger have not had their ticks.
        position.seen = list(was.seen)
        same = (before.plan.inputs, before.plan.probes, old.sources) == (plan.inputs, plan.probes, new.sources)
        if same and isinstance(before, MergedQuery):
            query.take_over(before, copy=old.shares_join)
        return same and isinstance(before, MergedQuery)

    assert isinstance(query, SharedQuery)
    if plan.start_at is not None:
        query.begin(max(was.clock, plan.start_at - 1))
        position.seen = list(was.seen)
    if (window := plan.inputs[0].window.plain) and was.last_good_tick is not None:
        position.last_good_tick = window.tick_after(was.clock) - window.advance
    if plan.state is None or (plan.state, plan.lane) != (before.plan.state, before.plan.lane):
        return False
    position.first_row = was.first_row
    answers = {(each.one_tick_sql, each.bounds, each.predicate, each.constants) for each in (plan, before.plan)}
    if query.changes and before.changes and len(answers) == 1:
        query.changes.previous = before.changes.previous
    return True

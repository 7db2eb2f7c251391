"""The rules, in the order in which they run. Each has a before and an after in its docstring."""

from collections.abc import Callable

from tailrace.sql.bound.query import BoundQuery, Planning
from tailrace.sql.rules import (
    archive_order,
    dstream_bounds,
    emitting,
    estimates,
    liveness,
    ordering,
    running,
    set_order,
    simplifying,
)

Rule = Callable[[BoundQuery, Planning], None]

RULES: tuple[Rule, ...] = (
    running.run_over_along_streams,
    emitting.limit_whole_stream,
    dstream_bounds.compute_after_dstream,
    liveness.widen_windowless,
    emitting.settle_emit,
    simplifying.pull_up_subqueries,
    simplifying.distinct_as_grouping,
    estimates.count_shed,
    emitting.skip_comparing_new_rows,
    liveness.follow_related,
)
LAST_RULES: tuple[Rule, ...] = (
    estimates.weigh_aggregates,
    set_order.order_sets_beside_streams,
    archive_order.order_archives_beside_streams,
    ordering.settle_ties,
)
"""These add weights and sort keys, which must not count when it is asked what a result column depends on."""

"""Descriptions of a query's state, which say whether a snapshot fits it. They leave out the wording of its SQL."""

from collections.abc import Iterable

from tailrace.model.definitions import Column
from tailrace.plan.events import EventPattern
from tailrace.plan.partials import Grouping
from tailrace.plan.plans import QueryPlan
from tailrace.plan.row_patterns import RowPattern


def of_windows(plan: QueryPlan) -> str:
    inputs = [
        [str(each.window), _of_columns(each.columns), each.hashes, _of_grouping(each.grouping)]
        + [_of_grouping(running.grouping) for running in each.running]
        + [_of_columns([*reread.columns, reread.value]) for reread in each.rereads]
        for each in plan.inputs
    ]
    if plan.pattern:
        inputs.append(_of_pattern(plan.pattern))
    return f"{plan.strategy.name} {inputs}"


def of_previous(plan: QueryPlan) -> str:
    return f"previous {_of_columns(plan.columns)} {list(plan.output.compared)}"


def _of_pattern(pattern: EventPattern | RowPattern) -> list[object]:
    if isinstance(pattern, EventPattern):
        return [[_of_columns(each.columns), len(each.keys), each.keep] for each in pattern.variables]
    states, definitions = [[each.variable, *each.successors] for each in pattern.states], pattern.definitions
    picks = [[sorted(pick.variables), pick.from_end, pick.offset] for pick, _ in definitions.picks]
    totals = [_of_grouping(each.grouping) for each in definitions.totals]
    return [states, pattern.lags, sorted(definitions.varying), picks, totals]


def _of_grouping(grouping: Grouping | None) -> list[str]:
    if grouping is None:
        return []
    partials = [f"{fold.name} {column.type.duck}" for column, fold in grouping.partials]
    return _of_columns(grouping.keys) + partials + ([f"by {grouping.picks_by}"] if grouping.picks_by else [])


def _of_columns(columns: Iterable[Column]) -> list[str]:
    return [f"{column.name} {column.type.duck}" for column in columns]

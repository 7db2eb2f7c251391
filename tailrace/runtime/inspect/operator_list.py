"""The shared plan as operators with their counts, for tcq_operators and EXPLAIN ANALYZE."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

from tailrace.engine.eddy import Gauge
from tailrace.engine.patterns.query import PatternQuery
from tailrace.engine.relational.inputs import InputOperator
from tailrace.engine.relational.merged_query import MergedQuery
from tailrace.engine.shared.cohort import Cohort
from tailrace.engine.shared.panes import Panes
from tailrace.engine.shared.router import Router
from tailrace.model.times import format_duration
from tailrace.plan.plans import Lookup, PaneSpec, QueryPlan
from tailrace.plan.predicates import Predicate, Term, readable
from tailrace.runtime.graph.groups import TaskGroups
from tailrace.runtime.nodes.shared_state import SharedWindowState
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.tasks.shared_task import SharedTask
from tailrace.runtime.tasks.task import Task

_LONGEST_DESCRIPTION = 500


class Facts(NamedTuple):
    kind: str
    description: str
    rows_in: int
    rows_out: int
    state_bytes: int = 0


class Operator(NamedTuple):
    """Queries share it if they have the same `owner` and `part`. Its facts take some work, and are found on demand."""

    owner: object
    part: Hashable
    facts: Callable[[], Facts]


def operators_of(task: Task, groups: TaskGroups) -> Iterator[Operator]:
    """Yield them from its output to its inputs."""
    plan = task.query.plan
    if isinstance(task.query, MergedQuery):
        yield from _of_merged(task.query)
    elif isinstance(task.query, PatternQuery):
        yield Operator(task.query, None, partial(_pattern, task.query))
    elif isinstance(task, SharedTask):
        query_batch, shared_state = groups.query_batches[task.sources[0]][plan.shape], task.state_holder
        cohort = query_batch.cohort
        yield Operator(cohort, None, partial(_evaluation, cohort))
        if shared_state and isinstance(shared_state.state, Panes):
            yield Operator(shared_state, None, partial(_panes, shared_state.state, shared_state))
            yield from _filters(shared_state.state.router, plan, (key.predicate for key in shared_state.lanes))
        else:
            yield from _filters(cohort.router, plan, (each.query.plan.shared.predicate for each in query_batch.tasks))
            yield from [Operator(shared_state, None, partial(_buffer, shared_state))] if shared_state else []
    yield from (Operator(stream_node, None, partial(_scan, stream_node)) for stream_node in task.stream_nodes)


def _filters(router: Router, plan: QueryPlan, served: Iterable[Predicate]) -> Iterator[Operator]:
    if plan.shared.predicate.conjuncts:
        tests = [each.test for each in plan.shared.predicate.conjuncts if each.test in router.eddy.gauges]
        for test in reversed(router.eddy.order(tests) if plan.settings.adaptive else tests):
            yield Operator(router, test, partial(_test, test, router.eddy.gauges[test]))
        yield Operator(router, None, partial(_index, router, served))


def _of_merged(query: MergedQuery) -> Iterator[Operator]:
    plan, windows = query.plan, query.windows
    taken = sum(each.store.next_id for each in windows.inputs)

    def evaluation() -> Facts:
        own = query.own_bytes()
        return Facts("evaluate", f"its own ticks{plan.tables_read}", taken, query.position.rows_made, own)

    def join() -> Facts:
        inputs = ", ".join(
            f"{spec.relation.name} {each.window}" for spec, each in zip(plan.inputs, windows.inputs, strict=True)
        )
        return Facts("join", inputs, taken, windows.prober.rows_out if windows.prober else taken, query.windows_bytes())

    yield Operator(query, None, evaluation)
    if len(plan.inputs) == 1:
        yield Operator(windows, None, partial(_window, plan, windows.inputs[0], query.windows_bytes))
        return
    yield Operator(windows, None, join)
    if prober := windows.prober:
        for lookup in reversed([lookup for probe in plan.probes for lookup in prober.in_order(probe)]):
            yield Operator(windows, lookup, partial(_probe, plan, lookup, prober.eddy.gauges.get(lookup, Gauge())))


def _pattern(query: PatternQuery) -> Facts:
    described = query.plan.text[:_LONGEST_DESCRIPTION]
    return Facts("pattern", described, query.rows_in, query.position.rows_made, query.state_bytes())


def _scan(stream_node: StreamNode) -> Facts:
    state = stream_node.clock.state
    return Facts(
        "scan", f"stream {stream_node.stream.name}", state.accepted, state.released, stream_node.clock.waiting_bytes
    )


def _index(router: Router, served: Iterable[Predicate]) -> Facts:
    predicates = list({each.key: each for each in served if each.conjuncts}.values())
    described = str(predicates[0])
    if len(predicates) > 1:
        columns = {column.name: None for each in predicates for column in each.reads}
        described = f"an index of {len(predicates)} predicates on {', '.join(columns)}"
    return Facts("filter", described[:_LONGEST_DESCRIPTION], router.rows_in, router.rows_out)


def _test(test: Term, gauge: Gauge) -> Facts:
    described = f"{readable(test.sql)[:_LONGEST_DESCRIPTION]}, {_lately(gauge)}"
    return Facts("filter", described, gauge.rows_in, gauge.rows_out)


def _probe(plan: QueryPlan, lookup: Lookup, gauge: Gauge) -> Facts:
    source, target = (f"{plan.inputs[i].relation.name} (input {i + 1})" for i in (lookup.source, lookup.target))
    return Facts("probe", f"from {source} into {target}, {_lately(gauge)}", gauge.rows_in, gauge.rows_out)


def _lately(gauge: Gauge) -> str:
    return f"lately passing {gauge.passed / gauge.offered:.1%}" if gauge.offered else "not yet run"


def _panes(panes: Panes, shared_state: SharedWindowState) -> Facts:
    assert isinstance(shared_state.spec, PaneSpec)
    widths = ", ".join(map(format_duration, sorted({grid.width for grid in panes.stores})))
    return Facts("aggregate", f"partial aggregates in panes of {widths}", panes.rows_in, panes.rows_out, panes.nbytes)


def _buffer(shared_state: SharedWindowState) -> Facts:
    return Facts(
        "window",
        "the rows of open time windows",
        shared_state.state.rows_in,
        shared_state.state.rows_in,
        shared_state.state.nbytes,
    )


def _evaluation(cohort: Cohort) -> Facts:
    kind = "join" if cohort.plan.tables else "evaluate"
    return Facts(kind, cohort.plan.evaluation.calls + cohort.plan.tables_read, cohort.rows_in, cohort.rows_out)


def _window(plan: QueryPlan, operator: InputOperator, weigh: Callable[[], int]) -> Facts:
    kind = "aggregate" if operator.aggregator or operator.stages else "window"
    return Facts(kind, str(plan.inputs[0].window), operator.store.next_id, operator.visible.next_id, weigh())

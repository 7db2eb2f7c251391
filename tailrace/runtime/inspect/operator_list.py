"""The shared plan as operators with their counts, for tcq_operators and EXPLAIN ANALYZE."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from tailrace.cluster.keyed.kinds import PartitionedPattern, PartitionedWindows
from tailrace.engine.eddy import Gauge
from tailrace.engine.patterns.query import PatternQuery
from tailrace.engine.relational.merged_query import MergedQuery
from tailrace.engine.shared.cohort import Cohort
from tailrace.engine.shared.panes import Panes
from tailrace.engine.shared.router import Router
from tailrace.model.times import format_duration
from tailrace.plan.plans import Lookup, QueryPlan
from tailrace.plan.predicates import Term, readable
from tailrace.runtime.graph.groups import TaskGroups
from tailrace.runtime.nodes.shared_state import SharedWindowState
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.tasks.shared_task import SharedTask
from tailrace.runtime.tasks.task import Task

LONGEST_DESCRIPTION = 500


class Facts(NamedTuple):
    kind: str
    description: str
    rows_in: int
    rows_out: int
    state_bytes: int = 0


class Operator(NamedTuple):
    """Queries share an operator if they have an equal one. `part` is one of a router's tests or of a join's lookups."""

    owner: object
    part: Hashable = None


def operators_of(task: Task, groups: TaskGroups) -> Iterator[Operator]:
    """Yield them from its output to its inputs."""
    query, plan = task.query, task.query.plan
    if isinstance(task, SharedTask):
        cohort, shared_state = groups.batch_of[task].cohort, task.state_holder
        yield Operator(cohort)
        if shared_state and isinstance(shared_state.state, Panes):
            yield Operator(shared_state)
            yield from _filters(shared_state.state.router, plan)
        else:
            yield from _filters(cohort.router, plan)
            if shared_state:
                yield Operator(shared_state)
    else:
        yield Operator(query)
    if isinstance(query, MergedQuery):
        yield Operator(query.windows)
        if len(plan.inputs) > 1 and (prober := query.windows.prober):
            lookups = [lookup for probe in plan.probes for lookup in prober.in_order(probe)]
            yield from (Operator(query.windows, lookup) for lookup in reversed(lookups))
    yield from map(Operator, task.stream_nodes)


def facts_of(operator: Operator, task: Task, groups: TaskGroups) -> Facts:
    """Describe one of the task's operators. That takes some work, so it is not done for each query that shares it."""
    query, plan = task.query, task.query.plan
    match operator.owner:
        case StreamNode(stream=stream, clock=clock):
            state = clock.state
            return Facts("scan", f"stream {stream.name}", state.accepted, state.released, clock.waiting_bytes)
        case Router() as router if isinstance(test := operator.part, Term):
            return _gauged("filter", readable(test.sql)[:LONGEST_DESCRIPTION], router.eddy.gauges[test])
        case Router() as router:
            return Facts("filter", _indexed(task, groups)[:LONGEST_DESCRIPTION], router.rows_in, router.rows_out)
        case SharedWindowState(state=Panes() as panes):
            widths = ", ".join(map(format_duration, sorted({grid.width for grid in panes.stores})))
            described = f"partial aggregates in panes of {widths}"
            return Facts("aggregate", described, panes.rows_in, panes.rows_out, panes.nbytes)
        case SharedWindowState(state=buffer):
            return Facts("window", "the rows of open time windows", buffer.rows_in, buffer.rows_in, buffer.nbytes)
        case Cohort(plan=shape) as cohort:
            kind = "join" if shape.tables else "evaluate"
            return Facts(kind, shape.evaluation.calls + shape.tables_read, cohort.rows_in, cohort.rows_out)
        case PartitionedWindows(rows_in=rows_in):
            windows = ", ".join(f"{each.relation.name} {each.window}" for each in plan.inputs)
            described = f"{windows}, in {query.partition_count} partitions{plan.tables_read}"
            kind = "join" if len(plan.inputs) > 1 else "window"
            return Facts(kind, described, rows_in, query.position.rows_made, query.state_bytes())
        case PatternQuery(rows_in=rows_in) | PartitionedPattern(rows_in=rows_in):
            described = plan.text[:LONGEST_DESCRIPTION]
            return Facts("pattern", described, rows_in, query.position.rows_made, query.state_bytes())
    assert isinstance(query, MergedQuery)
    return _of_merged(operator, query)


def _of_merged(operator: Operator, query: MergedQuery) -> Facts:
    plan, inputs, prober = query.plan, query.windows.inputs, query.windows.prober
    taken = sum(each.store.next_id for each in inputs)
    if operator.owner is query:
        return Facts("evaluate", f"its own ticks{plan.tables_read}", taken, query.position.rows_made, query.own_bytes())
    if prober and isinstance(lookup := operator.part, Lookup):
        source, target = (f"{plan.inputs[i].relation.name} (input {i + 1})" for i in (lookup.source, lookup.target))
        return _gauged("probe", f"from {source} into {target}", prober.eddy.gauges.get(lookup, Gauge()))
    if len(inputs) == 1:
        kind = "aggregate" if inputs[0].aggregator or inputs[0].stages else "window"
        return Facts(kind, str(plan.inputs[0].window), taken, inputs[0].visible.next_id, query.windows_bytes())
    windows = (f"{spec.relation.name} {each.window}" for spec, each in zip(plan.inputs, inputs, strict=True))
    return Facts("join", ", ".join(windows), taken, prober.rows_out if prober else taken, query.windows_bytes())


def _filters(router: Router, plan: QueryPlan) -> Iterator[Operator]:
    if plan.shared.predicate.conjuncts:
        tests = [each.test for each in plan.shared.predicate.conjuncts if each.test in router.eddy.gauges]
        for test in reversed(router.eddy.order(tests) if plan.settings.adaptive else tests):
            yield Operator(router, test)
        yield Operator(router)


def _indexed(task: Task, groups: TaskGroups) -> str:
    """Describe the predicates of all queries that have this task's router."""
    if isinstance(holder := task.state_holder, SharedWindowState) and isinstance(holder.state, Panes):
        served = [key.predicate for key in holder.lanes]
    else:
        served = [each.query.plan.shared.predicate for each in groups.batch_of[task].tasks]
    predicates = list({each.key: each for each in served if each.conjuncts}.values())
    if len(predicates) == 1:
        return str(predicates[0])
    columns = {column.name: None for each in predicates for column in each.reads}
    return f"an index of {len(predicates)} predicates on {', '.join(columns)}"


def _gauged(kind: str, description: str, gauge: Gauge) -> Facts:
    lately = f"lately passing {gauge.passed / gauge.offered:.1%}" if gauge.offered else "not yet run"
    return Facts(kind, f"{description}, {lately}", gauge.rows_in, gauge.rows_out)

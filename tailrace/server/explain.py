"""EXPLAIN of a continuous query: its operators, from output to input."""

from collections.abc import Iterator

from tailrace.model.definitions import ActiveTable
from tailrace.model.plans import Input, PaneSpec, QueryPlan, Strategy
from tailrace.model.times import format_duration

_HOW = {
    Strategy.SHARED: "Evaluate",
    Strategy.WHOLE: "Evaluate all that the windows hold",
    Strategy.PROBE: "Evaluate each new row with its partners (incremental)",
    Strategy.GROUPS: "Evaluate each changed group (incremental)",
}


def explain(plan: QueryPlan, sharers: int) -> list[str]:
    return ["  " * depth + "-> " * bool(depth) + step for depth, step in _steps(plan, sharers, 0)]


def _steps(plan: QueryPlan, sharers: int, depth: int) -> Iterator[tuple[int, str]]:
    steps = [f"{plan.emit.name}: {plan.emit.value}"]
    if plan.limit is not None:
        steps.insert(0, f"Limit: ends after {plan.limit} rows")
    calls = "all due ticks in one call" if plan.many_ticks_sql else "one call for each tick"
    tables = "".join(f", reading {t.kind} {t.name}" + " as of the tick" * (t in plan.followed) for t in plan.tables)
    window = f" {plan.inputs[0].window}" * (plan.strategy is Strategy.SHARED)
    steps.append(f"{_HOW[plan.strategy]}{window}: {calls}{tables}")
    yield from enumerate(steps, depth)
    for index, spec in enumerate(plan.inputs):
        own = list(_input_steps(plan, index, spec, sharers))
        yield from enumerate(own, depth + len(steps))
        for stream, inner in plan.inner:
            if stream == spec.relation:
                yield from _steps(inner, 0, depth + len(steps) + len(own))


def _input_steps(plan: QueryPlan, index: int, spec: Input, sharers: int) -> Iterator[str]:
    shared = f" (shared with {sharers} running {'query' if sharers == 1 else 'queries'})" if sharers else ""
    if isinstance(plan.state, PaneSpec):
        yield f"Panes of {format_duration(plan.lane.grid.width)}: partial aggregates{shared}"
    elif plan.state:
        yield f"Buffer: the rows of open windows{shared}"
    if spec.grouping:
        yield "Groups: partial aggregates, updated as rows enter and leave"
    if any(lookup.target == index for probe in plan.probes for lookup in probe.lookups):
        yield "Index: rows by their join key"
    if isinstance(spec.relation, ActiveTable):
        yield f"Follow active table {spec.relation.name}, as of each tick"
        return
    if plan.strategy is not Strategy.SHARED:
        yield f"Window {spec.window}"
    yield from ("Running frame for OVER (incremental)" for _ in spec.running)
    yield f"Scan {'inline ' * (spec.relation.oid < 0)}stream {spec.relation.name}"

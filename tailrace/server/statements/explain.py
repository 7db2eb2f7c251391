"""EXPLAIN of a continuous query: its operators, from output to input."""

from collections.abc import Iterator

from tailrace.catalog.catalog import Catalog
from tailrace.ipc.link import Link
from tailrace.ipc.messages import Analyze, CountSharers, Sharing
from tailrace.model.definitions import ActiveTable, Name
from tailrace.model.times import format_duration
from tailrace.plan.events import EventPattern
from tailrace.plan.plans import BufferSpec, Input, PaneSpec, QueryPlan, Strategy
from tailrace.plan.row_patterns import RowPattern
from tailrace.server.clients.portals import Portals
from tailrace.sql.parse import syntax
from tailrace.sql.statements import commands

_HOW = {
    Strategy.SHARED: "Evaluate",
    Strategy.WHOLE: "Evaluate all that the windows hold",
    Strategy.PROBE: "Evaluate each new row with its partners (incremental)",
    Strategy.GROUPS: "Evaluate each changed group (incremental)",
}


async def explained(
    command: commands.Explain | syntax.ExplainAnalyze, runtime: Link, portals: Portals, catalog: Catalog
) -> list[str]:
    if isinstance(command, syntax.ExplainAnalyze):
        return await runtime.request(_running(command.target, portals, catalog))
    steps = _steps(command.plan, await runtime.request(CountSharers(command.plan)), 0)
    return ["  " * depth + "-> " * bool(depth) + step for depth, step in steps]


def _running(target: syntax.Select | Name, portals: Portals, catalog: Catalog) -> Analyze:
    if isinstance(target, syntax.Select):
        return Analyze(text=target.text)
    if portal := dict(portals.items()).get(str(target)):
        return Analyze(channel=portal.result.channel.number if portal.result else None)
    return Analyze(oid=catalog.relation(target, kind="cursor, stream or active table").oid)


def _steps(plan: QueryPlan, sharing: Sharing, depth: int) -> Iterator[tuple[int, str]]:
    steps = [f"Pattern: {plan.text}{_tables(plan)}"] if plan.pattern else _evaluation_steps(plan, sharing)
    yield from enumerate(steps, depth)
    for index, spec in enumerate(plan.inputs):
        own = list(_input_steps(plan, index, spec, sharing))
        yield from enumerate(own, depth + len(steps))
        for stream, inner in plan.inner:
            if stream == spec.relation:
                yield from _steps(inner, sharing.inner[stream.oid], depth + len(steps) + len(own))


def _evaluation_steps(plan: QueryPlan, sharing: Sharing) -> list[str]:
    steps = [f"{plan.emit.name}: {plan.emit.value}"]
    if plan.limit is not None:
        steps.insert(0, f"Limit: ends after {plan.limit} rows")
    calls = "all due ticks in one call" if plan.many_ticks_sql else "one call for each tick"
    window = f" {plan.inputs[0].window}" * (plan.strategy is Strategy.SHARED)
    steps.append(f"{_HOW[plan.strategy]}{window}: {calls}{_tables(plan)}{_shared(sharing.calls)}")
    if plan.shares_windows:
        steps.append(f"Join: one state for all with these inputs, as long as the longest{_shared(sharing.state)}")
    return steps


def _tables(plan: QueryPlan) -> str:
    return "".join(f", reading {t.kind} {t.name}" + " as of the tick" * (t in plan.followed) for t in plan.tables)


def _pattern_step(pattern: EventPattern | RowPattern, index: int) -> str:
    if isinstance(pattern, RowPattern):
        within = "with no time limit" if pattern.within is None else f"within {format_duration(pattern.within)}"
        return f"Partial matches: {len(pattern.states) - 1} states, {within}"
    variable = pattern.variables[index]
    kept = "for ever" if variable.keep is None else f"for {format_duration(variable.keep)}"
    role = "Variable" if index in pattern.bound else "Absent variable"
    return f"{role} {variable.name}: " + (f"rows are kept {kept}" if variable.keep != 0 else "rows are not kept")


def _input_steps(plan: QueryPlan, index: int, spec: Input, sharing: Sharing) -> Iterator[str]:
    filters = [f"Filter: {plan.predicate}{_shared(sharing.filter)}"] * bool(plan.predicate.conjuncts)
    if isinstance(plan.state, PaneSpec):
        yield f"Panes of {format_duration(plan.lane.grid.width)}: partial aggregates{_shared(sharing.state)}"
    yield from filters
    if isinstance(plan.state, BufferSpec):
        yield f"Buffer: the rows of open windows{_shared(sharing.state)}"
    if spec.grouping:
        yield "Groups: partial aggregates, updated as rows enter and leave"
    if any(lookup.target == index for probe in plan.probes for lookup in probe.lookups):
        yield "Index: rows by their join key"
    if isinstance(spec.relation, ActiveTable):
        yield f"Follow active table {spec.relation.name}, as of each tick"
        return
    if plan.pattern:
        yield _pattern_step(plan.pattern, index)
    elif plan.strategy is not Strategy.SHARED:
        yield f"Window {spec.window}"
    yield from ("Running frame for OVER (incremental)" for _ in spec.running)
    yield from ("Rows of the frames for OVER (read again)" for _ in spec.rereads)
    inline = "inline " * any(stream == spec.relation for stream, _ in plan.inner)
    yield f"Scan {inline}stream {spec.relation.name}{_shared(sharing.scans.get(spec.relation.oid, 0))}"


def _shared(count: int) -> str:
    return f" (shared with {count} running {'query' if count == 1 else 'queries'})" if count else ""

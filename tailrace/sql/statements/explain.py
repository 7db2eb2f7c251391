"""EXPLAIN of a continuous query: its logical plan from output to input, with the state that lowering gave it.

A line says what its operator keeps and when it forgets, unless it keeps nothing.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from sqlglot import exp

from tailrace.ipc.messages import Sharing
from tailrace.model.definitions import ActiveTable
from tailrace.model.times import format_duration
from tailrace.plan import circuit, windows
from tailrace.plan.events import EventPattern
from tailrace.plan.logical.node import Node, all_of
from tailrace.plan.logical.operators import Filter
from tailrace.plan.logical.sources import Match, Planned, Scan, Window
from tailrace.plan.plans import (
    MOST_COPIED_ROWS,
    BufferSpec,
    Emit,
    Groups,
    Incremental,
    Interleaved,
    PaneSpec,
    Probing,
    QueryPlan,
    Shared,
    Whole,
)
from tailrace.plan.rereads import Reread
from tailrace.plan.routing import is_evaluated_by_runtime, routing_of
from tailrace.plan.views import Part
from tailrace.sql.bound import printing

_HOW: dict[type, str] = {
    Shared: "Evaluate",
    Whole: "Evaluate all that the windows hold",
    Probing: "Evaluate each new row with its partners (incremental)",
    Groups: "Evaluate each changed group (incremental)",
}
_KEPT: dict[type, str] = {
    circuit.Index: "the rows of joins by key",
    circuit.Threshold: "the rows that are compared with a value",
    circuit.Aggregate: "each group's totals",
    circuit.First: "rows in order",
    circuit.Regroup: "the rows of groups that are evaluated again when they change",
}


def explain(planned: Planned, sharing: Sharing) -> list[str]:
    return [f"{'  ' * depth}-> {line}" if depth else line for depth, line in _Explainer(planned, sharing).query(0)]


def explain_part(number: int, part: Part, sharing: Sharing) -> list[str]:
    assert isinstance(part.planned, Planned)
    first, *rest = explain(part.planned, sharing)
    return [f"Part {number}: {first}", *rest]


class _Explainer:
    """Its methods yield lines with their depths."""

    def __init__(self, planned: Planned, sharing: Sharing) -> None:
        self._planned, self._plan, self._sharing = planned, planned.plan, sharing

    def query(self, depth: int) -> Iterator[tuple[int, str]]:
        root = self._planned.root
        above = [*(() if isinstance(root, Match) else self._output()), *self._own_partitions()]
        yield from enumerate(above, depth)
        (depth, first), *rest = self._node(root, depth + len(above))
        yield depth, first + _properties(root)
        yield from rest

    def _node(self, node: Node, depth: int) -> Iterator[tuple[int, str]]:
        lines = list(self._lines(node))
        yield from enumerate(lines, depth)
        for each in node.inputs:
            yield from self._node(each, depth + len(lines))
        if isinstance(node, Scan) and node.inline:
            yield from _Explainer(node.inline, self._sharing.inner[node.relation.oid]).query(depth + len(lines))

    def _output(self) -> Iterator[str]:
        plan = self._plan
        if plan.output.limit is not None:
            yield f"Limit: ends after {plan.output.limit} rows"
        compares = plan.output.emit is not Emit.RSTREAM and isinstance(plan.strategy, Shared | Whole)
        keeps = "; keeps each tick's result until the next" if compares else ""
        yield f"{plan.output.emit.name}: {plan.output.emit.value}{keeps}"
        if isinstance(plan.strategy, Incremental):
            yield f"Evaluate each tick's changes (incremental): keeps {_kept_by(plan.strategy.circuit)}"
            if plan.tables:
                yield f"Tables: keeps a copy of each, or from {MOST_COPIED_ROWS} rows on, evaluates ticks whole"
        else:
            yield f"{_HOW[type(plan.strategy)]}: {plan.evaluation.calls}{_shared(self._sharing.calls)}"
        if plan.shares_windows and (self._sharing.state or self._sharing.partitions == 1 or routing_of(plan).reason):
            yield f"Join state: one for all with these inputs, as long as the longest{_shared(self._sharing.state)}"

    def _own_partitions(self) -> Iterator[str]:
        """Say how a query with windows of its own is spread over workers, if there are several."""
        plan, count = self._plan, self._sharing.partitions
        if count == 1 or isinstance(plan.strategy, Shared):
            return
        keys, reason = routing_of(plan)
        if not reason and self._sharing.state:
            reason = "only the first join with these inputs is partitioned, so that the others can share one state"
        if reason:
            yield f"One worker: {reason}"
            return
        by_stream = zip(plan.streams, keys, strict=True)
        routes = ", ".join(f"{stream.name} by {' and '.join(each.name for each in key)}" for stream, key in by_stream)
        merged = (
            "each tick's rows go back to be evaluated" if is_evaluated_by_runtime(plan) else "output is merged by tick"
        )
        yield f"Exchange into {count} partitions: {routes}; {merged}"

    def _lines(self, node: Node) -> Iterator[str]:
        if isinstance(node, Filter):
            if rest := tuple(each for each in node.conditions if not any(each is r for r in self._planned.routed)):
                yield replace(node, conditions=rest).describe(_show)
        elif isinstance(node, Window):
            yield from self._shared_window(node) if isinstance(self._plan.strategy, Shared) else self._own_window(node)
        elif isinstance(node, Scan):
            yield from self._scan(node)
        elif isinstance(node, Match):
            yield node.describe(_show) + self._plan.tables_read
        else:
            yield node.describe(_show)

    def _shared_window(self, node: Window) -> Iterator[str]:
        plan, until = self._plan, f"until their last window closes{_shared(self._sharing.state)}"
        yield node.describe(_show)
        spec, count = plan.shared.state, self._sharing.partitions
        is_partitioned = count > 1 and isinstance(spec, PaneSpec) and bool(spec.route)
        if count > 1:
            yield f"Gather: {_gathered(plan.shared)}" if is_partitioned else f"One worker: {_why_whole(plan)}"
        if isinstance(spec, PaneSpec):
            yield f"Panes of {format_duration(plan.lane.grid.width)}: keeps partial aggregates {until}"
        if plan.shared.predicate.conjuncts:
            routed = all_of(self._planned.routed, _show)
            yield f"Filter by the stream's predicate index: {routed}{_shared(self._sharing.filter)}"
        if is_partitioned and isinstance(spec, PaneSpec):
            yield f"Exchange into {count} partitions: by {', '.join(column.name for column, _ in spec.route)}"
        if isinstance(spec, BufferSpec):
            yield f"Buffer: keeps rows {until}"

    def _own_window(self, node: Window) -> Iterator[str]:
        spec, window = self._plan.inputs[self._planned.input_numbers[node.input.alias]], node.window
        if spec.grouping:
            until = "for ever" if window.keeps_all else "until its last row leaves"
            yield f"Groups: keeps each group's partial aggregates {until}"
        yield from self._index(node.input)
        keeps_rows = not (window.is_now or (spec.grouping and window.keeps_all))
        yield node.describe(_show) + (f": keeps each row {_until(window)}" if keeps_rows else "")
        for stage in spec.running:
            kept = "totals for ever" if stage.frame.keeps_all else f"each row {_until(stage.frame)}"
            yield f"Running frame for OVER (incremental): keeps {kept}"
        for reread in spec.rereads:
            yield f"Rows of the frames for OVER (read again): keeps each row {_until_unreachable(reread)}"

    def _scan(self, node: Scan) -> Iterator[str]:
        pattern, number = self._plan.pattern, self._planned.input_numbers.get(node.alias)
        if isinstance(pattern, EventPattern) and number is not None:
            variable, role = pattern.variables[number], "Variable" if number in pattern.bound else "Absent variable"
            kept = "for ever" if variable.keep is None else f"for {format_duration(variable.keep)}"
            yield f"{role} {variable.name}: " + (f"rows are kept {kept}" if variable.keep != 0 else "rows are not kept")
        elif pattern and not isinstance(pattern, EventPattern):
            limit = "with no time limit" if pattern.within is None else f"within {format_duration(pattern.within)}"
            yield f"Partial matches: {len(pattern.states) - 1} states; keeps each until it is decided, {limit}"
        elif isinstance(node.relation, ActiveTable) and number is not None:
            yield from self._index(node)
            yield "Follow: keeps each of the table's rows until it is replaced"
        yield node.describe(_show) + (_shared(self._sharing.scans.get(node.relation.oid, 0)) if node.live else "")

    def _index(self, scan: Scan) -> Iterator[str]:
        number = self._planned.input_numbers[scan.alias]
        if any(lookup.target == number for probe in self._plan.probes for lookup in probe.lookups):
            yield "Index: keeps each row's join key for as long as the row"


def _gathered(strategy: Shared) -> str:
    if isinstance(strategy.in_partitions, Interleaved):
        return "each partition evaluates the query, and their rows are put in order"
    keys = "the keys that lead in it" if strategy.in_partitions else "each key"
    return f"each partition reduces a tick's panes to one row for {keys}"


def _why_whole(plan: QueryPlan) -> str:
    if not isinstance(plan.shared.state, PaneSpec):
        return "it reads the rows of its window, and not partial aggregates"
    if plan.evaluation.leaves_ties_open:
        return "a frame of ROWS that excludes peers depends on the order of its input"
    return "none of its keys is a plain column of the stream"


def _kept_by(steps: circuit.Circuit) -> str:
    kept = [_KEPT[kind] for step in steps if (kind := type(step.operation)) in _KEPT]
    return ", ".join(dict.fromkeys(["its result", *kept]))


def _until(window: windows.Window) -> str:
    """Say when a row leaves a window."""
    match window.extent:
        case windows.Range(span):
            return f"for {span}"
        case windows.LastRows(count, within):
            later = f"{count} more" + (" of its key" if window.partition else "")
            return f"until {later} {'has' if count == 1 else 'have'} come" + (f", or for {within}" if within else "")
        case windows.Session():
            return "until its session ends"
    return "for ever" if window.keeps_all else "until the next reset"


def _until_unreachable(reread: Reread) -> str:
    if reread.reach is not None:
        return f"for {format_duration(reread.reach)}"
    return "while a later frame may hold it" if reread.keep_sql else "for ever"


def _properties(root: Node) -> str:
    found = []
    if (key := min(root.keys, key=len, default=None)) is not None:
        found.append(f"key: {_show(sorted(key, key=printing.to_sql))}" if key else "at most one row a tick")
    if root.only_appends:
        found.append("only appends")
    if root.partitioning.is_free:
        found.append("partitions: any")
    elif routes := root.partitioning.routes:
        found.append(f"partitions: by {_show(sorted(routes[0].sources, key=printing.to_sql))}")
    return f" [{'; '.join(found)}]" if found else ""


def _show(expressions: Iterable[exp.Expr]) -> str:
    return ", ".join(dict.fromkeys(map(printing.for_people, expressions)))


def _shared(count: int) -> str:
    return f" (shared with {count} running {'query' if count == 1 else 'queries'})" if count else ""

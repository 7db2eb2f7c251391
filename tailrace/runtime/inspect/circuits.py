"""Views as trees of operators: what each keeps and when it forgets, for EXPLAIN and tcq_operators."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence

from tailrace.cluster.circuits.dataflow import PartitionedDataflow
from tailrace.cluster.circuits.explain import on_workers
from tailrace.engine.circuit.operator import AnyOperator
from tailrace.plan import circuit
from tailrace.plan.circuit import Circuit, Step
from tailrace.plan.views import Builtin, Part
from tailrace.runtime.inspect.operator_list import LONGEST_DESCRIPTION, Facts
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.views.node import ViewNode

_KINDS: dict[type, str] = {
    circuit.Read: "scan",
    circuit.Union: "union",
    circuit.Index: "index",
    circuit.Join: "join",
    circuit.Threshold: "filter",
    circuit.Aggregate: "aggregate",
    circuit.First: "first",
}


def explain(dataflow: PartitionedDataflow, sharers: Sequence[int]) -> list[str]:
    """`sharers` are how many other views have each step."""

    def note(number: int) -> str:
        count = sharers[number]
        return f" (shared with {count} running {'view' if count == 1 else 'views'})" if count else ""

    return [_stored(dataflow.steps[-1]), *_tree(dataflow.steps, note), *on_workers(dataflow, sharers)]


def analyze(view: ViewNode, served: Counter[AnyOperator]) -> list[str]:
    def note(number: int) -> str:
        _, _, rows_in, rows_out, size = facts_of(operator := view.dataflow.operators[number])
        return f" (queries={served[operator]} rows_in={rows_in} rows_out={rows_out} state_bytes={size})"

    steps = view.plan.circuit
    return [f"{_stored(steps[-1])} (state_bytes={view.table.nbytes})", *_tree(steps, note)]


def count_served(views: Iterable[ViewNode]) -> Counter[AnyOperator]:
    return Counter(operator for view in views for operator in set(view.dataflow.operators))


def operators_of(view: ViewNode) -> dict[AnyOperator, list[AnyOperator]]:
    """Return each operator that has something to tell, with its inputs."""
    steps, operators = view.plan.circuit, view.dataflow.operators

    def inputs(step: Step) -> list[AnyOperator]:
        read = view.current.sources.get(step.operation.source) if isinstance(step.operation, circuit.Read) else None
        if isinstance(read, ViewNode) and not read.failure:
            return [output_of(read)]
        return [operators[_told(steps, each)] for each in step.inputs]

    return {operator: inputs(step) for step, operator in zip(steps, operators, strict=True) if step.text}


def scans_of(view: ViewNode) -> Iterator[tuple[AnyOperator, object]]:
    """Yield each operator that reads a source, with that."""
    for step, operator in zip(view.plan.circuit, view.dataflow.operators, strict=True):
        if isinstance(step.operation, circuit.Read):
            yield operator, view.current.sources.get(step.operation.source)


def output_of(view: ViewNode) -> AnyOperator:
    return view.dataflow.operators[_told(view.plan.circuit, len(view.plan.circuit) - 1)]


def facts_of(operator: AnyOperator) -> Facts:
    step, size = operator.step, sum(trace.nbytes for _, trace in operator.traces())
    kind = "filter" if step.text.startswith("Filter") else _KINDS.get(type(step.operation), "evaluate")
    return Facts(kind, step.text[:LONGEST_DESCRIPTION], operator.rows_in, operator.rows_out, size)


def waiting_for(view: ViewNode, of_parts: Iterable[str]) -> str:
    """`of_parts` is what its own queries wait for."""
    if view.is_behind and not view.current.filling and (tables := view.awaited_tables):
        return f"the open transactions that have written to {', '.join(str(each.name) for each in tables)}"
    if view.is_behind:
        return "the rows that its sources have already"
    sources = (each for each in view.plan.sources if each is not Builtin.ONE_ROW and not isinstance(each, Part))
    names = [each.value if isinstance(each, Builtin) else f"{each.kind} {each.name}" for each in sources]
    awaited = [*dict.fromkeys(of_parts), *([f"a change of {' or '.join(names)}"] if names else [])]
    for each in view.inputs:
        if isinstance(each, StreamNode) and (holder := each.clock.holder):
            awaited.append(f"{holder}, which holds the clock of stream {each.stream.name}")
    return "; or ".join(awaited) or "nothing: it is constant"


def _tree(steps: Circuit, note: Callable[[int], str]) -> Iterator[str]:
    """A step that feeds several others is told in full only once."""
    seen, waiting = set[int](), [(len(steps) - 1, 1)]
    while waiting:
        number, depth = waiting.pop()
        step, indent = steps[number := _told(steps, number)], "  " * depth
        if number in seen:
            yield f"{indent}-> {step.text} (as above)"
            continue
        seen.add(number)
        keeps = _keeps(step, [steps[each] for each in step.inputs])
        yield f"{indent}-> {step.text}{keeps and '; ' + keeps}{note(number)}"
        waiting += [(each, depth + 1) for each in reversed(step.inputs)]


def _told(steps: Circuit, number: int) -> int:
    """Pass over the steps that only pick columns."""
    while not steps[number].text:
        [number] = steps[number].inputs
    return number


def _stored(result: Step) -> str:
    if result.only_appends:
        return "Store: only appends, and keeps nothing in memory"
    return f"Store: keeps each row and its place in the table {_until(result, False, 'it leaves')}"


def _keeps(step: Step, inputs: list[Step]) -> str:
    never_leave = all(each.only_appends for each in inputs[:1])
    each_row = f"each row {_until(step, never_leave, 'it leaves')}"
    match operation := step.operation:
        case circuit.Index():
            return f"keeps {each_row}"
        case circuit.Threshold():
            return "keeps each row until the value has passed it" if operation.only_rises else f"keeps {each_row}"
        case circuit.Aggregate():
            picks = not never_leave and any(isinstance(each, circuit.Pick) for each in operation.accumulators)
            if not operation.keys:
                return "keeps one row" + (", and each value to pick from until it leaves" if picks else "")
            what = "a row for each group" + (", and the values to pick from," if picks else "")
            return f"keeps {what} {_until(step, never_leave, 'its last row leaves')}"
        case circuit.First():
            return f"keeps only those {_until(step, True, '')}" if never_leave else f"keeps {each_row}"
        case circuit.Regroup():
            return f"keeps {each_row}" + ("" if operation.keys else "; all is recomputed at each change")
    return ""


def _until(step: Step, never_leaves: bool, event: str) -> str:
    if step.horizon:
        return "until the clock has passed its time"
    return "for ever" if never_leaves else f"until {event}"

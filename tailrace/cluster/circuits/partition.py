"""One partition of a circuit, in a worker. It has all operators, and state in those that it is sent rows for."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from tailrace.cluster.circuits.stages import Route, Stage
from tailrace.cluster.lineage import Site, Tables
from tailrace.engine.circuit.aggregate import Aggregate
from tailrace.engine.circuit.dataflow import Dataflow
from tailrace.engine.circuit.operator import Changes, Surroundings
from tailrace.model.errors import SqlError, SqlState
from tailrace.plan.circuit import Circuit, Index
from tailrace.state import filed_run
from tailrace.state.merging import AnyRun
from tailrace.state.parts import Part
from tailrace.state.row_trace import RowTrace
from tailrace.state.strings import Run


class Answer(NamedTuple):
    results: dict[int, Changes]
    added: dict[str, Run]
    """By the names of the traces."""
    counts: dict[int, tuple[int, int]]
    """How many rows went into each step, and how many came out."""


class CircuitPartition:
    def __init__(self, steps: Circuit, zone: str, most_bytes: int, site: Site) -> None:
        self._surroundings = Surroundings(site.connect(zone), most_bytes, site.spill)
        self._dataflow = Dataflow(steps, self._surroundings)
        self._traces = {name: trace for name, _, trace in self._dataflow.traces()}
        self._saved: dict[int, tuple[AnyRun, list[Part]]] = {}
        """The runs of its last checkpoint by their ids, so that the next has the same parts for them."""

    @property
    def nbytes(self) -> int:
        return self._dataflow.nbytes

    def add(self, name: str, run: Run) -> None:
        self._traces[name].add(run)

    def clear(self, name: str) -> None:
        self._traces[name].go_on_with(([], None))

    def run(self, stage: Stage, given: Mapping[tuple[int, Route], Changes], most_pairs: int | None) -> Answer:
        """Raise if an expression fails for a row, since what is reported of that depends on the other rows."""
        dataflow, results, answer = self._dataflow, dict[int, Any](), Answer({}, {}, {})
        self._surroundings.most_pairs = most_pairs
        for number in stage.steps:
            operator, route = dataflow.operators[number], stage.routes[number]
            inputs = [
                results[each] if (each, number) in stage.local else given.get((each, route), own.nothing)
                for each, own in zip(operator.step.inputs, operator.inputs, strict=True)
            ]
            if number in stage.reduced:
                assert isinstance(operator, Aggregate)
                results[number] = operator.reduce(*inputs) if len(inputs[0]) else operator.nothing
            elif number in stage.repeated:
                assert isinstance(operator.operation, Index)
                before = self._traces[name := f"{number} rows"].contents()
                results[number] = dataflow.take_step(number, inputs)
                self._traces[name].go_on_with(before)
                continue
            elif route is None:
                # The runtime takes this step too.
                results[number] = dataflow.take_step(number, inputs)
                continue
            else:
                results[number] = self._step(number, inputs, answer.added)
            answer.counts[number] = sum(map(len, inputs)), len(results[number])
        answer.results.update({number: results[number] for number in stage.returned if len(results[number])})
        return answer

    def save(self) -> Tables:
        runs = {id(run): run for trace in self._traces.values() for run in trace.runs}
        self._saved = {key: self._saved.get(key) or (run, _parts_of(run)) for key, run in runs.items()}
        return {
            f"{name}/{place}/{number}": part
            for name, trace in self._traces.items()
            for place, run in enumerate(trace.runs)
            for number, part in enumerate(self._saved[id(run)][1])
        }

    def restore(self, saved: Tables) -> None:
        for name, part in saved.items():
            assert isinstance(part, Part)
            self.add(name.partition("/")[0], Run(*part.contents))

    def _step(self, number: int, inputs: list[Any], added: dict[str, Run]) -> Any:
        operator = self._dataflow.operators[number]
        for _, trace in operator.traces():
            trace.unsaved = RowTrace()
        result = self._dataflow.take_step(number, inputs)
        if operator.failures:
            raise SqlError(SqlState.DATA_EXCEPTION, "an expression fails")
        for name, trace in operator.traces():
            if trace.unsaved:
                added[f"{number} {name}"] = trace.unsaved.whole()
            trace.unsaved = None
        return result


def _parts_of(run: AnyRun) -> list[Part]:
    pieces = [run] if isinstance(run, Run) else run.pieces(filed_run.BLOCK_BYTES)
    return [Part(piece.offsets, piece.data, piece.counts) for piece in pieces]

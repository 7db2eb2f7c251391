"""An operator's state at one moment. Runs never change, so that is cheap to remember, to go back to and to copy."""

from typing import Any, NamedTuple

from tailrace.engine.circuit.operator import AnyOperator
from tailrace.state.row_trace import RowTrace
from tailrace.state.strings import Run


class State(NamedTuple):
    traces: list[tuple[list[Run], list[Run] | None]]
    """The runs of each, and those that are yet to be saved."""
    forgetter: dict[str, Any]
    counts: tuple[int, int]
    sealed: bytes


def state_of(operator: AnyOperator) -> State:
    traces = [(trace.runs, None if trace.unsaved is None else trace.unsaved.runs) for _, trace in operator.traces()]
    return State(traces, vars(operator.forgetter).copy(), (operator.rows_in, operator.rows_out), operator.sealed)


def restore(operator: AnyOperator, state: State) -> None:
    """The state may be that of an equal operator."""
    for (_, trace), (runs, unsaved) in zip(operator.traces(), state.traces, strict=True):
        trace.runs, trace.unsaved = runs, None if unsaved is None else RowTrace(unsaved)
    vars(operator.forgetter).update(state.forgetter)
    (operator.rows_in, operator.rows_out), operator.sealed = state.counts, state.sealed

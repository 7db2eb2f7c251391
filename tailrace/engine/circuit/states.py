"""An operator's state at one moment. Runs never change, so that is cheap to remember, to go back to and to copy."""

from typing import Any, NamedTuple

from tailrace.engine.circuit.operator import AnyOperator
from tailrace.state.row_trace import Contents


class State(NamedTuple):
    traces: list[Contents]
    forgetter: dict[str, Any]
    counts: tuple[int, int]
    sealed: bytes


def state_of(operator: AnyOperator) -> State:
    traces = [trace.contents() for _, trace in operator.traces()]
    return State(traces, vars(operator.forgetter).copy(), (operator.rows_in, operator.rows_out), operator.sealed)


def restore(operator: AnyOperator, state: State) -> None:
    """The state may be that of an equal operator."""
    for (_, trace), contents in zip(operator.traces(), state.traces, strict=True):
        trace.go_on_with(contents)
    vars(operator.forgetter).update(state.forgetter)
    (operator.rows_in, operator.rows_out), operator.sealed = state.counts, state.sealed

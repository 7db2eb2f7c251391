"""What all operators of a circuit have in common."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar, cast

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection, calculator
from tailrace.engine.circuit.forgetting import Forgetter
from tailrace.model import types
from tailrace.model.errors import SqlError
from tailrace.model.times import Int64s
from tailrace.plan.circuit import Step, column_name
from tailrace.state.delta import Delta
from tailrace.state.row_trace import RowTrace
from tailrace.state.spill import IN_MEMORY, Spill
from tailrace.state.strings import Run

Changes = Delta[pa.Table]
MOST_REPORTED_ERRORS = 10
MANY_ROWS = 1 << 18
"""A step over more than these runs on another thread, where the engine need not wait for its end."""
T = TypeVar("T")


class ManyRowsError(Exception):
    """A step that has changed nothing yet has found that it makes MANY_ROWS, and is to be taken again `aside`."""


class Failures(NamedTuple):
    """At the ticks `at`, so many more rows or groups are left out, or fewer. `errors` are a few of the new causes."""

    at: Int64s
    counts: Int64s
    errors: Sequence[SqlError]


@dataclass
class Surroundings:
    """`most_bytes` bounds what an operator may make in one step."""

    database: Connection
    most_bytes: int
    spill: Spill = IN_MEMORY
    most_pairs: int | None = None
    """A stricter bound for a join, while its change could come in pieces."""


class Operator(Generic[T]):
    def __init__(self, step: Step, inputs: Sequence["Operator[Any]"], surroundings: Surroundings) -> None:
        self.step = step
        self.operation = cast(T, step.operation)
        self.inputs = list(inputs)
        self.schema = schema_of(step.types)
        self.nothing: Changes = Delta(self.schema.empty_table(), np.empty(0, np.int64))
        self.failures: Failures | None = None
        """Those of its latest step."""
        self.rows_in = self.rows_out = 0
        self.forgetter = Forgetter()
        self.sealed = b""
        """In its next step, it ignores the changes whose first column's bytes are below these."""
        self.keeps_winners_only = False
        """Its input only appends, so it drops the rows that have lost. A removal needs those first."""
        self.winner_falls: list[bool] | None = None
        """If it is asked to note that: for each step, whether a winner has given way to a worse row, or to none."""
        self.may_lack_winner = False
        """That was so for the latest correction, and rows that are lost may have come next."""
        self.is_aside = False
        self._surroundings = surroundings
        self._left_out = RowTrace()
        """Its one entry has no bytes."""

    @property
    def surroundings(self) -> Surroundings:
        return self._surroundings

    @surroundings.setter
    def surroundings(self, surroundings: Surroundings) -> None:
        self._surroundings = surroundings

    @property
    def left_out(self) -> int:
        """How many rows or groups are missing from its result because an expression fails for them."""
        return sum(int(run.counts.sum()) for run in self._left_out.in_memory)

    def traces(self) -> Iterator[tuple[str, RowTrace]]:
        """Yield all that it keeps, under names that are the stored format."""
        yield "left out", self._left_out

    def keyed_traces(self) -> list[RowTrace]:
        """Return those that begin with its keys."""
        return [trace for _, trace in self.traces() if trace is not self._left_out]

    def winner_traces(self) -> list[RowTrace]:
        """Return those that lack the other rows if it `keeps_winners_only`."""
        return self.keyed_traces()

    def unchanged(self) -> Any:
        """Return what stands for its result's changes when there are none."""
        return self.nothing

    def apply(self, *changes: Any) -> Any:
        """Return the changes of its result. At least one input has changed."""
        raise NotImplementedError

    def _new_trace(self) -> RowTrace:
        return RowTrace(spill=self._surroundings.spill)

    def _note_failures(self, failures: Failures) -> None:
        self.failures = failures
        if total := int(failures.counts.sum()):
            self._left_out.add(Run(np.zeros(2, np.int64), np.empty(0, np.uint8), np.array([total])))

    def _table(self, columns: Sequence[pa.Array | pa.ChunkedArray]) -> pa.Table:
        return pa.Table.from_arrays(list(columns), schema=self.schema)


AnyOperator = Operator[Any]


def schema_of(duck_types: Sequence[str]) -> pa.Schema:
    return pa.schema([(column_name(index), _arrow_type(each)) for index, each in enumerate(duck_types)])


@cache
def _arrow_type(duck_type: str) -> pa.DataType:
    """A value on its way to a result may have a type that no result has, such as a list of pairs."""
    try:
        return types.from_duck(duck_type).arrow
    except SqlError:
        return calculator().query(f"SELECT CAST(NULL AS {duck_type})").schema.types[0]

"""ISTREAM and DSTREAM: the difference, as bags, between each tick's relation and the one before."""

import numpy as np
import pyarrow as pa

from tailrace.engine.ticks.evaluation import Ticks, with_bounds
from tailrace.model.times import Int64s
from tailrace.plan.plans import Emit, QueryPlan
from tailrace.state.delta import Delta, consolidated
from tailrace.state.key_bytes import value_bytes
from tailrace.state.stateful import Stateful, stored
from tailrace.state.store import ALREADY, NEVER, Spans


class Changes(Stateful):
    """`previous` is the relation of the last tick that succeeded."""

    STATE = stored("previous")

    def __init__(self, plan: QueryPlan) -> None:
        self._plan = plan
        self.previous: pa.Table | None = None

    def of(self, relations: Delta[pa.Table], ticks: Ticks) -> Delta[pa.Table]:
        """Return the rows to emit, given each tick's whole relation. Both are as the plan's SQL returns them."""
        rows, at = relations.rows, relations.at
        if self.previous is not None:
            rows = pa.concat_tables([self.previous.cast(rows.schema), rows])
            at = np.append(np.full(self.previous.num_rows, ALREADY), at)
        self.previous = rows.slice(int(np.searchsorted(at, len(ticks) - 1)))
        spans = Spans(np.arange(len(at)), at, np.where(at + 1 < len(ticks), at + 1, NEVER))
        changes = cancelled_by_value(spans.as_delta(), rows, self._plan)
        side = changes.side(1 if self._plan.output.emit is Emit.ISTREAM else -1)
        rows = rows.take(side.rows)
        return Delta(
            rows if self._plan.output.emit is Emit.ISTREAM else with_bounds(rows, self._plan, ticks, side.at), side.at
        )


def cancelled_by_value(changes: Delta[Int64s], rows: pa.Table, plan: QueryPlan) -> Delta[Int64s]:
    """Consolidate changes of these rows, which are as the plan's SQL returns them."""
    compared = [rows.column(column + 1).combine_chunks() for column in plan.output.compared]
    codes = value_bytes(compared, len(rows)).dictionary_encode().indices
    return consolidated(changes, codes, codes.to_numpy().astype(np.int64))

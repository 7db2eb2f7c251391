"""A REPLACE table as it stood at each tick of a query that shares its source.

The table publishes its changes as rows with a KEY, which replace that key's row or are GONE. So the table is the
window PARTITION BY key VISIBLE 1 ROWS over those changes, moved up to each of the query's ticks.
"""

import numpy as np
import pyarrow as pa

from tailrace.engine.relational.inputs import InputOperator
from tailrace.engine.ticks.evaluation import Ticks
from tailrace.engine.windows.windows import Beat, Slider
from tailrace.model.definitions import MaterializedView, arrow_schema
from tailrace.model.times import NO_TIME, Int64s, instants
from tailrace.plan.plans import CAUSE, GONE, KEY, ORDER, QueryPlan
from tailrace.state.stateful import Stateful, stored
from tailrace.state.store import Spans

CHANGE_FIELDS = pa.schema([(KEY, pa.binary()), (GONE, pa.bool_()), (ORDER, pa.int64()), (CAUSE, pa.int64())])


class TableChanges(Stateful):
    STATE = stored("input", "waiting")

    def __init__(self, plan: QueryPlan, index: int) -> None:
        self.input = index
        derivation = plan.inputs[index].relation.derivation
        self._is_view = isinstance(plan.inputs[index].relation, MaterializedView)
        self._same_causes = derivation is not None and derivation.live == (plan.streams[0].oid,)
        self.waiting = pa.schema([*arrow_schema(plan.inputs[index].columns), *CHANGE_FIELDS]).empty_table()

    def put(self, changes: pa.Table) -> None:
        if changes.num_rows:
            self.waiting = pa.concat_tables([self.waiting, changes.select(self.waiting.column_names)]).combine_chunks()
            if self._is_view and changes[ORDER][-1].as_py() == NO_TIME:
                self.waiting = _without_passing_rows(self.waiting)

    def advance(self, operator: InputOperator, ticks: Ticks) -> tuple[Spans, Int64s]:
        """Apply the changes of the table's ticks that sort before each of these."""
        # A view's change that no tick caused has the least order, and so is due with the one before it.
        orders, causes = np.maximum.accumulate(instants(self.waiting[ORDER])), instants(self.waiting[CAUSE])
        earlier, same_order = (np.searchsorted(orders, ticks.marks[ORDER], side) for side in ("left", "right"))
        # A table's causes only rise, but for its time ticks, which have none and sort before rows.
        by_cause = np.searchsorted(np.maximum.accumulate(causes), ticks.marks[CAUSE]) if self._same_causes else earlier
        counts = np.maximum.accumulate(np.clip(by_cause, earlier, same_order))
        count = int(counts.max(initial=0))
        due, self.waiting, each = self.waiting.slice(0, count), self.waiting.slice(count), np.arange(count)
        before = operator.store.next_id
        operator.admit(due, each, Beat(each, each, each, 0))
        assert isinstance(operator.window, Slider)
        moves = operator.window.tick(ticks.numbers, ticks.ends, before + counts)
        # A removal has done its work once it has displaced its key's row. That key may never come again.
        removals = before + np.flatnonzero(due[GONE].to_numpy())
        return moves.spans[~np.isin(moves.spans.ids, removals)], np.union1d(moves.gone, removals)


def as_removals(changes: pa.Table) -> pa.Table:
    """Return the changes that remove the rows which these add."""
    return changes.set_column(changes.column_names.index(GONE), GONE, pa.repeat(True, len(changes)))


def _without_passing_rows(changes: pa.Table) -> pa.Table:
    """A view's tables may change while the query has no tick. A row that comes and goes meanwhile is never seen."""
    first = int(np.flatnonzero(instants(changes[ORDER]) != NO_TIME).max(initial=-1)) + 1
    codes = changes[KEY].slice(first).combine_chunks().dictionary_encode().indices.to_numpy()
    return changes.take(np.append(np.arange(first), first + np.flatnonzero(np.bincount(codes)[codes] == 1)))

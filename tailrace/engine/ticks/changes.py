"""ISTREAM and DSTREAM: the difference, as bags, between each tick's relation and the one before."""

import numpy as np
import pyarrow as pa

from tailrace.duck.connection import Connection
from tailrace.engine.ticks.evaluation import Evaluated, with_bounds
from tailrace.model.times import instants
from tailrace.plan.plans import Emit, QueryPlan
from tailrace.state.stateful import Stateful, stored


class Changes(Stateful):
    """`previous` is the relation of the last tick that succeeded."""

    STATE = stored("previous")

    def __init__(self, plan: QueryPlan, database: Connection) -> None:
        self._plan = plan
        self._database = database
        self.previous: pa.Table | None = None
        keys = [f"k{index}" for index in range(len(plan.compared))]
        same = "".join(f" AND this.{key} IS NOT DISTINCT FROM other.{key}" for key in keys)
        # Numbering equal rows turns the bags into sets. The nth copy is new if the other tick has no nth copy.
        self._sql = f"""
            WITH copies AS (
                SELECT *, row_number() OVER (PARTITION BY {", ".join(["step", *keys])} ORDER BY place) AS copy
                FROM relations
            )
            SELECT this.place FROM copies AS this ANTI JOIN copies AS other
            ON other.step = this.step {"-" if plan.emit is Emit.ISTREAM else "+"} 1 AND other.copy = this.copy{same}
            ORDER BY 1
        """

    def of(self, evaluated: Evaluated) -> pa.Table:
        """Return the rows to emit for these ticks, in the layout of `evaluated.rows`."""
        ticks, rows = evaluated.ticks, evaluated.rows
        steps = np.searchsorted(ticks.numbers, instants(rows.column(0)))
        if self.previous is not None:
            rows = pa.concat_tables([self.previous.cast(rows.schema), rows])
            steps = np.append(np.full(self.previous.num_rows, -1), steps)
        keys = {f"k{index}": rows.column(column + 1) for index, column in enumerate(self._plan.compared)}
        relations = pa.table({"place": np.arange(len(steps)), "step": steps, **keys})
        places = instants(self._database.query_again(self._sql, {"relations": relations}).column(0))
        self.previous = rows.slice(int(np.searchsorted(steps, len(ticks) - 1)))

        if self._plan.emit is Emit.ISTREAM:
            return rows.take(places[steps[places] >= 0])
        places = places[steps[places] < len(ticks) - 1]
        return with_bounds(rows.take(places), self._plan, ticks, steps[places] + 1)

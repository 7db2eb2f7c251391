"""Which of a view's rows are past its retention."""

from collections.abc import Mapping

import numpy as np

from tailrace.duck.quoting import identifier
from tailrace.engine.circuit.horizons import as_instants, horizon_time
from tailrace.engine.circuit.operator import Changes
from tailrace.model.definitions import MaterializedView
from tailrace.model.times import EARLIEST
from tailrace.plan.circuit import Horizon
from tailrace.runtime.nodes.sources import wall_clock
from tailrace.runtime.views.computation import Computation

# Rows go in this many steps for each retention period, as an archive's do.
_STEPS = 8


def cutoff(view: MaterializedView, horizon: Horizon | None, clocks: Mapping[int, int | None]) -> int | None:
    """Return the time before which its rows need not be kept. A clock that is ahead of the wall's may be wrong."""
    if horizon is None or view.retention is None:
        return None
    times = [time for source in horizon.sources if (time := clocks.get(source)) is not None]
    if len(times) < len(horizon.sources):
        return None
    step = max(1, view.retention // _STEPS)
    return max(EARLIEST, (min(wall_clock(), *times) - view.retention) // step * step)


def least_kept(view: MaterializedView, computation: Computation) -> int | None:
    """Return the time before which rows go. A bucket that is not over stays."""
    horizon, clocks = computation.plan.circuit[-1].horizon, computation.clocks
    if horizon is None or (before := cutoff(view, horizon, clocks)) is None:
        return None
    reached = horizon_time(horizon, clocks, computation.database)
    return None if reached is None else min(before, reached)


def unexpired(changes: Changes, horizon: Horizon, least: int) -> Changes:
    return changes[np.flatnonzero(as_instants(changes.rows.column(horizon.column)) >= least)]


def expired(view: MaterializedView, horizon: Horizon, least: int) -> str:
    instant = f"make_timestamp{'tz' * ('ZONE' in horizon.type)}({least}::BIGINT)"
    return f"{identifier(view.columns[horizon.column].name)} < {instant}"

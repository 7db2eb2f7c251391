"""The frames of format 1 for OVER along a stream, as today's.

A frame with a start may now be kept in another way. So its rows are taken from the old state, and given to new frames
as though they had just come. Where a row's time was not kept, it gets that of the query's clock.
"""

import numpy as np
import pyarrow as pa

from tailrace.engine.aggregates.aggregator import FAULTY
from tailrace.engine.aggregates.folds import PICKS
from tailrace.engine.aggregates.format_1 import GroupingChange
from tailrace.engine.aggregates.frames import new_frames
from tailrace.model.times import Int64s
from tailrace.plan.partials import Fold
from tailrace.plan.plans import KEY, Running
from tailrace.plan.windows import Range
from tailrace.state import stateful
from tailrace.state.arrays import Fifo, ends_run, stable_order
from tailrace.state.format_1 import Tables
from tailrace.state.keys import KeyCodes
from tailrace.state.old_keys import KeyChange, keys_by_code
from tailrace.state.store import Store


def upgraded_frames(
    old: Tables, running: Running, no_rows: pa.Table, keys: KeyChange, change: GroupingChange, clock: int
) -> Tables:
    """The paths of the tables start below the frames. `no_rows` has the columns of today's measured rows."""
    if running.frame.keeps_all:
        return old | _since_first(old, keys, change, clock)
    frames = new_frames(running, no_rows)
    rows, times = _of_totals(old, change) if "/totals" in old else _of_window(old, running)
    if len(rows):
        rows = change.rows(rows)
        known = {name: rows[name] for name in rows.column_names if not name.startswith(KEY) and name != FAULTY}
        known[KEY] = keys.keys(rows[KEY])
        columns = [known.get(each.name, pa.nulls(len(rows), each.type)) for each in no_rows.schema]
        times = times if isinstance(running.frame.extent, Range) else np.full(len(times), clock)
        frames.partials(pa.table(columns, no_rows.column_names).cast(no_rows.schema), times, int(times[-1]))
    return dict(stateful.save(frames))


def _since_first(old: Tables, keys: KeyChange, change: GroupingChange, clock: int) -> Tables:
    """The store has the value that each FIRST picks."""
    totals = [lines for lines in change.lines(_totals(old, change)) if lines is not None]
    store = stateful.restore(Store(), old, "/store")
    store.change_columns(change.picks)
    codes = keys.codes(stateful.restore(KeyCodes(), old, "/codes"))
    parts = {"/totals": totals, "/store": store, "/codes": codes, "/times": np.full(codes.size, clock)}
    return {name: table for path, part in parts.items() for name, table in stateful.save(part, path)}


def _totals(old: Tables, change: GroupingChange) -> list[np.ndarray | None]:
    folded = [index for index, fold in enumerate(change.old_folds) if fold not in PICKS]
    found = {index: stateful.restore(None, old, f"/totals/{place}") for place, index in enumerate(folded)}
    return [found.get(index) for index in range(len(change.old_folds))]


def _of_window(old: Tables, running: Running) -> tuple[pa.Table, Int64s]:
    store = stateful.restore(Store(), old, "/store")
    if not len(ids := store.inside()):
        return pa.table({}), ids
    places = stateful.restore(Fifo(), old, "/window/places")
    return store.take(ids), places.at(ids) if isinstance(running.frame.extent, Range) else np.zeros_like(ids)


def _of_totals(old: Tables, change: GroupingChange) -> tuple[pa.Table, Int64s]:
    """Each row has its key's totals before it, so its own part is the step to those of the next."""
    if "/starts/latest" in old:
        latest = stateful.restore(None, old, "/starts/latest")
        ids, places = np.unique(latest, return_index=True)
        ids, codes = ids[ids >= 0], places[ids >= 0] % max(latest.shape[1], 1)
        times = np.zeros_like(ids)
    else:
        held = stateful.restore(Fifo(), old, "/starts/times")
        times, codes = held.values, stateful.restore(Fifo(), old, "/starts/codes").values
        ids = held.first + np.arange(len(times))
    if not len(ids):
        return pa.table({}), ids
    rows, order = stateful.restore(Store(), old, "/store").take(ids), stable_order(codes)
    by_code = keys_by_code(stateful.restore(KeyCodes(), old, "/codes"))
    columns = {KEY: pa.array(map(by_code.get, range(int(codes.max()) + 1)), pa.binary()).take(codes)}
    for index, (name, totals) in enumerate(zip(change.old_names, _totals(old, change), strict=True)):
        if totals is None:
            is_first = change.old_folds[index] is Fold.FIRST
            columns[name] = rows[name] if is_first else pa.nulls(len(ids), change.old_types[index].arrow)
            continue
        before = np.array([rows[f"{name} {part}"].to_numpy() for part in range(len(totals))])[:, order]
        own = np.empty_like(before)
        own[:, order] = np.where(ends_run(codes[order]), totals[:, codes[order]], np.roll(before, -1, axis=1)) - before
        is_count = change.old_folds[index] is Fold.COUNT
        columns[name] = pa.array(own[0], mask=own[0] == 0) if is_count else change.old_monoids[index].lower(own)
    return pa.table(columns), times

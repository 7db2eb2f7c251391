"""Dealing changes and stored entries out to partitions, and putting their results together."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tailrace.cluster.circuits.stages import Route
from tailrace.cluster.routing import partitions_of, split
from tailrace.engine.circuit.operator import Changes
from tailrace.plan.circuit import Aggregate, First
from tailrace.state.row_bytes import decode, encode
from tailrace.state.strings import EMPTY_RUN, Run


def deal(changes: Changes, route: Route, count: int) -> dict[int, Changes]:
    """Return the changes of those partitions that get any."""
    if not len(changes):
        return {}
    if route is None:
        return dict.fromkeys(range(count), changes)
    if not route:
        return {partition: changes[own] for partition, own in enumerate(_slices(len(changes), count))}
    # Arrow would put the chunks together for each partition anew.
    changes = type(changes)(changes.rows.combine_chunks(), changes.at, changes.counts)
    partitions = partitions_of([changes.rows.column(each) for each in route], [None] * len(route), count)
    return {partition: changes[own] for partition, own in split(partitions, count)}


def deal_run(run: Run, schema: pa.Schema, route: Route, count: int) -> dict[int, Run]:
    """Like `deal`, for entries that begin with the `schema`'s columns, at least as far as the route goes."""
    if route is None:
        return dict.fromkeys(range(count), run)
    places: dict[int, slice | np.ndarray] = dict(enumerate(_slices(len(run), count)))
    if route:
        keys = decode(run.entries, pa.schema(list(schema)[: max(route) + 1]))
        places = dict(split(partitions_of([keys.column(each) for each in route], [None] * len(route), count), count))
    return {partition: Run.of_sorted(run.entries[own], run.counts[own]) for partition, own in places.items()}


def gather(parts: Sequence[Changes]) -> Changes:
    rows, at = pa.concat_tables([each.rows for each in parts]), np.concatenate([each.at for each in parts])
    only_adds = all(each.counts is None for each in parts)
    return type(parts[0])(rows, at, None if only_adds else np.concatenate([each.signs for each in parts]))


def in_order(changes: Changes, operation: Aggregate | First) -> Changes:
    """Return gathered changes as one operator gives them: by key, and an Aggregate's removals before its additions."""
    order = encode(changes.rows.columns[: operation.keys], len(changes)).rows.sorted().order
    if isinstance(operation, Aggregate):
        order = order[np.argsort(changes.signs[order] > 0, stable=True)]
    return changes[order]


def sum_of(runs: Sequence[Run]) -> Run:
    """Runs of like length are merged first, so that each entry is copied few times."""
    if len(runs) < 2:
        return runs[0] if runs else EMPTY_RUN
    return sum_of(runs[: len(runs) // 2]) + sum_of(runs[len(runs) // 2 :])


def _slices(length: int, count: int) -> list[slice]:
    step = -(-length // count)
    return [slice(low, low + step) for low in range(0, length, step)]

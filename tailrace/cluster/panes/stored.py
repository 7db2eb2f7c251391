"""Partitioned panes in a snapshot: what `Panes` saves but for the partials, and then what each partition's would."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from tailrace.cluster import routing
from tailrace.cluster.lineage import Lineage, Site, Tables
from tailrace.cluster.partitions import stored_lineages
from tailrace.engine.shared.pane_store import PaneStore, saved_partials
from tailrace.engine.shared.panes import Panes
from tailrace.model.times import FOREVER, Int64s
from tailrace.plan.plans import PaneSpec
from tailrace.state.trace import Trace

PARTITIONS = "partitions"


class Saved:
    """A partition that only carries saved panes to another. In a lineage, they can stay on disk until they are sent."""

    nbytes = 0

    def __init__(self, site: Site) -> None:
        self._tables: Tables = {}

    def save(self) -> Tables:
        return self._tables

    def restore(self, saved: Tables) -> None:
        self._tables = saved


class GatheringPanes(Panes):
    """It can also restore what partitioned panes have saved."""

    def restore(self, saved: dict[str, pa.Table], lanes: Mapping[int, int]) -> None:
        own, partitions = taken_apart(saved)
        for each in (own, *(lineage.checkpoint or {} for lineage in partitions)):
            super().restore(each, lanes)


def taken_apart(saved: Mapping[str, Any]) -> tuple[Tables, list[Lineage]]:
    own = {name: each for name, each in saved.items() if not name.startswith(PARTITIONS)}
    return own, stored_lineages(Saved, saved, PARTITIONS) or []


def dealt_out(spec: PaneSpec, stores: list[PaneStore], count: int) -> list[Tables]:
    """Return the stores' partials as each of so many partitions would have saved them."""
    dealt: list[Tables] = [{} for _ in range(count)]
    for number, store in enumerate(stores):
        traces = [Trace(store.view(FOREVER, FOREVER).rows) for _ in range(count)]
        for run, _ in store.rows.slices():
            for partition, own in routing.split(_partitions_of(spec, run.rows, count), count):
                traces[partition].add(run.keys[own], run.rows.take(own))
        for tables, trace in zip(dealt, traces, strict=True):
            tables |= saved_partials(trace, np.array(sorted(store.lanes), np.int64), 0, f"partials/{number}")
    return dealt


def _partitions_of(spec: PaneSpec, partials: pa.Table, count: int) -> Int64s:
    return routing.partitions_of([partials[key] for _, key in spec.route], [each.type for each, _ in spec.route], count)

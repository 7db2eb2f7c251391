"""Ticks for the changes of a view that standing queries read as of their own ticks.

Such a query shares one stream with the view, which then `leads`. Each of its rows is a tick of the circuit, with the
marks that a query under NOW gives it. All other changes come at once, as a table's do.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tailrace.engine.circuit.operator import Changes
from tailrace.engine.streams.release import Release
from tailrace.model.definitions import CQSEQ
from tailrace.model.times import NO_TIME, Int64s, instants
from tailrace.state.arrays import starts_run
from tailrace.state.delta import Delta

AT_ONCE = np.array([[0, NO_TIME, 0]])


class Ticked(NamedTuple):
    """For each tick, `marks` has a row: the oid of the stream that it comes from, its ORDER, and its CAUSE."""

    changes: Changes
    marks: Int64s = AT_ONCE


def row_by_row(release: Release, oid: int) -> Ticked:
    count = len(release.rows)
    marks = np.column_stack((np.full(count, oid), 2 * release.places + 1, instants(release.rows[CQSEQ.name])))
    return Ticked(Delta(release.rows, np.arange(count)), marks)


def in_one_order(news: Mapping[int, Ticked]) -> tuple[dict[int, Changes], Int64s]:
    """Number the ticks of all sources together, and return their marks too. Those with equal marks become one."""
    marks = np.concatenate([AT_ONCE, *(each.marks for each in news.values())])
    order = np.lexsort(marks.T[::-1])
    is_new = np.logical_or.reduce([starts_run(column[order]) for column in marks.T])
    numbers, first, changes = np.empty(len(marks), np.int64), len(AT_ONCE), {}
    numbers[order] = np.cumsum(is_new) - 1
    for source, (own, own_marks) in news.items():
        changes[source] = Delta(own.rows, numbers[first + own.at], own.counts)
        first += len(own_marks)
    return changes, marks[order[is_new]]

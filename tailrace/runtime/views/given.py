"""The rows that a stream or view has given a circuit, read again by their times.

What is stored has this round's changes already. The circuit has not, so they are undone.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Protocol

import numpy as np
import pyarrow as pa

from tailrace.engine.circuit.horizons import as_instants
from tailrace.engine.circuit.operator import Changes
from tailrace.model.definitions import CQSEQ
from tailrace.model.times import FOREVER, instants
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.views.table import ViewTable
from tailrace.state.delta import Delta
from tailrace.state.ranges import Ranges


class Rising(Protocol):
    """A view, as those see it that forget its old buckets."""

    is_revised: bool
    """This round may have changed any of its rows."""
    changes: Changes | None
    table: ViewTable

    def reached(self, column: int) -> int | None: ...


class GivenByStream:
    def __init__(self, node: StreamNode, since: int, has_news: bool) -> None:
        """The circuit has had the rows after `since`. If it `has_news`, it lacks only the latest revision."""
        self._node, self._since = node, since
        self._revision = revision = node.latest and node.latest.revision
        self._last = node.fed.rows - (len(revision.added) if revision and not revision.is_correction else 0)
        self._last -= 0 if has_news or not node.latest else len(node.latest.rows)

    @property
    def span(self) -> tuple[int, int]:
        origin, clock = self._node.clock.state.origin, self._node.fed.clock or 0
        return clock if origin is None else min(origin, clock), clock

    @property
    def lost_until(self) -> int | None:
        """The latest time of which rows may be gone."""
        stream, past = self._node.stream, self._node.past
        if not (stream.archived or past.is_wanted):
            return FOREVER
        is_whole = past.has_rows_from(self.span[0] - stream.stamped_at_end, self._since)
        return None if is_whole else past.kept_from - 1 + (stream.stamped_at_end and not stream.archived)

    def rows(self, times: Ranges, names: Sequence[str]) -> Iterator[Changes]:
        """Yield those that the revision leaves as they are."""
        lag = self._node.stream.stamped_at_end
        for low, high in times:
            for release in self._node.past.read(low - lag, high - lag + 1, names, self._since, self._last):
                rows = release.rows
                if self._revision:
                    is_new = np.isin(instants(rows[CQSEQ.name]), instants(self._revision.added[CQSEQ.name]))
                    rows = rows.filter(pa.array(~is_new))
                yield at_one_tick(rows)

    def undoing(self, times: Ranges) -> Changes | None:
        if not self._revision:
            return None
        numbers = instants(self._revision.removed[CQSEQ.name])
        return at_one_tick(self._revision.removed.filter(pa.array((self._since < numbers) & (numbers <= self._last))))


class GivenByView:
    lost_until: int | None = None

    def __init__(self, view: Rising, column: int, has_news: bool) -> None:
        self._table, self._column = view.table, column
        self._changes = None if has_news else view.changes

    @cached_property
    def span(self) -> tuple[int, int]:
        return self._table.span_of(self._column)

    def rows(self, times: Ranges, names: Sequence[str]) -> Iterator[Changes]:
        return (at_one_tick(self._table.rows_between(self._column, low, high, names)) for low, high in times)

    def undoing(self, times: Ranges) -> Changes | None:
        if not (changes := self._changes):
            return None
        own = changes[np.flatnonzero(times.holds(as_instants(changes.rows.column(self._column))))]
        return Delta(own.rows, own.at, -own.signs)


Given = GivenByStream | GivenByView


def at_one_tick(rows: pa.Table) -> Changes:
    return Delta(rows, np.zeros(len(rows), np.int64))

"""The rows that a stream or view has given a circuit, read again by their times.

What is stored has the changes of the input in hand already, and those of any that is queued. The circuit has not, so
they are undone. More may be queued while a turn is suspended, so each read is paired with what was queued just then.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Protocol

import numpy as np
import pyarrow as pa

from tailrace.engine.circuit.horizons import as_instants
from tailrace.engine.circuit.operator import Changes
from tailrace.engine.streams.release import places_of
from tailrace.model.definitions import CQSEQ
from tailrace.model.times import FOREVER, instants
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.views.inputs import Input, as_one
from tailrace.runtime.views.table import ViewTable
from tailrace.state.delta import Delta
from tailrace.state.ranges import Ranges

Later = Callable[[bool], Iterator[Input]]
"""Returns the inputs that are queued after the one in hand, or if it is told so, at least those with revisions."""


class OutdatedError(BaseException):
    """Retention has taken rows that a suspended turn was about to read, so that must begin again."""


class Rising(Protocol):
    """A view, as those see it that forget its old buckets."""

    is_revised: bool
    """This round may have changed any of its rows."""
    table: ViewTable

    def reached(self, column: int) -> int | None: ...


class GivenByStream:
    def __init__(self, node: StreamNode, number: int, since: int, given: Input, later: Later, has_news: bool) -> None:
        """The circuit has had the rows after `since`. If it `has_news`, it lacks only the input's revision."""
        self._node, self._number, self._since, self._given, self._later = node, number, since, given, later
        self._last = given.standing.rows[number] - (0 if has_news else len(given.news.get(number, ())))
        self._lost_at_first = self.lost_until
        self._withdrawn: list[Changes] = []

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
        """Yield those that the revisions leave as they are."""
        stream = self._node.stream
        for low, high in times:
            start, end = low - stream.stamped_at_end, high - stream.stamped_at_end + 1
            for release in self._node.past.read(start, end, names, self._since, self._last):
                if (lost := self.lost_until) != self._lost_at_first and lost is not None and start <= lost:
                    raise OutdatedError
                rows = release.rows
                if (old := self._before_revisions()) is not None:
                    is_new = np.isin(instants(rows[CQSEQ.name]), instants(old[CQSEQ.name]))
                    rows, places = rows.filter(pa.array(~is_new)), places_of(old, stream)
                    self._withdrawn.append(at_one_tick(old.filter((start <= places) & (places < release.clock))))
                start = release.clock
                yield at_one_tick(rows)

    def undoing(self) -> Changes | None:
        """Return the others, once `rows` has ended."""
        return as_one(self._withdrawn) if self._withdrawn else None

    def _before_revisions(self) -> pa.Table | None:
        """Return the circuit's rows that a revision has withdrawn since, as they were before the first."""
        revisions = (each.revisions.get(self._number) for each in chain([self._given], self._later(True)))
        if not (removed := [each.side(-1) for each in revisions if each]):
            return None
        rows = as_one(removed).rows
        numbers, firsts = np.unique(instants(rows[CQSEQ.name]), return_index=True)
        return rows.take(firsts[(self._since < numbers) & (numbers <= self._last)])


class GivenByView:
    lost_until: int | None = None

    def __init__(self, view: Rising, column: int, name: str, unapplied: Callable[[], Iterator[Changes]]) -> None:
        """The column has this `name`."""
        self._table, self._column, self._name, self._unapplied = view.table, column, name, unapplied
        self._undoing: list[Changes] = []

    @cached_property
    def span(self) -> tuple[int, int]:
        return self._table.span_of(self._column)

    def rows(self, times: Ranges, names: Sequence[str]) -> Iterator[Changes]:
        stored = [self._table.rows_between(self._column, low, high, names) for low, high in times]
        for changes in self._unapplied():
            own = changes[np.flatnonzero(times.holds(as_instants(changes.rows[self._name])))]
            self._undoing.append(Delta(own.rows, np.zeros_like(own.at), -own.signs))
        return map(at_one_tick, stored)

    def undoing(self) -> Changes | None:
        return as_one(self._undoing) if self._undoing else None


Given = GivenByStream | GivenByView


def at_one_tick(rows: pa.Table) -> Changes:
    return Delta(rows, np.zeros(len(rows), np.int64))

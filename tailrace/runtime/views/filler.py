"""Filling a view in turns: its sources' stored rows, the writing of their result, and what was queued meanwhile."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from tailrace.engine.circuit.operator import Changes
from tailrace.model.definitions import arrow_schema
from tailrace.runtime.views.computation import Advanced, Computation
from tailrace.runtime.views.inputs import Input
from tailrace.runtime.views.table import ViewTable
from tailrace.runtime.views.turns import Turns
from tailrace.state.delta import Delta
from tailrace.state.row_bytes import decode
from tailrace.state.strings import Run

_WRITTEN_ROWS = 1 << 18


class Filler:
    def __init__(
        self, computation: Computation, turns: Turns, table: ViewTable | None, check_room: Callable[[int], None]
    ) -> None:
        """With no `table`, the whole result is gathered in the computation. See `begin_filling`."""
        self._stored = computation.begin_filling()
        self._computation, self._turns, self._table, self._check_room = computation, turns, table, check_room
        self._unwritten: Iterator[Changes] | None = None

    @property
    def has_had_all(self) -> bool:
        return self._stored.in_hand is None and not (self._unwritten or self._turns.queue)

    def go_on(self, deadline: float) -> bool:
        """Return whether any step has ended."""
        has_stepped = False
        while not self.has_had_all and (self._write() if self._unwritten else self._compute(deadline)):
            has_stepped = True
            if time.monotonic() >= deadline:
                break
        return has_stepped

    def _compute(self, deadline: float) -> bool:
        computation, stored = self._computation, self._stored.in_hand
        # Most rows of an aggregate change with each stored slice, so they are written after the last.
        gathers = self._table is None or (stored is not None and not computation.plan.circuit[-1].only_appends)
        work = partial(computation.advance_unseen, gathers=gathers)
        if not (done := self._turns.go_on(computation, work, deadline, None if stored is None else Input(stored))):
            return False
        self._keep(done[1])
        if stored is not None and not self._stored.move_on() and self._table and computation.filled:
            self._unwritten = (decoded(rows, computation) for rows in computation.take_filled())
        return True

    def _keep(self, advanced: Advanced) -> None:
        self._computation.note_unseen(advanced)
        self._check_room(0)
        if count := len(changes := advanced.changes):
            self._unwritten = (changes[low : low + _WRITTEN_ROWS] for low in range(0, count, _WRITTEN_ROWS))

    def _write(self) -> bool:
        assert self._unwritten and self._table
        if (changes := next(self._unwritten, None)) is None:
            self._unwritten = None
        else:
            self._check_room(changes.rows.nbytes)
            self._table.apply(changes)
        return True


def decoded(rows: Run, computation: Computation) -> Changes:
    return Delta(decode(rows.entries, arrow_schema(computation.plan.columns)), np.zeros_like(rows.counts), rows.counts)

"""Filling a view and taking it live: for CREATE, OR REPLACE and REFRESH, or after it has lost its state."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from tailrace.engine.circuit.batch import consolidate
from tailrace.engine.circuit.operator import Changes
from tailrace.model.definitions import MaterializedView
from tailrace.model.errors import SqlError
from tailrace.runtime.views import retention
from tailrace.runtime.views.computation import Computation
from tailrace.runtime.views.filler import Filler, decoded
from tailrace.runtime.views.past import Kept
from tailrace.runtime.views.saving import SavedState
from tailrace.runtime.views.state import ViewState
from tailrace.runtime.views.table import ViewTable
from tailrace.runtime.views.ticks import Ticked
from tailrace.state.delta import Delta

_FEW_BYTES = 1 << 20


class BuildingView(ViewState):
    @property
    def is_filled(self) -> bool:
        """It has had all rows, and is to `go_live`."""
        return self.is_behind and self._has_had_all

    def go_live(self) -> None:
        """It `is_filled`. There must be no changes since the writer's last mark."""
        with self._guarded():
            self._check_room(0)
            self._go_live(self._net_changes(self.current, self.view, self.table) if self.is_read else None)

    def take_over(self, successor: ViewState, view: MaterializedView, catalog_sql: str, is_followed: bool) -> None:
        """Go on with another's circuit, which has had all rows. If this raises, nothing has changed."""
        new = successor.current
        table = ViewTable(view, new.plan.circuit[-1], self.table.next_id, self._services)
        changes = self._net_changes(new, view, table)
        new.check_size(table.nbytes)
        self._services.storage.check_room(new.nbytes)
        self._services.writer.begin_with(catalog_sql)
        self.start_afresh()
        self.view, self.table, self.inputs = view, table, list(new.sources.values())
        self.current, successor.current, self.missed = new, self.current, 0
        self.saved = SavedState(str(view.oid), new.plan.circuit, {}, self._services)
        with self._guarded():
            self._go_live(changes, is_followed)

    @property
    def _can_begin(self) -> bool:
        is_held_up = any(each.is_behind for each in self.inputs)
        is_held_up |= not all(each.is_ready for each in self.current.parts)
        return self.current.filling is not None or not is_held_up

    @property
    def _has_had_all(self) -> bool:
        return self._filler is not None and self._filler.has_had_all

    def _fill(self, deadline: float) -> bool:
        if is_first := self._filler is None:
            # A reader's snapshot must have no removals.
            waits = self.is_read or (self.is_for_reader and not self.plan.circuit[-1].only_appends)
            self._filler = Filler(self.current, self._turns, None if waits else self.table, self._check_room)
            if not self.is_read:
                self.table.clear()
        assert self._filler
        return self._filler.go_on(deadline) or is_first

    def _check_room(self, more_bytes: int) -> None:
        # TRUNCATE is a way to make room, and the little that it leaves fits in the disk's reserve.
        if self.node and (size := self.current.nbytes + more_bytes) > _FEW_BYTES:
            self._services.storage.check_room(size)

    def _net_changes(self, new: Computation, view: MaterializedView, table: ViewTable) -> Iterator[Changes]:
        """Return how the result of a filled circuit differs from the stored rows, but for those that must stay."""
        kept, horizon = self.past.kept(self.current, new), new.plan.circuit[-1].horizon
        self._services.writer.flush()
        if kept != Kept():
            table.subtract_from(new.filled, len(self.view.columns))
        pieces: Iterator[Changes] = (decoded(rows, new) for rows in new.filled.pieces())
        if horizon and (least := retention.least_kept(view, new)) is not None:
            pieces = (retention.unexpired(each, horizon, least) for each in pieces)
        return map(kept.others, pieces) if kept else pieces

    def _go_live(self, net_changes: Iterator[Changes] | None, is_followed: bool = True) -> None:
        """Without `net_changes`, nothing reads it yet, and all that it has gathered is written."""
        current = self.current
        if net_changes is None:
            for rows in current.filled.pieces():
                self.table.apply(decoded(rows, current))
        else:
            self._publish_in_pieces(net_changes, is_followed)
            self._expired_before = retention.least_kept(self.view, current)
        current.end_filling()
        self._filler = None
        self.past.note_filled(current)
        if self.plan.circuit[-1].only_appends:
            self.table.release()
        self.is_live = self.is_unsaved = self.is_revised = True
        self.review_sharing()
        current.note_applied(current.standing(self._lead_clocks()))
        self._report(current.errors if self.dataflow.left_out else ())

    def _publish_in_pieces(self, pieces: Iterator[Changes], is_followed: bool) -> None:
        """What follows it must have them as one change."""
        if not is_followed:
            for each in pieces:
                self.table.apply(each)
        elif parts := list(pieces):
            rows, counts = pa.concat_tables([each.rows for each in parts]), [each.signs for each in parts]
            self._publish(Ticked(Delta(rows, np.zeros(len(rows), np.int64), np.concatenate(counts))))

    def _publish(self, ticked: Ticked) -> None:
        if not len(changes := ticked.changes):
            return
        written = self.table.apply(changes)
        if self.leads:
            self.ticked = ticked
            self.written.append((written, ticked.marks))
        if self.leads or len(ticked.marks) > 1:
            changes = consolidate(Delta(changes.rows, np.zeros_like(changes.at), changes.counts))
        self.changes = changes if len(changes) else None

    def _report(self, errors: Iterable[SqlError]) -> None:
        for error in list(errors):
            self._services.journal.failed(self.name, None, error)
            self.current.errors = [error]

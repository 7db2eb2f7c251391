"""A subscription: a view that stores nothing, and gives a reader the rows that it would write to its table.

So the snapshot is its filling, and the changes follow that with no gap and no repeat. Each message waits for the
writer's next commit, since until then a crash could take back what it tells.
"""

import itertools
from collections.abc import Iterable, Mapping
from functools import partial

import pyarrow as pa

from tailrace.engine.circuit.operator import Changes
from tailrace.ipc.link import Link
from tailrace.ipc.messages import CaughtUp, Ended, Results, Warned
from tailrace.model.definitions import CQDIFF, DEFAULT_SCHEMA, Derivation, MaterializedView, Name, arrow_schema
from tailrace.model.errors import Notice, SqlError, SqlState, warning
from tailrace.model.sizes import format_size
from tailrace.plan.circuit import Map, Read
from tailrace.plan.views import SubscriptionPlan
from tailrace.runtime.nodes.change_stream import one_for_each_copy
from tailrace.runtime.nodes.channels import Reader
from tailrace.runtime.nodes.sources import Services, Source
from tailrace.runtime.views.behind import Missed
from tailrace.runtime.views.computation import Shared
from tailrace.runtime.views.node import ViewNode
from tailrace.runtime.views.table import ViewTable, Written
from tailrace.state.arrays import NONE
from tailrace.state.delta import Delta
from tailrace.state.row_trace import RowTrace

# A subscription is in no catalog. Its oid only has to differ from all others.
_OIDS = itertools.count(-(1 << 62))


class Subscriber(Reader):
    def __init__(self, link: Link, channel: int, services: Services) -> None:
        self._link, self._channel, self._writer = link, channel, services.writer

    def give(self, rows: pa.Table) -> None:
        self._send(Results(self._channel, rows))

    def notify(self, notice: Notice) -> None:
        self._send(Warned(self._channel, notice))

    def caught_up(self) -> None:
        self._send(CaughtUp(self._channel))

    def end(self, error: SqlError | None) -> None:
        self._send(Ended(self._channel, error))

    def _send(self, message: object) -> None:
        self._writer.after_commit(partial(self._link.send, message))


class _Outlet(ViewTable):
    """Stands in for a view's table."""

    def __init__(self, view: MaterializedView, plan: SubscriptionPlan, reader: Subscriber, services: Services) -> None:
        super().__init__(view, plan.view.circuit[-1], 0, services)
        self.is_open = plan.snapshot
        self._reader, self._shown = reader, arrow_schema(plan.columns)
        self._has_progress = plan.progress

    def clear(self) -> None:
        pass

    def apply(self, changes: Changes) -> Written:
        if self.is_open and len(changes):
            rows, signs = one_for_each_copy(changes)
            self._reader.give(pa.Table.from_arrays([signs, *rows.columns], schema=self._shown))
            self.next_id += len(rows)
        return Written(changes[:0], Delta(NONE, NONE))

    def mark_progress(self) -> None:
        if self._has_progress:
            blanks = [pa.nulls(1, field.type) for field in list(self._shown)[1:]]
            self._reader.give(pa.Table.from_arrays([pa.array([0], CQDIFF.type.arrow), *blanks], schema=self._shown))


class Subscription(ViewNode):
    table: _Outlet
    is_for_reader = True

    def __init__(
        self,
        name: str,
        plan: SubscriptionPlan,
        reader: Subscriber,
        sources: Mapping[int, Source],
        shared: Shared,
        services: Services,
    ) -> None:
        derivation = Derivation(plan.text, plan.needs, 0)
        view = MaterializedView(next(_OIDS), Name(DEFAULT_SCHEMA, name), plan.view.columns, True, derivation)
        super().__init__(view, plan.view, sources, shared, services, {})
        self.node, self.reader, self.table = None, reader, _Outlet(view, plan, reader, services)
        self._told: object = None

    def run(self) -> None:
        super().run()
        if self.changes:
            self.table.mark_progress()
        # A view goes on with a stopped table's or stream's rows. A reader would take the silence for no change.
        if not self.failure and (cause := next(filter(None, (each.failure for each in self.inputs)), None)):
            self.stop(SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, f"what it reads has stopped: {cause.message}"))
        if self.is_live and (trouble := self.trouble) != self._told:
            self._told = trouble
            if isinstance(trouble, Notice):
                self.reader.notify(trouble)

    @property
    def is_filled(self) -> bool:
        return self.is_behind and self._can_begin if self._needs_no_filling else super().is_filled

    def take_turn(self, seconds: float = 0.0) -> bool:
        return not self.is_filled and super().take_turn(seconds)

    def go_live(self) -> None:
        if self._needs_no_filling:
            with self._guarded():
                self.current.begin()
                self.is_live = True
        elif self.table.is_open and self.current.filled.nbytes > (most := self.plan.settings.step_bytes):
            # Its reader gets them all with one commit, so they would all be in memory.
            message = f"the subscription's snapshot is larger than {format_size(most)}"
            self.stop(SqlError(SqlState.LIMIT_EXCEEDED, message, hint="Use WITH (SNAPSHOT false), or SET max_state."))
        else:
            super().go_live()
        if self.is_live:
            self.table.is_open = True
            self.table.mark_progress()
            self.reader.caught_up()

    def save(self, traces: Mapping[str, RowTrace]) -> None:
        pass

    def stop(self, error: SqlError) -> None:
        self.start_afresh()
        self.failure = error
        self.reader.end(error)

    def _miss(self, missed: Iterable[Missed]) -> None:
        if count := sum(each.rows for each in missed):
            self.missed += count
            self.reader.notify(warning(f"the subscription has missed rows from behind the clock: {count}"))

    @property
    def _can_fill_again(self) -> bool:
        """Not once its reader has had rows."""
        return not (self.is_live or self.table.next_id) and super()._can_fill_again

    @property
    def _needs_no_filling(self) -> bool:
        return not (self.table.is_open or self.plan.parts) and self._only_picks_columns

    @property
    def _only_picks_columns(self) -> bool:
        """Then its changes do not depend on the rows that its source has now."""
        operations = (step.operation for step in self.plan.circuit)
        return all(isinstance(each, Read) or (isinstance(each, Map) and not each.sql) for each in operations)

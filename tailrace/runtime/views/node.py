"""One materialized view in the shared plan. It stores what its circuit computes, and is a source of changes too."""

import logging
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict

import numpy as np

from tailrace.engine.circuit.batch import consolidate
from tailrace.engine.circuit.dataflow import Dataflow
from tailrace.engine.circuit.horizons import horizon_time
from tailrace.engine.circuit.operator import Changes
from tailrace.model.definitions import MaterializedView, Relation, arrow_schema
from tailrace.model.errors import Notice, SqlError, SqlState, internal, warning
from tailrace.model.times import Int64s
from tailrace.plan.views import Builtin, ViewPlan
from tailrace.runtime.nodes.followed_table import FollowedTable
from tailrace.runtime.nodes.sources import Offset, Services, Source
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.preemption.usage import Usage
from tailrace.runtime.storage.database import Progress
from tailrace.runtime.storage.following import StillFillingError
from tailrace.runtime.views import retention
from tailrace.runtime.views.behind import Missed
from tailrace.runtime.views.computation import Computation, Shared
from tailrace.runtime.views.parts import PartNode
from tailrace.runtime.views.past import Kept, Past
from tailrace.runtime.views.saving import SavedState
from tailrace.runtime.views.table import MissingRowError, ViewTable, Written
from tailrace.runtime.views.ticks import AT_ONCE, Ticked, in_one_order, row_by_row
from tailrace.state.delta import Delta
from tailrace.state.row_bytes import decode
from tailrace.state.row_trace import RowTrace
from tailrace.state.strings import Run

log = logging.getLogger(__name__)

_WRITTEN_ROWS = 1 << 20
_FEW_BYTES = 1 << 20


class ViewNode(Source):
    """It waits until its sources can be read, is filled, and is then live until it is dropped or fails."""

    def __init__(
        self,
        view: MaterializedView,
        plan: ViewPlan,
        sources: Mapping[int, Source],
        shared: Shared,
        services: Services,
        progress: Progress,
    ) -> None:
        """`sources` are by their numbers in the plan."""
        super().__init__(services, node := str(view.oid), progress)
        self.view = view
        self.current = Computation(plan, sources, shared, services, progress)
        self.inputs = list(sources.values())
        self.is_live: bool = progress.get("is_live", False)
        self.table = ViewTable(view, plan.circuit[-1], progress.get("next_id", 0), services)
        self.saved = SavedState(node, plan.circuit, progress, services)
        self.is_unsaved = False
        self.past = Past(**progress.get("past", {}))
        self.is_read: bool = progress.get("is_read", False)
        """While it is filled again, its old rows stay, because others have them or some cannot be built anew."""
        self.leads: set[Source] = set()
        """The streams as of whose rows it is read. While there are any, it shares no operator, as its ticks differ."""
        self.ticked: Ticked | None = None
        """If it has leads: `changes`, tick by tick."""
        self.written: list[tuple[Written, Int64s]] = []
        """If it has leads: what this round has done to its table, with the marks of the ticks."""
        self.is_revised = False
        self.missed: int = progress.get("missed", 0)
        self._expired_before: int | None = progress.get("expired_before")
        """Its retention has dropped the rows below this time, so it takes no change there."""
        self._reached: tuple[object, int | None] = (None, None)
        self.usage = Usage()
        self.is_paused: bool = progress.get("is_paused", False)
        self._shared = shared
        self._saved_now = self.current.now

    @property
    def name(self) -> str:
        return str(self.view.name)

    @property
    def plan(self) -> ViewPlan:
        return self.current.plan

    @property
    def dataflow(self) -> Dataflow:
        return self.current.dataflow

    @property
    def fed(self) -> Offset:
        return Offset(self.table.next_id, None)

    @property
    def reads_clock(self) -> bool:
        return self.is_live and Builtin.CLOCK in self.plan.sources

    @property
    def clocks(self) -> dict[int, int | None]:
        return self.current.clocks

    @property
    def can_expire(self) -> bool:
        before = retention.cutoff(self.view, self.plan.circuit[-1].horizon, self.clocks) if self.is_live else None
        return before is not None and before != self.removed_before

    @property
    def cpu_seconds(self) -> float:
        return self.usage.cpu_seconds

    @property
    def lagging_since(self) -> float | None:
        """The monotonic time at which the oldest input came that it has not applied, if it is live and behind."""
        return None

    @property
    def can_fill(self) -> bool:
        return self.is_behind and self._can_begin

    @property
    def is_behind(self) -> bool:
        return not (self.is_live or self.failure)

    @property
    def followed_tables(self) -> list[FollowedTable]:
        return [each for each in self.inputs if isinstance(each, FollowedTable)]

    @property
    def awaited_tables(self) -> list[Relation]:
        """Those that an open transaction wrote before they were followed."""
        return [each.table for each in self.followed_tables if self._services.following.has_unnoted(each.table.oid)]

    @property
    def trouble(self) -> SqlError | Notice | None:
        """What its readers are told."""
        name = f'materialized view "{self.view.name}"' if self.node else "the subscription"
        if self.failure:
            hint = "REFRESH MATERIALIZED VIEW builds it anew."
            return SqlError(
                SqlState.NOT_IN_PREREQUISITE_STATE, f"{name} has stopped: {self.failure.message}", hint=hint
            )
        if not self.is_live:
            return StillFillingError(SqlState.NOT_IN_PREREQUISITE_STATE, f"{name} is still being filled")
        if self.dataflow.left_out:
            cause = next(reversed(self.current.errors), SqlError(SqlState.DATA_EXCEPTION, "an expression fails"))
            return warning(f"{name} leaves out rows: {cause.message}", cause.state, hint="tcq_errors lists the causes.")
        if lost := next(filter(None, (each.error for each in self.current.windows.values())), None):
            return warning(f"{name} lacks a window's latest tick: {lost.message}", lost.state)
        return next(filter(None, (each.trouble for each in self._views)), None)

    @property
    def as_cause(self) -> SqlError:
        """Why what reads it stops, once it has."""
        return SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, f'"{self.view.name}", which it reads, has stopped')

    def reached(self, column: int) -> int | None:
        """Return a time below which a column's rows change only for rows from behind a clock, or if it `is_revised`."""
        if not (self.is_live and (horizon := self.plan.circuit[-1].horizon) and horizon.column == column):
            return None
        if self._reached[0] != (given := (horizon, self.clocks)):
            self._reached = given, horizon_time(*given, self.current.database)
        return self._reached[1]

    def needs_rows_from(self, stream: StreamNode) -> int | None:
        return None if self.failure else self.current.behind.needs_rows_from(stream)

    def progress(self) -> Progress:
        errors = [(each.state.value, each.message) for each in self.current.errors[-1:]]
        own = {"is_live": self.is_live, "next_id": self.table.next_id, **self.current.behind.progress()}
        own |= {"missed": self.missed, "expired_before": self._expired_before, "is_paused": self.is_paused}
        own |= {"now": self._saved_now, "errors": errors, "past": asdict(self.past), "is_read": self.is_read}
        own |= {"parts": {str(n): each.node for n, each in self.current.sources.items() if each in self.current.parts}}
        return super().progress() | own | self.saved.progress()

    def state_bytes(self) -> int:
        return self.current.nbytes + self.table.nbytes

    def set_paused(self, is_paused: bool) -> None:
        """A paused view queues its input, and uses no CPU. It must run next, so that this is stored."""
        self.is_paused = is_paused

    def interrupt(self) -> None:
        """Give up the turn in hand. Its input is taken again."""

    def resume(self) -> None:
        """Go on with the state that has been loaded. That has stray parts of the buckets that it had forgotten."""
        self.current.behind.forget(self.dataflow, at_once=True)
        self.table.load(self.clocks)

    def run(self) -> None:
        if self.failure:
            return
        with self._guarded():
            if not ((current := self.current).filling or self.is_live):
                return
            news, revisions = current.news(), current.behind.revisions()
            unready = current.unready_for(revisions)
            self._miss(current.behind.lost())
            if current.filling and unready and self._can_fill_again:
                self.start_afresh()
            elif current.filling:
                self._miss(Missed(current.sources[n], len(each), None) for n, each in revisions.items() if unready)
                for changes in filter(None, (news, {} if unready else revisions)):
                    current.filling.put(changes)
            elif any(view.is_revised for view, _ in current.rising.values()) or (
                unready & self.dataflow.left_to_chance and self._can_fill_again
            ):
                self.fill_again(has_readers=True)
            else:
                self._advance(news, revisions)

    def expire(self, is_followed: bool) -> None:
        """Drop the rows that are past its retention. All its rows must be committed, and it must run next."""
        horizon = self.plan.circuit[-1].horizon
        self.removed_before = retention.cutoff(self.view, horizon, self.clocks)
        if horizon and (least := retention.least_kept(self.view, self.current)) is not None:
            self.changes, written = self.table.expire(retention.expired(self.view, horizon, least), is_followed)
            self.written.append((written, AT_ONCE))
            self.is_revised, self._expired_before = True, max(least, self._expired_before or least)

    def rest(self) -> None:
        super().rest()
        self.ticked, self.written, self.is_revised = None, [], False

    def fill(self) -> None:
        """Take one step towards being live. There must be no changes since the writer's last mark."""
        with self._guarded():
            current, is_first = self.current, self.current.filling is None
            changes = current.fill()
            # TRUNCATE is a way to make room, and the little that it leaves fits in the disk's reserve.
            if self.node and (size := current.nbytes + (changes.rows.nbytes if changes else 0)) > _FEW_BYTES:
                self._services.storage.check_room(size)
            if changes is None:
                self._go_live(self._net_changes(current, self.view, self.table) if self.is_read else None)
                return
            if is_first and not self.is_read:
                self.table.clear()
            # Most rows of an aggregate change with each slice, so they are written at the end.
            if self.plan.circuit[-1].only_appends and not self.is_read:
                self.table.apply(changes)
            else:
                current.gather(changes)

    def take_over(self, successor: "ViewNode", view: MaterializedView, catalog_sql: str) -> None:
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
            self._go_live(changes)

    def review_sharing(self) -> bool:
        """Share operators unless it has leads. Return whether that has given it other ones."""
        before = list(self.dataflow.operators)
        if self.current.shares and self.leads:
            self.current.stop_sharing()
        elif not (self.current.shares or self.leads):
            self.current.share(is_stored=self.node is not None)
        return self.dataflow.operators != before

    def save(self, traces: Mapping[str, RowTrace]) -> None:
        """It is to store these of its circuit's traces."""
        self.saved.save(traces, afresh=not self.saved.progress()["files"])
        self.is_unsaved, self._saved_now = False, self.current.now

    def start_afresh(self) -> None:
        """Give up all state, to be filled again."""
        self.close()
        self.current = Computation(self.plan, self.current.sources, self._shared, self._services, {})
        self.is_live, self.failure, self.removed_before, self._expired_before = False, None, None, None

    def check_can_restart(self, truncated: Container[Source]) -> None:
        """Raise if it would lose the rows of other streams than those."""
        new = Computation(self.plan, self.current.sources, self._shared, self._services, {})
        for stream in (new.streams[n] for n in self.past.lacking(new) if new.streams[n] not in truncated):
            message = f'materialized view "{self.view.name}" would also lose its rows of stream "{stream.stream.name}"'
            raise SqlError(SqlState.DEPENDENT_OBJECTS, message, hint="Use TRUNCATE ... CASCADE to lose those too.")

    def fill_again(self, has_readers: bool) -> None:
        """Raise if it would start again from a part of its rows."""
        self.start_afresh()
        self.is_read = self.past.kept(self.current, self.current) is not None or has_readers

    def stop(self, error: SqlError) -> None:
        self.past.note_stopped(self.current)
        self.start_afresh()
        self.table.release()
        self.end(error)
        if all(error is not each.failure for each in self.current.parts):
            self._services.journal.failed(self.name, None, error)

    def close(self) -> None:
        self.current.close()
        self.saved.erase()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Any fault stops this view and those that read it, and nothing else."""
        try:
            yield
            if failed := next((each for each in self._views if each.failure), None):
                raise failed.as_cause
            if failure := next(filter(None, (each.failure for each in self.current.parts)), None):
                raise failure
            self.current.check_size(self.table.nbytes)
        except SqlError as error:
            self.stop(error)
        except Exception as error:
            log.error("view %r stopped", self.name, exc_info=error)
            self.stop(internal(error))

    @property
    def _can_begin(self) -> bool:
        is_held_up = any(each.is_behind for each in self.inputs)
        is_held_up |= not all(each.is_ready for each in self.current.parts)
        return self.current.filling is not None or not is_held_up

    @property
    def _can_fill_again(self) -> bool:
        """Do archives have all the rows that its circuit has had?"""
        new = Computation(self.plan, self.current.sources, self._shared, self._services, {})
        return all(each.stream.archived for each in new.streams.values()) and not self.past.lacking(new)

    @property
    def _views(self) -> list["ViewNode"]:
        return [each for each in self.inputs if isinstance(each, ViewNode)]

    def _advance(self, news: dict[int, Changes], revisions: dict[int, Changes]) -> None:
        current = self.current
        current.unpause_parts()
        given, marks = news | current.clock_changes(), AT_ONCE
        if self.leads:
            ticked = {n: own for n, each in current.sources.items() if (own := self._in_ticks(each))}
            given, marks = in_one_order({n: Ticked(own) for n, own in given.items()} | ticked)
        changes, errors, missed = current.advance(given, revisions, len(marks) - 1)
        if self._expired_before is not None and (horizon := self.plan.circuit[-1].horizon):
            changes = retention.unexpired(changes, horizon, self._expired_before)
        try:
            self._publish(Ticked(changes, marks))
        except MissingRowError:
            if not self._can_fill_again:
                raise
            # A bucket that was read back may have had its ties settled otherwise.
            log.warning("view %r lacks a row that it was to lose, so it is rebuilt", self.name)
            self.fill_again(has_readers=True)
            return
        self.is_unsaved |= bool(news or revisions or self.changes or self.written)
        self.is_unsaved |= any(each.held.trace.unsaved for each in current.windows.values())
        self._report(errors)
        self._miss(missed)
        is_full = self.state_bytes() > self.plan.settings.max_state
        current.behind.forget(self.dataflow, at_once=is_full)
        self.table.forget(self.clocks, at_once=is_full)

    def _miss(self, missed: Iterable[Missed]) -> None:
        for source, count, cqseqs in missed:
            self.missed += count
            self._services.report_missed(self.name, count)
            if source:
                source.note_missed(self.name, cqseqs)

    def _in_ticks(self, source: Source) -> Ticked | None:
        if isinstance(source, StreamNode) and source.latest and source in self.leads:
            return row_by_row(source.latest, source.stream.oid)
        return source.ticked if isinstance(source, ViewNode | PartNode) else None

    def _net_changes(self, new: Computation, view: MaterializedView, table: ViewTable) -> Changes:
        """Return how the result of a filled circuit differs from the stored rows, but for those that must stay."""
        kept, horizon = self.past.kept(self.current, new), new.plan.circuit[-1].horizon
        new.gather(new.apply_unseen(new.clock_changes()))
        self._services.writer.flush()
        if kept != Kept():
            table.subtract_from(new.filled, len(self.view.columns))
        changes = _decoded(new.filled.whole(), view)
        if horizon and (least := retention.least_kept(view, new)) is not None:
            changes = retention.unexpired(changes, horizon, least)
        return kept.others(changes) if kept else changes

    def _go_live(self, net_changes: Changes | None) -> None:
        """Without `net_changes`, nothing reads it yet, and all that it has gathered is written."""
        current = self.current
        if net_changes is None:
            current.gather(current.apply_unseen(current.clock_changes()))
            rows = current.filled.whole()
            for low in range(0, len(rows), _WRITTEN_ROWS):
                self.table.apply(_decoded(rows.part(low, min(low + _WRITTEN_ROWS, len(rows))), self.view))
        else:
            self._publish(Ticked(net_changes))
            self._expired_before = retention.least_kept(self.view, current)
        current.end_filling()
        self.past.note_filled(current)
        if self.plan.circuit[-1].only_appends:
            self.table.release()
        self.is_live = self.is_unsaved = self.is_revised = True
        self.review_sharing()
        current.behind.follow_clocks()
        self._report(current.errors if self.dataflow.left_out else ())

    def _publish(self, ticked: Ticked) -> None:
        if not len(changes := ticked.changes):
            return
        written = self.table.apply(changes)
        if self.leads:
            self.ticked = ticked
            self.written.append((written, ticked.marks))
            changes = consolidate(Delta(changes.rows, np.zeros_like(changes.at), changes.counts))
        self.changes = changes if len(changes) else None

    def _report(self, errors: Iterable[SqlError]) -> None:
        for error in list(errors):
            self._services.journal.failed(self.name, None, error)
            self.current.errors = [error]


def _decoded(rows: Run, view: MaterializedView) -> Changes:
    return Delta(decode(rows.entries, arrow_schema(view.columns)), np.zeros_like(rows.counts), rows.counts)

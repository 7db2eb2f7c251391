"""One materialized view in the shared plan. It stores what its circuit computes, and is a source of changes too."""

import logging
import time
from collections.abc import Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial

import numpy as np
import pyarrow as pa

from tailrace.engine.circuit.batch import consolidate
from tailrace.engine.circuit.dataflow import Dataflow
from tailrace.engine.circuit.horizons import horizon_time
from tailrace.engine.circuit.operator import Changes
from tailrace.model.definitions import MaterializedView, Relation
from tailrace.model.errors import Notice, SqlError, SqlState, internal, warning
from tailrace.model.times import EARLIEST, Int64s
from tailrace.plan.views import Builtin, ViewPlan
from tailrace.runtime.nodes.followed_table import FollowedTable
from tailrace.runtime.nodes.sources import Offset, Services, Source
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.preemption.usage import Usage
from tailrace.runtime.storage.database import Progress
from tailrace.runtime.storage.following import StillFillingError
from tailrace.runtime.views import retention
from tailrace.runtime.views.behind import Missed
from tailrace.runtime.views.computation import Advanced, Computation, Shared
from tailrace.runtime.views.filler import Filler, decoded
from tailrace.runtime.views.inputs import Input
from tailrace.runtime.views.parts import PartNode
from tailrace.runtime.views.past import Kept, Past
from tailrace.runtime.views.queue import InputQueue
from tailrace.runtime.views.saving import SavedState
from tailrace.runtime.views.table import MissingRowError, ViewTable, Written
from tailrace.runtime.views.ticks import AT_ONCE, Ticked, in_one_order, row_by_row
from tailrace.runtime.views.turns import QUANTUM, Turns
from tailrace.state.delta import Delta
from tailrace.state.filed_run import DamagedRunError
from tailrace.state.row_trace import RowTrace

log = logging.getLogger(__name__)

_FEW_BYTES = 1 << 20
# Its state is stored anew whenever it leaves or joins others' operators, so one that keeps falling behind stays alone.
_SECONDS_ALONE = 10.0


class ViewNode(Source):
    """It waits until its sources can be read, is filled, and is then live until it is dropped or fails.

    A live view applies each round's input in that round. If that takes too long, or it is paused, it *lags*: its input
    goes to its `queue`, which it works off in turns between the rounds, as it does its filling.
    """

    is_for_reader = False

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
        self.leads: set[StreamNode] = set()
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
        self.queue = InputQueue(node, services, progress.get("queue", {}))
        self._turns = Turns(self.queue, lambda: services.wake())
        self.usage.oid = max(view.oid, 0)
        self._filler: Filler | None = None
        self._alone_until = 0.0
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
    def clocks(self) -> Mapping[int, int | None]:
        return self.current.applied.clocks if self.is_lagging else self.current.clocks

    @property
    def can_expire(self) -> bool:
        before = retention.cutoff(self.view, self.plan.circuit[-1].horizon, self.clocks) if self.is_live else None
        return before is not None and before != self.removed_before

    @property
    def usage(self) -> Usage:
        return self._turns.usage

    @property
    def cpu_seconds(self) -> float:
        return self._turns.cpu_seconds

    @property
    def is_lagging(self) -> bool:
        return self.is_live and bool(self.queue)

    @property
    def lagging_since(self) -> float | None:
        """The monotonic time at which the oldest input came that it has not applied, if it is live and behind."""
        return self.queue.since if self.is_live else None

    @property
    def wants_turn(self) -> bool:
        return not self.is_paused and (bool(self.queue) if self.is_live else self.is_behind and self._can_begin)

    @property
    def can_fill(self) -> bool:
        """A turn would take it further at once."""
        return self.wants_turn and self._turns.is_ready

    @property
    def is_filled(self) -> bool:
        """It has had all rows, and is to `go_live`."""
        return self.is_behind and self._has_had_all

    @property
    def may_share(self) -> bool:
        return not (self.leads or self.queue) and self._alone_until <= time.monotonic()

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

    def clock_for(self, lead: StreamNode) -> int | None:
        """Return the time up to which it has given all of a lead's ticks. An inline stream may be behind the lead."""
        present = self._present_clock(lead)
        if present is None or not self.is_lagging:
            return present
        # Queued rows may have the very time of the last that it has applied.
        applied = self.current.applied.leads.get(lead.stream.oid)
        return EARLIEST if applied is None else max(EARLIEST, min(present, applied) - 1)

    def note_leads(self) -> None:
        if not self.queue:
            self.current.applied = self.current.applied._replace(leads=self._lead_clocks())

    def needs_rows_from(self, stream: StreamNode) -> int | None:
        floors = self.current.applied.floors if self.is_lagging else {}
        return None if self.failure else self.current.behind.needs_rows_from(stream, floors)

    def progress(self) -> Progress:
        errors = [(each.state.value, each.message) for each in self.current.errors[-1:]]
        own = {"is_live": self.is_live, "next_id": self.table.next_id, **self.current.behind.progress()}
        own |= {"missed": self.missed, "expired_before": self._expired_before}
        own |= {"now": self._saved_now, "errors": errors, "past": asdict(self.past), "is_read": self.is_read}
        own |= {"parts": {str(n): each.node for n, each in self.current.sources.items() if each in self.current.parts}}
        own |= {"applied": self.current.applied.as_json(), "queue": self.queue.progress() if self.is_live else {}}
        return super().progress() | own | self.saved.progress()

    def state_bytes(self) -> int:
        return self.current.nbytes + self.table.nbytes

    def set_paused(self, is_paused: bool) -> None:
        """A paused view queues its input, and uses no CPU. It must run next, so that this is stored."""
        self.is_paused = is_paused
        if is_paused:
            self.interrupt()

    def interrupt(self) -> None:
        """Give up the turn in hand. Its input is taken again."""
        self._turns.cancel()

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
            given = self._input()
            revisions = given.revisions
            unready = current.unready_for(revisions)
            self._miss(current.behind.lost())
            if current.filling and unready and self._can_fill_again:
                self.start_afresh()
            elif current.filling:
                self._miss(Missed(current.sources[n], len(each), None) for n, each in revisions.items() if unready)
                if (taken := Input(given.news, {} if unready else revisions)).row_count:
                    self._enqueue(taken)
            elif any(view.is_revised for view, _ in current.rising.values()) or (
                unready & self.dataflow.left_to_chance and self._can_fill_again
            ):
                self.fill_again(has_readers=True)
            else:
                self._take(given)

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

    def take_turn(self, seconds: float = 0.0) -> bool:
        """Go on with its filling or its queue for a quantum, or this long. Return whether it must run next.

        There must be no changes since the writer's last mark.
        """
        deadline, has_output = time.monotonic() + max(seconds, QUANTUM), False
        with self._guarded():
            has_output = self._catch_up(deadline) if self.is_live else self._fill(deadline)
        return has_output or not self._turns.is_busy

    def go_live(self) -> None:
        """It `is_filled`. There must be no changes since the writer's last mark."""
        with self._guarded():
            self._check_room(0)
            self._go_live(self._net_changes(self.current, self.view, self.table) if self.is_read else None)

    def take_over(self, successor: "ViewNode", view: MaterializedView, catalog_sql: str, is_followed: bool) -> None:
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

    def review_sharing(self) -> bool:
        """Share operators if it may. Return whether that has given it other ones."""
        before = list(self.dataflow.operators)
        if self.current.shares and not self.may_share:
            self.current.stop_sharing()
        elif self.may_share and not self.current.shares:
            self.current.share(is_stored=self.node is not None)
        return self.dataflow.operators != before

    def save(self, traces: Mapping[str, RowTrace]) -> None:
        """It is to store these of its circuit's traces."""
        self.saved.save(
            {**self._turns.as_settled(traces), **self.table.traces()}, afresh=not self.saved.progress()["files"]
        )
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
        if self.is_lagging:
            self.past.note_stopped(self.current, self.clocks)
        self.start_afresh()
        self.is_read = self.past.kept(self.current, self.current) is not None or has_readers

    def stop(self, error: SqlError) -> None:
        self.past.note_stopped(self.current, self.clocks)
        self.start_afresh()
        self.table.release()
        self.end(error)
        if all(error is not each.failure for each in self.current.parts):
            self._services.journal.failed(self.name, None, error)

    def close(self) -> None:
        self._turns.cancel()
        self.queue.clear()
        self._filler = None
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
        except DamagedRunError:
            self._rebuild_damaged()
        except SqlError as error:
            self.stop(error)
        except Exception as error:
            log.error("view %r stopped", self.name, exc_info=error)
            self.stop(internal(error))

    def _rebuild_damaged(self) -> None:
        """A stored file is checked when it is first read, which may be long after the start."""
        if self._can_fill_again:
            log.warning("the stored state of view %r is damaged, so it is rebuilt", self.name)
            self.fill_again(has_readers=True)
        else:
            self.stop(SqlError(SqlState.DATA_LOST, "its stored state is damaged, and no archive can rebuild it"))

    @property
    def _can_begin(self) -> bool:
        is_held_up = any(each.is_behind for each in self.inputs)
        is_held_up |= not all(each.is_ready for each in self.current.parts)
        return self.current.filling is not None or not is_held_up

    @property
    def _has_had_all(self) -> bool:
        return self._filler is not None and self._filler.has_had_all

    @property
    def _can_fill_again(self) -> bool:
        """Do archives have all the rows that its circuit has had?"""
        new = Computation(self.plan, self.current.sources, self._shared, self._services, {})
        return all(each.stream.archived for each in new.streams.values()) and not self.past.lacking(new)

    @property
    def _views(self) -> list["ViewNode"]:
        return [each for each in self.inputs if isinstance(each, ViewNode)]

    def _input(self) -> Input:
        """Return what its sources have in this round."""
        current = self.current
        news, marks = current.news(), AT_ONCE
        if self.leads and self.is_live:
            ticked = {n: own for n, each in current.sources.items() if (own := self._in_ticks(each))}
            news, marks = in_one_order({n: Ticked(own) for n, own in news.items()} | ticked)
        return Input(news, current.behind.revisions(), marks, current.standing(self._lead_clocks()))

    def _take(self, given: Input) -> None:
        current, has_rows = self.current, given.row_count > 0
        current.open_parts()
        self.is_unsaved |= any(each.held.trace.unsaved for each in current.windows.values())
        # A round has one set of changes, and a turn or its retention may have made that already.
        now = None if self.is_paused or self.changes or self.written else current.due_now
        if self.queue or (self.is_paused and has_rows):
            if has_rows:
                self._lag(given)
        elif advanced := self._turns.attempt(current, given, now):
            self._finish(given, advanced, is_in_round=True)
        else:
            self._lag(given)

    def _lag(self, given: Input) -> None:
        # A turn must begin with nothing unsaved, since a save may come before it ends.
        self.is_unsaved |= not self.queue
        self._enqueue(given)
        if self.review_sharing():
            self.saved.erase()

    def _enqueue(self, given: Input) -> None:
        lasts = self.is_live and self.node is not None
        self.queue.put(self.current.narrowed(given), lasts, self.is_for_reader)

    def _fill(self, deadline: float) -> bool:
        if is_first := self._filler is None:
            # A reader's snapshot must have no removals.
            waits = self.is_read or (self.is_for_reader and not self.plan.circuit[-1].only_appends)
            self._filler = Filler(self.current, self._turns, None if waits else self.table, self._check_room)
            if not self.is_read:
                self.table.clear()
        assert self._filler
        return self._filler.go_on(deadline) or is_first

    def _catch_up(self, deadline: float) -> bool:
        if done := self._turns.go_on(self.current, partial(self.current.advance, later=self.queue.later), deadline):
            self.is_unsaved, self._alone_until = True, time.monotonic() + _SECONDS_ALONE
            self._finish(*done, is_in_round=False)
        return done is not None

    def _check_room(self, more_bytes: int) -> None:
        # TRUNCATE is a way to make room, and the little that it leaves fits in the disk's reserve.
        if self.node and (size := self.current.nbytes + more_bytes) > _FEW_BYTES:
            self._services.storage.check_room(size)

    def _finish(self, given: Input, advanced: Advanced, is_in_round: bool) -> None:
        """Publish what its circuit has made of an input."""
        current, changes = self.current, advanced.changes
        current.note_applied(given.standing, advanced.now)
        if self._expired_before is not None and (horizon := self.plan.circuit[-1].horizon):
            changes = retention.unexpired(changes, horizon, self._expired_before)
        try:
            self._publish(Ticked(changes, given.marks))
        except MissingRowError:
            if not self._can_fill_again:
                raise
            # A bucket that was read back may have had its ties settled otherwise.
            log.warning("view %r lacks a row that it was to lose, so it is rebuilt", self.name)
            self.fill_again(has_readers=True)
            return
        self.is_unsaved |= bool(given.news or given.revisions or self.changes or self.written)
        self._report(advanced.errors)
        # The senders of queued rows have had their answers.
        self._miss(each if is_in_round else each._replace(source=None) for each in advanced.missed)
        is_full = self.state_bytes() > self.plan.settings.max_state
        current.behind.forget(self.dataflow, at_once=is_full)
        self.table.forget(self.clocks, at_once=is_full)

    def _miss(self, missed: Iterable[Missed]) -> None:
        for source, count, cqseqs in missed:
            self.missed += count
            self._services.report_missed(self.name, count)
            if source:
                source.note_missed(self.name, cqseqs)

    def _present_clock(self, lead: StreamNode) -> int | None:
        clocks = [lead.fed.clock, *(each.fed.clock for each in self.current.parts if each.spec.ticks_on(lead.stream))]
        clocks += [each.clock_for(lead) for each in self._views]
        return None if None in clocks else min(each for each in clocks if each is not None)

    def _lead_clocks(self) -> dict[int, int | None]:
        return {each.stream.oid: self._present_clock(each) for each in self.leads}

    def _in_ticks(self, source: Source) -> Ticked | None:
        if isinstance(source, StreamNode) and source.latest and source in self.leads:
            return row_by_row(source.latest, source.stream.oid)
        return source.ticked if isinstance(source, ViewNode | PartNode) else None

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

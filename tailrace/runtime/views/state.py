"""What one materialized view keeps and stores, how it stands, and how it gives that up when it fails."""

import logging
import time
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict

from tailrace.engine.circuit.dataflow import Dataflow
from tailrace.engine.circuit.horizons import horizon_time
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
from tailrace.runtime.views.computation import Computation, Shared
from tailrace.runtime.views.filler import Filler
from tailrace.runtime.views.past import Past
from tailrace.runtime.views.queue import InputQueue
from tailrace.runtime.views.saving import SavedState
from tailrace.runtime.views.table import ViewTable, Written
from tailrace.runtime.views.ticks import Ticked
from tailrace.runtime.views.turns import Turns
from tailrace.state.filed_run import DamagedRunError
from tailrace.state.row_trace import RowTrace

log = logging.getLogger(__name__)


class ViewState(Source):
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
        self.current = Computation(self.name, plan, sources, shared, services, progress)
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

    def rest(self) -> None:
        super().rest()
        self.ticked, self.written, self.is_revised = None, [], False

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
        self.current = Computation(self.name, self.plan, self.current.sources, self._shared, self._services, {})
        self.is_live, self.failure, self.removed_before, self._expired_before = False, None, None, None

    def check_can_restart(self, truncated: Container[Source]) -> None:
        """Raise if it would lose the rows of other streams than those."""
        new = Computation(self.name, self.plan, self.current.sources, self._shared, self._services, {})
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
    def _can_fill_again(self) -> bool:
        """Do archives have all the rows that its circuit has had?"""
        new = Computation(self.name, self.plan, self.current.sources, self._shared, self._services, {})
        return all(each.stream.archived for each in new.streams.values()) and not self.past.lacking(new)

    @property
    def _views(self) -> list["ViewState"]:
        return [each for each in self.inputs if isinstance(each, ViewState)]

    def _present_clock(self, lead: StreamNode) -> int | None:
        clocks = [lead.fed.clock, *(each.fed.clock for each in self.current.parts if each.spec.ticks_on(lead.stream))]
        clocks += [each.clock_for(lead) for each in self._views]
        return None if None in clocks else min(each for each in clocks if each is not None)

    def _lead_clocks(self) -> dict[int, int | None]:
        return {each.stream.oid: self._present_clock(each) for each in self.leads}

"""One materialized view in the shared plan. It owns its circuit, and is a source of changes in its turn."""

import logging
from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from tailrace.engine.circuit.batch import Batch, consolidate
from tailrace.engine.circuit.dataflow import Dataflow, Round, SharedOperators
from tailrace.engine.circuit.operator import MOST_REPORTED_ERRORS, Changes, Surroundings
from tailrace.model.definitions import MaterializedView, Stream, arrow_schema
from tailrace.model.errors import Notice, SqlError, SqlState, internal, warning
from tailrace.model.sizes import format_size
from tailrace.model.types import TIMESTAMPTZ
from tailrace.plan.views import VALUE, Builtin, ViewPlan
from tailrace.runtime.nodes.followed_table import FollowedTable
from tailrace.runtime.nodes.sources import Offset, Services, Source, wall_clock
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.storage.database import Progress
from tailrace.runtime.views import retention
from tailrace.runtime.views.filling import Filling
from tailrace.runtime.views.saving import SavedState
from tailrace.runtime.views.table import ViewTable
from tailrace.state.delta import Delta
from tailrace.state.row_bytes import decode
from tailrace.state.row_trace import RowTrace

log = logging.getLogger(__name__)

_WRITTEN_ROWS = 1 << 20


@dataclass
class Shared:
    """What all views have in common."""

    operators: SharedOperators = field(default_factory=SharedOperators)
    round: Round = field(default_factory=Round)
    now: int = 0
    """What now() is to all of them. It never goes back."""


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
        self.view, self.plan, self.sources = view, plan, sources
        self.inputs = list(sources.values())
        self.is_live: bool = progress.get("is_live", False)
        self.dataflow = self._new_dataflow()
        self.table = ViewTable(view, plan.circuit[-1], progress.get("next_id", 0), services)
        self.saved = SavedState(node, plan.circuit, progress, services)
        self.is_unsaved = False
        self._shared = shared
        self._since: dict[str, int] = progress.get("since", {})
        """For each stream, the number of its last row that the view has not had."""
        self._now = self._saved_now = progress.get("now")
        self._filling: Filling | None = None
        self._filled = RowTrace()
        self._errors = [SqlError(SqlState(state), message) for state, message in progress.get("errors", ())]

    @property
    def fed(self) -> Offset:
        return Offset(self.table.next_id, None)

    @property
    def reads_clock(self) -> bool:
        return self.is_live and Builtin.CLOCK in self.plan.sources

    @property
    def clocks(self) -> dict[int, int | None]:
        return {number: each.fed.clock for number, each in self.sources.items() if isinstance(each, StreamNode)}

    @property
    def can_expire(self) -> bool:
        before = retention.cutoff(self.view, self.plan.circuit[-1].horizon, self.clocks) if self.is_live else None
        return before is not None and before != self.removed_before

    @property
    def can_fill(self) -> bool:
        if self.is_live or self.failure:
            return False
        tables = (each.table.oid for each in self.inputs if isinstance(each, FollowedTable))
        is_held_up = any(map(self._services.following.has_unnoted, tables))
        is_held_up |= any(isinstance(each, ViewNode) and not (each.is_live or each.failure) for each in self.inputs)
        return self._filling is not None or not is_held_up

    @property
    def trouble(self) -> SqlError | Notice | None:
        """What its readers are told."""
        name = f'materialized view "{self.view.name}"'
        if self.failure:
            hint = "REFRESH MATERIALIZED VIEW builds it anew."
            return SqlError(
                SqlState.NOT_IN_PREREQUISITE_STATE, f"{name} has stopped: {self.failure.message}", hint=hint
            )
        if not self.is_live:
            return SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, f"{name} is still being filled")
        if self.dataflow.left_out:
            cause = self._errors[-1] if self._errors else SqlError(SqlState.DATA_EXCEPTION, "an expression fails")
            return warning(f"{name} leaves out rows: {cause.message}", cause.state, hint="tcq_errors lists the causes.")
        return next(filter(None, (each.trouble for each in self.inputs if isinstance(each, ViewNode))), None)

    def progress(self) -> Progress:
        errors = [(each.state.value, each.message) for each in self._errors[-1:]]
        own = {"is_live": self.is_live, "next_id": self.table.next_id, "since": self._since, "now": self._saved_now}
        return super().progress() | own | {"errors": errors} | self.saved.progress()

    def state_bytes(self) -> int:
        filling = self._filling.nbytes if self._filling else 0
        return self.dataflow.nbytes + self.table.nbytes + self._filled.nbytes + filling

    def run(self) -> None:
        with self._guarded():
            changes = {number: own for number, source in self.sources.items() if (own := _changes_of(source))}
            if self._filling and changes:
                self._filling.put(changes)
            elif self.is_live:
                self._publish(self._apply(changes | self._clock_changes(), self._shared.round))
                self.is_unsaved |= bool(changes or self.changes)
                self._report(error for each in self.dataflow.failures for error in each.errors)
                self.dataflow.forget(clocks := self.clocks)
                self.table.forget(clocks)

    def expire(self, is_followed: bool) -> None:
        """Drop the rows that are past its retention. All its rows must be committed, and it must run next."""
        horizon, clocks = self.plan.circuit[-1].horizon, self.clocks
        self.removed_before = retention.cutoff(self.view, horizon, clocks)
        assert horizon and self.removed_before is not None
        database = self._services.private.another(self.plan.settings.zone)
        if condition := retention.expired(self.view, horizon, clocks, self.removed_before, database):
            self.changes = self.table.expire(condition, is_followed)

    def fill(self) -> None:
        """Take one step towards being live. There must be no changes since the writer's last mark."""
        with self._guarded():
            if self._filling is None:
                self._begin_filling()
            elif (changes := self._filling.take()) is None:
                self._go_live()
            else:
                self._gather(self._apply(changes))

    def share(self) -> None:
        def origin(number: int) -> Hashable:
            source = self.plan.sources[number]
            if source is Builtin.CLOCK:
                return self
            return self.sources.get(number), self._since.get(str(number)), self.plan.settings.zone, bool(self.node)

        self.dataflow.share(self._shared.operators, list(map(origin, range(len(self.plan.sources)))))

    def save(self, traces: Mapping[str, RowTrace]) -> None:
        """It is to store these of its circuit's traces."""
        self.saved.save(traces, afresh=not self.saved.progress()["files"])
        self.is_unsaved, self._saved_now = False, self._now

    def start_afresh(self) -> None:
        """Give up all state, to be filled again."""
        self.close()
        self.dataflow, self.is_live, self.failure, self._now = self._new_dataflow(), False, None, None
        self.removed_before = None

    def stop(self, error: SqlError) -> None:
        self.start_afresh()
        self.end(error)
        self._services.journal.failed(str(self.view.name), None, error)

    def close(self) -> None:
        if self._filling:
            self._filling.close()
        self._filling, self._filled = None, RowTrace()
        self.dataflow.unshare()
        self.saved.erase()

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Any fault stops this view and those that read it, and nothing else."""
        if self.failure:
            yield
            return
        try:
            yield
            if failed := next((each for each in self.inputs if isinstance(each, ViewNode) and each.failure), None):
                raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, f'"{failed.view.name}", which it reads, has stopped')
            if self.state_bytes() > (most := self.plan.settings.max_state):
                message = f"its state is larger than max_state ({format_size(most)})"
                raise SqlError(SqlState.LIMIT_EXCEEDED, message, hint="SET max_state before making or refreshing it.")
        except SqlError as error:
            self.stop(error)
        except Exception as error:
            log.error("view %r stopped", str(self.view.name), exc_info=error)
            self.stop(internal(error))

    def _new_dataflow(self) -> Dataflow:
        database = self._services.private.another(self.plan.settings.zone)
        return Dataflow(self.plan.circuit, Surroundings(database, self.plan.settings.max_state))

    def _begin_filling(self) -> None:
        self._services.writer.flush()
        self._filling, self._errors = Filling(self.plan, self._services.storage), []
        streams = {number: each for number, each in self.sources.items() if isinstance(each, StreamNode)}
        self._since = {str(number): self._last_lost(each.stream, each.fed.rows) for number, each in streams.items()}
        self.table.clear()
        self._shared.now = max(self._shared.now, wall_clock())
        row = Delta(pa.table({VALUE: [True]}), np.zeros(1, np.int64))
        rows = {number: row for number, each in enumerate(self.plan.sources) if each is Builtin.ONE_ROW}
        self._gather(self._apply(rows | self._clock_changes()))

    def _last_lost(self, stream: Stream, released: int) -> int:
        first = self._services.storage.first_row(stream.stored_name) if stream.archived else None
        return released if first is None else first - 1

    def _gather(self, changes: Changes) -> None:
        """Most rows of an aggregate change with each slice, so they are written at the end."""
        self._errors += [error for each in self.dataflow.failures for error in each.errors]
        self._errors = self._errors[-MOST_REPORTED_ERRORS:]
        if self.plan.circuit[-1].only_appends:
            self.table.apply(changes)
        elif len(changes):
            self._filled.add(Batch(changes).as_run())

    def _go_live(self) -> None:
        assert self._filling
        self._filling.close()
        rows, self._filling, self._filled = self._filled.whole(), None, RowTrace()
        for low in range(0, len(rows), _WRITTEN_ROWS):
            part = rows.part(low, min(low + _WRITTEN_ROWS, len(rows)))
            self.table.apply(Delta(decode(part.entries, self._schema), np.zeros_like(part.counts), part.counts))
        self.share()
        self.is_live = self.is_unsaved = True
        self._report(self._errors if self.dataflow.left_out else ())

    def _apply(self, changes: Mapping[int, Changes], shared: Round | None = None) -> Changes:
        result = self.dataflow.apply(changes, shared)
        return Delta(result.rows.rename_columns(self._schema.names), result.at, result.counts)

    def _publish(self, changes: Changes) -> None:
        if len(changes := consolidate(changes)):
            self.table.apply(changes)
            self.changes = changes

    def _clock_changes(self) -> dict[int, Changes]:
        if Builtin.CLOCK not in self.plan.sources or (self._now is not None and self._now >= self._shared.now):
            return {}
        times = [each for each in (self._now, self._shared.now) if each is not None]
        rows, self._now = pa.table({VALUE: pa.array(times, TIMESTAMPTZ.arrow)}), self._shared.now
        delta = Delta(rows, np.zeros(len(times), np.int64), np.array([-1, 1])[-len(times) :])
        return {self.plan.sources.index(Builtin.CLOCK): delta}

    def _report(self, errors: Iterable[SqlError]) -> None:
        for error in list(errors):
            self._services.journal.failed(str(self.view.name), None, error)
            self._errors = [error]

    @property
    def _schema(self) -> pa.Schema:
        return arrow_schema(self.view.columns)


def _changes_of(source: Source) -> Changes | None:
    if isinstance(source, StreamNode) and source.latest:
        return Delta(source.latest.rows, np.zeros(len(source.latest.rows), np.int64))
    return source.changes

"""One plan of a view at work: its circuit, and how far that has been fed. OR REPLACE and REFRESH fill a second one."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from tailrace.cluster.circuits.dataflow import PartitionedDataflow
from tailrace.duck.connection import Connection
from tailrace.engine.circuit.batch import Batch, consolidate
from tailrace.engine.circuit.dataflow import Round, SharedOperators
from tailrace.engine.circuit.operator import MOST_REPORTED_ERRORS, AnyOperator, Changes, Surroundings
from tailrace.engine.circuit.piecewise import apply_in_pieces
from tailrace.engine.circuit.states import State
from tailrace.model.definitions import arrow_schema
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.sizes import format_size
from tailrace.model.types import TIMESTAMPTZ
from tailrace.plan.views import VALUE, Builtin, ViewPlan
from tailrace.runtime.nodes.sources import Offset, Services, Source, wall_clock
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.preemption.fiber import Preemptible
from tailrace.runtime.preemption.usage import LONGEST_TURN
from tailrace.runtime.storage.database import Progress
from tailrace.runtime.views.behind import Behind, Missed, constants, removing
from tailrace.runtime.views.filling import Filling
from tailrace.runtime.views.given import Later, Rising, at_one_tick
from tailrace.runtime.views.inputs import Input, Standing
from tailrace.runtime.views.parts import PartNode, WindowPart
from tailrace.state.delta import Delta
from tailrace.state.row_trace import RowTrace
from tailrace.state.strings import Run

# What a row that it gains is taken to cost. One change is written in one commit, which all other writes wait for.
_BYTES_OF_A_ROW = 256
_USUAL_FAN_OUT = 32


@dataclass
class Shared:
    """What all views have in common."""

    operators: SharedOperators = field(default_factory=SharedOperators)
    round: Round = field(default_factory=Round)
    revising: Round = field(default_factory=Round)
    """The streams' revisions follow their rows, in a round of their own."""
    before: dict[AnyOperator, State] = field(default_factory=dict)
    """What the operators that views have come to in this round were at its start."""
    patience: float = LONGEST_TURN
    """The longest that this round still waits for a view, so that slow ones do not each take a second."""
    now: int = 0
    """What now() is to all of them. It never goes back."""

    def end_round(self) -> None:
        self.round, self.revising, self.before, self.patience = Round(), Round(), {}, LONGEST_TURN


class Advanced(NamedTuple):
    changes: Changes
    errors: list[SqlError]
    missed: list[Missed]
    now: int | None


class Computation:
    def __init__(
        self,
        name: str,
        plan: ViewPlan,
        sources: Mapping[int, Source],
        shared: Shared,
        services: Services,
        progress: Progress,
    ) -> None:
        """`sources` are by their numbers in the plan."""
        self._name, self.plan, self.sources = name, plan, sources
        self.parts = [each for each in sources.values() if isinstance(each, PartNode)]
        self.windows = {number: each for number, each in sources.items() if isinstance(each, WindowPart)}
        self.rising = {n: (cast(Rising, sources[n]), column) for n, column in plan.rising.items() if n in sources}
        """The views whose old buckets it forgets, each with that column."""
        self.shared, self._services = shared, services
        self.database = services.private.another(plan.settings.zone)
        self.dataflow = self._new_dataflow()
        self.applied = Standing.from_json(progress.get("applied", ()))
        """Where its sources stood at the last input that it has applied."""
        self.shares = False
        self.behind = Behind(plan, self.streams, self.rising, self.database, progress)
        self.now: int | None = progress.get("now")
        self.errors = [SqlError(SqlState(state), message) for state, message in progress.get("errors", ())]
        self._lost: dict[int, Offset] = {}
        self.filling: Filling | None = None
        self.filled = RowTrace(spill=services.spill_files)
        """Its result so far, until it is live."""

    @property
    def nbytes(self) -> int:
        held = sum(each.held.trace.nbytes for each in self.windows.values())
        return self.dataflow.nbytes + held + self.filled.nbytes

    @property
    def streams(self) -> dict[int, StreamNode]:
        return {number: each for number, each in self.sources.items() if isinstance(each, StreamNode)}

    @property
    def clocks(self) -> dict[int, int | None]:
        clocks = {number: each.fed.clock for number, each in self.streams.items()}
        return clocks | {number: view.reached(column) for number, (view, column) in self.rising.items()}

    def lost(self, number: int) -> Offset:
        """Return the last row of a stream that filling cannot give it, and a time that no such row is after."""
        if number in self._lost:
            return self._lost[number]
        if not (node := self.streams[number]).stream.archived:
            return node.fed
        # The rows that corrections and revisions have removed are not lost.
        before, origin = node.removed_before, node.clock.state.origin
        if before is None or origin is None or before <= origin:
            return Offset(0, None)
        return Offset(node.first_kept_row - 1, before - 1)

    def traces(self) -> Iterator[tuple[str, object, RowTrace]]:
        """Yield all that is stored of it, each with its name and its owner."""
        yield from self.dataflow.traces()
        yield from ((f"window {number}", each, each.held.trace) for number, each in self.windows.items())

    def open_parts(self) -> None:
        for each in self.parts:
            each.is_full = False

    def check_size(self, other_bytes: int) -> None:
        if self.nbytes + other_bytes > (most := self.plan.settings.max_state):
            message = f"its state is larger than max_state ({format_size(most)})"
            raise SqlError(SqlState.LIMIT_EXCEEDED, message, hint="SET max_state before making or refreshing it.")

    def news(self) -> dict[int, Changes]:
        """Return what its sources have in this round, all at one tick."""
        return {number: own for number, source in self.sources.items() if (own := _changes_of(source))}

    def standing(self, leads: Mapping[int, int | None]) -> Standing:
        streams = self.streams
        floors, rows = (
            {n: each.floor for n, each in streams.items()},
            {n: _last_new(each) for n, each in streams.items()},
        )
        return Standing(self.clocks, floors, rows, leads)

    def narrowed(self, given: Input) -> Input:
        return given.with_columns(
            {number: self.behind.columns_needed(number) for number in {*given.news, *given.revisions}}
        )

    @property
    def due_now(self) -> int | None:
        """What its now() is to move to, if it has one that lags."""
        is_due = Builtin.CLOCK in self.plan.sources and (self.now is None or self.now < self.shared.now)
        return self.shared.now if is_due else None

    def unready_for(self, revisions: Mapping[int, Changes]) -> set[int]:
        """Return the steps that cannot take these as they are."""
        return self.dataflow.unready_for_removals(removing(revisions)) if revisions else set()

    def advance(self, given: Input, now: int | None, later: Later = lambda _: iter(())) -> Advanced:
        """Apply an input once it is live. This changes only its operators."""
        first, second = (self.shared.round, self.shared.revising) if self.shares else (Round(), Round())
        missed = self.behind.prepare_for_news(self.dataflow, given, later, first.begun)
        result, errors = self._apply({**given.news, **self._clock_changes(now)}, first)
        if given.revisions:
            missed += self.behind.prepare_for_revisions(self.dataflow, given, later, second.begun)
            revised, more = self._apply(given.revisions, second)
            result += Delta(revised.rows, np.full(len(revised), len(given.marks) - 1), revised.counts)
            errors += more
        self._check_growth(result, _USUAL_FAN_OUT * given.row_count)
        return Advanced(self.dataflow.aside(partial(consolidate, result), len(result)), errors, missed, now)

    def advance_unseen(self, given: Input, now: int | None, gathers: bool) -> Advanced:
        """The same while it is filled, when it has forgotten nothing. If it `gathers`, the changes go to `filled`."""
        result, errors = self._apply({**given.news, **self._clock_changes(now)}, None)
        if given.revisions:
            revised, more = self._apply(given.revisions, None)
            result, errors = result + revised, errors + more
        self._check_growth(result, len(result))
        if not gathers:
            return Advanced(self.dataflow.aside(partial(consolidate, result), len(result)), errors, [], now)
        if len(result):
            self.filled.add(self.dataflow.aside(lambda: Batch(result).as_run(), len(result)))
        return Advanced(result[:0], errors, [], now)

    def note_applied(self, standing: Standing, now: int | None = None) -> None:
        self.applied, self.now = standing, self.now if now is None else now
        self.behind.follow_clocks(standing)

    def note_unseen(self, advanced: Advanced) -> None:
        """Before it is live, errors are kept to be reported then."""
        self.errors = [*self.errors, *advanced.errors][-MOST_REPORTED_ERRORS:]
        self.now = self.now if advanced.now is None else advanced.now

    def remember(self) -> Callable[[], None]:
        """Return a function that undoes an `advance` which was given up, for the views that share with it too."""
        dataflow, states = self.dataflow, self.dataflow.states()
        rounds = [(each, len(each.begun)) for each in (self.shared.round, self.shared.revising) if self.shares]
        if self.shares:
            for operator, state in zip(dataflow.operators, states, strict=True):
                self.shared.before.setdefault(operator, state)

        def undo() -> None:
            dataflow.restore(states)
            dataflow.reconnect(self._connect)
            for each, count in rounds:
                each.go_back(count)

        return undo

    def begin(self) -> None:
        """It is to have all rows that its streams have stored, and all to come."""
        self._lost = {number: self.lost(number) for number in self.streams}
        self.behind.since = {str(number): lost.rows for number, lost in self._lost.items()}

    def begin_filling(self) -> Filling:
        """There must be no changes since the writer's last mark."""
        self._services.writer.flush()
        first = constants(self.plan) | {number: each.rows() for number, each in self.windows.items()}
        self.filling = Filling(self.plan, self._services.storage, first)
        self.begin()
        self.shared.now = max(self.shared.now, wall_clock())
        self.open_parts()
        return self.filling

    def take_filled(self) -> Iterator[Run]:
        pieces, self.filled = self.filled.pieces(), RowTrace(spill=self._services.spill_files)
        return pieces

    def end_filling(self) -> None:
        if self.filling:
            self.filling.close()
        self.dataflow.release()
        self.filling, self.filled = None, RowTrace(spill=self._services.spill_files)

    def share(self, is_stored: bool) -> None:
        """Circuits that are stored share only with each other."""

        def origin(number: int) -> Hashable:
            if self.plan.sources[number] is Builtin.CLOCK:
                return self
            return self.sources.get(number), self.behind.since.get(str(number)), self.plan.settings.zone, is_stored

        self.dataflow.share(self.shared.operators, list(map(origin, range(len(self.plan.sources)))))
        self.shares = True

    def stop_sharing(self) -> None:
        """If others use any of its operators, it goes on with copies, as they were before this round."""
        old, shared, self.shares = self.dataflow, self.shared, False
        old.unshare()
        if any(each in shared.operators.users or each in shared.round.begun for each in old.operators):
            self.dataflow = self._new_dataflow()
            self.dataflow.restore(map(shared.before.get, old.operators, old.states()))
        else:
            old.own_all()

    def close(self) -> None:
        self.end_filling()
        self.dataflow.unshare()

    def _apply(self, changes: Mapping[int, Changes], shared: Round | None) -> tuple[Changes, list[SqlError]]:
        result = apply_in_pieces(self.dataflow, changes, shared if self.shares else None, self.plan.settings.step_bytes)
        rows = result.rows.rename_columns(arrow_schema(self.plan.columns).names)
        errors = [error for each in self.dataflow.failures for error in each.errors]
        return Delta(rows, result.at, result.counts), errors

    def _check_growth(self, result: Changes, allowed: int) -> None:
        """Raise if the result gains far more than so many rows. A join can also give one row a vast count."""
        gained = len(result) if result.counts is None else result.counts.sum(dtype=float)
        if (gained - allowed) * _BYTES_OF_A_ROW <= (most := self.plan.settings.step_bytes):
            return
        allowed += sum(len(trace) for _, _, trace in self.dataflow.traces())
        if (gained - allowed) * _BYTES_OF_A_ROW > most:
            message = f"one change gives {gained:.0f} rows, which take more than {format_size(most)}"
            raise SqlError(SqlState.LIMIT_EXCEEDED, message, hint="Join by equal keys, or SET max_state higher.")

    def _clock_changes(self, now: int | None) -> dict[int, Changes]:
        if now is None:
            return {}
        times = [each for each in (self.now, now) if each is not None]
        rows = pa.table({VALUE: pa.array(times, TIMESTAMPTZ.arrow)})
        delta = Delta(rows, np.zeros(len(times), np.int64), np.array([-1, 1])[-len(times) :])
        return {self.plan.sources.index(Builtin.CLOCK): delta}

    def _new_dataflow(self) -> PartitionedDataflow:
        surroundings = Surroundings(self._connect(), self.plan.settings.step_bytes, self._services.spill_files)
        return PartitionedDataflow(
            self.plan.circuit, surroundings, self._services.pool, self._name, self.plan.settings.zone
        )

    def _connect(self) -> Connection:
        return Preemptible.beside(self._services.private).in_zone(self.plan.settings.zone)


def _last_new(stream: StreamNode) -> int:
    """Return the cqseq of its last row, but for those that this round's revision has numbered."""
    revision = stream.latest and stream.latest.revision
    return stream.fed.rows - (len(revision.added) if revision and not revision.is_correction else 0)


def _changes_of(source: Source) -> Changes | None:
    if isinstance(source, StreamNode) and source.latest:
        return at_one_tick(source.latest.rows)
    return source.changes

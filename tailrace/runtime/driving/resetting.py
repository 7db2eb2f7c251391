"""RESET CLOCK: taking a stream back to an earlier time, with all that it feeds, between two commits.

                 the time
    raw stream   ====|- - - - -      later rows lose their cqseq, and wait again
    query        [---)               it stands there, with windows filled from its streams' past
    results      ####|xxxxxxxxx      later ticks are withdrawn, since they will come again

Views, which have no clock, get the rows that a stream has taken back as a revision. What was put out for a row that
stays released does not come again, and stays: that is so for a row which was behind, and for all rows with no archive.
"""

from dataclasses import dataclass, replace

from tailrace.duck.quoting import identifier
from tailrace.engine.streams.release import Release
from tailrace.model.errors import Notice, SqlError, SqlState, warning
from tailrace.model.times import EARLIEST, FOREVER, Int64s, format_instant
from tailrace.runtime.graph.graph import Graph, Node
from tailrace.runtime.nodes.derived import DerivedNode
from tailrace.runtime.nodes.sources import Services, Source, wall_clock
from tailrace.runtime.nodes.staged_table import StagedTable
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink
from tailrace.runtime.nodes.taking_back import take_back_rows, take_back_ticks
from tailrace.runtime.storage.database import compare_time
from tailrace.runtime.tasks.own_task import OwnTask
from tailrace.runtime.tasks.shared_task import SharedTask
from tailrace.runtime.tasks.task import Task
from tailrace.runtime.views.followed import FollowedView
from tailrace.runtime.views.node import ViewNode
from tailrace.runtime.views.parts import WindowPart
from tailrace.runtime.views.successor import Successor
from tailrace.state.arrays import NONE
from tailrace.state.ranges import Ranges

# One commit has them all, and they are in memory meanwhile.
_MOST_ROWS = 1_000_000


@dataclass(frozen=True)
class _TakenBack:
    clock: int
    releases_again: bool = True
    """A stream's later rows will come again."""
    cqseqs: Int64s | None = None
    """Those that they had, if that is known."""


class ClockReset:
    """The plan must be settled and committed."""

    def __init__(self, graph: Graph, services: Services, root: StreamNode) -> None:
        self.nodes = graph.downstream([root])
        self.notices: list[Notice] = []
        self._graph, self._services, self._root = graph, services, root
        self._tasks = [node for node in self.nodes if isinstance(node, Task)]
        self._taken: dict[Node, _TakenBack] = {}
        self._tables: dict[TableSink, Release] = {}
        """Those that queries read as of their ticks, as they stood before."""

    @property
    def readers_of_commits(self) -> list[OwnTask]:
        """The tasks that must `refill_table` after the commit, since they read stored rows which it changes."""
        return [each for each in self._tasks if isinstance(each, OwnTask) and each.query.plan.followed and self._taken]

    def run(self, time: int | None) -> None:
        """If it raises, nothing has changed. Otherwise its `nodes` must run next."""
        root = self._root
        if (time := self._checked(time)) is None:
            self.notices.append(Notice(f'the clock of stream "{root.stream.name}" is not ahead, and stays as it is'))
            return
        self._reserve_tables()
        followed = {each for task in self._tasks for each in task.sources if isinstance(each, TableSink)}
        self._tables = {each: each.as_it_stands() for each in followed}
        try:
            self._take_back_all(time)
        except SqlError as error:
            # Memory is now ahead of the disk.
            self._services.fail(error)
        what = "later rows wait again" if root.stream.archived else "it has no archive, so its windows start afresh"
        self.notices.insert(0, Notice(f'the clock of stream "{root.stream.name}" is {format_instant(time)}; {what}'))

    def _take_back_all(self, time: int) -> None:
        self._take_back_stream(self._root, time, FOREVER)
        for node in self.nodes:
            if (clock := self._clock_of_inputs(node)) is None:
                continue
            if isinstance(node, Task):
                self._take_back_task(node, clock)
            elif isinstance(node, ViewNode | FollowedView):
                self._taken[node] = _TakenBack(clock)
            if isinstance(node, ViewNode) and node.node:
                self._check_view(node, clock)
        self._graph.reorder()

    def _check_view(self, view: ViewNode, clock: int) -> None:
        """A derived stream may go further back than the clock, or have had later rows from ticks alone."""
        for each in view.inputs:
            taken = self._taken.get(each)
            if isinstance(each, StreamNode) and taken and taken.releases_again and taken.cqseqs is None:
                what = f'stream "{each.stream.name}" has not kept its later rows, so they may count twice'
                self._report(view.name, clock, what)

    def _checked(self, given: int | None) -> int | None:
        """Return the time to go back to, if any."""
        root, stream, clock = self._root, self._root.stream, self._root.fed.clock
        if given is not None and given < EARLIEST:
            raise SqlError(SqlState.DATETIME_OUT_OF_RANGE, "a clock must lie in the years 1 to 9999")
        if given is not None and (clock is None or given > clock):
            where = "has no clock yet" if clock is None else f"has its clock at {format_instant(clock)}"
            message = f'stream "{stream.name}" {where}, and RESET CLOCK only goes back'
            raise SqlError(SqlState.INVALID_PARAMETER_VALUE, message, hint="ADVANCE STREAM moves a clock forward.")
        time = self._default_time() if given is None else given
        if clock is None or time >= clock:
            return None
        if root.first_kept_row > 1 and time < (root.removed_before or 0):
            message = f'retention has removed the rows of stream "{stream.name}" before '
            raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, message + format_instant(root.removed_before or 0))
        sources = [each for each in self.nodes if isinstance(each, Source)]
        is_filling = any(
            isinstance(each, Successor | StagedTable) or each.is_behind or each.is_paused for each in sources
        )
        is_filling |= any(isinstance(each, ViewNode) and each.is_lagging and bool(each.leads) for each in sources)
        if is_filling or any(task.lag for task in self._tasks):
            message = f'a query or view is still reading the past of stream "{stream.name}"'
            hint = "Wait for it, RESUME it, or close its cursor."
            raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, message, hint=hint)
        for each in (each for each in sources if isinstance(each, StreamNode) and each.log):
            if self._services.storage.count(each.log or "", compare_time(each.stream, ">", time)) > _MOST_ROWS:
                message = f'stream "{each.stream.name}" has more than {_MOST_ROWS} rows after that time'
                hint = "Choose a later time, or DELETE some of the rows first."
                raise SqlError(SqlState.LIMIT_EXCEEDED, message, hint=hint)
        if stream.archived and self._services.storage.count(stream.stored_name, compare_time(stream, ">", time)):
            self._check_views_can_follow(time)
        return time

    def _check_views_can_follow(self, time: int) -> None:
        """The later rows will come again, so a view that cannot give them up would count them twice."""
        for view in (node for node in self.nodes if isinstance(node, ViewNode) and node.node):
            for each in view.inputs:
                if not (isinstance(each, DerivedNode) and each in self.nodes) or each.stream.system_time:
                    continue
                if (each.fed.clock or time) > time and not each.past.has_rows_from(time + 1):
                    message = f'view "{view.name}" has counted later rows that stream "{each.stream.name}" has not kept'
                    hint = "Choose a later time, DELETE the later rows, or DROP the view."
                    raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, message, hint=hint)

    def _default_time(self) -> int:
        stream, now = self._root.stream, wall_clock()
        if not stream.archived:
            return now
        newest = f"SELECT epoch_us(max({identifier(stream.time_column)})) FROM {identifier(stream.stored_name)}"
        [time] = self._services.storage.query(f"{newest} WHERE {compare_time(stream, '<=', now)}")[0].to_pylist()
        return now if time is None else int(time)

    def _reserve_tables(self) -> None:
        for table in (task.sink.table for task in self._tasks if isinstance(task.sink, TableSink)):
            if self._services.edits.reserve_unclaimed(table.oid, Ranges.of([-FOREVER], [FOREVER])):
                message = f'an open transaction has changed rows of active table "{table.name}"'
                raise SqlError(SqlState.SERIALIZATION_FAILURE, message, hint="Run this again once that has ended.")

    def _clock_of_inputs(self, node: Node) -> int | None:
        inputs = node.sources if isinstance(node, Task) else node.inputs
        return min((self._taken[each].clock for each in inputs if each in self._taken), default=None)

    def _take_back_stream(self, stream: StreamNode, clock: int, withdrawn_after: int) -> None:
        """Its shared state is made anew at once, since all of its queries there must leave the old one first."""
        releases_again = stream.stream.archived or withdrawn_after < FOREVER
        cqseqs = take_back_rows(stream, clock, withdrawn_after, self._services)
        self._taken[stream] = _TakenBack(clock, releases_again, cqseqs)
        sharers = [task for task in self._tasks if isinstance(task, SharedTask) and task.sources[0] is stream]
        for task in sharers:
            task.release_state()
        for task in sharers:
            task.stand_at(clock)
        for state in stream.shared_states.values():
            try:
                state.fill(stream.past)
            except SqlError as error:
                for task in (each for each in sharers if each.state_holder is state):
                    task.stop(error)

    def _take_back_task(self, task: Task, clock: int) -> None:
        plan, sink, taken = task.query.plan, task.sink, self._taken
        if not isinstance(task, SharedTask):
            if count := task.miss_waiting_rows(min(clock, task.query.position.clock)):
                self._warn(task, f"it has missed rows from behind that waited for another stream ({count})")
            self._graph.groups.remove(task)
            task.release_state()
            task.stand_at(clock)
            self._graph.groups.add(task)
        has_output = task.query.position.start is not None and not task.query.finished
        clock = task.query.position.clock
        rows_return = all(taken[s].releases_again if s in taken else s.stream.archived for s in task.stream_nodes)
        if has_output and isinstance(sink, TableSink):
            take_back_ticks(sink, task.stream_nodes, clock, self._causes(task, rows_return), self._services)
            taken[sink] = _TakenBack(clock)
        elif has_output and isinstance(sink, WindowPart):
            sink.start_afresh()
            taken[sink] = _TakenBack(clock)
        tables = {
            table: replace(rows, clock=min(rows.clock, taken[table].clock)) if table in taken else rows
            for table, rows in self._tables.items()
        }
        with task.guarded():
            if not task.fill_again(tables) and plan.keeps_rows and self._root.stream.archived:
                self._warn(task, "its windows lack the rows that its streams no longer have")
        for view in (each for each in task.sources if isinstance(each, FollowedView) and plan.output.replaces):
            self._warn(task, f'view "{view.table.name}" keeps no past, so its latest tick sees that as it is now')
        if has_output and not task.stopped and isinstance(sink, DerivedNode) and sink.fed.clock is not None:
            self._take_back_derived(task, sink, rows_return or plan.ticks_by_time)

    def _causes(self, task: Task, rows_return: bool) -> Int64s | None:
        """Return the rows whose ticks are withdrawn, or None for all the later ones."""
        [first, *others], plan = task.stream_nodes, task.query.plan
        if not rows_return:
            return NONE
        position = task.query.position
        has_behind = position.last_met is not None and position.last_met >= position.clock
        if plan.ticks_by_time or plan.output.replaces:
            return None
        if not (has_behind if others else self._root.counters.behind or first.counters.behind):
            return None
        if others or first not in self._taken or (cqseqs := self._taken[first].cqseqs) is None:
            self._warn(task, "what it has put out for later rows stays, and will come again")
            return NONE
        return cqseqs

    def _take_back_derived(self, task: Task, stream: DerivedNode, rows_return: bool) -> None:
        plan, clock = task.query.plan, task.query.position.clock
        own = clock if plan.output.stamp is None else task.query.output_clock()
        if plan.stamp_before_tick is None and (plan.output.stamp is None or own < clock):
            self._warn(task, "the time of its rows does not tell their ticks, so some of them may come twice")
        if not stream.stream.system_time:
            withdrawn_after = clock - (plan.stamp_before_tick or 0) if rows_return else FOREVER
            self._take_back_stream(stream, min(own, stream.fed.clock or own), withdrawn_after)

    def _warn(self, task: Task, what: str) -> None:
        if task.is_standing:
            self._report(task.name, task.query.position.clock, what)

    def _report(self, query: str, clock: int, what: str) -> None:
        self.notices.append(warning(f'query "{query}": {what}'))
        self._services.journal.failed(query, clock, SqlError(SqlState.WARNING, f"a clock was reset, and {what}"))

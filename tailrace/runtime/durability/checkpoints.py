"""What is committed with each batch so that recovery can rebuild the plan: progress, logs and snapshots.

Each piece of state has a snapshot of its own, taken when that pays. Recovery loads it, and feeds it the rows that
its sources have logged since. So a source must keep its rows from the oldest snapshot of what it feeds.
"""

import time
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa

from tailrace.runtime.durability import retention
from tailrace.runtime.graph.graph import Graph, Node, Order
from tailrace.runtime.nodes.holder import StateHolder
from tailrace.runtime.nodes.sources import Offset, Services, Sink, Source
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink
from tailrace.runtime.storage.database import BEHIND, JOURNAL, PRODUCERS, QUEUED, RUNS, Progress, log_name, one_of
from tailrace.runtime.storage.journal import KEPT_ENTRIES
from tailrace.runtime.storage.snapshots import RUNS_PART, Snapshot, SnapshotKey
from tailrace.runtime.storage.writer import Mark
from tailrace.runtime.tasks import layouts
from tailrace.runtime.tasks.task import Task
from tailrace.runtime.views.parts import PartNode

WINDOWS, PREVIOUS, STREAM, ROUNDS = "windows", "previous", "stream", "rounds"
# Large state is saved less often, so that saving it takes a small share of the time.
_SAVED_BYTES_A_SECOND = 20 << 20
_SMALL_BYTES = 1 << 20
_LONGEST_REPLAY = 0.5


class Checkpoints:
    def __init__(self, graph: Graph, services: Services, snapshot_rows: int) -> None:
        self._graph = graph
        self._services = services
        self._snapshot_rows = snapshot_rows
        self._reviewed: Order | None = None
        self._nodes = set(services.storage.progress())
        self._keys = {key.owner for key in services.storage.snapshot_files() if not key.part.startswith(RUNS_PART)}
        self._fillers: dict[Sink, Task] = {}
        self._parts: set[Source] = set()
        self._holders: dict[StateHolder, SnapshotKey] = {}
        self._held_from: dict[Source, list[StateHolder]] = {}
        self._previous: dict[Task, pa.Table | None] = {}
        self._rounds: dict[Task, int] = {}
        """For those whose waiting rounds are stored, how many had come by then."""
        self._ticks: dict[Task, int | None] = {}
        self._at_risk: dict[Node, set[str]] = {}
        self._tidied: dict[Source, str] = {}
        self._progress: dict[str, Progress | None] = {}
        self._snapshots: dict[SnapshotKey, Snapshot | None] = {}
        self._looks_at_all = False

    @property
    def is_reviewed(self) -> bool:
        return self._reviewed is self._graph.order

    def note_restored(self, task: Task) -> None:
        """Its previous relation is the one that is stored."""
        if task.query.changes and task.lasts:
            self._previous[task] = task.query.changes.previous

    def review(self, stopping: bool = False) -> None:
        """If the plan has changed, work out anew what is logged and saved. When `stopping`, all state is saved."""
        if self._reviewed is (order := self._graph.order) and not stopping:
            return
        self._reviewed, self._looks_at_all = order, True
        tasks = [node for node, _ in order if isinstance(node, Task) and node.node]
        sources = [node for node, _ in order if isinstance(node, Source) and node.node]
        self._fillers = {task.sink: task for task in tasks}
        self._parts = {each for each in sources if isinstance(each, PartNode)}
        changed = set(self._decide_what_lasts(sources))
        self._holders, self._held_from = {}, {}
        for task in tasks:
            holder = task.state_holder
            if holder and holder not in self._holders and (task.lasts or (stopping and not task.turn)):
                self._holders[holder] = key = SnapshotKey(task.node or "", WINDOWS)
                if holder.saved and (holder.saved.key != key or key not in self._keys or changed & {*holder.sources}):
                    holder.forget_snapshot()
                for source in holder.sources:
                    self._held_from.setdefault(source, []).append(holder)
        self._decide_what_is_logged(sources, tasks)
        compared = [task for task in tasks if task.query.changes and (task.lasts or stopping)]
        keys = {*self._holders.values(), *(SnapshotKey(task.node or "", PREVIOUS) for task in compared)}
        self._rounds = {task: self._rounds[task] for task in tasks if task.lag and task in self._rounds}
        keys.update(SnapshotKey(task.node or "", ROUNDS) for task in self._rounds)
        self._previous = {task: self._previous[task] for task in compared if task in self._previous}
        self._ticks = {task: self._ticks[task] for task in tasks if task in self._ticks}
        self._at_risk = {node: self._at_risk[node] for node, _ in order if node in self._at_risk}
        self._tidied = {source: self._tidied[source] for source in sources if source in self._tidied}
        self._snapshots |= dict.fromkeys(self._keys - keys)
        self._keys &= keys
        self._forget(self._nodes - {source.node for source in sources})

    def record(
        self, nodes: list[Node], then: Iterable[Callable[[], None]] = (), durable: bool = False, patient: bool = False
    ) -> None:
        """Mark a consistent point, after these nodes have run."""
        self.review()
        sources = [node for node in nodes if isinstance(node, Source) and node.node]
        tasks = [node for node in nodes if isinstance(node, Task) and self._fillers.get(node.sink) is node]
        if self._looks_at_all:
            # A task may have fallen behind between two rounds, and its new snapshot must come with its progress.
            sources += [each.sink for each in self._graph.not_live if isinstance(each.sink, Source) and each.node]
        self._save_what_is_due(sources, tasks)
        ticked = [task for task in tasks if self._has_ticked_by_time(task)]
        at_risk = [node for node in nodes if node.node and self._has_more_to_lose(node)]
        for source in sources:
            self._note_progress(source)
        touched = dict.fromkeys([*sources, *(source for task in tasks for source in task.sources)])
        tidying = [sql for source in touched for sql in self._tidying(source)]
        self._mark([*tidying, *self._store_errors()], then, durable or bool(ticked or at_risk), patient)

    def record_recovery(self) -> None:
        """Like `record` for all nodes, but it leaves for later what need not be written, in case the disk is full."""
        self.review()
        self._ticks = {task: task.query.position.last_good_tick for task in self._fillers.values()}
        self._save_what_is_due([], [])
        for node, _ in self._graph.order:
            if isinstance(node, Source):
                self._note_progress(node)
        self._mark([], [], durable=False)

    def save_all(self) -> None:
        """Save also what a crash would lose."""
        self.review(stopping=True)
        for holder in self._holders:
            if (holder.saved is None or holder.saved.fed != holder.fed) and not self._is_in_turn(holder):
                self._save(holder)
        for task in self._fillers.values():
            self._save_previous(task)
            self._save_rounds(task)
        for node, _ in self._graph.order:
            if isinstance(node, StreamNode) and node.node and not node.lasts:
                self._snapshots[SnapshotKey(node.node, STREAM)] = node.capture()
                for backlog in node.backlogs.values():
                    backlog.store()
        self._mark(self._store_errors(), [], durable=True)

    def _mark(
        self, tidying: list[str], then: Iterable[Callable[[], None]], durable: bool, patient: bool = False
    ) -> None:
        self._services.writer.mark(
            Mark(self._progress, self._snapshots, tidying, tuple(then), durable, patient=patient)
        )
        self._progress, self._snapshots = {}, {}

    def _note_progress(self, source: Source) -> None:
        assert source.node
        is_named = source is self._graph.sources.get(int(source.node.partition(".")[0]))
        if (
            is_named
            or source in self._parts
            or source in self._fillers
            or source is self._graph.views.followed.get(source.node)
        ):
            task = self._fillers.get(source)
            self._progress[source.node] = source.progress() | (task.progress() if task else {})
            self._nodes.add(source.node)

    def _decide_what_lasts(self, sources: list[Source]) -> Iterator[StreamNode]:
        for each in sources:
            task = self._fillers.get(each)
            if isinstance(each, StreamNode) and task and not each.stream.archived and each.lasts != task.lasts:
                each.set_lasting(task.lasts)
                self._note_progress(each)
                yield each

    def _decide_what_is_logged(self, sources: list[Source], tasks: list[Task]) -> None:
        """Sources must log their rows if state that they feed is to be brought up to date after a crash."""
        needed = {source for task in tasks if task.lasts and (task.state_holder or task.lag) for source in task.sources}
        for source in sources:
            is_needed = source in needed
            if isinstance(source, StreamNode):
                source.is_replayed = is_needed
            elif isinstance(source, TableSink) and source.table.replace and bool(source.log) != is_needed:
                source.set_logged(is_needed)
                self._note_progress(source)

    def _forget(self, nodes: set[str]) -> None:
        self._nodes -= nodes
        self._progress |= dict.fromkeys(nodes)
        for node in nodes:
            self._services.writer.drop(log_name(node))
        if nodes:
            for table in (PRODUCERS, RUNS, BEHIND, QUEUED):
                self._services.writer.delete(table, one_of("node", nodes))

    def _save_what_is_due(self, sources: list[Source], tasks: list[Task]) -> None:
        touched = [holder for source in sources for holder in self._held_from.get(source, ())]
        touched += [task.state_holder for task in tasks if task.state_holder and task.state_holder in self._holders]
        for holder in dict.fromkeys(self._holders if self._looks_at_all else touched):
            if self._is_due(holder) and not self._is_in_turn(holder):
                self._save(holder)
        for task in self._fillers.values() if self._looks_at_all else tasks:
            if task.lasts:
                self._save_previous(task)
            elif self._has_rounds_from_a_queue(task):
                self._save_rounds(task)
        self._looks_at_all = False

    def _has_rounds_from_a_queue(self, task: Task) -> bool:
        """Their rows would have outlasted a crash there. They are few, as that stream waits for a moving task."""
        lag = task.lag
        if lag is None or not lag.is_moving or task.is_paused or self._rounds.get(task) == lag.arrivals:
            return False
        return any(each.is_queued for each in task.stream_nodes)

    def _is_in_turn(self, holder: StateHolder) -> bool:
        return any(task.turn and task.state_holder is holder for task in self._graph.not_live)

    def _is_due(self, holder: StateHolder) -> bool:
        if (saved := holder.saved) is None:
            return True
        if saved.nbytes - _SMALL_BYTES > (time.monotonic() - saved.taken) * _SAVED_BYTES_A_SECOND:
            return False
        pairs = list(zip(holder.sources, saved.fed, holder.fed, strict=True))
        in_the_way = any(old != new and retention.is_past(source, old) for source, old, new in pairs)
        is_slow = holder.unsaved_seconds > _LONGEST_REPLAY
        return in_the_way or is_slow or sum(new.rows - old.rows for _, old, new in pairs) >= self._snapshot_rows

    def _save(self, holder: StateHolder) -> None:
        key = self._holders[holder]
        self._snapshots[key] = holder.save(key)
        self._keys.add(key)

    def _save_rounds(self, task: Task) -> None:
        """Recovery leaves out those that the task has had since."""
        if task.lag and (rounds := task.lag.save_queue(task.turn.round if task.turn else None)):
            key = SnapshotKey(task.node or "", ROUNDS)
            self._snapshots[key] = Snapshot(ROUNDS, {str(number): part for number, part in enumerate(rounds)})
            self._keys.add(key)
            self._rounds[task] = task.lag.arrivals

    def _save_previous(self, task: Task) -> None:
        """The relation that the next tick is compared with may rest on tables or chance, so it is always stored."""
        changes, key = task.query.changes, SnapshotKey(task.node or "", PREVIOUS)
        rows = task.turn.previous if task.turn else changes and changes.previous
        if changes and not (task in self._previous and self._previous[task] is rows):
            self._previous[task] = rows
            if rows is not None or key in self._keys:
                layout = layouts.of_previous(task.query.plan)
                self._snapshots[key] = None if rows is None else Snapshot(layout, {PREVIOUS: rows})
                self._keys.add(key)

    def _has_ticked_by_time(self, task: Task) -> bool:
        """Such a tick is committed even with no output, or a crash would repeat it with an empty window."""
        position = task.turn.position if task.turn else task.query.position
        before, self._ticks[task] = self._ticks.get(task), position.last_good_tick
        return before != self._ticks[task] and any(each.window.ticks_by_time for each in task.query.plan.inputs)

    def _has_more_to_lose(self, node: Node) -> bool:
        """Recovery can report only the losses that stored progress shows, so each first sign of one is committed."""
        signs = {}
        if isinstance(node, Task) and node.query.plan.keeps_rows and not all(s.lasts for s in node.stream_nodes):
            signs = {"begun": node.query.has_begun, "rows before that": node.has_rows_before_start}
        elif isinstance(node, StreamNode) and not node.lasts:
            signs = {"waiting": node.clock.waiting_count > 0, "for sinks": bool(node.backlogs and node.fed.rows)}
        if isinstance(node, Task) and not all(each.lasts for each in node.stream_nodes):
            signs["behind"] = node.is_behind
        before, self._at_risk[node] = self._at_risk.get(node, set()), {name for name, holds in signs.items() if holds}
        return bool(self._at_risk[node] - before)

    def _tidying(self, source: Source) -> list[str]:
        if source.node not in self._nodes or (source.log is None and retention.cutoff(source) is None):
            return []
        holders = self._held_from.get(source, ())
        if not all(each.saved for each in holders):
            # One is in mid-turn, and its stored snapshot may need any row.
            return []
        needed = [each.saved.fed[each.sources.index(source)] for each in holders if each.saved]
        lagging = (each for each in self._graph.not_live if source in each.sources and not each.consumer.is_full)
        for fed in (each.committed_fed[each.sources.index(source)] for each in lagging):
            # Its late rows will need all that retention kept when they came.
            needed.append(Offset(fed.rows, retention.cutoff(source, fed)))
        removal = "; ".join(filter(None, (retention.removal(source, needed), retention.replayed(source, needed))))
        if not removal or self._tidied.get(source) == removal:
            return []
        self._tidied[source] = removal
        self._note_progress(source)
        return [removal]

    def _store_errors(self) -> list[str]:
        journal, before = self._services.journal, self._services.journal.stored_count
        if (rows := journal.take_unstored()) is not None:
            self._services.writer.append(JOURNAL, rows)
        is_long = journal.stored_count // KEPT_ENTRIES > before // KEPT_ENTRIES
        return [f"DELETE FROM {JOURNAL} WHERE number <= {journal.stored_count - KEPT_ENTRIES}"] if is_long else []

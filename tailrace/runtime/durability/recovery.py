"""Bringing the plan back to the last commit.

Each query is restored on its own: its snapshot is loaded, and it is fed, muted, what its sources have logged since.
An answer depends on the rows and their order alone, so its state ends up as it was, and all that it would emit on the
way has been committed already.
"""

import logging
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tailrace.engine.ticks.query import MAX_REPORTED_TICKS
from tailrace.model.definitions import Relation, SinkConnector
from tailrace.model.errors import SqlError, SqlState
from tailrace.plan.plans import QueryPlan
from tailrace.plan.views import ViewPlan
from tailrace.runtime.durability import format_1
from tailrace.runtime.durability.checkpoints import PREVIOUS, ROUNDS, STREAM, WINDOWS, Checkpoints
from tailrace.runtime.graph import queries
from tailrace.runtime.graph.graph import Graph, Node
from tailrace.runtime.nodes.holder import fed_when_saved
from tailrace.runtime.nodes.sources import Offset, Services, Source
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink
from tailrace.runtime.preemption.suspects import SUSPECTS
from tailrace.runtime.storage.part_files import Entry
from tailrace.runtime.storage.snapshots import (
    OutdatedSnapshotError,
    Snapshot,
    SnapshotKey,
    UnusableSnapshotError,
    file_name,
    read_snapshot,
    refusal,
)
from tailrace.runtime.tasks import layouts
from tailrace.runtime.tasks.shared_task import SharedTask
from tailrace.runtime.tasks.task import Task
from tailrace.runtime.views.node import ViewNode
from tailrace.state.format_1 import Tables
from tailrace.state.parts import Part, as_part

log = logging.getLogger(__name__)

_CRASHED = "the server stopped without saving"


class Recovery:
    def __init__(self, graph: Graph, checkpoints: Checkpoints, services: Services) -> None:
        self._graph = graph
        self._checkpoints = checkpoints
        self._services = services
        self._progress = services.storage.progress()
        self._files = services.storage.snapshot_files()
        self._unusable: dict[Task, tuple[Path, UnusableSnapshotError]] = {}
        self._lost: set[StreamNode] = set()
        """The streams whose rows a crash took."""
        self._replayed_rows = 0

    def run(
        self, relations: list[tuple[Relation, QueryPlan | ViewPlan | None]], sinks: list[tuple[SinkConnector, Relation]]
    ) -> list[tuple[str, QueryPlan, Source]]:
        """Return the queries that were defined and never ran."""
        began, never_ran = time.monotonic(), []
        for relation, plan in relations:
            source = self._graph.add(relation, plan, self._progress)
            if isinstance(plan, ViewPlan):
                continue
            if plan and "query" in self._progress.get(str(relation.oid), {}):
                queries.attach(self._graph, str(relation.name), plan, source, self._progress)
            elif plan and source.failure is None:
                never_ran.append((str(relation.name), plan, source))
        delivered = {sink: self._graph.add_sink(sink, relation, self._progress) for sink, relation in sinks}
        self._restore_views()
        nodes: list[Node] = [node for node, _ in self._graph.order]
        tasks = [node for node in nodes if isinstance(node, Task)]
        for node in nodes:
            if isinstance(node, StreamNode):
                self._restore_stream(node)
            elif isinstance(node, TableSink) and node.followers:
                node.as_it_stands()
        sharers: dict[object, list[Task]] = {}
        for task in tasks:
            is_shared = task.query.plan.shared.state and not task.lag
            sharers.setdefault((task.sources[0], task.query.plan.shared.state) if is_shared else task, []).append(task)
        rebuilt = {task for group in sharers.values() for task in self._restore(group)}
        for task in rebuilt:
            task.release_state()
        # A rebuilt query may move its sink on, which the tasks that read it must get as news.
        for task in reversed(tasks):
            fed = task.fed
            if task in rebuilt:
                self._rebuild(task)
            elif self._lost.intersection(task.stream_nodes):
                self._report_partial_ticks(task, _CRASHED)
            self._restore_rounds(task, fed)
        self._graph.groups.merge_joins()
        self._set_aside_suspects(tasks)
        for sink, stream_node in delivered.items():
            self._restore_backlog(sink, stream_node)
        self._graph.reorder()
        log.info("recovered in %.2f s, after replaying %d rows", time.monotonic() - began, self._replayed_rows)
        return never_ran

    def _restore_views(self) -> None:
        """This comes first, since a rebuilt window may have a tick, which must find the rows that it replaces."""
        graph = self._graph
        parts = [(view, part) for view in graph.views.nodes if view.is_live for part in view.current.parts]
        for view, part in parts:
            if "query" in self._progress.get(part.node or "", {}):
                queries.attach(graph, str(view.view.name), part.spec.plan, part, self._progress)
        graph.views.restore(has_readers=lambda view: len(graph.downstream([view])) > 1)
        for view, part in parts:
            if not view.is_live:
                graph.stop(part)

    def _restore_stream(self, stream_node: StreamNode) -> None:
        key = SnapshotKey(stream_node.node or "", STREAM)
        if stream_node.log:
            stream_node.restore_from_log(stream_node.log)
            return
        try:
            if key in self._files:
                upgrade = partial(format_1.of_stream, stream_node.stream)
                stream_node.restore(self._read(key, stream_node.layout, upgrade))
                return
        except UnusableSnapshotError as fault:
            if self._path(key).exists():
                raise refusal(self._path(key), str(fault), f'stream "{stream_node.stream.name}"') from fault
        self._lost.add(stream_node)
        stream_node.restore_after_crash()
        if count := stream_node.counters.waiting:
            message = f"{_CRASHED}, and lost {count} rows that waited"
            self._report(str(stream_node.stream.name), stream_node.fed.clock, message)

    def _set_aside_suspects(self, tasks: list[Task]) -> None:
        for task in tasks:
            if isinstance(task, SharedTask) and SUSPECTS.has_suspects_on(task.stream_nodes[0].stream.oid):
                task.step_aside()
        for oid in SUSPECTS.guilty:
            source = self._graph.sources.get(oid)
            if source and (query := source if isinstance(source, ViewNode) else self._graph.tasks.get(source)):
                self._graph.set_paused(source, True)
                message = "it was at work each time that the runtime crashed, and is paused; RESUME or DROP it"
                log.error("query %r: %s", query.name, message)
                self._services.journal.failed(query.name, None, SqlError(SqlState.INTERNAL_ERROR, message))

    def _restore_rounds(self, task: Task, fed: list[Offset]) -> None:
        """Give a task, which was `fed` so far, the rounds that it had yet to take."""
        if (key := SnapshotKey(task.node or "", ROUNDS)) in self._files:
            try:
                rounds = list(map(as_part, self._read(key, ROUNDS).tables.values()))
            except UnusableSnapshotError as fault:
                if self._path(key).exists():
                    raise refusal(self._path(key), str(fault), f'"{task.name}"') from fault
            else:
                task.step_aside()
                assert task.lag
                fed = task.lag.restore_queue(rounds, fed)
        pairs = zip(task.stream_nodes, fed, strict=False)
        if waited := sum(stream.fed.rows - own.rows for stream, own in pairs if not stream.log):
            self._report(task.name, None, f"{_CRASHED}, and lost the rows that waited for this query ({waited})")
        if task.is_paused:
            task.pause()

    def _restore_backlog(self, sink: SinkConnector, stream_node: StreamNode) -> None:
        backlog = stream_node.add_backlog(sink)
        position = stream_node.positions.pop(str(sink.oid), None)
        has_table = backlog.reads_archive or self._services.storage.has_table(sink.backlog_table)
        if has_table or stream_node.stream.archived:
            backlog.resume(position or backlog.position() | {"cqseq": 0, "time": None})
        if not has_table:
            # Format 1 kept no backlog, and read any archive.
            backlog.create()
            if stream_node.stream.archived:
                backlog.fill_from(stream_node.stream.stored_name)
            return
        if stream_node in self._lost and stream_node.fed.rows:
            self._report(f"sink {sink.name}", None, f"{_CRASHED}, so the rows that it had yet to deliver may be lost")

    def _restore(self, group: list[Task]) -> list[Task]:
        """Restore a query, or all that share some state. Return those that must be rebuilt."""
        first, failed = group[0], []
        if layout := first.layout:
            keys = (SnapshotKey(task.node or "", WINDOWS) for task in group)
            if (key := next((each for each in keys if each in self._files), None)) is None:
                return group
            try:
                self._restore_windows(group, key, layout)
            except UnusableSnapshotError as fault:
                self._unusable |= dict.fromkeys(group, (self._path(key), fault))
                return group
        for task in group:
            key = SnapshotKey(task.node or "", PREVIOUS)
            try:
                if task.query.changes and key in self._files:
                    upgrade = partial(format_1.of_previous, task.query.plan)
                    snapshot = self._read(key, layouts.of_previous(task.query.plan), upgrade)
                    task.restore_previous(snapshot.tables[PREVIOUS])
                self._checkpoints.note_restored(task)
            except UnusableSnapshotError as fault:
                self._unusable[task] = (self._path(key), fault)
                failed.append(task)
        return failed

    def _restore_windows(self, group: list[Task], key: SnapshotKey, layout: str) -> None:
        saver = next(task for task in group if task.node == key.node)
        snapshot = self._read(key, layout, partial(format_1.of_windows, saver.query.plan))
        if snapshot.is_outdated and any(task.node not in snapshot.facts.get("lanes", [key.node]) for task in group):
            raise format_1.outdated("its query now shares its state with others")
        try:
            group[0].restore(key, snapshot, group)
        except SqlError as error:
            raise UnusableSnapshotError(f"cannot be brought up to date ({error})") from error
        for source, fed in zip(group[0].sources, fed_when_saved(snapshot), strict=True):
            self._replayed_rows += source.fed.rows - fed.rows if source.log else 0

    def _rebuild(self, task: Task) -> None:
        """Without a snapshot, windows are filled from the archives, or not at all."""
        is_whole = task.rebuild()
        if task not in self._unusable:
            self._report_partial_ticks(task, _CRASHED)
            return
        path, fault = self._unusable[task]
        if is_whole:
            log.warning('snapshot "%s" %s, so %r is rebuilt from the archive', path, fault, task.name)
        elif isinstance(fault, OutdatedSnapshotError) and not format_1.never_forgets(task.query.plan):
            log.warning('snapshot "%s" %s, so %r goes on with partial windows', path, fault, task.name)
            self._report_partial_ticks(task, f"its snapshot {fault}")
        elif path.exists():
            raise refusal(path, str(fault), f'"{task.name}"')
        else:
            log.warning('snapshot "%s" is missing, so %r goes on with partial windows', path, task.name)
            self._report_partial_ticks(task, f'snapshot "{path.name}" is missing')

    def _report_partial_ticks(self, task: Task, cause: str) -> None:
        plan, position = task.query.plan, task.query.position
        if not plan.keeps_rows:
            return
        if position.start is None:
            if task.has_rows_before_start:
                self._report(task.name, None, f"{cause}, so its first windows lack the rows from before")
            return
        window = plan.inputs[0].window.plain
        if plan.shared.state and window:
            # Every tick is committed, so no lost row is from after the next one but for those that waited.
            end = position.next_tick + plan.streams[0].slack + window.visible
            for tick in range(position.next_tick, end, window.advance)[:MAX_REPORTED_TICKS]:
                self._report(task.name, tick, f"{cause}, so this tick's window may lack rows")
        else:
            self._report(task.name, position.clock, f"{cause}, so later windows lack the rows from before")

    def _report(self, name: str, tick: int | None, message: str) -> None:
        self._services.journal.failed(name, tick, SqlError(SqlState.DATA_LOST, message))

    def _read(self, key: SnapshotKey, layout: str, upgrade: Callable[[Snapshot], Tables] | None = None) -> Snapshot:
        def open_part(entry: Entry) -> Part:
            return self._services.part_files.open(entry, path.with_name(file_name(key.of_file(entry))))

        return read_snapshot(path := self._path(key), layout, upgrade, open_part)

    def _path(self, key: SnapshotKey) -> Path:
        return self._services.storage.folder.snapshots / self._files[key]

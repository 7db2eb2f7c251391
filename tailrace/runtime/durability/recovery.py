"""Bringing the plan back to the last commit.

Each query is restored on its own: its snapshot is loaded, and it is fed, muted, what its sources have logged since.
An answer depends on the rows and their order alone, so its state ends up as it was, and all that it would emit on the
way has been committed already.
"""

import logging
import time
from pathlib import Path

from tailrace.engine.shared.shared_query import SharedQuery
from tailrace.engine.ticks.query import MAX_REPORTED_TICKS, Position
from tailrace.model.definitions import Relation, SinkConnector
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import FOREVER
from tailrace.plan.plans import QueryPlan
from tailrace.runtime.durability.checkpoints import PREVIOUS, STREAM, WINDOWS, Checkpoints, Holder
from tailrace.runtime.graph import history, replay
from tailrace.runtime.graph.graph import Graph, Node
from tailrace.runtime.nodes import layouts
from tailrace.runtime.nodes.backlog import Backlog
from tailrace.runtime.nodes.sinks import TableSink
from tailrace.runtime.nodes.sources import Fed, Saved, Services, Source
from tailrace.runtime.nodes.stream import Flow
from tailrace.runtime.nodes.task import Lag, Reader
from tailrace.runtime.storage.snapshots import Snapshot, SnapshotKey, UnusableSnapshotError, read_snapshot
from tailrace.state import stateful

log = logging.getLogger(__name__)

_CRASHED = "the server stopped without saving"


class Recovery:
    def __init__(self, graph: Graph, checkpoints: Checkpoints, services: Services) -> None:
        self._graph = graph
        self._checkpoints = checkpoints
        self._services = services
        self._progress = services.storage.progress()
        self._files = services.storage.snapshot_files()
        self._unusable: dict[Reader, tuple[Path, str]] = {}
        self._lost: set[Flow] = set()
        """The streams whose rows a crash took."""
        self._replayed_rows = 0

    def run(
        self, relations: list[tuple[Relation, QueryPlan | None]], sinks: list[SinkConnector]
    ) -> list[tuple[str, QueryPlan, Source]]:
        """Return the queries that were defined and never ran."""
        began, never_ran = time.monotonic(), []
        for relation, plan in relations:
            source = self._graph.add(relation, plan, self._progress)
            if plan and "query" in self._progress.get(str(relation.oid), {}):
                self._graph.attach(str(relation.name), plan, source, self._progress)
            elif plan and source.failure is None:
                never_ran.append((str(relation.name), plan, source))
        nodes: list[Node] = [node for node, _ in self._graph.order]
        readers = [node for node in nodes if isinstance(node, Reader)]
        for node in nodes:
            if isinstance(node, Flow):
                self._restore_stream(node)
            elif isinstance(node, TableSink) and node.followers:
                node.as_it_stands()
        for reader in readers:
            saved = self._progress[reader.node or ""]["lag"]
            reader.lag = saved and Lag.from_progress(saved)
        sharers: dict[object, list[Reader]] = {}
        for reader in readers:
            is_shared = reader.query.plan.state and not reader.lag
            sharers.setdefault((reader.sources[0], reader.query.plan.state) if is_shared else reader, []).append(reader)
        rebuilt = {reader for group in sharers.values() for reader in self._restore(group)}
        for reader in rebuilt:
            reader.release_state()
        # A rebuilt query may move its sink on, which that sink's readers must get as news.
        for reader in reversed(readers):
            if reader in rebuilt:
                self._rebuild(reader)
            elif self._lost.intersection(reader.flows):
                self._report_partial_ticks(reader, _CRASHED)
        for sink in sinks:
            self._restore_backlog(sink)
        self._graph.reorder()
        log.info("recovered in %.2f s, after replaying %d rows", time.monotonic() - began, self._replayed_rows)
        return never_ran

    def _restore_stream(self, flow: Flow) -> None:
        key = SnapshotKey(flow.node or "", STREAM)
        if flow.log:
            flow.restore_from_log(flow.log)
            return
        try:
            if key in self._files:
                flow.restore(read_snapshot(self._path(key), flow.layout))
                return
        except UnusableSnapshotError as fault:
            if self._path(key).exists():
                raise _refusal(self._path(key), str(fault), f'stream "{flow.stream.name}"') from fault
        self._lost.add(flow)
        if flow.counters.waiting:
            self._report(
                str(flow.stream.name), flow.fed.clock, f"{_CRASHED}, and lost {flow.counters.waiting} rows that waited"
            )

    def _restore_backlog(self, sink: SinkConnector) -> None:
        flow = self._graph.flow(sink.stream)
        flow.backlogs[sink.oid] = backlog = Backlog(sink, flow.stream, flow.fed, self._services)
        position = flow.positions.pop(str(sink.oid), None)
        if not (flow.stream.archived or self._services.storage.has_table(sink.backlog_table)):
            # Format 1 kept no backlog.
            backlog.create()
            return
        backlog.resume(position or backlog.position() | {"cqseq": 0, "time": None})
        if flow in self._lost and flow.fed.rows:
            self._report(f"sink {sink.name}", None, f"{_CRASHED}, so the rows that it had yet to deliver may be lost")

    def _restore(self, group: list[Reader]) -> list[Reader]:
        """Restore a query, or all that share some state. Return those that must be rebuilt."""
        first, failed = group[0], []
        if not isinstance(first.query, SharedQuery) or first.query.plan.state:
            keys = (SnapshotKey(reader.node or "", WINDOWS) for reader in group)
            if (key := next((each for each in keys if each in self._files), None)) is None:
                return group
            try:
                if not isinstance(first.query, SharedQuery):
                    self._restore_query(first, key)
                else:
                    self._restore_kept(group, key)
            except UnusableSnapshotError as fault:
                self._unusable |= dict.fromkeys(group, (self._path(key), str(fault)))
                return group
        for reader in group:
            key = SnapshotKey(reader.node or "", PREVIOUS)
            try:
                if reader.query.changes and key in self._files:
                    snapshot = read_snapshot(self._path(key), layouts.of_previous(reader.query.plan))
                    reader.query.changes.previous = snapshot.tables[PREVIOUS]
                self._checkpoints.note_restored(reader)
            except UnusableSnapshotError as fault:
                self._unusable[reader] = (self._path(key), str(fault))
                failed.append(reader)
        return failed

    def _restore_query(self, reader: Reader, key: SnapshotKey) -> None:
        blank, plan = reader.query, reader.query.plan
        snapshot = read_snapshot(self._path(key), layouts.of_windows(plan))
        query = self._graph.new_query(plan, Position(**snapshot.facts["position"]))
        try:
            stateful.restore(query, snapshot.tables)
        except (LookupError, ValueError) as error:
            raise UnusableSnapshotError(f"does not fit this release's operators ({error})") from error
        fed, reader.query = self._note_saved(reader, key, snapshot), query
        query.mute(True)
        try:
            while fed != reader.fed:
                for _ in reader.evaluate(replay.next_news(reader, fed, reader.fed, replay.MOST_ROWS)):
                    pass
        except SqlError as error:
            reader.query = blank
            raise UnusableSnapshotError(f"cannot be brought up to date ({error})") from error
        query.mute(False)
        vars(query.position).update(vars(blank.position))

    def _restore_kept(self, group: list[Reader], key: SnapshotKey) -> None:
        first = group[0]
        first.keep_apart(first.fed[0], FOREVER)
        kept = first.kept
        assert kept
        snapshot = read_snapshot(self._path(key), kept.layout)
        if not first.lag:
            for reader in group:
                reader.share()
        kept.restore(snapshot)
        fed, spare = self._note_saved(kept, key, snapshot), first.lag and history.spare_time(first, first.lag.resumes)
        try:
            while fed != first.fed:
                if release := replay.next_news(first, fed, first.fed, replay.MOST_ROWS, group)[0]:
                    kept.add(release, fed[0])
                    kept.trim(spare or 0)
        except SqlError as error:
            raise UnusableSnapshotError(f"cannot be brought up to date ({error})") from error

    def _note_saved(self, holder: Holder, key: SnapshotKey, snapshot: Snapshot) -> list[Fed]:
        fed = [Fed(*each) for each in snapshot.facts["fed"]]
        holder.saved = Saved(key, list(fed), snapshot.nbytes, 0.0)
        self._replayed_rows += sum(s.fed.rows - own.rows for s, own in zip(holder.sources, fed, strict=True) if s.log)
        return fed

    def _rebuild(self, reader: Reader) -> None:
        """Without a snapshot, windows are filled like those of a new query: from the archives, or not at all."""
        plan, lag, goals = reader.query.plan, reader.lag, reader.fed
        reader.query.close()
        reader.query, reader.lag, reader.saved = self._graph.new_query(plan, reader.query.position), None, None
        if lag and lag.history and reader.query.position.last_good_tick is None:
            goals = [each if reader.reads_archive(i) else goals[i] for i, each in enumerate(lag.history)]
        is_whole = not replay.begin(reader, resumes=True, goals=goals) and all(each.archived for each in plan.streams)
        if reader not in self._unusable:
            self._report_partial_ticks(reader, _CRASHED)
            return
        path, fault = self._unusable[reader]
        if is_whole:
            log.warning('snapshot "%s" %s, so %r is rebuilt from the archive', path, fault, reader.name)
        elif path.exists():
            raise _refusal(path, fault, f'"{reader.name}"')
        else:
            log.warning('snapshot "%s" is missing, so %r goes on with partial windows', path, reader.name)
            self._report_partial_ticks(reader, f'snapshot "{path.name}" is missing')

    def _report_partial_ticks(self, reader: Reader, cause: str) -> None:
        plan, position = reader.query.plan, reader.query.position
        if not plan.keeps_rows:
            return
        if position.start is None:
            if any(flow.fed.rows > seen for flow, seen in zip(reader.flows, position.seen, strict=True)):
                self._report(reader.name, None, f"{cause}, so its first windows lack the rows from before")
            return
        window = plan.inputs[0].window.plain
        if plan.state and window:
            # Every tick is committed, so no lost row is from after the next one but for those that waited.
            ticks = range(
                position.next_tick, position.next_tick + plan.streams[0].slack + window.visible, window.advance
            )
            for tick in ticks[:MAX_REPORTED_TICKS]:
                self._report(reader.name, tick, f"{cause}, so this tick's window may lack rows")
        else:
            self._report(reader.name, position.clock, f"{cause}, so later windows lack the rows from before")

    def _report(self, name: str, tick: int | None, message: str) -> None:
        self._services.journal.failed(name, tick, SqlError(SqlState.DATA_LOST, message), lasting=True)

    def _path(self, key: SnapshotKey) -> Path:
        return self._services.storage.folder.snapshots / self._files[key]


def _refusal(path: Path, fault: str, owner: str) -> SqlError:
    message = f'snapshot "{path}" of {owner} {fault}, and no archive has the rows to rebuild it'
    hint = "Restore the data folder from a backup, or delete that file to go on without the rows that it held."
    return SqlError(SqlState.DATA_LOST, message, hint=hint)

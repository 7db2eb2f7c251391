"""The shared plan: every stream and active table, and the queries that lead from one to the next."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from graphlib import TopologicalSorter

import pyarrow as pa

from tailrace.model import system
from tailrace.model.definitions import ActiveTable, Definition, Relation, Stream, Table
from tailrace.model.errors import Notice, SqlError, SqlState
from tailrace.model.plans import QueryPlan, Strategy
from tailrace.runtime import history, swap
from tailrace.runtime.flow import Flow, Services
from tailrace.runtime.journal import system_rows
from tailrace.runtime.operators import stateful
from tailrace.runtime.operators.merged_query import MergedQuery
from tailrace.runtime.operators.query import Position, Query
from tailrace.runtime.operators.shared_query import SharedQuery
from tailrace.runtime.reader import Reader, Source
from tailrace.runtime.sinks import Sink, TableSink
from tailrace.runtime.storage import Progress, Snapshot

Node = Source | Reader


@dataclass(frozen=True)
class Past:
    """What the last run left. After a crash the snapshot is empty."""

    progress: dict[str, Progress]
    snapshot: Snapshot


class Graph:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._with_tables = services.storage.connect()
        self.sources: dict[int, Source] = {}
        self._readers: dict[Sink, Reader] = {}
        """The reader that fills each sink, but for those of inline derived streams."""
        self._sorted: list[tuple[Node, list[Node]]] | None = None

    def flow(self, oid: int) -> Flow:
        if not isinstance(flow := self.sources.get(oid), Flow):
            raise SqlError(SqlState.UNDEFINED_TABLE, "the stream was dropped")
        return flow

    def downstream(self, changed: Iterable[Node]) -> list[Node]:
        """Return these nodes and all that they feed, each after its inputs."""
        if self._sorted is None:
            inputs: dict[Node, list[Node]] = {source: [] for source in self.sources.values()}
            for reader in self._all_readers():
                inputs[reader] = list(reader.sources)
                if isinstance(reader.sink, Source):
                    inputs[reader.sink] = [reader]
            self._sorted = [(node, inputs.get(node, [])) for node in TopologicalSorter(inputs).static_order()]
        found = set(changed)
        for node, own_inputs in self._sorted:
            if not found.isdisjoint(own_inputs):
                found.add(node)
        return [node for node, _ in self._sorted if node in found]

    def run(self, changed: Iterable[Node]) -> dict[str, Progress]:
        """Bring all that these nodes feed up to date, and return its progress."""
        nodes = self.downstream(changed)
        readers = [node for node in nodes if isinstance(node, Reader)]
        if not all(isinstance(table, Table) for reader in readers for table in reader.query.plan.tables):
            self._services.writer.flush()
        for node in nodes:
            node.run()
        for reader in list(self._readers.values()):
            if failed := next((each for each in reader.with_helpers() if each.stopped), None):
                reader.stop(failed.error)
                self.stop(reader.sink)

        progress: dict[str, Progress] = {}
        for node in nodes:
            if isinstance(node, Flow):
                node.trim()
                if node.stream.oid > 0:
                    progress[str(node.stream.oid)] = node.progress()
            elif isinstance(node, TableSink):
                node.latest = None
        for reader in readers:
            if reader.node:
                own = reader.sink.progress() if isinstance(reader.sink, Flow) else {}
                progress[reader.node] = own | {"query": asdict(reader.query.position)}
        return progress

    def create(self, relation: Relation, plan: QueryPlan | None, past: Past | None = None) -> tuple[Node, list[Notice]]:
        """Return the node to run next, and what to tell the creator."""
        node = str(relation.oid)
        if isinstance(relation, ActiveTable):
            sink: Source = TableSink(relation, self._services.writer, self._services.storage)
        else:
            assert isinstance(relation, Stream)
            sink = self._new_flow(relation, plan, node, past)
        self.sources[relation.oid], self._sorted = sink, None
        return self.start(str(relation.name), plan, sink, node, past) if plan else (sink, [])

    def start(
        self, name: str, plan: QueryPlan, sink: Sink, node: str | None = None, past: Past | None = None
    ) -> tuple[Reader, list[Notice]]:
        """Fold a query into the running plan, in place of any that fills the same sink."""
        old, notices = self._readers.get(sink), list[Notice]()
        reader = self._attach(name, plan, sink, node, past)
        has_windows = old is not None and swap.carry_over(old, reader)
        self.stop(sink)
        self._readers[sink] = reader
        for each in reader.with_helpers():
            if past is None and not (has_windows and each is reader):
                flows = [source for source in each.sources[: len(each.query.plan.streams)] if isinstance(source, Flow)]
                notices += history.partial_windows(each.query.plan, flows)
            if old and each is reader:
                history.catch_up(reader, self._services, resumes=True, has_windows=has_windows)
            else:
                self._catch_up(each, past)
        return reader, notices

    def redefine(self, relation: Relation, plan: QueryPlan | None) -> tuple[Node, list[Notice]]:
        sink = self.sources[relation.oid]
        if isinstance(sink, Flow) and isinstance(relation, Stream):
            sink.alter(relation)
            if plan:
                sink.clock.follows_rows = plan.stamp is None
        elif isinstance(sink, TableSink) and sink.followers:
            sink.as_it_stands()
        return self.start(str(relation.name), plan, sink, str(relation.oid)) if plan else (sink, [])

    def restart(self, flow: Flow) -> list[Node]:
        """Make a stream and all that it feeds as new. Return the nodes to run next."""
        nodes = self.downstream([flow])
        readers = [node for node in nodes if isinstance(node, Reader) and self._readers.get(node.sink) is node]
        for reader in readers:
            self.stop(reader.sink)
        for node in nodes:
            if isinstance(node, Flow):
                node.start_from({}, led=not node.clock.follows_rows)
            elif isinstance(node, TableSink):
                node.clock = None
        return [flow, *(self.start(each.name, each.query.plan, each.sink, each.node)[0] for each in readers)]

    def remove(self, definitions: list[Definition]) -> None:
        gone = {definition.oid: definition for definition in definitions}
        for reader in list(self._readers.values()):
            used = [*reader.query.plan.needs, int(reader.node or 0)]
            if dropped := next(
                (gone[oid] for oid in used if isinstance(gone.get(oid), Stream | Table | ActiveTable)), None
            ):
                reader.sink.end(SqlError(SqlState.UNDEFINED_TABLE, f'{dropped.kind} "{dropped.name}" was dropped'))
                self.stop(reader.sink)
        self.sources, self._sorted = {oid: source for oid, source in self.sources.items() if oid not in gone}, None

    def sharers(self, plan: QueryPlan) -> int:
        flow = self.sources.get(plan.streams[0].oid)
        return len(flow.sharers.get(plan.state, [])) if isinstance(flow, Flow) and plan.state else 0

    def stream_rows(self) -> pa.Table:
        """Return tcq_streams. Any thread may call this."""
        rows: list[tuple[object, ...]] = []
        for flow in list(self.sources.values()):
            if isinstance(flow, Flow):
                state, refused = flow.clock.state, (flow.counters.rejected, flow.counters.late, 0, 0)
                rows.append((str(flow.stream.name), state.clock, state.accepted, *refused, flow.clock.waiting_count))
        return system_rows(system.STREAMS, rows)

    def save(self) -> Snapshot:
        """Return the standing queries' state, and the rows that no archive has."""
        snapshot: Snapshot = {}
        flows = {str(oid): source for oid, source in self.sources.items()}
        for reader in self._all_readers():
            if reader.node:
                snapshot[_query_key(reader.node, reader.query.plan)] = dict(stateful.save(reader.query))
                flow, spec = reader.sources[0], reader.query.plan.state
                if spec and isinstance(flow, Flow) and not flow.stream.archived:
                    snapshot[_state_key(reader)] = flow.kept[spec].save()
                if isinstance(reader.sink, Flow):
                    flows[reader.node] = reader.sink
        for node, source in flows.items():
            if isinstance(source, Flow) and not source.stream.archived:
                snapshot[f"clock {node}"] = {"waiting": source.clock.waiting_rows()}
        return snapshot

    def _all_readers(self) -> Iterator[Reader]:
        return (each for reader in self._readers.values() for each in reader.with_helpers())

    def _new_flow(self, stream: Stream, plan: QueryPlan | None, node: str | None, past: Past | None) -> Flow:
        progress = past.progress.get(node or "", {}) if past else {}
        flow = Flow(stream, self._services, progress, led=plan is not None and plan.stamp is not None)
        if past:
            saved = past.snapshot.get(f"clock {node}", {}).values()
            if waiting := self._services.storage.waiting(stream) if stream.archived else list(saved):
                flow.clock.restore_waiting(pa.concat_tables(waiting))
            elif flow.counters.waiting:
                message = f"the server stopped without saving, and lost {flow.counters.waiting} rows that waited"
                self._services.journal.failed(
                    str(stream.name), flow.clock.state.clock, SqlError(SqlState.DATA_LOST, message)
                )
        return flow

    def _attach(self, name: str, plan: QueryPlan, sink: Sink, node: str | None, past: Past | None) -> Reader:
        known, helpers = dict(self.sources), []
        for index, (stream, inner) in enumerate(plan.inner):
            inner_node = node and f"{node}.{index}"
            known[stream.oid] = flow = self._new_flow(stream, inner, inner_node, past)
            helpers.append(self._attach(name, inner, flow, inner_node, past))
        if any(relation.oid not in known for relation in plan.sources):
            raise SqlError(SqlState.UNDEFINED_TABLE, "a stream or table that the query reads was dropped")
        sources = [known[relation.oid] for relation in plan.sources]
        saved = past.progress.get(node or "", {}).get("query") if past else None
        position = Position(**saved) if saved else _new_position(plan, sources)
        database = (self._with_tables if plan.tables else self._services.private).another(plan.zone)
        query: Query
        if plan.strategy is Strategy.SHARED:
            assert isinstance(sources[0], Flow)
            query = SharedQuery(plan, position, database, sources[0].kept)
            if plan.state:
                sources[0].share(plan.state, query)
        else:
            query = MergedQuery(plan, position, database, self._services.new_backlog)
        for source in sources:
            if isinstance(source, TableSink):
                source.followers += 1
        return Reader(name, query, sink, sources, self._services.journal, node, helpers)

    def stop(self, sink: Sink) -> None:
        self._sorted = None
        for reader in self._readers.pop(sink).with_helpers() if sink in self._readers else ():
            query, flow = reader.query, reader.sources[0]
            query.close()
            if isinstance(query, SharedQuery) and isinstance(flow, Flow) and query.plan.state:
                flow.unshare(query.plan.state, query)
            for source in reader.sources:
                if isinstance(source, TableSink):
                    source.followers -= 1

    def _catch_up(self, reader: Reader, past: Past | None) -> None:
        query, plan = reader.query, reader.query.plan
        saved = past.snapshot.get(_query_key(reader.node or "", plan)) if past else None
        flow = reader.sources[0]
        if past and saved is not None:
            stateful.restore(query, saved)
            if (
                plan.state
                and isinstance(flow, Flow)
                and not flow.stream.archived
                and len(flow.sharers[plan.state]) == 1
            ):
                flow.kept[plan.state].restore(past.snapshot[_state_key(reader)])
        elif past and query.position.start is not None and _holds_transient_rows(plan):
            message = "the server stopped without saving, so windows that were open lack their earlier rows"
            tick = query.position.next_tick if plan.state else query.position.clock
            self._services.journal.failed(reader.name, tick, SqlError(SqlState.DATA_LOST, message))
        if saved is None or plan.strategy is Strategy.SHARED:
            history.catch_up(reader, self._services, resumes=past is not None and saved is None)
        if query.position.start is not None and not reader.stopped:
            reader.lead()


def _new_position(plan: QueryPlan, sources: list[Source]) -> Position:
    position = Position()
    for stream, flow in zip(plan.streams, sources, strict=False):
        assert isinstance(flow, Flow)
        state, windows = flow.clock.state, [each.window for each in plan.inputs if each.relation == stream]
        after = max((window.start_after for window in windows if window.start_after is not None), default=None)
        goes_back = stream.archived and (after is not None or plan.start_at is not None)
        position.seen.append((after or 0) if goes_back else max(state.released, after or 0))
        position.starts.append(state.origin if goes_back and after is not None else state.clock)
    position.first_row = 0 if plan.streams[0].archived else position.seen[0] + 1
    return position


def _holds_transient_rows(plan: QueryPlan) -> bool:
    keeps_rows = len(plan.streams) > 1 or any(not each.window.is_now or each.running for each in plan.inputs)
    return keeps_rows and not all(stream.archived for stream in plan.streams)


def _query_key(node: str, plan: QueryPlan) -> str:
    """State is restored only into the plan that saved it."""
    return f"query {node} {_digest((plan.strategy, plan.one_tick_sql, [each.grouping for each in plan.inputs]))}"


def _state_key(reader: Reader) -> str:
    stream = reader.query.plan.streams[0]
    return f"state {stream.oid if stream.oid > 0 else reader.node} {_digest(reader.query.plan.state)}"


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()

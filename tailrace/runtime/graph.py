"""The shared plan: every stream, and the queries that lead from one to the next."""

import hashlib
from collections.abc import Iterator

import pyarrow as pa

from tailrace.model import system
from tailrace.model.definitions import ActiveTable, Definition, Relation, Stream, Table
from tailrace.model.errors import Notice, SqlError, SqlState
from tailrace.model.plans import QueryPlan, StateSpec
from tailrace.model.times import format_instant
from tailrace.runtime.flow import Counters, Flow, Reader, Services, StreamSink
from tailrace.runtime.journal import system_rows
from tailrace.runtime.operators.clock import ClockState
from tailrace.runtime.operators.query import Query, QueryState
from tailrace.runtime.sinks import Sink, TableSink
from tailrace.runtime.storage import Progress, Snapshot


class Graph:
    def __init__(self, services: Services) -> None:
        self._services = services
        self._with_tables = services.storage.connect()
        self.flows: dict[int, Flow] = {}

    def flow(self, oid: int) -> Flow:
        if oid not in self.flows:
            raise SqlError(SqlState.UNDEFINED_TABLE, "the stream was dropped")
        return self.flows[oid]

    def downstream(self, flow: Flow) -> Iterator[Flow]:
        """Yield the flow and all that are derived from it, each after the one that it reads."""
        found = [flow]
        for each in found:
            yield each
            found += [reader.sink.flow for reader in each.readers if isinstance(reader.sink, StreamSink)]

    def root(self, flow: Flow) -> Flow:
        while flow.stream.derivation:
            flow = self.flows[flow.stream.derivation.stream]
        return flow

    def run(self, root: Flow) -> tuple[dict[int, Progress], bool]:
        """Bring all that a stream feeds up to date. Return the progress, and whether any of it is archived."""
        flows = list(self.downstream(root))
        tables = (table for flow in flows for reader in flow.readers for table in reader.query.plan.tables)
        if not all(isinstance(table, Table) for table in tables):
            self._services.writer.flush()
        progress: dict[int, Progress] = {}
        for flow in flows:
            flow.run()
            own = {"clock": dict(vars(flow.clock.state)), "counters": dict(vars(flow.counters))}
            progress.setdefault(flow.stream.oid, {}).update(own)
            for reader in flow.readers:
                if reader.owner:
                    progress[reader.owner.oid] = {"query": dict(vars(reader.query.state))}
        return progress, root.stream.archived

    def create(self, relation: Relation, plan: QueryPlan | None) -> list[Notice]:
        if isinstance(relation, Stream):
            self._add_flow(relation, plan, {})
        if plan is None:
            return []
        reader, notices = self.start(str(relation.name), plan, self._sink(relation), relation)
        if isinstance(relation, ActiveTable) and relation.replace and plan.stream.archived:
            flow = self.flows[plan.stream.oid]
            flow.deliver(reader, flow.last_tick_again(reader.query))
        return notices

    def start(
        self, name: str, plan: QueryPlan, sink: Sink, owner: Relation | None = None
    ) -> tuple[Reader, list[Notice]]:
        """Fold a new query into the running plan."""
        flow = self.flow(plan.stream.oid)
        clock, archived = flow.clock.state, plan.stream.archived
        query = self._query(plan, QueryState(first_row=0 if archived else clock.released + 1))
        flow.add(reader := Reader(name, query, sink, owner))
        if clock.clock is not None:
            flow.begin(reader, clock.clock)
        notices = []
        if query.time_window and query.oldest_needed is not None and clock.clock is not None:
            if archived:
                flow.fill(plan.state, query.oldest_needed)
            elif clock.released and query.oldest_needed <= clock.clock:
                until = format_instant(clock.clock + query.time_window.visible)
                message = f'windows that end by {until} are partial: stream "{plan.stream.name}" keeps no earlier rows'
                notices.append(Notice(message, hint="A stream of TYPE ARCHIVED starts a new query with full windows."))
        flow.deliver(reader, [])
        return reader, notices

    def remove(self, definitions: list[Definition]) -> None:
        gone = {definition.oid: definition for definition in definitions}
        for flow in self.flows.values():
            for reader in list(flow.readers):
                plan = reader.query.plan
                used = [relation.oid for relation in (reader.owner, plan.stream, *plan.tables) if relation]
                if dropped := next((gone[oid] for oid in used if oid in gone), None):
                    reader.sink.end(SqlError(SqlState.UNDEFINED_TABLE, f'{dropped.kind} "{dropped.name}" was dropped'))
                    flow.remove(reader)
        self.flows = {oid: flow for oid, flow in self.flows.items() if oid not in gone}

    def sharers(self, plan: QueryPlan) -> int:
        readers = self.flow(plan.stream.oid).readers
        return sum(bool(reader.query.time_window) and reader.query.plan.state == plan.state for reader in readers)

    def stream_rows(self) -> pa.Table:
        """Return tcq_streams. Any thread may call this."""
        rows: list[tuple[object, ...]] = []
        for flow in list(self.flows.values()):
            state, counters = flow.clock.state, flow.counters
            refused = (counters.rejected, counters.late, 0, 0)
            rows.append((str(flow.stream.name), state.clock, state.accepted, *refused, flow.clock.waiting_count))
        return system_rows(system.STREAMS, rows)

    def save(self) -> Snapshot:
        """Return what a restart could not read back from an archive."""
        snapshot: Snapshot = {}
        for oid, flow in self.flows.items():
            standing = [(reader.owner.oid, reader.query) for reader in flow.readers if reader.owner]
            for owner, query in standing:
                if query.changes and query.changes.previous is not None:
                    snapshot[f"changes {owner}"] = {"previous": query.changes.previous}
            if not flow.stream.archived:
                snapshot[f"clock {oid}"] = {"waiting": flow.clock.waiting_rows()}
                for spec in {query.plan.state for _, query in standing if query.time_window}:
                    snapshot[_state_key(oid, spec)] = flow.kept[spec].save()
        return snapshot

    def resume(self, relation: Relation, plan: QueryPlan | None, progress: Progress, snapshot: Snapshot) -> None:
        """Carry on from the last commit. The snapshot is empty after a crash."""
        if isinstance(relation, Stream):
            flow = self._add_flow(relation, plan, progress)
            saved = snapshot.get(f"clock {relation.oid}", {}).values()
            if waiting := self._services.storage.waiting(relation) if relation.archived else list(saved):
                flow.clock.restore_waiting(pa.concat_tables(waiting))
        if plan is None:
            return
        flow, query = self.flows[plan.stream.oid], self._query(plan, QueryState(**progress.get("query", {})))
        is_first = plan.state not in flow.kept
        flow.add(reader := Reader(str(relation.name), query, self._sink(relation), relation))
        if query.oldest_needed is not None:
            if plan.stream.archived:
                flow.fill(plan.state, query.oldest_needed)
            elif (kept := snapshot.get(_state_key(plan.stream.oid, plan.state))) is None:
                message = "the server stopped without saving, so windows that were open lack their earlier rows"
                self._services.journal.failed(reader.name, query.state.next_tick, SqlError(SqlState.DATA_LOST, message))
            elif is_first:
                flow.kept[plan.state].restore(kept)
                flow.kept[plan.state].admit_query(query.state.first_row)
        if query.changes and (changes := snapshot.get(f"changes {relation.oid}")):
            query.changes.previous = changes["previous"]
        elif query.changes and plan.stream.archived and query.state.last_good_tick is not None:
            # Its rows came out before the crash. This only finds what the next tick is compared with.
            made = query.state.rows_made
            list(flow.last_tick_again(query))
            query.state.rows_made = made

    def _add_flow(self, stream: Stream, plan: QueryPlan | None, progress: Progress) -> Flow:
        clock, counters = ClockState(**progress.get("clock", {})), Counters(**progress.get("counters", {}))
        flow = Flow(stream, clock, counters, self._services, led=plan is not None and plan.stamp is not None)
        self.flows[stream.oid] = flow
        return flow

    def _query(self, plan: QueryPlan, state: QueryState) -> Query:
        return Query(plan, state, (self._with_tables if plan.tables else self._services.private).another())

    def _sink(self, relation: Relation) -> Sink:
        if isinstance(relation, ActiveTable):
            return TableSink(relation, self._services.writer)
        return StreamSink(self.flows[relation.oid])


def _state_key(oid: int, spec: StateSpec) -> str:
    return f"state {oid} {hashlib.sha256(repr(spec).encode()).hexdigest()}"

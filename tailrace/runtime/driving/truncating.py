"""TRUNCATE of a stream: making it and all that it feeds as new, in one commit."""

import pyarrow as pa

from tailrace.catalog import stored
from tailrace.duck.quoting import identifier
from tailrace.model.definitions import (
    MaterializedView,
    Relation,
)
from tailrace.model.errors import SqlError, SqlState
from tailrace.runtime.driving.rebuilding import Rebuilder
from tailrace.runtime.graph import queries
from tailrace.runtime.graph.graph import Graph, Node
from tailrace.runtime.nodes.sources import Services, Source
from tailrace.runtime.nodes.staged_table import StagedTable
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.nodes.table import TableSink
from tailrace.runtime.tasks.task import Task
from tailrace.runtime.views.node import ViewNode
from tailrace.runtime.views.parts import WindowPart
from tailrace.runtime.views.past import Past
from tailrace.runtime.views.subscription import Subscription


class Truncation:
    """`emptied` are the relations whose rows go. The plan must be settled and committed."""

    def __init__(self, graph: Graph, services: Services, root: StreamNode, emptied: list[Relation]) -> None:
        self._graph, self._services, self._name, self._emptied = graph, services, root.stream.name, emptied
        self._nodes = nodes = graph.restarted_with(root)
        self.views = [node for node in nodes if isinstance(node, ViewNode) and node.node]
        self.sources = [n for n in nodes if isinstance(n, Source) and not isinstance(n, ViewNode | StagedTable)]
        tasks = (node for node in nodes if isinstance(node, Task) and node.sink is node.consumer)
        self.tasks = [task for task in tasks if not isinstance(task.sink, StagedTable)]
        """Those that must be started again."""

    def check(self) -> None:
        graph, name, emptied = self._graph, self._name, self._emptied
        for view in (each for each in self.views if each.view not in emptied):
            view.check_can_restart(self.sources)
        for each in self.sources:
            if isinstance(each, StreamNode) and each.stream.archived and all(each.stream.oid != r.oid for r in emptied):
                message = f'cannot truncate stream "{name}" because "{each.stream.name}" archives its effects'
                raise SqlError(SqlState.DEPENDENT_OBJECTS, message)
        for task in self.tasks:
            queries.check(graph, task.query.plan, [*self.sources, *self.views])
            is_kept = isinstance(task.sink, TableSink) and task.sink.table not in emptied
            upstream = graph.upstream([task]) if is_kept and any(graph.not_live) else ()
            if any(isinstance(each, Task) and each.is_behind and not each.is_filling for each in upstream):
                message = f'cannot truncate stream "{name}" while "{task.name}" has yet to get some of its rows'
                raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, message, hint="RESUME what is paused, or wait.")

    def run(self, rebuilder: Rebuilder) -> list[Node]:
        """Return the nodes that must run next."""
        graph, sources = self._graph, self.sources
        removed = self._delete_rows()
        truncated = SqlError(SqlState.SERIALIZATION_FAILURE, f'stream "{self._name}" was truncated')
        rebuilder.interrupt(self._nodes, truncated)
        for subscription in (node for node in self._nodes if isinstance(node, Subscription)):
            subscription.stop(truncated)
            graph.stop(subscription.reader)
        for task in self.tasks:
            graph.stop(task.sink)
        for source in sources:
            source.start_afresh()
        for view in self.views:
            view.past = Past()
            view.fill_again(has_readers=len(graph.downstream([view])) > 1)
        graph.reorder()
        for table, rows in removed.items():
            table.note_removed(rows)
        return [*removed, *self.views, *(each for each in sources if isinstance(each, WindowPart))]

    def _delete_rows(self) -> dict[TableSink, pa.Table]:
        """Return those of the tables that views follow. A view empties its own table."""
        services, emptied = self._services, [each for each in self._emptied if not isinstance(each, MaterializedView)]
        followed = (each for each in self.sources if isinstance(each, TableSink) and each.is_followed)
        removed = {each: services.storage.rows_of(each.table) for each in followed if each.table in emptied}
        appended = [each.table for each in self.sources if type(each) is TableSink and not each.table.replace]
        deletes = [f"DELETE FROM {identifier(each.stored_name)}" for each in emptied]
        services.writer.begin_with("; ".join([*deletes, *map(stored.keep_ticks_sql, appended)]))
        services.edits.tables.update(each.oid for each in appended)
        return removed

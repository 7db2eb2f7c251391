"""The tasks that take their news together: query batches, which share calls, and shared joins, which share state."""

from collections.abc import Callable

from tailrace.duck.connection import Connection
from tailrace.engine.shared.cohort import Cohort
from tailrace.plan.plans import QueryPlan
from tailrace.runtime.graph.query_batch import QueryBatch
from tailrace.runtime.graph.shared_join import SharedJoin, gathered
from tailrace.runtime.nodes.outbox import Outbox
from tailrace.runtime.nodes.sources import Source
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.tasks.own_task import OwnTask
from tailrace.runtime.tasks.shared_task import SharedTask
from tailrace.runtime.tasks.task import Task


class TaskGroups:
    def __init__(self, connect: Callable[[QueryPlan], Connection], outbox: Outbox) -> None:
        self._connect = connect
        self._outbox = outbox
        self.query_batches: dict[Source, dict[str, QueryBatch]] = {}
        """By their stream and shape."""
        self.joins: dict[object, list[SharedJoin]] = {}
        """By their sources and join key."""
        self.join_of: dict[Task, SharedJoin] = {}

    def add(self, task: Task) -> None:
        plan = task.query.plan
        if isinstance(task, SharedTask):
            if plan.shape not in (query_batches := self.query_batches.setdefault(task.sources[0], {})):
                query_batches[plan.shape] = QueryBatch(Cohort(plan, self._connect(plan)))
            query_batches[plan.shape].tasks[task] = None
        elif plan.shares_windows and isinstance(task, OwnTask):
            self.join_of[task] = join = SharedJoin(task)
            self.joins.setdefault((*task.sources, plan.join_key), []).append(join)

    def remove(self, task: Task) -> None:
        plan = task.query.plan
        if isinstance(task, SharedTask):
            query_batches = self.query_batches[task.sources[0]]
            del query_batches[plan.shape].tasks[task]
            if not query_batches[plan.shape].tasks:
                del query_batches[plan.shape]
            if not query_batches:
                del self.query_batches[task.sources[0]]
        elif isinstance(task, OwnTask) and (join := self.join_of.pop(task, None)):
            join.remove(task)
            joins = self.joins[key := (*task.sources, plan.join_key)]
            if not join.tasks:
                joins.remove(join)
            if not joins:
                del self.joins[key]

    def feed_query_batches(self, stream_node: StreamNode) -> None:
        for query_batch in self.query_batches.get(stream_node, {}).values():
            if stream_node.latest:
                with self._outbox.gathering():
                    query_batch.take(stream_node.latest)

    def merge_joins(self) -> None:
        """No source may have news in hand."""
        for joins in self.joins.values():
            if len(joins) > 1 and len(left := list(gathered(joins))) < len(joins):
                joins[:] = left
                self.join_of |= {task: join for join in left for task in join.tasks}

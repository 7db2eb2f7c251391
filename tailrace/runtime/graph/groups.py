"""The tasks that take their news together: query batches, which share calls, and shared joins, which share state."""

from collections.abc import Sequence

from tailrace.engine.shared.cohort import Cohort
from tailrace.model.times import SECOND
from tailrace.plan.plans import QueryPlan, Shared
from tailrace.plan.routing import routing_of
from tailrace.runtime.graph.shared_join import SharedJoin, gathered
from tailrace.runtime.graph.shared_round import SharedRound
from tailrace.runtime.nodes.channels import Outbox
from tailrace.runtime.nodes.sources import Services, Sink, Source, wall_clock
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.tasks.own_task import OwnTask
from tailrace.runtime.tasks.query_batch import QueryBatch
from tailrace.runtime.tasks.shared_task import SharedTask
from tailrace.runtime.tasks.task import Task

# While no sender waits, touched ticks gather for this long, so that each is revised once and not for every batch.
_LONGEST_DELAY = SECOND


class TaskGroups:
    def __init__(self, services: Services) -> None:
        self._services = services
        self.outbox = Outbox()
        self.query_batches: dict[tuple[Source, str], QueryBatch] = {}
        """By their stream and shape."""
        self.batch_of: dict[Task, QueryBatch] = {}
        self.joins: dict[object, list[SharedJoin]] = {}
        """By their sources and join key."""
        self.join_of: dict[Task, SharedJoin] = {}
        self.revisions_due: dict[StreamNode, int] = {}
        """The wall time by which each stream's tasks are to revise the ticks that they have left for later."""

    def take_news(self, stream: StreamNode, is_patient: bool) -> None:
        """Run all of a stream's query batches."""
        batches, due = self._batches_of(stream), self.revisions_due.pop(stream, wall_clock() + _LONGEST_DELAY)
        if stream.latest or any(each.touched for each in batches):
            SharedRound(stream, batches, self._services).take_news(is_patient and wall_clock() < due, self.outbox)
        if any(each.touched for each in batches):
            self.revisions_due[stream] = due

    def prepare(self, stream: StreamNode) -> None:
        """Have a stream's panes do the work that they have put off. Their tasks may fall behind in that."""
        if states := [each for each in stream.shared_states.values() if each.patience]:
            SharedRound(stream, self._batches_of(stream), self._services).prepare(states)

    def sharing_turns_with(self, task: Task) -> Sequence[Task]:
        """It is one of them."""
        return self.join_of[task].tasks if task in self.join_of else [task]

    def partition_count(self, plan: QueryPlan, sources: Sequence[Source | None], consumer: Sink | None = None) -> int:
        """Return that for a new query with windows of its own, which replaces any that works for its `consumer`.

        Only the first of several joins that could share their state is partitioned, so that the others still do.
        """
        count = self._services.pool.partition_count
        if count == 1 or isinstance(plan.strategy, Shared) or not routing_of(plan).keys:
            return 1
        joins = self.joins.get((*sources, plan.join_key), ())
        return 1 if any(task.consumer is not consumer for join in joins for task in join.tasks) else count

    def _batches_of(self, stream: StreamNode) -> list[QueryBatch]:
        return [batch for (source, _), batch in self.query_batches.items() if source is stream]

    def add(self, task: Task) -> None:
        plan, stream = task.query.plan, task.sources[0]
        if isinstance(task, SharedTask):
            if (key := (stream, plan.shape)) not in self.query_batches:
                self.query_batches[key] = QueryBatch(task.stream_nodes[0], Cohort(plan, self._services.connect(plan)))
            self.batch_of[task] = self.query_batches[key]
            self.batch_of[task].tasks[task] = None
        elif plan.shares_windows and isinstance(task, OwnTask):
            self.join_of[task] = join = SharedJoin(task)
            self.joins.setdefault((*task.sources, plan.join_key), []).append(join)

    def remove(self, task: Task) -> None:
        plan = task.query.plan
        if isinstance(task, SharedTask):
            query_batch = self.batch_of.pop(task)
            del query_batch.tasks[task]
            if not query_batch.tasks:
                del self.query_batches[task.sources[0], plan.shape]
                if all(source is not task.sources[0] for source, _ in self.query_batches):
                    self.revisions_due.pop(task.stream_nodes[0], None)
        elif isinstance(task, OwnTask) and (join := self.join_of.pop(task, None)):
            join.remove(task)
            joins = self.joins[key := (*task.sources, plan.join_key)]
            if not join.tasks:
                joins.remove(join)
            if not joins:
                del self.joins[key]

    def merge_joins(self) -> None:
        """No source may have news in hand."""
        for joins in self.joins.values():
            for join in [each for each in joins if len(each.tasks) > 1 or each.tasks[0].ticks_with_others]:
                joins += (apart := join.take_apart())
                self.join_of |= {each.tasks[0]: each for each in apart}
            if len(joins) > 1 and len(left := list(gathered(joins))) < len(joins):
                joins[:] = left
                self.join_of |= {task: join for join in left for task in join.tasks}

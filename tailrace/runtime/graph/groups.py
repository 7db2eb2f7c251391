"""The tasks that take their news together: query batches, which share calls, and shared joins, which share state."""

from tailrace.engine.shared.cohort import Cohort
from tailrace.engine.shared.shared_query import SharedQuery
from tailrace.runtime.graph.shared_join import SharedJoin, gathered
from tailrace.runtime.nodes.channels import Outbox
from tailrace.runtime.nodes.sources import Services, Source
from tailrace.runtime.tasks.own_task import OwnTask
from tailrace.runtime.tasks.shared_task import SharedTask
from tailrace.runtime.tasks.task import Task


class QueryBatch:
    """The tasks of one stream whose queries have one shape."""

    def __init__(self, stream: Source, cohort: Cohort, outbox: Outbox) -> None:
        self.cohort = cohort
        self.tasks: dict[SharedTask, None] = {}
        self._stream = stream
        self._outbox = outbox

    def take_news(self) -> None:
        """Deliver the ticks that are due. Each task's own `run` then moves its sink's clock."""
        if (release := self._stream.latest) is None:
            return
        live = {task.query: task for task in self.tasks if not (task.stopped or task.lag)}
        for task in [task for query, task in live.items() if not query.has_begun]:
            with task.guarded():
                task.begin([release])
        if not (begun := [query for query in live if query.has_begun]):
            return
        with self._outbox.gathering():
            try:
                for query, result in SharedQuery.step_together(self.cohort, begun, release):
                    if not (task := live[query]).stopped:
                        with task.guarded():
                            task.deliver([query.output(result)])
            except Exception as error:
                # A fault in a query's rows or SQL is a result. This is one in the work that they share.
                for task in live.values():
                    task.stop_for(error)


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

    def add(self, task: Task) -> None:
        plan, stream = task.query.plan, task.sources[0]
        if isinstance(task, SharedTask):
            if (key := (stream, plan.shape)) not in self.query_batches:
                self.query_batches[key] = QueryBatch(stream, Cohort(plan, self._services.connect(plan)), self.outbox)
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
            if len(joins) > 1 and len(left := list(gathered(joins))) < len(joins):
                joins[:] = left
                self.join_of |= {task: join for join in left for task in join.tasks}

"""The tasks of one stream whose queries have one shape. They take its news together."""

from tailrace.engine.shared.cohort import Cohort
from tailrace.engine.shared.shared_query import SharedQuery
from tailrace.engine.streams.clock import Release
from tailrace.runtime.tasks.shared_task import SharedTask


class QueryBatch:
    def __init__(self, cohort: Cohort) -> None:
        self.cohort = cohort
        self.tasks: dict[SharedTask, None] = {}

    def take(self, release: Release) -> None:
        """Deliver the ticks that are due. Each task's own `run` then moves its sink's clock."""
        live = {task.query: task for task in self.tasks if not (task.stopped or task.lag)}
        for task in [task for query, task in live.items() if not query.has_begun]:
            with task.guarded():
                task.begin([release])
        if not (begun := [query for query in live if query.has_begun]):
            return
        try:
            for query, result in SharedQuery.step_together(self.cohort, begun, release):
                if not (task := live[query]).stopped:
                    with task.guarded():
                        task.deliver([query.output(result)])
        except Exception as error:
            # A fault in a query's rows or SQL is a result. This is one in the work that they share.
            for task in live.values():
                task.stop_for(error)

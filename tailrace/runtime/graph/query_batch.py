"""The tasks of one stream whose queries have one shape. They take its news together."""

from tailrace.engine.shared.cohort import Cohort
from tailrace.engine.shared.shared_query import SharedQuery
from tailrace.engine.streams.clock import Release
from tailrace.runtime.nodes.task import Task


class QueryBatch:
    def __init__(self, cohort: Cohort) -> None:
        self.cohort = cohort
        self.tasks: dict[Task, None] = {}

    def take(self, release: Release) -> None:
        """Deliver the ticks that are due. Each task's own `run` then moves its sink's clock."""
        live = {r.query: r for r in self.tasks if isinstance(r.query, SharedQuery) and not (r.stopped or r.lag)}
        for task in [task for query, task in live.items() if not query.has_begun]:
            with task.guarded():
                # A derived stream's first clock is its query's starting point.
                task.begin([release])
                task.lead()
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

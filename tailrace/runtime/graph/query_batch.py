"""The readers of one stream whose queries have one shape. They take its news together."""

from tailrace.engine.shared.cohort import Cohort
from tailrace.engine.shared.shared_query import SharedQuery
from tailrace.engine.streams.clock import Release
from tailrace.runtime.nodes.task import Reader


class Team:
    def __init__(self, cohort: Cohort) -> None:
        self.cohort = cohort
        self.readers: dict[Reader, None] = {}

    def take(self, release: Release) -> None:
        """Deliver the ticks that are due. Each reader's own `run` then moves its sink's clock."""
        live = {r.query: r for r in self.readers if isinstance(r.query, SharedQuery) and not (r.stopped or r.lag)}
        for reader in [reader for query, reader in live.items() if not query.has_begun]:
            with reader.guarded():
                # A derived stream's first clock is its query's starting point.
                reader.begin([release])
                reader.lead()
        if not (begun := [query for query in live if query.has_begun]):
            return
        try:
            for query, result in SharedQuery.step_together(self.cohort, begun, release):
                if not (reader := live[query]).stopped:
                    with reader.guarded():
                        reader.deliver([query.output(result)])
        except Exception as error:
            # A fault in a query's rows or SQL is a result. This is one in the work that they share.
            for reader in live.values():
                reader.stop_for(error)

"""The state of a stream's plain time windows, and the queries that share it."""

from tailrace.duck.connection import Connection
from tailrace.model.plans import PaneSpec, StateSpec
from tailrace.model.times import FOREVER
from tailrace.runtime.operators.clock import Release
from tailrace.runtime.operators.shared_query import SharedQuery
from tailrace.runtime.operators.window_state import new_state
from tailrace.runtime.snapshots import Snapshot
from tailrace.runtime.sources import Fed, Saved, Source


class Kept:
    """It has all of the stream's rows from the place `reach` on, as far as it was `fed`."""

    def __init__(self, source: Source, spec: StateSpec, database: Connection, fed: Fed, reach: int) -> None:
        self.sources = [source]
        self.fed = [fed]
        self.reach = reach
        self.queries: list[SharedQuery] = []
        self.saved: Saved | None = None
        self.spec = spec
        self._state = new_state(spec, database)

    @property
    def layout(self) -> str:
        panes = f"panes {self.spec.width} {self.spec.phase}" if isinstance(self.spec, PaneSpec) else "rows"
        return f"{panes}: {[(column.name, column.type.duck) for column in self.spec.columns]}"

    def join(self, query: SharedQuery, standing: bool) -> None:
        self.queries.append(query)
        query.use(self._state)
        self._state.admit_query(query.position.first_row)
        if standing:
            self.saved = None

    def add(self, release: Release, fed: Fed) -> None:
        self._state.add(release.rows, release.places)
        self.fed = [fed]

    def trim(self, spare: int = 0) -> None:
        """Drop what no open window holds, but for the `spare` time before."""
        oldest = min(-FOREVER if query.oldest_needed is None else query.oldest_needed - spare for query in self.queries)
        self._state.drop_before(oldest)
        self.reach = max(self.reach, oldest)

    def extend_back(self, other: "Kept") -> None:
        """Take over the rows of state that has caught up with this, if they reach further back."""
        if other.reach < self.reach:
            self._state, self.reach, self.saved = other._state, other.reach, None
            for query in self.queries:
                query.use(self._state)

    def capture(self) -> Snapshot:
        return Snapshot(self.layout, self._state.save(), {"fed": self.fed, "reach": self.reach})

    def restore(self, snapshot: Snapshot) -> None:
        self._state.restore(snapshot.tables)
        self.fed, self.reach = [Fed(*each) for each in snapshot.facts["fed"]], snapshot.facts["reach"]

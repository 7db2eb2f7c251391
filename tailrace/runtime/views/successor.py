"""What OR REPLACE and REFRESH fill beside a view, which goes on until it takes over the new circuit."""

from collections.abc import Mapping
from dataclasses import replace

from tailrace.model.errors import SqlError
from tailrace.plan.views import ViewPlan
from tailrace.runtime.nodes.sources import Services, Source
from tailrace.runtime.views.computation import Shared
from tailrace.runtime.views.node import ViewNode


class Successor(ViewNode):
    """It stores nothing, and is never live. Once it has had all rows, it goes on gathering their changes."""

    def __init__(
        self, oid: int, old: ViewNode, plan: ViewPlan, sources: Mapping[int, Source], shared: Shared, services: Services
    ) -> None:
        view = replace(old.view, oid=oid, columns=plan.columns)
        super().__init__(view, plan, sources, shared, services, {})
        self.node, self.old, self.is_read = None, old, True

    @property
    def is_behind(self) -> bool:
        """Where some of the old view's rows are to stay, that must have had all its input too."""
        if self.failure or not self._has_had_all:
            return not self.failure
        return self.old.is_lagging and bool(self.old.past.lacking(self.current))

    @property
    def wants_turn(self) -> bool:
        return super().wants_turn and not self._has_had_all

    @property
    def is_filled(self) -> bool:
        return False

    def stop(self, error: SqlError) -> None:
        self.end(error)

    def end(self, error: SqlError | None) -> None:
        self.start_afresh()
        self.failure = error

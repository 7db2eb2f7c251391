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
        self.node, self.old = None, old
        self._is_ready = False

    @property
    def is_behind(self) -> bool:
        return not (self._is_ready or self.failure)

    @property
    def can_fill(self) -> bool:
        filling = self.current.filling
        return not self.failure and (bool(filling and filling.has_waiting) if self._is_ready else self._can_begin)

    def fill(self) -> None:
        with self._guarded():
            if (changes := self.current.fill()) is None:
                self._is_ready = True
            else:
                self.current.gather(changes)

    def start_afresh(self) -> None:
        super().start_afresh()
        self._is_ready = False

    def stop(self, error: SqlError) -> None:
        self.end(error)

    def end(self, error: SqlError | None) -> None:
        self.start_afresh()
        self.failure = error

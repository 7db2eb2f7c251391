"""All materialized views together. An operator that several share is stored by the oldest of them."""

import logging
from collections.abc import Iterable, Mapping

from tailrace.engine.circuit.dataflow import Round
from tailrace.engine.circuit.operator import AnyOperator
from tailrace.model.definitions import MaterializedView, Stream
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import SECOND
from tailrace.plan.views import SubscriptionPlan, ViewPlan
from tailrace.runtime.nodes.sources import Services, Source
from tailrace.runtime.storage.database import Progress
from tailrace.runtime.storage.snapshots import UnusableSnapshotError
from tailrace.runtime.views.node import Shared, ViewNode
from tailrace.runtime.views.subscription import Subscriber, Subscription
from tailrace.state.row_trace import RowTrace

log = logging.getLogger(__name__)

_CLOCK_STEP = SECOND // 2


class Views:
    def __init__(self, services: Services) -> None:
        self.nodes: list[ViewNode] = []
        self._services = services
        self._shared = Shared()
        self._stored: dict[ViewNode, dict[str, RowTrace]] = {}
        """The traces that each live view stores."""

    @property
    def fillable(self) -> list[ViewNode]:
        return [each for each in self.nodes if each.can_fill]

    @property
    def next_due(self) -> int | None:
        """The wall time at which now() is next to move."""
        return self._shared.now + _CLOCK_STEP if any(each.reads_clock for each in self.nodes) else None

    def move_clock(self, now: int) -> list[ViewNode]:
        """Return the views that must run for it."""
        if (due := self.next_due) is None or now < due:
            return []
        self._shared.now = now
        return [each for each in self.nodes if each.reads_clock]

    def add(
        self, view: MaterializedView, plan: ViewPlan, sources: Mapping[int, Source], progress: Progress
    ) -> ViewNode:
        self.nodes.append(node := ViewNode(view, plan, sources, self._shared, self._services, progress))
        self._shared.now = max(self._shared.now, progress.get("now") or 0)
        return node

    def subscribe(
        self, name: str, plan: SubscriptionPlan, reader: Subscriber, sources: Mapping[int, Source]
    ) -> Subscription:
        self.nodes.append(node := Subscription(name, plan, reader, sources, self._shared, self._services))
        return node

    def remove(self, node: ViewNode) -> None:
        node.close()
        self.nodes.remove(node)
        self._services.following.troubles.pop(node.view.oid, None)

    def end_round(self, ran: Iterable[object]) -> list[ViewNode]:
        """Hand the writer what these nodes' views have to store. Return all views whose progress that has changed."""
        self._shared.round = Round()
        if [each for each in self.nodes if each.is_live] != list(self._stored):
            self._assign_traces()
        unsaved = [each for each in self._stored if each.is_unsaved]
        for node in unsaved:
            node.save(self._stored[node])
        for node in (each for each in ran if isinstance(each, ViewNode)):
            if trouble := node.trouble:
                self._services.following.troubles[node.view.oid] = trouble
            else:
                self._services.following.troubles.pop(node.view.oid, None)
        return unsaved

    def restore(self) -> None:
        """Load the state of those that were live. One whose state is unusable is filled again, if it can be."""
        live, loaded = [each for each in self.nodes if each.is_live], set[RowTrace]()
        for node in live:
            node.share()
        faults = {node: self._load(node, loaded) for node in live}
        for node in live:
            lacks = any(trace not in loaded for _, _, trace in node.dataflow.traces())
            is_stale = any(isinstance(each, ViewNode) and not each.is_live for each in node.inputs)
            if fault := faults[node] or (
                "is missing" if lacks else "rests on a view that is rebuilt" if is_stale else ""
            ):
                self._rebuild(node, fault)
            else:
                node.table.load(node.clocks)
        self._assign_traces()

    def _load(self, node: ViewNode, loaded: set[RowTrace]) -> str:
        try:
            stored = node.saved.load()
        except UnusableSnapshotError as fault:
            return str(fault)
        for name, _, trace in node.dataflow.traces():
            if name in stored and trace not in loaded:
                trace.runs, trace.unsaved = stored[name].runs, RowTrace()
                loaded.add(trace)
        return ""

    def _rebuild(self, node: ViewNode, fault: str) -> None:
        streams = [each for each in node.plan.sources if isinstance(each, Stream)]
        if lost := next((each for each in streams if not each.archived or each.retention), None):
            message = f'its stored state {fault}, and stream "{lost.name}" no longer has all the rows to rebuild it'
            node.stop(SqlError(SqlState.DATA_LOST, message))
        else:
            log.warning("the stored state of view %r %s, so it is rebuilt", str(node.view.name), fault)
            node.start_afresh()

    def _assign_traces(self) -> None:
        self._stored, taken = {}, set[AnyOperator]()
        for node in (each for each in self.nodes if each.is_live):
            own = {name: trace for name, operator, trace in node.dataflow.traces() if operator not in taken}
            self._stored[node] = own
            node.is_unsaved |= list(own) != node.saved.names
            taken.update(node.dataflow.operators)

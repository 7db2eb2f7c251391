"""All materialized views together. An operator that several share is stored by the oldest of them."""

import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from tailrace.cluster.circuits.dataflow import PartitionedDataflow
from tailrace.model.definitions import MaterializedView, Relation
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.times import SECOND
from tailrace.plan.views import SubscriptionPlan, ViewPlan
from tailrace.runtime.nodes.sources import Services, Source
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.storage.database import Progress
from tailrace.runtime.storage.snapshots import UnusableSnapshotError, refusal
from tailrace.runtime.views.computation import Computation, Shared
from tailrace.runtime.views.followed import FollowedView
from tailrace.runtime.views.node import ViewNode
from tailrace.runtime.views.subscription import Subscriber, Subscription
from tailrace.runtime.views.successor import Successor
from tailrace.state.filed_run import DamagedRunError
from tailrace.state.row_trace import RowTrace

log = logging.getLogger(__name__)

_CLOCK_STEP = SECOND // 2


class Views:
    def __init__(self, services: Services) -> None:
        self.nodes: list[ViewNode] = []
        self.followed: dict[str, FollowedView] = {}
        """By node."""
        self.held: set[ViewNode] = set()
        """Those that had queued input or were paused when they last ran."""
        self._services = services
        self._shared = Shared()
        self._stored: dict[ViewNode, dict[str, RowTrace]] = {}
        """The traces that each live view stores."""

    @property
    def fillable(self) -> list[ViewNode]:
        """Those that a turn would take further at once: with their filling, or with the input that they have queued."""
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

    def add_successor(self, oid: int, old: ViewNode, plan: ViewPlan, sources: Mapping[int, Source]) -> Successor:
        self.nodes.append(node := Successor(oid, old, plan, sources, self._shared, self._services))
        return node

    def remove(self, node: ViewNode) -> None:
        node.close()
        self.nodes.remove(node)
        self.held.discard(node)
        self._services.following.troubles.pop(node.view.oid, None)

    def count_sharers(self, plan: ViewPlan, sources: Mapping[int, Source]) -> list[int]:
        """Return how many views have each step that a new one with this plan would need. `sources` are by oid."""
        named = {n: each.oid for n, each in enumerate(plan.sources) if isinstance(each, Relation)}
        # A table that is not in the plan yet stands for itself, so that it equals no other.
        read = {n: sources.get(oid) or Source(self._services, None, {}) for n, oid in named.items()}
        trial = Computation("", plan, read, self._shared, self._services, {})
        trial.behind.since = {str(number): trial.lost(number).rows for number in trial.streams}
        trial.share(is_stored=True)
        counts = [self._shared.operators.users.get(each, 1) - 1 for each in trial.dataflow.operators]
        trial.close()
        return counts

    def blank(self, plan: ViewPlan) -> PartitionedDataflow:
        """Return the circuit that a new view with this plan would begin with."""
        return Computation("", plan, {}, self._shared, self._services, {}).dataflow

    def follow(self, view: ViewNode, lead: StreamNode, past: Mapping[str, Progress]) -> FollowedView:
        """Return what a query reads to have the view as of each of its ticks."""
        if (node := f"{view.node}.of{lead.node}") not in self.followed:
            self.followed[node] = FollowedView(view, lead, self._services, node, past.get(node, {}))
            self.review_leads()
        return self.followed[node]

    def review_leads(self) -> None:
        """Call this when a follower has come or gone, or a view reads other sources."""

        def lead(source: Source, stream: StreamNode) -> None:
            if isinstance(source, ViewNode) and stream not in source.leads:
                source.leads.add(stream)
                for each in source.inputs:
                    lead(each, stream)
                for part in source.current.parts:
                    if part.spec.ticks_on(stream.stream):
                        part.lead = stream.stream.oid

        for node in self.nodes:
            node.leads = set()
            for part in node.current.parts:
                part.lead = None
        for each in self.followed.values():
            lead(each.view, each.lead)
        for node in self.nodes:
            node.note_leads()

    def drop_unfollowed(self) -> None:
        self.followed = {node: each for node, each in self.followed.items() if each.followers}
        self.review_leads()

    def end_round(self, ran: Iterable[object]) -> list[ViewNode]:
        """Hand the writer what these nodes' views have to store. Return all views whose progress that has changed."""
        self._shared.end_round()
        live = [each for each in self.nodes if each.is_live]
        reshared = [each for each in live if each.current.shares != each.may_share and each.review_sharing()]
        for node in reshared:
            node.saved.erase()
            node.is_unsaved = True
        if (
            reshared
            or live != list(self._stored)
            or any(each.node and not each.saved.progress()["files"] for each in live)
        ):
            self._assign_traces()
        unsaved = [each for each in self._stored if each.is_unsaved]
        for node in unsaved:
            node.save(self._stored[node])
        for node in (each for each in ran if isinstance(each, ViewNode)):
            if node.queue or node.is_paused:
                self.held.add(node)
            else:
                self.held.discard(node)
            if trouble := node.trouble:
                self._services.following.troubles[node.view.oid] = trouble
            else:
                self._services.following.troubles.pop(node.view.oid, None)
        return unsaved

    def restore(self, has_readers: Callable[[ViewNode], bool]) -> None:
        """Load the state of those that were live. One whose state is unusable is filled again, if it can be."""
        live, loaded = [each for each in self.nodes if each.is_live], set[RowTrace]()
        for node in live:
            node.review_sharing()
        faults = {node: self._load(node, loaded) for node in live}
        storers = {trace: node for node in live for name, _, trace in node.current.traces() if name in node.saved.names}
        for node in live:
            lacking = [trace for _, _, trace in node.current.traces() if trace not in loaded]
            if faults[node] or lacking:
                storer = node if faults[node] else storers.get(lacking[0], node)
                self._rebuild(node, faults[storer] or "is missing", storer.saved.unusable, has_readers(node))
                continue
            try:
                node.resume()
            except DamagedRunError:
                self._rebuild(node, "is damaged", None, has_readers(node))
        self._assign_traces()

    def _load(self, node: ViewNode, loaded: set[RowTrace]) -> str:
        """Return what is wrong with its files, if anything is."""
        try:
            stored, fault = node.saved.load(), ""
        except UnusableSnapshotError as error:
            stored, fault = {name: RowTrace() for name in node.saved.empty}, str(error)
        for name, _, trace in node.current.traces():
            if name in stored and trace not in loaded:
                trace.restore(stored[name].runs)
                loaded.add(trace)
        node.table.restore(stored)
        return fault

    def _rebuild(self, node: ViewNode, fault: str, file: Path | None, has_readers: bool) -> None:
        try:
            node.fill_again(has_readers)
        except SqlError as error:
            if file and file.exists():
                raise refusal(file, fault, f'"{node.name}"') from error
            node.stop(SqlError(SqlState.DATA_LOST, f"its stored state {fault}, and {error.message}"))
        else:
            log.warning("the stored state of view %r %s, so it is rebuilt", str(node.view.name), fault)

    def _assign_traces(self) -> None:
        self._stored, taken = {}, set[object]()
        for node in (each for each in self.nodes if each.is_live):
            own = {name: trace for name, operator, trace in node.current.traces() if operator not in taken}
            self._stored[node] = own
            node.is_unsaved |= [*own, *node.table.traces()] != node.saved.names
            taken.update(node.dataflow.operators)

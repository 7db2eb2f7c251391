"""A task whose query has windows of its own: any pattern, and any query but one over a plain time window or NOW."""

from collections.abc import Sequence
from typing import Any

from tailrace.engine.relational.group_query import GroupQuery
from tailrace.engine.relational.merged_query import MergedQuery
from tailrace.engine.relational.merged_windows import MergedWindows
from tailrace.engine.ticks.query import Outputs, Position
from tailrace.model.errors import SqlError
from tailrace.runtime.nodes.holder import StateHolder
from tailrace.runtime.nodes.sources import Offset, Source
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.storage.snapshots import Snapshot, SnapshotKey, UnusableSnapshotError
from tailrace.runtime.tasks import history, layouts
from tailrace.runtime.tasks.lag import read_slice
from tailrace.runtime.tasks.task import Task, new_query
from tailrace.state import stateful


class OwnTask(Task, StateHolder):
    @property
    def state_holder(self) -> StateHolder:
        return self

    @property
    def layout(self) -> str:
        return layouts.of_windows(self.query.plan)

    def use_windows(self, windows: MergedWindows, is_shared: bool) -> None:
        """They must stand where its own do, and have all of its rows."""
        assert isinstance(self.query, MergedQuery)
        self.query.windows, self.ticks_with_others = windows, is_shared

    def start(self, resumes: bool, has_windows: bool = False, goals: list[Offset] | None = None) -> list[Source]:
        if not has_windows:
            return super().start(resumes, goals=goals)
        self._finish_history(resumes, self.fed, has_windows)
        return []

    def restore(self, key: SnapshotKey, snapshot: Snapshot, sharers: Sequence[Task]) -> None:
        """All that it would emit on the way has been committed already, so it is muted meanwhile."""
        blank, query = self.query, new_query(self.query.plan, Position(**snapshot.facts["position"]), self._services)
        try:
            stateful.restore(query, snapshot.tables)
        except (LookupError, ValueError) as error:
            raise UnusableSnapshotError(f"does not fit this release's operators ({error})") from error
        fed, self.query = self._note_restored(key, snapshot), query
        query.mute(True)
        try:
            while fed != self.fed:
                self._push(news := read_slice(self.sources, [query], fed, self.fed))
                if query.has_begun or self._find_start(news):
                    for _ in query.step(self.sink.every_tick):
                        pass
        except SqlError:
            self.query = blank
            raise
        query.mute(False)
        vars(query.position).update(vars(blank.position))
        if snapshot.is_outdated and isinstance(query, GroupQuery) and query.plan.output.replaces:
            # The table's keys and values are those that the earlier release computed.
            query.refill_table()
            self.forget_snapshot()

    def rebuild(self) -> bool:
        self.forget_snapshot()
        return super().rebuild()

    def release_state(self) -> None:
        if not self.ticks_with_others:
            self.query.close()

    def _capture(self, facts: dict[str, Any]) -> Snapshot:
        position = {"position": self.query.position.as_json()}
        return Snapshot(self.layout, dict(stateful.save(self.query)), facts | position)

    def _take_over(self, old: Task) -> bool:
        before, query = old.query, self.query
        was, position, plan = before.position, query.position, query.plan
        position.start = position.clock = was.clock if plan.start_at is None else max(was.clock, plan.start_at - 1)
        # Rows that still wait in the old query's merger have not had their ticks.
        position.seen = list(was.seen)
        is_alike = (before.plan.inputs, before.plan.probes, old.sources) == (plan.inputs, plan.probes, self.sources)
        if is_alike and isinstance(before, MergedQuery) and isinstance(query, MergedQuery):
            query.take_over(before, copy=old.ticks_with_others)
            return True
        return False

    def _needed_since(self, stream: StreamNode, resumes: bool) -> int | None:
        return history.needed_since(
            self.query.plan, self.query.position, stream.stream, resumes, self._services.storage
        )

    def _tick_again(self, resumes: bool, fed: Offset) -> Outputs:
        if isinstance(self.query, MergedQuery):
            yield from self.query.latest_again()

    def _finish_history(self, resumes: bool, fed: list[Offset], has_windows: bool = False) -> None:
        super()._finish_history(resumes, fed, has_windows)
        # Recovery repeats the rows after a snapshot, but not this step.
        self.forget_snapshot()

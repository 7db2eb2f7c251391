"""One materialized view in the shared plan. It stores what its circuit computes, and is a source of changes too."""

import logging
import time
from collections.abc import Iterable
from functools import partial

from tailrace.runtime.nodes.sources import Source
from tailrace.runtime.nodes.stream import StreamNode
from tailrace.runtime.views import retention
from tailrace.runtime.views.behind import Missed
from tailrace.runtime.views.building import BuildingView
from tailrace.runtime.views.computation import Advanced
from tailrace.runtime.views.inputs import Input
from tailrace.runtime.views.parts import PartNode
from tailrace.runtime.views.table import MissingRowError
from tailrace.runtime.views.ticks import AT_ONCE, Ticked, in_one_order, row_by_row
from tailrace.runtime.views.turns import QUANTUM

log = logging.getLogger(__name__)

# Its state is stored anew whenever it leaves or joins others' operators, so one that keeps falling behind stays alone.
_SECONDS_ALONE = 10.0


class ViewNode(BuildingView):
    """It waits until its sources can be read, is filled, and is then live until it is dropped or fails.

    A live view applies each round's input in that round. If that takes too long, or it is paused, it *lags*: its input
    goes to its `queue`, which it works off in turns between the rounds, as it does its filling.
    """

    @property
    def wants_turn(self) -> bool:
        return not self.is_paused and (bool(self.queue) if self.is_live else self.is_behind and self._can_begin)

    @property
    def can_fill(self) -> bool:
        """A turn would take it further at once."""
        return self.wants_turn and self._turns.is_ready

    @property
    def can_expire(self) -> bool:
        before = retention.cutoff(self.view, self.plan.circuit[-1].horizon, self.clocks) if self.is_live else None
        return before is not None and before != self.removed_before

    def run(self) -> None:
        if self.failure:
            return
        with self._guarded():
            if not ((current := self.current).filling or self.is_live):
                return
            given = self._input()
            revisions = given.revisions
            unready = current.unready_for(revisions)
            self._miss(current.behind.lost())
            if current.filling and unready and self._can_fill_again:
                self.start_afresh()
            elif current.filling:
                self._miss(Missed(current.sources[n], len(each), None) for n, each in revisions.items() if unready)
                if (taken := Input(given.news, {} if unready else revisions)).row_count:
                    self._enqueue(taken)
            elif any(view.is_revised for view, _ in current.rising.values()) or (
                unready & self.dataflow.left_to_chance and self._can_fill_again
            ):
                self.fill_again(has_readers=True)
            else:
                self._take(given)

    def expire(self, is_followed: bool) -> None:
        """Drop the rows that are past its retention. All its rows must be committed, and it must run next."""
        horizon = self.plan.circuit[-1].horizon
        self.removed_before = retention.cutoff(self.view, horizon, self.clocks)
        if horizon and (least := retention.least_kept(self.view, self.current)) is not None:
            self.changes, written = self.table.expire(retention.expired(self.view, horizon, least), is_followed)
            self.written.append((written, AT_ONCE))
            self.is_revised, self._expired_before = True, max(least, self._expired_before or least)

    def take_turn(self, seconds: float = 0.0) -> bool:
        """Go on with its filling or its queue for a quantum, or this long. Return whether it must run next.

        There must be no changes since the writer's last mark.
        """
        deadline, has_output = time.monotonic() + max(seconds, QUANTUM), False
        with self._guarded():
            has_output = self._catch_up(deadline) if self.is_live else self._fill(deadline)
        return has_output or not self._turns.is_busy

    def _input(self) -> Input:
        """Return what its sources have in this round."""
        current = self.current
        news, marks = current.news(), AT_ONCE
        if self.leads and self.is_live:
            ticked = {n: own for n, each in current.sources.items() if (own := self._in_ticks(each))}
            news, marks = in_one_order({n: Ticked(own) for n, own in news.items()} | ticked)
        return Input(news, current.behind.revisions(), marks, current.standing(self._lead_clocks()))

    def _take(self, given: Input) -> None:
        current, has_rows = self.current, given.row_count > 0
        current.open_parts()
        self.is_unsaved |= any(each.held.trace.unsaved for each in current.windows.values())
        # A round has one set of changes, and a turn or its retention may have made that already.
        now = None if self.is_paused or self.changes or self.written else current.due_now
        if self.queue or (self.is_paused and has_rows):
            if has_rows:
                self._lag(given)
        elif advanced := self._turns.attempt(current, given, now):
            self._finish(given, advanced, is_in_round=True)
        else:
            self._lag(given)

    def _lag(self, given: Input) -> None:
        # A turn must begin with nothing unsaved, since a save may come before it ends.
        self.is_unsaved |= not self.queue
        self._enqueue(given)
        if self.review_sharing():
            self.saved.erase()

    def _enqueue(self, given: Input) -> None:
        lasts = self.is_live and self.node is not None
        self.queue.put(self.current.narrowed(given), lasts, self.is_for_reader)

    def _catch_up(self, deadline: float) -> bool:
        if done := self._turns.go_on(self.current, partial(self.current.advance, later=self.queue.later), deadline):
            self.is_unsaved, self._alone_until = True, time.monotonic() + _SECONDS_ALONE
            self._finish(*done, is_in_round=False)
        return done is not None

    def _finish(self, given: Input, advanced: Advanced, is_in_round: bool) -> None:
        """Publish what its circuit has made of an input."""
        current, changes = self.current, advanced.changes
        current.note_applied(given.standing, advanced.now)
        if self._expired_before is not None and (horizon := self.plan.circuit[-1].horizon):
            changes = retention.unexpired(changes, horizon, self._expired_before)
        try:
            self._publish(Ticked(changes, given.marks))
        except MissingRowError:
            if not self._can_fill_again:
                raise
            # A bucket that was read back may have had its ties settled otherwise.
            log.warning("view %r lacks a row that it was to lose, so it is rebuilt", self.name)
            self.fill_again(has_readers=True)
            return
        self.is_unsaved |= bool(given.news or given.revisions or self.changes or self.written)
        self._report(advanced.errors)
        # The senders of queued rows have had their answers.
        self._miss(each if is_in_round else each._replace(source=None) for each in advanced.missed)
        is_full = self.state_bytes() > self.plan.settings.max_state
        current.behind.forget(self.dataflow, at_once=is_full)
        self.table.forget(self.clocks, at_once=is_full)

    def _miss(self, missed: Iterable[Missed]) -> None:
        for source, count, cqseqs in missed:
            self.missed += count
            self._services.report_missed(self.name, count)
            if source:
                source.note_missed(self.name, cqseqs)

    def _in_ticks(self, source: Source) -> Ticked | None:
        if isinstance(source, StreamNode) and source.latest and source in self.leads:
            return row_by_row(source.latest, source.stream.oid)
        return source.ticked if isinstance(source, ViewNode | PartNode) else None

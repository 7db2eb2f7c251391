"""A join, or a filter over a window: each new row, with its partners, is evaluated like a tick of its own."""

from dataclasses import replace

import numpy as np

from tailrace.engine.relational.merged_query import MergedQuery
from tailrace.engine.relational.merged_windows import Moved
from tailrace.engine.relational.prober import Matches
from tailrace.engine.streams.merger import ORDINAL
from tailrace.engine.ticks.evaluation import SHOWN_END, TIE, Slices, Ticks
from tailrace.engine.ticks.query import Outputs
from tailrace.engine.windows.windows import TIME
from tailrace.model.definitions import CQSEQ
from tailrace.model.times import Int64s, instants
from tailrace.plan.routing import emits_history
from tailrace.state.arrays import Mask

_ORDINAL_BITS = 56


class ProbeQuery(MergedQuery):
    def take_as_emitted(self, latest_tick: Outputs) -> None:
        assert self.windows.prober
        self.has_ticked = True
        self.windows.prober.take_as_seen()

    def _evaluate(self, moved: Moved, every_tick: bool) -> Outputs:
        ticks, matches = moved.ticks, moved.matches
        assert matches
        numbers, holdings = np.arange(len(matches.ticks)), []
        ticks = replace(ticks.picked(matches.ticks), numbers=numbers)
        if TIE in ticks.marks and emits_history(self.plan):
            ticks = replace(ticks, marks={**ticks.marks, TIE: self._ties(matches)})
        inputs = self.windows.inputs
        pairs = [self.share.pairs(index, inputs[index].store, each, ticks) for index, each in enumerate(matches.pairs)]
        if SHOWN_END in ticks.marks and (is_missed := self._miss_overtaken(pairs, ticks)).any():
            renumbered, numbers = np.cumsum(~is_missed) - 1, numbers[: np.count_nonzero(~is_missed)]
            pairs = [(renumbered[rows[~is_missed[rows]]], ids[~is_missed[rows]]) for rows, ids in pairs]
            ticks = replace(ticks.picked(np.flatnonzero(~is_missed)), numbers=numbers)
        for index, (operator, (rows, ids)) in enumerate(zip(inputs, pairs, strict=True)):
            after = np.cumsum(counts := np.bincount(rows, minlength=len(numbers)))
            holdings.append(Slices(self.share.rows(index, operator.store, ids), after - counts, after))
        yield from self._run(replace(ticks, holdings=tuple(holdings)))

    def _ties(self, matches: Matches) -> Int64s:
        """The rows that enter at one tick go by their probes, and then by their arrival."""
        ties = np.zeros(len(matches.ticks), np.int64)
        for number, probe in enumerate(self.plan.probes):
            rows, ids = matches.pairs[probe.driver]
            own = np.flatnonzero(matches.probes[rows] == number) if len(matches.probes) else slice(None)
            ordinals = instants(self.windows.inputs[probe.driver].store.take(ids[own], [ORDINAL])[ORDINAL])
            ties[rows[own]] = (number << _ORDINAL_BITS) + ordinals
        return ties

    def _miss_overtaken(self, pairs: list[tuple[Int64s, Int64s]], ticks: Ticks) -> Mask:
        """Return which new rows are under NOW, behind, and older than one of their partners."""
        plan, inputs, driver = self.plan, self.windows.inputs, self.plan.probes[0].driver
        is_missed = np.zeros(len(ticks), bool)
        if not plan.inputs[driver].window.is_now:
            return is_missed
        # Without its driver's row, which may be from before the query shared its windows, a tick has no output.
        own, driving = inputs[driver].store.take(pairs[driver][1], [TIME, CQSEQ.name]), pairs[driver][0]
        times = ticks.ends.copy()
        times[driving] = instants(own[TIME])
        for spec, operator, (rows, ids) in zip(plan.inputs, inputs, pairs, strict=True):
            if spec.relation in plan.streams:
                is_behind = (times < ticks.ends)[rows]
                rows, ids = rows[is_behind], ids[is_behind]
                is_missed[rows[instants(operator.store.take(ids, [TIME])[TIME]) > times[rows]]] = True
        if is_missed.any() and not self._muted:
            source = plan.sources.index(plan.inputs[driver].relation)
            self.misses.append((source, instants(own[CQSEQ.name])[is_missed[driving]]))
        return is_missed

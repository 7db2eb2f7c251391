"""A join, or a filter over a window: each new row, with its partners, is evaluated like a tick of its own."""

from dataclasses import replace

import numpy as np

from tailrace.engine.relational.merged_query import MergedQuery
from tailrace.engine.relational.merged_windows import Moved
from tailrace.engine.ticks.evaluation import Slices
from tailrace.engine.ticks.query import Outputs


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
        for index, (operator, pairs) in enumerate(zip(self.windows.inputs, matches.pairs, strict=True)):
            rows, ids = self.share.pairs(index, operator.store, pairs, ticks)
            after = np.cumsum(counts := np.bincount(rows, minlength=len(numbers)))
            holdings.append(Slices(self.share.rows(index, operator.store, ids), after - counts, after))
        yield from self._run(replace(ticks, holdings=tuple(holdings)))

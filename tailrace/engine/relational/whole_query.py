"""The general case: each tick evaluates all that the windows hold."""

from dataclasses import replace

import numpy as np

from tailrace.engine.aggregates.aggregator import FAULTY
from tailrace.engine.relational.merged_query import MergedQuery
from tailrace.engine.relational.merged_windows import Moved
from tailrace.engine.streams.merger import ORDINAL
from tailrace.engine.ticks.evaluation import TIE, Failed, Stays, held_counts
from tailrace.engine.ticks.query import Outputs
from tailrace.model.times import instants
from tailrace.state.arrays import NONE


class WholeQuery(MergedQuery):
    def _evaluate(self, moved: Moved, every_tick: bool) -> Outputs:
        inputs, ticks, held = self.windows.inputs, moved.ticks, []
        for index, (operator, own) in enumerate(zip(inputs, moved.spans, strict=True)):
            spans = self.share.spans(index, operator.store, operator.visible.with_the_rest(own), ticks)
            held.append(Stays(self.share.rows(index, operator.visible, spans.ids), spans.enter, spans.leave))
        if TIE in ticks.marks and self.plan.revises:
            # Sessions that close together go by their last rows.
            entering = np.flatnonzero(held[0].enter >= 0)
            np.maximum.at(ticks.marks[TIE], held[0].enter[entering], instants(held[0].rows[ORDINAL])[entering])
        faulty = np.flatnonzero(instants(held[0].rows[FAULTY])) if inputs[0].aggregator else NONE
        spoiled = held_counts(held[0].enter[faulty], held[0].leave[faulty], len(ticks)) > 0
        ticks, end, size = replace(ticks, holdings=tuple(held)), len(ticks), len(ticks) if every_tick else 1
        # If only the last good tick matters, look for it from the end.
        while end:
            start, found = max(0, end - size), False
            for result in self._run_around(ticks[start:end], spoiled[start:end], lambda _: self._fault()):
                found |= not isinstance(result, Failed)
                yield result
            end, size = 0 if found else start, 2 * size

"""Which attempts count: for each key, the one at its first row, and from each the one that AFTER MATCH SKIP leads to.

That chain is known only once they are decided, so attempts are run ahead of need, in waves.
"""

import numpy as np

from tailrace.engine.patterns.attempts import MARK, START, STATE, TAKEN, Attempts
from tailrace.engine.patterns.block import DECIDED, OPEN, PASSED, UNTRIED
from tailrace.engine.patterns.registers import NO_ROW
from tailrace.model.times import FOREVER, Int64s
from tailrace.plan.row_patterns import Skip
from tailrace.state.arrays import NONE, spread, stable_order

_PATIENCE = 16
_GROWTH = 8


class Search(Attempts):
    """A thread's mark is the place of the row to skip to."""

    def chain(self, threads: Int64s) -> tuple[Int64s, Int64s, Int64s]:
        """Return the attempts that count and are decided, each key's first that is not, and the threads that wait."""
        rows, status, overlaps = self._block, self._block.status, self._pattern.skip is Skip.TO_NEXT_ROW
        heads = rows.firsts + rows.count_by_key(np.flatnonzero(status == PASSED))
        width, patience = len(rows), FOREVER if overlaps else _PATIENCE
        waiting, counted, keys = [self.run(threads, patience)], [NONE], np.arange(len(heads))
        # The attempts that were open go first, since their matches may skip the new rows.
        starts_more = not threads.shape[1]
        while len(keys := keys[(heads[keys] < rows.afters[keys]) & (status.take(heads[keys], mode="clip") != OPEN)]):
            before, counts = heads[keys], np.minimum(rows.afters[keys] - heads[keys], width)
            positions = spread(before, counts)
            if starts_more:
                waiting.append(self.run(self.begin(positions[status[positions] == UNTRIED]), patience))
            found, heads[keys] = self._follow(positions, counts)
            counted.append(found)
            if starts_more and (heads[keys] - before).sum() > _PATIENCE * len(found):
                # The matches are long, so most attempts would be run for nothing.
                width, patience = _GROWTH, _PATIENCE
            elif starts_more:
                width, patience = min(width * _GROWTH, len(rows)), min(patience * _GROWTH, FOREVER)
            starts_more = True
        threads = np.hstack(waiting)
        which = np.flatnonzero(threads[START] >= heads[rows.owners[threads[START]]])
        return np.sort(np.concatenate(counted)), heads, threads.take(which[stable_order(threads[START][which])], axis=1)

    def _follow(self, positions: Int64s, counts: Int64s) -> tuple[Int64s, Int64s]:
        """Follow each key's chain through its run of positions, in steps that double. Also return where each stops."""
        numbers, afters = np.arange(len(positions)), np.cumsum(counts)
        is_decided = self._block.status[positions] == DECIDED
        skips = np.where(is_decided, self._skips(positions), 0)
        jumps = np.where(numbers + skips < np.repeat(afters, counts), numbers + skips, numbers)
        is_reached = np.zeros(len(positions), bool)
        is_reached[reached := afters - counts] = True
        while not is_reached[further := jumps[reached]].all():
            is_reached[further] = True
            reached, jumps = np.flatnonzero(is_reached), jumps[jumps]
        last = reached[np.searchsorted(reached, afters) - 1]
        return positions[reached[is_decided[reached]]], positions[last] + skips[last]

    def _skips(self, positions: Int64s) -> Int64s:
        if self._pattern.skip is Skip.TO_NEXT_ROW:
            return np.ones(len(positions), np.int64)
        lengths = self._block.lengths[positions]
        skips = lengths if self._pattern.skip is Skip.PAST_LAST_ROW else self._block.marks[positions]
        return np.where(lengths > 0, np.maximum(skips, 1), 1)

    def _mark(self, threads: Int64s, states: Int64s) -> None:
        if not (target := self._pattern.skip_to):
            return
        is_marked, marks, places = self._automaton.is_marked, threads[MARK], threads[TAKEN]
        if target.from_end:
            threads[MARK] = np.where(is_marked[states], places, np.where(is_marked[threads[STATE]], places - 1, marks))
        else:
            threads[MARK] = np.where(is_marked[states] & (marks == NO_ROW), places, marks)

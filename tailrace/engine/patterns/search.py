"""Which attempts count: for each key, the one at its first row, and from each the one that AFTER MATCH SKIP leads to.

That chain is known only once they are decided, so attempts are run ahead of need, in waves.
"""

import numpy as np

from tailrace.engine.patterns.attempts import MARK, START, STATE, TAKEN, Attempts, TraceStates
from tailrace.kernels.automaton import NO_ROW, OPEN, UNTRIED, follow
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
        heads, is_counted = rows.heads(), np.zeros(len(rows), bool)
        width, patience = len(rows), FOREVER if overlaps else _PATIENCE
        waiting, keys = [self.run(threads, patience)], np.arange(len(heads))
        # The attempts that were open go first, since their matches may skip the new rows.
        starts_more = not threads.shape[1]
        while len(keys := keys[(heads[keys] < rows.afters[keys]) & (status.take(heads[keys], mode="clip") != OPEN)]):
            before, counts = heads[keys], np.minimum(rows.afters[keys] - heads[keys], width)
            if starts_more:
                positions = spread(before, counts)
                waiting.append(self.run(self.begin(positions[status[positions] == UNTRIED]), patience))
            moved = before.copy()
            found = follow(rows.lines, self._automaton.skip, moved, before + counts, is_counted.view(np.uint8))
            heads[keys] = moved
            if starts_more and (moved - before).sum() > _PATIENCE * found:
                # The matches are long, so most attempts would be run for nothing.
                width, patience = _GROWTH, _PATIENCE
            elif starts_more:
                width, patience = min(width * _GROWTH, len(rows)), min(patience * _GROWTH, FOREVER)
            starts_more = True
        threads = np.hstack(waiting)
        which = np.flatnonzero(threads[START] >= heads[rows.owners[threads[START]]])
        return np.flatnonzero(is_counted), heads, threads.take(which[stable_order(threads[START][which])], axis=1)

    def tracer(self) -> TraceStates:
        """It overwrites the outcomes of the attempts that it traces."""
        limits = np.zeros(len(self._block), np.int64)
        return _Tracer(self._automaton, self._block, limits, self._reached, self._test, self._max_state).states

    def _mark(self, threads: Int64s, states: Int64s) -> None:
        if not (target := self._pattern.skip_to):
            return
        is_marked, marks, places = self._automaton.is_marked, threads[MARK], threads[TAKEN]
        if target.from_end:
            threads[MARK] = np.where(is_marked[states], places, np.where(is_marked[threads[STATE]], places - 1, marks))
        else:
            threads[MARK] = np.where(is_marked[states] & (marks == NO_ROW), places, marks)


class _Tracer(Attempts):
    """A thread's mark is its latest node. A node has the one before it, a state, and the place where that begins."""

    _nodes: list[Int64s]
    _node_count: int

    def states(self, starts: Int64s, lengths: Int64s) -> Int64s:
        sizes = np.maximum(lengths, 1)
        firsts, states = np.cumsum(sizes) - sizes, np.full(int(sizes.sum()), NO_ROW)
        states[firsts] = 0
        starts, firsts = starts[lengths > 0], firsts[lengths > 0]
        self._nodes, self._node_count = [NONE.reshape(3, 0)], 0
        self._limits[starts] = starts + lengths[lengths > 0]
        self.run(self.begin(np.sort(starts)))
        (earlier, state, place), nodes = np.hstack(self._nodes), self._block.marks[starts]
        while len(nodes):
            states[firsts + place[nodes]] = state[nodes]
            has_more = earlier[nodes] != NO_ROW
            nodes, firsts = earlier[nodes[has_more]], firsts[has_more]
        filled: Int64s = states[np.maximum.accumulate(np.where(states == NO_ROW, 0, np.arange(len(states))))]
        return filled

    def _mark(self, threads: Int64s, states: Int64s) -> None:
        changing = np.flatnonzero(threads[STATE] != states)
        self._nodes.append(np.array([threads[MARK][changing], states[changing], threads[TAKEN][changing]]))
        threads[MARK, changing] = self._node_count + np.arange(len(changing))
        self._node_count += len(changing)

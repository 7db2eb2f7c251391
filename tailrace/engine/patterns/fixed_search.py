"""The search for matches where all definitions are fixed. No SQL runs between rows, so a kernel does all of it.

It takes each key's attempts in turn, and runs none that a match skips.
"""

import numpy as np

from tailrace.engine.patterns.attempts import REGISTERS, START, Automaton, TraceStates, allowed_steps
from tailrace.engine.patterns.block import Block
from tailrace.kernels import automaton as kernels
from tailrace.kernels.automaton import THREAD_WORDS, UNTRIED
from tailrace.model.sizes import state_too_large
from tailrace.model.times import Int64s

_BYTES_FOR_A_STEP = 64


class FixedSearch:
    """It has the arguments and results of `Search`."""

    def __init__(self, automaton: Automaton, block: Block, limits: Int64s, reached: int, max_state: int) -> None:
        self._automaton, self._block = automaton, block
        self._limits, self._reached, self._max_state = limits, reached, max_state
        self._seen = np.zeros(len(automaton.variables), np.int64)
        self.last_asked = np.arange(len(block))
        self.has_expired = np.zeros(len(block), bool)

    def chain(self, threads: Int64s) -> tuple[Int64s, Int64s, Int64s]:
        automaton, pattern, block, seen = self._automaton, self._automaton.pattern, self._block, self._seen
        heads, is_counted = block.heads(), np.zeros(len(block), bool)
        # Only a key's first open attempt keeps its threads.
        block.status[threads[START]] = UNTRIED
        within = -1 if pattern.within is None else pattern.within
        rules = (*automaton.tables, automaton.first_start, automaton.skip, within, pattern.lookahead)
        rows = (block.lines, block.times, block.afters, self._limits, self._reached, np.ascontiguousarray(threads.T))
        run_ends = np.zeros(automaton.run_lines * len(block), np.int32)
        scratch = (np.empty(2 * THREAD_WORDS * (len(seen) + 1), np.int64), seen, run_ends)
        outcomes = (heads, is_counted.view(np.uint8), self.last_asked, self.has_expired.view(np.uint8))
        arguments = (*rules, *rows, *scratch, *outcomes)
        progress, parts = np.array([0, allowed_steps(len(block), self._max_state, _BYTES_FOR_A_STEP)]), []
        while progress[0] < len(heads):
            waiting = np.empty(REGISTERS * (len(heads) + len(seen)), np.int64)
            used = kernels.search(*arguments, waiting, progress)
            if progress[1] < 0:
                raise state_too_large(self._max_state)
            parts.append(waiting[:used].reshape(-1, REGISTERS).T)
        return np.flatnonzero(is_counted), heads, np.hstack(parts)

    def tracer(self) -> TraceStates:
        return self._states

    def _states(self, starts: Int64s, lengths: Int64s) -> Int64s:
        automaton, block = self._automaton, self._block
        matches = (starts, automaton.first_states(block, starts), lengths)
        path = np.empty(np.maximum(lengths, 1).sum(), np.int64)
        room = THREAD_WORDS * 2 * (int(lengths.max(initial=0)) + len(self._seen) + 2)
        while kernels.trace(
            *automaton.tables, block.meets, block.faults, *matches, np.empty(room, np.int64), self._seen, path
        ):
            room *= 4
        return path

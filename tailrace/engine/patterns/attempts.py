"""Running many attempts at a row pattern in step. Each round, every attempt takes its own next row.

An attempt is a list of threads: the partial matches from its first row, in order of preference. A thread that accepts
ends all that come after it, so the last to accept is the match that backtracking would find. An error does the same.

Rounds are for definitions that depend on the attempt: one SQL call tests all of a round's threads.
"""

from collections.abc import Callable

import numpy as np

from tailrace.engine.fanout import Fanout
from tailrace.engine.patterns.block import Block
from tailrace.engine.patterns.registers import Registers, bits_of, is_among
from tailrace.kernels import automaton as kernels
from tailrace.kernels.automaton import DECIDED, FAILED, NO_MATCH, NO_ROW, OPEN, UNTRIED
from tailrace.model.sizes import state_too_large
from tailrace.model.times import FOREVER, Int64s
from tailrace.plan.row_patterns import RowPattern, Skip, first_start
from tailrace.state.arrays import NONE, Mask, ends_run, run_starts, stable_order, starts_run

# The lines of threads. MARK is for a subclass, and has no say in a thread's future.
START, TAKEN, MARK, STATE = range(REGISTERS := 4)
_MOST_THREADS = 1 << 19
_ROUNDS_BEFORE_RUNS = 4
_SHORTEST_STRIDE = 8
# Beyond these, each row that a thread takes counts against max_state, so that a runaway ends in a second or two.
_FREE_STEPS_FOR_A_ROW = 256
_BYTES_FOR_A_TESTED_STEP = 512
_SKIPS = {Skip.TO_NEXT_ROW: kernels.BY_ONE, Skip.PAST_LAST_ROW: kernels.BY_LENGTH, Skip.TO_VARIABLE: kernels.BY_MARK}

TestVarying = Callable[[Int64s, Int64s], tuple[Int64s, Int64s]]
"""It takes threads that have just taken a row for these variables. It returns those that may, and those that fail."""
TraceStates = Callable[[Int64s, Int64s], Int64s]
"""It takes the starts and lengths of matches, and returns the state of each row. What has no rows gets one 0."""


def allowed_steps(rows: int, max_state: int, bytes_for_a_step: int) -> int:
    return _FREE_STEPS_FOR_A_ROW * rows + max_state // bytes_for_a_step


class Automaton:
    def __init__(self, pattern: RowPattern) -> None:
        states = pattern.states
        sources = np.repeat(np.arange(len(states)), [len(state.successors) for state in states])
        targets = np.array([each for state in states for each in state.successors], np.int64)
        self.successors = Fanout(sources, targets, len(states))
        self.variables = np.array([state.variable for state in states])
        self.accepts = np.array([state.accepts for state in states])
        self.excluded = np.array([state.excluded for state in states])
        self.loops = np.array([number in state.successors for number, state in enumerate(states)])
        self.is_varying = is_among(self.variables, pattern.definitions.varying)
        self.is_marked = is_among(self.variables, pattern.skip_to.variables if pattern.skip_to else frozenset())
        self.registers = Registers(pattern.definitions)
        self.first_start = first_start(states)
        self.skip = _SKIPS[pattern.skip]
        self.pattern = pattern
        asks_about = np.array([bits_of(tuple(states[each].variable for each in state.successors)) for state in states])
        # Loops that ask about the same variables have the same runs of rows.
        kinds_of_runs, runs = np.unique(asks_about * self.loops, return_inverse=True)
        afters, counts = np.cumsum(self.successors.counts), self.successors.counts
        marks = kernels.MARKS_LAST if pattern.skip_to and pattern.skip_to.from_end else kernels.MARKS_FIRST
        words = (self.variables, afters - counts, afters, self.accepts, marks * self.is_marked, asks_about, runs)
        self.run_lines = len(kinds_of_runs)
        self.tables: tuple[Int64s, Int64s] = (np.column_stack(words).ravel(), self.successors.targets)
        """The states and their successors, as kernels read them."""

    def first_states(self, block: Block, starts: Int64s) -> Int64s:
        states = np.zeros(len(starts), np.int64)
        if self.first_start:
            states[starts == block.firsts[block.owners[starts]]] = self.first_start
        return states


class Attempts:
    """They write their outcomes into the block. The attempt at position p can take the rows before `limits[p]`."""

    def __init__(
        self, automaton: Automaton, rows: Block, limits: Int64s, reached: int, test: TestVarying, max_state: int
    ) -> None:
        self._automaton, self._pattern = automaton, automaton.pattern
        self._block, self._limits, self._reached, self._test = rows, limits, reached, test
        self._max_state, self._steps_left = max_state, allowed_steps(len(rows), max_state, _BYTES_FOR_A_TESTED_STEP)
        self._stride = _SHORTEST_STRIDE
        self.last_asked = np.arange(len(rows))
        """For each attempt, the position of the last row that it looked at."""
        self.has_expired = np.zeros(len(rows), bool)

    def begin(self, starts: Int64s) -> Int64s:
        automaton, states = self._automaton, self._automaton.first_states(self._block, starts)
        self._block.lengths[starts] = np.where(automaton.accepts[states], 0, NO_MATCH)
        self._block.status[starts], self._block.marks[starts] = DECIDED, NO_ROW
        blank = np.append([0, 0, NO_ROW, 0], automaton.registers.blank)
        threads = np.repeat(blank[:, None], len(starts), axis=1)
        threads[START], threads[STATE] = starts, states
        can_go_on = automaton.successors.counts[states] > 0
        # Under NEXT, even one that can take no row is decided only when the rows ahead of it are there.
        return threads if can_go_on.all() or self._pattern.lookahead else threads[:, can_go_on]

    def run(self, threads: Int64s, patience: int = FOREVER) -> Int64s:
        """Return those that wait for more rows.

        After `patience` rounds, an attempt that starts inside another is given up, as a match may well skip it.
        """
        self._block.status[threads[START]] = DECIDED
        waiting, parts = [threads[:, :0]], [(threads, 0)]
        while parts:
            threads, rounds = parts.pop()
            if not (threads := self._with_a_row(threads, waiting)).shape[1]:
                continue
            starts = threads[START]
            if len(starts) > _MOST_THREADS and starts[0] != starts[-1]:
                cut = np.searchsorted(starts, max(starts[len(starts) // 2], starts[0] + 1))
                parts += [(threads[:, cut:], rounds), (threads[:, :cut], rounds)]
                continue
            if rounds >= patience:
                reach = np.maximum.accumulate(np.append(0, starts + threads[TAKEN]))
                self._block.status[starts[is_inside := starts < reach[run_starts(starts)]]] = UNTRIED
                threads = threads[:, ~is_inside]
            parts.append((self._step(threads) if rounds < _ROUNDS_BEFORE_RUNS else self._step_far(threads), rounds + 1))
        return np.hstack(waiting)

    def _with_a_row(self, threads: Int64s, waiting: list[Int64s]) -> Int64s:
        starts, positions = threads[START], threads[START] + threads[TAKEN]
        goes_on = positions < self._limits[starts]
        waits = ~goes_on
        if (within := self._pattern.within) is not None:
            times = self._block.times
            is_late = np.where(goes_on, times.take(positions, mode="clip"), self._reached) > times[starts] + within
            self.has_expired[starts[is_late]] = True
            goes_on, waits = goes_on & ~is_late, waits & ~is_late
        if goes_on.all():
            return threads
        self._block.status[starts[waits]] = OPEN
        waiting.append(threads.take(np.flatnonzero(waits), axis=1))
        return threads.take(np.flatnonzero(goes_on), axis=1)

    def _step(self, threads: Int64s) -> Int64s:
        self.last_asked[threads[START]] = threads[START] + threads[TAKEN]
        children, _, failed, ends, lives = self._children(threads, threads[START])
        self._end(children.take(np.flatnonzero(ends), axis=1), failed[ends])
        return children.take(np.flatnonzero(lives), axis=1)

    def _children(self, threads: Int64s, attempts: Int64s) -> tuple[Int64s, Int64s, Mask, Mask, Mask]:
        """Give each thread a row. Return the results, their attempts, and which failed, end a match, and go on."""
        automaton = self._automaton
        size = int(automaton.successors.counts[threads[STATE]].sum())
        self._steps_left -= size
        # A round has a few copies of its threads in hand.
        if self._steps_left < 0 or (size > 8 * _MOST_THREADS and 32 * size * len(threads) > self._max_state):
            raise state_too_large(self._max_state)
        parents, states = automaton.successors.follow(threads[STATE])
        positions, variables = (threads[START] + threads[TAKEN])[parents], automaton.variables[states]
        passing = np.flatnonzero(self._block.meets[positions] >> variables & 1)
        parents, states, positions, variables = (each[passing] for each in (parents, states, positions, variables))
        children, failed = threads.take(parents, axis=1), self._block.faults[positions] >> variables & 1 == 1
        if len(children) > REGISTERS:
            taken = (children[TAKEN][:, None], positions[:, None])
            children[REGISTERS:] = automaton.registers.after(children[REGISTERS:], variables, *taken)[:, :, 0]
        self._mark(children, states)
        children[TAKEN] += 1
        children[STATE] = states
        stays = np.ones(len(states), bool)
        if len(asked := np.flatnonzero(automaton.is_varying[states] & ~failed)):
            passed, spoiled = self._test(children.take(asked, axis=1), variables[asked])
            stays[asked], stays[asked[passed]], stays[asked[spoiled]], failed[asked[spoiled]] = False, True, True, True
        ends, attempts = stays & (failed | automaton.accepts[states]), attempts[parents]
        lives = stays & ~failed & (automaton.successors.counts[states] > 0)
        if not starts_run(attempts).all():
            ended_before = np.cumsum(ends) - ends
            is_preferred = ended_before == ended_before[run_starts(attempts)]
            ends, lives = ends & is_preferred, lives & is_preferred
            lives[_repeats(children, attempts, np.flatnonzero(lives))] = False
        return children, attempts, failed, ends, lives

    def _mark(self, threads: Int64s, states: Int64s) -> None:
        """They are about to take a row in these states. Rows that leave the state as it is may be passed over."""
        raise NotImplementedError

    def _end(self, threads: Int64s, failed: Mask) -> None:
        """Of two of one attempt, the later counts."""
        is_last = ends_run(threads[START])
        starts = threads[START][is_last]
        self._block.lengths[starts] = np.where(failed, FAILED, threads[TAKEN])[is_last]
        self._block.marks[starts] = threads[MARK][is_last]

    def _step_far(self, threads: Int64s) -> Int64s:
        """A thread that is alone in a loop takes many rows at once, so that a long match needs few rounds."""
        is_looping = _is_alone(threads[START]) & self._automaton.loops[threads[STATE]]
        if not (is_looping.any() and self._automaton.registers.takes_runs):
            return self._step(threads)
        threads = np.hstack((self._gallop(threads[:, is_looping]), self._step(threads[:, ~is_looping])))
        return threads.take(stable_order(threads[START]), axis=1)

    def _gallop(self, threads: Int64s) -> Int64s:
        """Suppose that they stay as they are, test all of the next rows so, and keep what that has proved right."""
        starts, stride = threads[START], max(1, min(self._stride, _MOST_THREADS // threads.shape[1]))
        positions = starts + threads[TAKEN]
        counts = self._in_time(starts, positions, np.minimum(positions + stride, self._limits[starts])) - positions
        ahead = np.arange(stride := int(counts.max()))
        supposed = np.repeat(threads[:, :, None], stride, axis=2)
        supposed[TAKEN] += ahead
        rows = np.minimum(positions[:, None] + ahead, len(self._limits) - 1)
        variables = self._automaton.variables[threads[STATE]]
        registers = self._automaton.registers.after(threads[REGISTERS:], variables, supposed[TAKEN], rows)
        supposed[REGISTERS:, :, 1:] = registers[:, :, :-1]
        numbers = np.flatnonzero(ahead < counts[:, None])
        children, numbers, failed, ends, lives = self._children(supposed.reshape(len(threads), -1)[:, numbers], numbers)
        owners, steps = np.divmod(numbers, stride)
        stays = np.zeros((len(starts), stride + 1), bool)
        is_unchanged = children[STATE] == threads[STATE][owners]
        stays[owners[lives], steps[lives]] = _is_alone(numbers[lives]) & is_unchanged[lives]
        last = np.minimum(stays.argmin(axis=1), counts - 1)
        self.last_asked[starts] = positions + last
        self._stride = max(_SHORTEST_STRIDE, 4 * stride if 2 * (last + 1).sum() > counts.sum() else stride // 4)
        ends &= steps <= last[owners]
        self._end(children[:, ends], failed[ends])
        return children[:, lives & (steps == last[owners])]

    def _in_time(self, starts: Int64s, low: Int64s, high: Int64s) -> Int64s:
        """Return the first position in each [low, high] that is too late for its attempt, or else `high`."""
        if (within := self._pattern.within) is None:
            return high
        times = self._block.times
        while (is_open := low < high).any():
            middle = (low + high) // 2
            is_late = times.take(middle, mode="clip") > times[starts] + within
            low, high = np.where(is_open & ~is_late, middle + 1, low), np.where(is_open & is_late, middle, high)
        return high


def _is_alone(attempts: Int64s) -> Mask:
    return starts_run(attempts) & ends_run(attempts)


def _repeats(threads: Int64s, attempts: Int64s, which: Int64s) -> Int64s:
    """Return those of `which` that have the same future as an earlier thread of their attempt."""
    if not len(which := which[~_is_alone(attempts[which])]):
        return NONE
    futures = np.vstack((threads[STATE:].take(which, axis=1), attempts[which]))
    order = np.lexsort(futures)
    futures = futures.take(order, axis=1)
    repeats: Int64s = which[order[1:][(futures[:, 1:] == futures[:, :-1]).all(axis=0)]]
    return repeats

"""Running many attempts at a row pattern in step. Each round, every attempt takes its own next row.

An attempt is a list of threads: the partial matches from its first row, in order of preference. A thread that accepts
ends all that come after it, so the last to accept is the match that backtracking would find. An error does the same.
"""

from collections.abc import Callable

import numpy as np

from tailrace.engine.fanout import Fanout
from tailrace.engine.patterns.block import DECIDED, FAILED, NO_MATCH, OPEN, UNTRIED, Block
from tailrace.engine.patterns.registers import NO_ROW, Registers, bits_of, is_among
from tailrace.model.sizes import state_too_large
from tailrace.model.times import FOREVER, Int64s
from tailrace.plan.row_patterns import RowPattern, first_start
from tailrace.state.arrays import NONE, Mask, ends_run, run_starts, stable_order, starts_run

# The lines of threads. MARK is for a subclass, and has no say in a thread's future.
START, TAKEN, MARK, STATE = range(REGISTERS := 4)
_MOST_THREADS = 1 << 19
_ROUNDS_BEFORE_RUNS = 4
_SHORTEST_STRIDE = 8
# Beyond these, each row that a thread takes counts against max_state, so that a runaway ends in a second or two.
_FREE_STEPS_FOR_A_ROW = 256
_BYTES_FOR_A_STEP, _BYTES_FOR_A_TESTED_STEP = 64, 512

TestVarying = Callable[[Int64s, Int64s], tuple[Int64s, Int64s]]
"""It takes threads that have just taken a row for these variables. It returns those that may, and those that fail."""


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
        self.asks_about = [bits_of(tuple(states[each].variable for each in state.successors)) for state in states]
        self.is_varying = is_among(self.variables, pattern.definitions.varying)
        self.is_marked = is_among(self.variables, pattern.skip_to.variables if pattern.skip_to else frozenset())
        self.registers = Registers(pattern.definitions)
        self.first_start = first_start(states)
        self.pattern = pattern


class Attempts:
    """They write their outcomes into the block. The attempt at position p can take the rows before `limits[p]`."""

    def __init__(
        self, automaton: Automaton, rows: Block, limits: Int64s, reached: int, test: TestVarying, max_state: int
    ) -> None:
        self._automaton, self._pattern = automaton, automaton.pattern
        self._block, self._limits, self._reached, self._test = rows, limits, reached, test
        price = _BYTES_FOR_A_TESTED_STEP if self._pattern.definitions.varying else _BYTES_FOR_A_STEP
        self._max_state, self._steps_left = max_state, _FREE_STEPS_FOR_A_ROW * len(rows) + max_state // price
        self._run_ends: dict[int, Int64s] = {}
        self._stride = _SHORTEST_STRIDE
        self.last_asked = np.arange(len(rows))
        """For each attempt, the position of the last row that it looked at."""
        self.has_expired = np.zeros(len(rows), bool)

    def begin(self, starts: Int64s) -> Int64s:
        automaton, states = self._automaton, np.zeros(len(starts), np.int64)
        if automaton.first_start:
            states[starts == self._block.firsts[self._block.owners[starts]]] = automaton.first_start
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
        far = self._gallop if self._pattern.definitions.varying else self._jump
        threads = np.hstack((far(threads[:, is_looping]), self._step(threads[:, ~is_looping])))
        return threads.take(stable_order(threads[START]), axis=1)

    def _jump(self, threads: Int64s) -> Int64s:
        """If a row leaves a thread as it was, so do all that meet the same definitions. It goes to the last of them."""
        children = self._step(threads)
        before = threads[STATE][np.searchsorted(threads[START], children[START])]
        stayed = _is_alone(children[START]) & (children[STATE] == before)
        for state in np.unique(before[stayed]).tolist():
            starts = children[START, which := np.flatnonzero(stayed & (before == state))]
            positions = starts + children[TAKEN, which]
            run_ends = self._ends_of_runs(self._automaton.asks_about[state])
            afters = np.minimum(run_ends[np.searchsorted(run_ends, positions)], self._limits[starts])
            children[TAKEN, which] = np.maximum(positions, self._in_time(starts, positions, afters) - 1) - starts
        return children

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

    def _ends_of_runs(self, variables: int) -> Int64s:
        if variables not in self._run_ends:
            changes = starts_run(self._block.meets & variables) | starts_run(self._block.faults & variables)
            self._run_ends[variables] = np.append(np.flatnonzero(changes), len(changes))
        return self._run_ends[variables]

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

"""MATCH_RECOGNIZE where each row's bits say which definitions it meets. `engine/patterns/attempts.py` has the rules.

`states` has STATE_WORDS for each state of the automaton. A thread has THREAD_WORDS in `threads`, and goes by its place
there. `seen` has the place of the latest thread in each state. `block` is the lines of a Block, one after the other.
"""

from tailrace.kernels.calling import kernel, outlined
from tailrace.kernels.ordering import first_above
from tailrace.kernels.primitives import Bytes, Int32s, Int64s

UNTRIED, OPEN, DECIDED, PASSED = range(4)
"""An attempt's status. It is PASSED once the search for matches has gone beyond it."""
NO_MATCH, FAILED = -1, -2
"""In place of the length of an attempt's best match so far."""
NO_ROW = -1
BY_ONE, BY_LENGTH, BY_MARK = range(3)
"""How far the next attempt is from one that has matched."""
MARKS_NONE, MARKS_FIRST, MARKS_LAST = range(3)
"""Which row of a state AFTER MATCH SKIP goes to."""

_VARIABLE, _FIRST_SUCCESSOR, _AFTER_SUCCESSORS, _ACCEPTS, _MARKS, _ASKS_ABOUT, _RUNS = range(STATE_WORDS := 7)
_STATE, _MARK, _PARENT = range(THREAD_WORDS := 3)
# The lines of a block that are read here.
_MEETS, _FAULTS, _STATUS, _LENGTHS, _SKIP_MARKS = 2, 3, 5, 6, 7
_WAITING_WORDS = 4
_ROWS_BEFORE_RUNS = 4
_FOREVER = 2**63 - 1


@kernel
def search(
    states: Int64s,
    successors: Int64s,
    first_start: int,
    skip: int,
    within: int,
    lookahead: int,
    block: Int64s,
    times: Int64s,
    afters: Int64s,
    limits: Int64s,
    reached: int,
    resumed: Int64s,
    threads: Int64s,
    seen: Int64s,
    run_ends: Int32s,
    heads: Int64s,
    is_counted: Bytes,
    last_asked: Int64s,
    has_expired: Bytes,
    waiting: Int64s,
    progress: Int64s,
) -> int:
    """Run each key's attempts, from its head to the first that waits for rows. Return the size of what is `waiting`.

    That and `resumed` have a start, rows taken, mark and state for each thread. `within` is negative if there is none.
    `progress` has the next key and the steps that are left. It stops early if it runs out of those, or of room.
    """
    size, half, steps_left = len(times), len(threads) // 2, progress[1]
    key, used, next_resumed = progress[0], 0, 0
    while key < len(heads) and used + _WAITING_WORDS * len(seen) <= len(waiting) and steps_left >= 0:
        start = heads[key]
        if start == afters[key]:
            key += 1
            continue
        low = high = taken = 0
        while next_resumed < len(resumed) and resumed[next_resumed] <= start:
            if resumed[next_resumed] == start:
                taken = resumed[next_resumed + 1]
                threads[high + _MARK], threads[high + _STATE] = resumed[next_resumed + 2], resumed[next_resumed + 3]
                high += THREAD_WORDS
            next_resumed += _WAITING_WORDS
        if high == 0 and block[_STATUS * size + start] != DECIDED:
            state = first_start if start == (afters[key - 1] if key else 0) else 0
            block[_LENGTHS * size + start] = 0 if states[STATE_WORDS * state + _ACCEPTS] else NO_MATCH
            block[_SKIP_MARKS * size + start] = threads[_MARK] = NO_ROW
            threads[_STATE] = state
            # Under NEXT, even one that can take no row is decided only when the rows ahead of it are there.
            high = THREAD_WORDS if lookahead or _goes_on(states, state) else 0

        deadline = times[start] + within if within >= 0 else _FOREVER
        while low < high and steps_left >= 0:
            at = start + taken
            if (times[at] if at < limits[start] else reached) > deadline:
                has_expired[start], high = 1, low
            if low == high or at >= limits[start]:
                break
            alone_in, out = threads[low + _STATE] if high - low == THREAD_WORDS else -1, half - low
            meets, faults = block[_MEETS * size + at], block[_FAULTS * size + at]
            high, ending, steps = _step(states, successors, threads, seen, low, high, out, meets, faults, taken)
            low, taken, steps_left, last_asked[start] = out, taken + 1, steps_left - steps, at
            if ending >= 0:
                has_failed = faults >> states[STATE_WORDS * threads[ending + _STATE] + _VARIABLE] & 1
                block[_LENGTHS * size + start] = FAILED if has_failed else taken
                block[_SKIP_MARKS * size + start] = threads[ending + _MARK]
            if taken > _ROWS_BEFORE_RUNS and high - low == THREAD_WORDS and threads[low + _STATE] == alone_in:
                # If a row leaves a thread as it was, so do all that meet the same definitions. It goes to the last.
                after = min(_run_end(states, alone_in, block, size, run_ends, at), limits[start])
                taken = max(taken, first_above(times, at, after, deadline, 1) - 1 - start)
                if states[STATE_WORDS * alone_in + _MARKS] == MARKS_LAST:
                    threads[low + _MARK] = taken - 1

        block[_STATUS * size + start] = OPEN if low < high else DECIDED
        for thread in range(low, high, THREAD_WORDS):
            waiting[used], waiting[used + 1] = start, taken
            waiting[used + 2], waiting[used + 3] = threads[thread + _MARK], threads[thread + _STATE]
            used += _WAITING_WORDS
        if low < high:
            key += 1
        else:
            is_counted[start], heads[key] = 1, _next_start(block, size, start, skip)
    progress[0], progress[1] = key, steps_left
    return used


@kernel
def follow(block: Int64s, skip: int, heads: Int64s, afters: Int64s, is_counted: Bytes) -> int:
    """Move each head over the attempts that are decided, until it reaches its `after`. Return how many those were."""
    size, count = len(is_counted), 0
    for key in range(len(heads)):
        while heads[key] < afters[key] and block[_STATUS * size + heads[key]] == DECIDED:
            is_counted[heads[key]], count = 1, count + 1
            heads[key] = _next_start(block, size, heads[key], skip)
    return count


@kernel
def trace(
    states: Int64s,
    successors: Int64s,
    meets: Int64s,
    faults: Int64s,
    starts: Int64s,
    first_states: Int64s,
    lengths: Int64s,
    threads: Int64s,
    seen: Int64s,
    path: Int64s,
) -> int:
    """Run matches again and keep all of their threads, to find each row's state. Return 1 if the threads do not fit.

    What has no rows takes one place in `path`, with state 0.
    """
    first = 0
    for match in range(len(starts)):
        low, high, ending = 0, THREAD_WORDS, 0
        threads[_STATE], path[first] = first_states[match], 0
        for taken in range(lengths[match]):
            if high + THREAD_WORDS * (len(seen) + 1) > len(threads):
                return 1
            at, out = starts[match] + taken, high
            high, ending, _ = _step(states, successors, threads, seen, low, high, out, meets[at], faults[at], taken)
            low = out
        for taken in range(lengths[match] - 1, -1, -1):
            path[first + taken], ending = threads[ending + _STATE], threads[ending + _PARENT]
        first += max(lengths[match], 1)
    return 0


def _step(
    states: Int64s,
    successors: Int64s,
    threads: Int64s,
    seen: Int64s,
    low: int,
    high: int,
    out: int,
    meets: int,
    faults: int,
    taken: int,
) -> tuple[int, int, int]:
    """Give the threads in [low, high) a row, and put those that go on from `out`.

    Return where those end, the thread that accepts or fails or else -1, and how many ways on there were.
    """
    after, steps = out, 0
    for parent in range(low, high, THREAD_WORDS):
        own = STATE_WORDS * threads[parent + _STATE]
        for way in range(states[own + _FIRST_SUCCESSOR], states[own + _AFTER_SUCCESSORS]):
            state, steps = successors[way], steps + 1
            variable, marks = states[STATE_WORDS * state + _VARIABLE], states[STATE_WORDS * state + _MARKS]
            if not meets >> variable & 1 or (out <= seen[state] < after and threads[seen[state] + _STATE] == state):
                continue
            mark, child = threads[parent + _MARK], after
            if marks == MARKS_LAST or (marks == MARKS_FIRST and mark == NO_ROW):
                mark = taken
            threads[child + _STATE], threads[child + _MARK], threads[child + _PARENT] = state, mark, parent
            has_failed = faults >> variable & 1
            if not has_failed and _goes_on(states, state):
                seen[state], after = child, after + THREAD_WORDS
            if has_failed or states[STATE_WORDS * state + _ACCEPTS]:
                return after, child, steps
    return after, -1, steps


def _goes_on(states: Int64s, state: int) -> bool:
    return bool(states[STATE_WORDS * state + _FIRST_SUCCESSOR] < states[STATE_WORDS * state + _AFTER_SUCCESSORS])


def _next_start(block: Int64s, size: int, start: int, skip: int) -> int:
    length = block[_LENGTHS * size + start]
    if skip == BY_ONE or length <= 0:
        return start + 1
    return int(start + (length if skip == BY_LENGTH else max(block[_SKIP_MARKS * size + start], 1)))


@outlined
def _run_end(states: Int64s, state: int, block: Int64s, size: int, run_ends: Int32s, first: int) -> int:
    """Return the next row that differs in what the state asks about. `run_ends` has the answers so far, or zeros."""
    asked, line = states[STATE_WORDS * state + _ASKS_ABOUT], size * states[STATE_WORDS * state + _RUNS]
    meets, faults, at = block[_MEETS * size + first], block[_FAULTS * size + first], first
    while at < size and not asked & (meets ^ block[_MEETS * size + at] | faults ^ block[_FAULTS * size + at]):
        if run_ends[line + at]:
            end = run_ends[line + at]
            break
        at += 1
    else:
        end = at
    for row in range(first, at):
        run_ends[line + row] = end
    return int(end)

"""Matching regular expressions by PostgreSQL's rules. No search backtracks.

A match is found first: of those that start earliest, the longest, or for a non-greedy pattern the shortest. Its text
is then divided among the pattern's parts, from the outside in, which gives the groups.

`states` holds nondeterministic automata, as rows of (kind, argument, following state). They read kinds of character:
the code points from one of `edges` to the next are of one kind, and `members` has a row of kinds for each set.

`steps` says how to divide a text, as rows of (kind, first, rest, inner step, next step, wants the shortest). `first` is
an automaton that reads forward, and `rest` one that reads backward.
"""

from tailrace.kernels.calling import kernel, outlined
from tailrace.kernels.primitives import Bytes, Int32s, Int64s

ACCEPT, READ, FORK, BEHIND, AHEAD, LOOK = range(6)
"""The last three have twice their set or look-around as the argument, and one more if they are negated."""
CAPTURE, CHOOSE, SPLIT, ROUND = range(4)
"""CAPTURE has a group's number for `first`. CHOOSE takes the inner step if `first` matches, and else the next. SPLIT
gives the start of the text to the inner step and the rest to the next. ROUND does so only with the last that it has."""
STEP_WIDTH = 6
SCRATCH_PER_STATE = 3
"""For each integer in `states`."""
# `places` has a row for each place between characters: where it is in the text, the kind of the character after it,
# a bit for each look-around that holds there, and a bit for each direction in which an automaton accepted there.
_OFFSET, _KIND, _HOLDS, _MARKS = range(4)
_FORWARD, _BACKWARD = 1, 2
_FROM_ONE_PLACE, _FROM_EVERY_PLACE, _LONGEST, _SHORTEST = range(4)
_HALF = 32
_LOW_HALF = 2**_HALF - 1


@kernel
def find_matches(
    offsets: Int32s,
    text: Bytes,
    starts: Int64s,
    limits: Int64s,
    states: Int32s,
    steps: Int32s,
    looks: Int32s,
    edges: Int32s,
    ascii_kinds: Int32s,
    members: Bytes,
    entry: int,
    first_step: int,
    wants_shortest: int,
    group_count: int,
    places: Int32s,
    scratch: Int64s,
    pending: Int64s,
    spans: Int64s,
    lists: Int32s,
    ends: Int32s,
    valid: Bytes,
    out: Bytes,
) -> int:
    """Write the pieces that `functions.regex.matching` describes, as far as they fit. Return their size in bytes."""
    count = size = 0
    kinds, width = len(edges), group_count + 2
    for row in range(len(starts)):
        length = _decode(text, offsets[row], offsets[row + 1], edges, ascii_kinds, places)
        for look in range(len(looks) // 2):
            mark = _FORWARD if looks[2 * look + 1] else _BACKWARD
            _run(states, members, kinds, places, length, scratch, looks[2 * look], 0, length, mark, _FROM_EVERY_PLACE)
            for at in range(length + 1):
                places[4 * at + _HOLDS] |= (places[4 * at + _MARKS] & mark != 0) << look
        at, done, matches, found = max(starts[row] - 1, 0), 0, 0, 0
        while found >= 0:
            found, goal = -1, _LONGEST + wants_shortest
            if at <= length and (limits[row] == 0 or matches < limits[row]):
                found = _run(states, members, kinds, places, length, scratch, entry, at, length, _FORWARD, goal)
            for index in range(2 * width):
                spans[index] = -1
            spans[0], spans[1] = done, length
            if found >= 0:
                start, done = found >> _HALF, found & _LOW_HALF
                spans[1], spans[2], spans[3] = start, start, done
                pending[0], pending[1], pending[2] = first_step, start, done
                _divide(states, members, kinds, places, length, scratch, steps, pending, spans)
                at, matches = done + (start == done), matches + 1
            for piece in range(width):
                if spans[2 * piece] >= 0:
                    size = _copy(text, places[4 * spans[2 * piece]], places[4 * spans[2 * piece + 1]], out, size)
                if count < len(valid):
                    ends[count + 1], valid[count] = size, spans[2 * piece] >= 0
                count += 1
        lists[row + 1] = min(count // width, _LOW_HALF >> 1)
    return size


def _copy(text: Bytes, start: int, end: int, out: Bytes, size: int) -> int:
    if size + end - start <= len(out):
        for at in range(start, end):
            out[size + at - start] = text[at]
    return size + end - start


def _decode(text: Bytes, start: int, end: int, edges: Int32s, ascii_kinds: Int32s, places: Int32s) -> int:
    """Fill `places` from UTF-8, and return the number of characters."""
    length, at = 0, start + 0
    while at < end:
        code = text[at] + 0
        size = 1 if code < 0x80 else 2 if code < 0xE0 else 3 if code < 0xF0 else 4
        if size == 1:
            kind = ascii_kinds[code] + 0
        else:
            code &= 0x7F >> size
            for index in range(at + 1, at + size):
                code = code << 6 | text[index] & 0x3F
            kind, above = 0, len(edges)
            while above - kind > 1:
                middle = (kind + above) >> 1
                kind, above = (middle, above) if edges[middle] <= code else (kind, middle)
        places[4 * length + _OFFSET], places[4 * length + _KIND], places[4 * length + _HOLDS] = at, kind, 0
        length, at = length + 1, at + size
    places[4 * length + _OFFSET], places[4 * length + _HOLDS] = end, 0
    return length


@outlined
def _run(
    states: Int32s,
    members: Bytes,
    kinds: int,
    places: Int32s,
    length: int,
    scratch: Int64s,
    entry: int,
    low: int,
    high: int,
    direction: int,
    goal: int,
) -> int:
    """Run an automaton between two places, and mark those where it accepts. Or, if the goal is the longest or shortest
    match, return its start and end as the halves of an integer, or -1.

    A thread is a state and the place where it began, likewise in one integer. Threads are kept in order of that place,
    and the earliest takes each state. `scratch` has the round in which each state was last taken, the threads that
    are about to read, those that have read, and a stack. Its last word counts the rounds.
    """
    count = len(states) // 3
    readers, threads, stack = count, 2 * count, 3 * count + 1
    if goal < _LONGEST:
        for at in range(low, high + 1):
            places[4 * at + _MARKS] &= ~direction
    first, last, stride = (low, high, 1) if direction == _FORWARD else (high, low, -1)
    at, alive, found, turn = first, 0, -1, scratch[len(scratch) - 1]
    while True:
        turn += 1
        if at == first or (goal != _FROM_ONE_PLACE and found < 0):
            scratch[threads + alive] = at << _HALF | entry
            alive += 1
        reading = 0
        for index in range(alive):
            began, depth = scratch[threads + index] >> _HALF, 1
            scratch[stack] = scratch[threads + index] & _LOW_HALF
            while depth:
                depth -= 1
                state = scratch[stack + depth]
                if scratch[state] == turn:
                    continue
                scratch[state] = turn
                kind, argument = states[3 * state], states[3 * state + 1]
                if kind == READ:
                    scratch[readers + reading] = began << _HALF | state
                    reading += 1
                elif kind == FORK:
                    scratch[stack + depth], scratch[stack + depth + 1] = argument, states[3 * state + 2]
                    depth += 2
                elif kind == ACCEPT and goal < _LONGEST:
                    places[4 * at + _MARKS] |= direction
                elif kind == ACCEPT:
                    found = began << _HALF | at
                elif _holds(kind, argument >> 1, members, kinds, places, length, at) != argument & 1:
                    scratch[stack + depth] = states[3 * state + 2]
                    depth += 1
        if at == last:
            break
        seen, alive = places[4 * min(at, at + stride) + _KIND], 0
        # Once there is a match, only one that begins earlier beats it, or a longer one if that is wanted.
        latest = length if found < 0 else (found >> _HALF) - (goal == _SHORTEST)
        for index in range(reading):
            began, state = scratch[readers + index] >> _HALF, scratch[readers + index] & _LOW_HALF
            if began <= latest and members[states[3 * state + 1] * kinds + seen]:
                scratch[threads + alive] = began << _HALF | states[3 * state + 2]
                alive += 1
        if alive == 0 and (goal == _FROM_ONE_PLACE or found >= 0):
            break
        at += stride
    scratch[len(scratch) - 1] = turn
    return found


def _holds(kind: int, which: int, members: Bytes, kinds: int, places: Int32s, length: int, at: int) -> int:
    if kind == LOOK:
        return int(places[4 * at + _HOLDS] >> which & 1)
    beside = at - (kind == BEHIND)
    return members[which * kinds + places[4 * beside + _KIND]] + 0 if 0 <= beside < length else 0


def _divide(
    states: Int32s,
    members: Bytes,
    kinds: int,
    places: Int32s,
    length: int,
    scratch: Int64s,
    steps: Int32s,
    pending: Int64s,
    spans: Int64s,
) -> None:
    """Fill the groups' `spans`. `pending` is a stack of (step, start, end), which holds the whole match at first."""
    depth, marked = 1, -1
    while depth:
        depth -= 1
        step, start, end = pending[3 * depth], pending[3 * depth + 1], pending[3 * depth + 2]
        if step < 0:
            continue
        row = STEP_WIDTH * step
        kind, first, inner, after, is_shy = steps[row], steps[row + 1], steps[row + 3], steps[row + 4], steps[row + 5]
        if kind == CAPTURE:
            spans[2 * first + 2], spans[2 * first + 3] = start, end
            depth = _push(pending, depth, inner, start, end)
            continue
        _run(states, members, kinds, places, length, scratch, first, start, end, _FORWARD, _FROM_ONE_PLACE)
        fits_whole = places[4 * end + _MARKS] & _FORWARD
        if kind == CHOOSE:
            depth = _push(pending, depth, inner if fits_whole else after, start, end)
        elif kind == ROUND and start == end:
            depth = _push(pending, depth, inner if fits_whole and not is_shy else -1, start, end)
        else:
            # The rounds of a star all have the same rest.
            if step != marked:
                rest, marked = steps[row + 2], step
                _run(states, members, kinds, places, length, scratch, rest, start, end, _BACKWARD, _FROM_ONE_PLACE)
            middle = _meeting(places, start + (kind == ROUND), end, is_shy)
            if kind == SPLIT or middle == end:
                depth = _push(pending, depth, inner, start, middle)
            if kind == SPLIT or middle < end:
                depth = _push(pending, depth, after, middle, end)


def _meeting(places: Int32s, low: int, high: int, wants_first: int) -> int:
    """Return the first or last place where both automata accepted. The text matches, so there is one."""
    at = low if wants_first else high
    while places[4 * at + _MARKS] & (_FORWARD | _BACKWARD) != _FORWARD | _BACKWARD:
        at += 1 if wants_first else -1
    return at


def _push(pending: Int64s, depth: int, step: int, start: int, end: int) -> int:
    pending[3 * depth], pending[3 * depth + 1], pending[3 * depth + 2] = step, start, end
    return depth + 1

"""From the attempts that matched to the rows that MEASURES reads.

Threads carry no history, so that those that wait stay small. A match is run once more, to trace its path.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from tailrace.engine.patterns.attempts import Automaton, TraceStates
from tailrace.engine.patterns.registers import is_among
from tailrace.engine.ticks.evaluation import Slices
from tailrace.model.times import Int64s
from tailrace.plan.row_patterns import EMPTY, MATCH_NUMBER, PLACE, SHOWN, UNMATCHED, VARIABLE, Pick, Rows, picked_name
from tailrace.state.arrays import spread


def rows_of(
    automaton: Automaton,
    trace: TraceStates,
    starts: Int64s,
    lengths: Int64s,
    numbers: Int64s,
    take: Callable[[Int64s], pa.Table],
) -> Slices:
    """A length of 0 is an empty match, and a negative one a row in no match. `take` reads rows by position."""
    measures, sizes = automaton.pattern.measures, np.maximum(lengths, 1)
    afters = np.cumsum(sizes)
    owners, states = np.repeat(np.arange(len(starts)), sizes), trace(starts, lengths)
    variables = np.where(states > 0, automaton.variables[states], np.where(lengths, UNMATCHED, EMPTY)[owners])
    is_shown = ~automaton.excluded[states]
    if measures.rows is Rows.ONE:
        is_shown[:], is_shown[afters - 1] = False, True
    positions = spread(starts, sizes)
    at = np.arange(len(owners)) if measures.aggregates else np.flatnonzero(is_shown)
    owners = owners[at]
    firsts, lasts = (afters - sizes)[owners], afters[owners] - 1
    rows = take(positions)
    columns = {name: rows[name].take(at) for name in measures.columns}
    for number, (pick, names) in enumerate(measures.picks):
        picked = _picked(pick, variables, firsts, lasts if pick.final else at)
        columns |= {picked_name(number, name): rows[name].take(picked) for name in names}
    facts = {PLACE: at - firsts, VARIABLE: variables[at], SHOWN: is_shown[at], MATCH_NUMBER: numbers[owners]}
    counts = np.bincount(owners, minlength=len(starts))
    return Slices(pa.table(columns | facts), np.cumsum(counts) - counts, np.cumsum(counts))


def _picked(pick: Pick, variables: Int64s, firsts: Int64s, lasts: Int64s) -> pa.Array:
    """Return the pick's row among each [first, last], or NULL."""
    is_own = is_among(variables, pick.variables)
    counted = np.append(0, np.cumsum(is_own))
    low, high = counted[firsts], counted[lasts + 1]
    which = high - 1 - pick.offset if pick.from_end else low + pick.offset
    own = np.append(np.flatnonzero(is_own), 0)
    return pa.array(own.take(which, mode="clip"), mask=(which < low) | (which >= high))

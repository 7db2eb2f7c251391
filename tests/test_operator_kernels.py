"""The kernels of keys, joins, groups and row patterns agree with obvious Python."""

import bisect
import random
from collections import defaultdict
from dataclasses import replace
from functools import cache
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pytest

from tailrace.engine.aggregates.folds import FloatSum
from tailrace.engine.patterns.attempts import REGISTERS, Automaton
from tailrace.engine.patterns.block import LINES, Block, Shelves
from tailrace.engine.patterns.fixed_search import FixedSearch
from tailrace.engine.patterns.search import Search
from tailrace.engine.relational.merged_windows import _merge_ticks
from tailrace.engine.relational.prober import _probed
from tailrace.engine.windows.windows import NO_MOVES
from tailrace.kernels.automaton import FAILED, NO_MATCH
from tailrace.kernels.ordering import sweep_groups
from tailrace.model.times import FOREVER
from tailrace.plan.row_patterns import Definitions, Measures, RowPattern, Rows, Skip, State
from tailrace.state.arrays import search, spread, stable_order
from tailrace.state.keys import KeyCodes
from tailrace.state.store import ALREADY, NEVER

seeded = pytest.mark.parametrize("seed", range(20))


@seeded
def test_searching_sorting_and_spreading(seed):
    rng, reach = np.random.default_rng(seed), [1, 40, 3000, 10**12, 2**63 - 1][seed % 5]
    edges = np.sort(rng.integers(-reach, reach, rng.choice([1, 2, 500])))
    values = np.concatenate((rng.integers(-reach, reach, 300), edges, [-(2**63), 2**63 - 1]))
    for side, find in (("left", bisect.bisect_left), ("right", bisect.bisect_right)):
        assert search(edges, values, side).tolist() == [find(edges, value) for value in values]
    codes = rng.integers(7, 8 + min(reach, 10**12), 900)[::2]
    assert stable_order(codes).tolist() == sorted(range(len(codes)), key=codes.__getitem__)
    counts = rng.integers(4, size=len(codes))
    assert spread(codes, counts).tolist() == [n for at, end in np.c_[codes, codes + counts] for n in range(at, end)]


@seeded
def test_sums_of_ranges_show_nothing_of_the_values_outside(seed):
    rng = np.random.default_rng(seed)
    values = rng.choice([1, 2.5, -7, np.nan, np.inf], 100, p=[0.32, 0.32, 0.32, 0.02, 0.02])
    firsts = rng.integers(101, size=80)
    afters = np.minimum(firsts + rng.integers(20, size=80), 100)
    firsts, afters = (np.sort(firsts), np.sort(afters)) if seed % 2 else (firsts, afters)
    sums = FloatSum().lower(FloatSum().ranges(FloatSum().lift(pa.array(values)), firsts, afters))
    wanted = [values[first:after].sum() for first, after in np.c_[firsts, afters]]
    np.testing.assert_array_equal(sums.fill_null(0), wanted)
    assert sums.is_valid().to_pylist() == (afters > firsts).tolist()


def test_keys_are_in_the_slots_of_the_stored_format():
    def home(key, width, slot_count):
        words, mix = np.frombuffer((key + b"\1").ljust(8 * width, b"\0"), "<u8").tolist(), 0x9E3779B97F4A7C15
        mixed = [(word ^ word >> 32) * mix % 2**64 for word in words]
        total = sum((each ^ each >> 29) * (2 * line + 1) for line, each in enumerate(mixed))
        return total * mix % 2**64 >> 65 - slot_count.bit_length()

    rng, codes = random.Random(1), KeyCodes()
    keys = [rng.randbytes(rng.randrange(70)) for _ in range(3000)]
    for key, code in zip(keys, codes.encode(pa.chunked_array([keys], pa.binary())), strict=True):
        power, number = codes.homes[:, code].tolist()
        slots = codes.tables[power].slots
        from_home = np.roll(slots, -home(key, 1 << power, len(slots)))
        assert (from_home == number).argmax() < (from_home < 0).argmax()
        assert number in from_home
    assert codes.size == len(set(keys))


@seeded
def test_a_probe_finds_the_rows_that_are_inside_at_its_tick(seed):
    rng, keys = np.random.default_rng(seed), [1, 5, 200][seed % 3]
    askers, ticks = np.sort(rng.integers(60, size=90)), np.sort(rng.integers(40, size=60))
    enters = np.sort(rng.integers(-1, 40, 15 * seed))
    leaves = np.where(rng.random(len(enters)) < 0.2, FOREVER, enters + rng.integers(12, size=len(enters)))
    asked, hashes = rng.integers(keys, size=len(askers)), rng.integers(-1, keys, len(enters))
    expected = {
        (asker, row)
        for asker, wanted in np.c_[askers, asked]
        for row in np.flatnonzero((hashes == wanted) & (enters <= ticks[asker]) & (ticks[asker] < leaves))
    }
    found = _probed(askers, asked, ticks, hashes, enters, leaves)
    assert sorted(zip(*found, strict=True)) == sorted(expected)
    assert (np.diff(found[0]) >= 0).all()


def backtracked(pattern, block, start, after):
    """Return the states of the preferred match, FAILED, or NO_MATCH."""

    @cache
    def best(state, at):
        is_there = at < after and block.times[at] <= block.times[start] + pattern.within
        for each in pattern.states[state].successors * bool(is_there):
            if block.meets[at] >> (variable := pattern.states[each].variable) & 1:
                if block.faults[at] >> variable & 1 or (rest := best(each, at + 1)) == FAILED:
                    return FAILED
                if rest != NO_MATCH:
                    return (each, *rest)
        return () if pattern.states[state].accepts else NO_MATCH

    return best(0, start)


@pytest.mark.parametrize("seed", range(120))
def test_the_automaton_finds_what_backtracking_does(seed):
    rng, skip = random.Random(seed), Skip.TO_NEXT_ROW if seed % 3 == 0 else Skip.PAST_LAST_ROW
    ways = [tuple(rng.sample(range(1, 5), rng.randrange(4))) for _ in range(5)]
    states = tuple(State(rng.randrange(3) if n else -1, own, rng.random() < 0.3) for n, own in enumerate(ways))
    definitions, measures = Definitions((), frozenset(), "", (), (), ()), Measures(Rows.ONE, (), (), False, False)
    pattern = RowPattern("", states, rng.choice([3, 20, 500]), (), None, (), (), 0, definitions, skip, None, measures)
    block = Block(np.zeros((LINES, 150), np.int64), np.array([70, 1, 79]))
    block.times[:] = np.cumsum(rng.choices(range(2), k=150))
    block.meets[:] = [bits for _ in range(150) for bits in [rng.randrange(8)] * rng.choice([1, 2, 12])][:150]
    block.faults[rng.randrange(150)] = 2
    expected = {}
    for start, after in np.c_[block.firsts, block.afters].tolist():
        while start < after:
            expected[start] = match = backtracked(pattern, block, start, after)
            start += max(len(match), 1) if isinstance(match, tuple) and skip is Skip.PAST_LAST_ROW else 1

    automaton, limits, waiting = Automaton(pattern), block.afters[block.owners], np.empty((REGISTERS, 0), np.int64)
    if seed % 4 == 1:
        *_, waiting = FixedSearch(automaton, block, limits - 40, 0, 1 << 30).chain(waiting)
    elif seed % 4 == 2:
        # A snapshot may have many open attempts for a key, as rounds leave them.
        *_, waiting = Search(automaton, block, limits - 40, 0, None, 1 << 30).chain(waiting)
    matching = FixedSearch(automaton, block, limits, 10**6, 1 << 30)
    starts, heads, waiting = matching.chain(waiting)
    assert (starts.tolist(), heads.tolist(), waiting.size) == (list(expected), block.afters.tolist(), 0)
    lengths = block.lengths[starts]
    assert lengths.tolist() == [len(each) if isinstance(each, tuple) else each for each in expected.values()]
    paths = [each if each and isinstance(each, tuple) else (0,) for each in expected.values()]
    assert matching.tracer()(starts, lengths).tolist() == [state for path in paths for state in path]


@seeded
def test_ticks_of_different_windows_are_one_if_they_are_at_the_same_point(seed):
    rng = random.Random(seed)
    windows = [sorted((rng.randrange(6), rng.randrange(3)) for _ in range(rng.choice([0, 5, 30]))) for _ in range(3)]
    numbered = [[(*point, own[:at].count(point)) for at, point in enumerate(own)] for own in windows]
    expected = sorted({point for own in numbered for point in own})
    columns = [np.array(own, np.int64).reshape(-1, 2).T for own in windows]
    orders, ends, ticks = _merge_ticks({i: replace(NO_MOVES, orders=a, ends=b) for i, (a, b) in enumerate(columns)})
    assert np.c_[orders, ends].tolist() == [[order, end] for order, end, _ in expected]
    assert [[expected[tick] for tick in own] for own in ticks.values()] == numbered


@seeded
def test_a_sweep_finds_each_groups_rows_at_each_tick_that_changes_it(seed):
    rng, spans, middles, expected = random.Random(seed), [], [], []
    for group in range(12):
        old, new, start = rng.randrange(3), rng.randrange(4), len(spans)
        enters = [ALREADY] * old + sorted(rng.choices(range(5), k=new))
        leaves = [*accumulate((max(each, 0) + rng.randrange(1, 3) for each in enters), max)]
        gone = rng.randint(old, old + new)
        own = [*zip(enters, leaves[:gone] + [NEVER] * (old + new - gone), strict=True)]
        spans += [*own[:old], (ALREADY, NEVER), *own[old:]]
        middles.append(start + old)
        for tick in sorted({tick for span in own for tick in span} - {ALREADY, NEVER}):
            inside = [start + at + (at >= old) for at, (enter, leave) in enumerate(own) if enter <= tick < leave]
            expected.append((group, tick, inside, len(inside) - old))
    events = np.empty((5, 2 * len(spans)), np.int64)
    count = sweep_groups(*np.array(spans).T.copy(), np.array(middles), NEVER, *events)
    assert expected == [
        (group, tick, [at for at in range(first, after) if at != middles[group]], gained)
        for group, tick, first, after, gained in events[:, :count].T
    ]


@seeded
def test_shelves_give_back_each_keys_list(seed):
    rng, shelves, lists = np.random.default_rng(seed), Shelves(2), defaultdict(list)
    for _ in range(10):
        keys = np.unique(rng.integers(9, size=4))
        room, firsts, counts = rng.integers(5, size=(3, len(keys)))
        expected = [item for key, zeros in np.c_[keys, room] for item in lists[key] + [[0, 0]] * zeros]
        assert shelves.take(keys, room)[0].T.tolist() == expected
        shelves.put(keys, items := rng.integers(100, size=(2, 8)), firsts, counts)
        lists |= {key: items.T[first : first + count].tolist() for key, first, count in np.c_[keys, firsts, counts]}

"""Traces and deltas agree with plain lists and counters."""

from collections import Counter

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from tailrace.state import stateful
from tailrace.state.arrays import NONE
from tailrace.state.delta import Delta, consolidated
from tailrace.state.index import index_of
from tailrace.state.trace import Trace

keys = st.integers(0, 30)
batches = st.lists(keys, max_size=40).map(lambda each: np.array(each, np.int64))


@given(st.lists(st.tuples(batches, keys, keys), max_size=12))
def test_a_trace_gives_rows_by_key_and_then_in_their_order_of_arrival(steps):
    trace, expected, count = Trace(pa.table({"n": NONE})), [], 0
    for batch, low, high in steps:
        numbers, count = np.arange(count, count + len(batch)), count + len(batch)
        trace.add(batch, pa.table({"n": numbers}))
        expected = sorted([*expected, *zip(batch.tolist(), numbers.tolist(), strict=True)])
        assert trace.between(low, high).rows["n"].to_pylist() == [n for key, n in expected if low <= key < high]
        assert trace.take_before(low // 3).rows["n"].to_pylist() == [n for key, n in expected if key < low // 3]
        expected = [each for each in expected if each[0] >= low // 3]
        assert len(trace) == len(expected)


@given(st.lists(st.tuples(batches, st.sets(keys), st.integers(2, 9)), max_size=12))
def test_an_index_finds_the_live_ids_of_each_key(steps):
    key_of, count = {}, 0

    def alive(ids):
        return np.isin(ids, list(key_of))

    index = index_of(alive)
    for batch, wanted, divisor in steps:
        ids, count = np.arange(count, count + len(batch)), count + len(batch)
        key_of |= zip(ids.tolist(), batch.tolist(), strict=True)
        index.add(batch, ids)
        key_of = {each: key for each, key in key_of.items() if each % divisor}
        index = stateful.restore(index_of(alive), dict(stateful.save(index)))
        places, found = index.find(asked := np.array(sorted(wanted), np.int64))
        assert sorted(zip(found, asked[places], strict=True)) == [pair for pair in key_of.items() if pair[1] in wanted]


def test_runs_stay_few():
    trace = Trace(NONE)
    for key in np.random.default_rng(1).permutation(4000):
        trace.add(np.array([key]), np.array([key]))
        assert len(trace.pieces) <= 12


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from("abcd"), st.sampled_from([1, -1]))), st.integers(1, 4))
def test_consolidating_leaves_the_net_change_of_each_tick_even_if_hashes_collide(changes, hash_count):
    at, signs = (np.array([each[part] for each in changes], np.int64) for part in (0, 2))
    values = [value for _, value, _ in changes]
    hashes = np.array([ord(value) % hash_count for value in values], np.int64)
    left = consolidated(Delta(np.arange(len(changes)), at, signs), pa.array(values, pa.string()), hashes)
    added, removed = (Counter(each[:2] for each in changes if each[2] == sign) for sign in (1, -1))
    for sign, expected in ((1, added - removed), (-1, removed - added)):
        assert Counter(changes[row][:2] for row in left.side(sign).rows) == expected

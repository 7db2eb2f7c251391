"""Containers whose parts spill agree with plain arrays, and their copies share those parts."""

import numpy as np
import pyarrow as pa
import pytest

from tailrace.state import stateful
from tailrace.state.arrays import NONE
from tailrace.state.index import index_of
from tailrace.state.parts import Part
from tailrace.state.series import Series
from tailrace.state.store import NO_SPANS, Store
from tailrace.state.trace import Trace

BUDGET = 8192


@pytest.fixture(autouse=True)
def files(spilling):
    return spilling(BUDGET)


def copied(container, blank):
    return stateful.restore(blank, dict(stateful.save(container)))


def parts_of(container):
    return [each for _, each in stateful.save(container) if isinstance(each, Part)]


def assert_has_spilled(container):
    assert sum(each.memory_bytes for each in parts_of(container)) < BUDGET < stateful.weigh(container)


def test_a_trace_gives_its_rows_in_order_at_once_or_in_slices():
    random, trace, keys = np.random.default_rng(1), Trace(pa.table({"n": NONE})), NONE
    for step in range(100):
        batch = step * 5 + random.integers(-40 * (step % 7 == 0), 5, 20)
        trace.add(batch, pa.table({"n": len(keys) + np.arange(20)}))
        trace.keep(low=step)
        trace, keys = copied(trace, Trace(pa.table({"n": NONE}))), np.append(keys, batch)
    assert_has_spilled(trace)
    expected = [n for n in np.argsort(keys, kind="stable").tolist() if 120 <= keys[n] < 450]
    assert trace.rows_between(120, 450)["n"].to_pylist() == expected
    slices = [run.rows["n"].to_pylist() for run, _ in trace.slices(120, 450)]
    assert [n for each in slices for n in each] == expected
    assert max(map(len, slices)) < len(expected) / 5


@pytest.mark.parametrize("key_count", [3, 500])
def test_an_index_is_merged_in_slices(key_count):
    random, key_of = np.random.default_rng(2), NONE

    def alive(ids):
        return (ids % 3 > 0) | (ids >= len(key_of) - 100)

    index = index_of(alive)
    for _ in range(30):
        batch = random.integers(key_count, size=random.integers(1, 100))
        ids, key_of = len(key_of) + np.arange(len(batch)), np.append(key_of, batch)
        index.add(batch, ids)
        wanted = np.unique(random.integers(key_count, size=20))
        places, found = index.find(wanted)
        assert key_of[found].tolist() == wanted[places].tolist()
        assert sorted(found) == np.flatnonzero(np.isin(key_of, wanted) & alive(np.arange(len(key_of)))).tolist()
    assert_has_spilled(index)
    assert len(index.levels) < 8
    assert max(each.nbytes for each in parts_of(index)) < BUDGET / 4


def test_a_series_is_searched_and_read_across_its_blocks():
    random, series, values = np.random.default_rng(3), Series(), NONE
    for step in range(80):
        batch = np.sort(random.integers(3 * step, 3 * step + 4, random.integers(50)))
        series.extend(batch)
        series.drop_before(first := len(values) // 4)
        series, values = copied(series, Series()), np.append(values, batch)
        asked, indexes = random.integers(-5, 260, 30), random.integers(first, len(values), 30)
        assert series.search(asked).tolist() == (np.searchsorted(values[first:], asked) + first).tolist()
        assert series.at(indexes).tolist() == values[indexes].tolist()
        assert np.concatenate([each for _, each in series.stretches()]).tolist() == values[first:].tolist()
    assert_has_spilled(series)


@pytest.mark.parametrize("leave_in_order", [True, False])
def test_a_store_keeps_its_living_rows_and_lets_the_files_of_the_others_go(leave_in_order, tmp_path):
    random, store, living = np.random.default_rng(4), Store(), NONE
    for _ in range(60):
        before = {*parts_of(store)}
        living = np.append(living, store.add(pa.table({"id": store.next_id + np.arange(80)})))
        gone = np.sort((living if leave_in_order else random.permutation(living))[: max(len(living) - 1500, 0)])
        store.settle(NO_SPANS, gone)
        store, living = copied(store, Store()), np.setdiff1d(living, gone)
        assert store.take(ids := random.permutation(living)[:50])["id"].to_pylist() == ids.tolist()
        assert np.flatnonzero(store.alive(np.arange(store.next_id))).tolist() == living.tolist()
        # Rows that leave in order go with their chunks, so no other row is written again.
        assert not leave_in_order or len({*parts_of(store)} - before) <= 2
    assert_has_spilled(store)
    assert len([*(tmp_path / "state").iterdir()]) <= len({*parts_of(store), *before})

"""Each way of computing OVER along a stream, against a list of the frame's rows."""

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from tailrace.engine.aggregates.aggregator import FAULTY
from tailrace.engine.aggregates.frames import new_frames
from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.times import Span
from tailrace.plan.partials import Fold, Grouping
from tailrace.plan.plans import KEY, Running
from tailrace.plan.windows import LastRows, Range, Unbounded, Window
from tailrace.state import stateful

OF_VALUES = {
    Fold.COUNT: lambda frame: sum(value is not None for value in frame),
    Fold.SUM: lambda frame: sum(filter(None, frame)) if any(value is not None for value in frame) else None,
    Fold.MIN: lambda frame: min((value for value in frame if value is not None), default=None),
    Fold.FIRST: lambda frame: frame[0],
    Fold.LAST: lambda frame: frame[-1],
}
extents = st.just(Unbounded()) | st.integers(1, 5).map(LastRows) | st.integers(0, 6).map(lambda n: Range(Span(n)))
rows = st.tuples(st.sampled_from([b"a", b"b", b"c", b"a long key"]), st.integers(0, 3), st.none() | st.integers(-9, 9))


def frame_of(extent, earlier):
    key, time, _ = earlier[-1]
    own = [(at, value) for each, at, value in earlier if each == key]
    if isinstance(extent, Range):
        return [value for at, value in own if at >= time - extent.span.nominal]
    return [value for _, value in own][-getattr(extent, "count", 0) :]


def measured(batch, folds):
    keys, values = pa.array([row[0] for row in batch], pa.binary()), pa.array([row[2] for row in batch], pa.int64())
    return pa.table({KEY: keys, **{fold.name: values for fold in folds}, FAULTY: pa.nulls(len(batch), pa.bool_())})


@given(
    extents,
    st.lists(st.sampled_from(list(OF_VALUES)), min_size=1, unique=True),
    st.lists(st.tuples(st.lists(rows, min_size=1, max_size=12), st.booleans()), max_size=10),
)
def test_each_row_gets_the_partials_of_its_own_frame(extent, folds, steps):
    grouping = Grouping((), tuple((Column(fold.name, types.BIGINT), fold) for fold in folds), "")
    running, seen, clock = Running(Window(extent, partition=("k",)), grouping), [], 0
    frames = new_frames(running, measured([], folds))
    for batch, restarts in steps:
        times = clock + np.cumsum([gap for _, gap, _ in batch])
        partials, owners = frames.partials(measured(batch, folds), times, times[-1])
        for (key, _, value), time, found in zip(
            batch, times, partials.take(np.argsort(owners)).to_pylist(), strict=True
        ):
            seen.append((key, clock := time, value))
            assert found == {fold.name: OF_VALUES[fold](frame_of(extent, seen)) for fold in folds}
        if restarts:
            frames = stateful.restore(new_frames(running, measured([], folds)), dict(stateful.save(frames)))


def test_rows_and_keys_that_no_frame_can_reach_are_forgotten():
    grouping = Grouping((), ((Column("FIRST", types.BIGINT), Fold.FIRST),), "")
    for extent, keys_change in ((Range(Span(2)), True), (LastRows(3), False), (Unbounded(), False)):
        frames, weights = new_frames(Running(Window(extent, partition=("k",)), grouping), None), []
        for step in range(200):
            batch = [(b"%d %d" % (key % 20, step * keys_change), 0, 1) for key in range(50)]
            frames.partials(measured(batch, [Fold.FIRST]), np.full(50, step), step)
            weights.append(stateful.weigh(frames))
        assert max(weights[100:]) <= max(weights[:100])

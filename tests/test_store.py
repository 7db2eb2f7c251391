import numpy as np
import pyarrow as pa
import pytest

from tailrace.state.store import NO_SPANS, Store


@pytest.mark.parametrize("dying", [0.3, 0.6, 0.97, 1])
def test_rows_are_found_by_id_in_any_order_however_many_were_swept_out(dying):
    random, store, is_alive = np.random.default_rng(4), Store(), np.empty(0, bool)
    for _ in range(12):
        for count, dies in ((random.integers(400), dying), (random.integers(2) * 30, 0)):
            store.add(pa.table({"id": np.arange(len(is_alive), len(is_alive) + count)}))
            is_alive = np.append(is_alive, np.ones(count, bool))
            gone = np.flatnonzero(is_alive & (random.random(len(is_alive)) < dies))
            store.settle(NO_SPANS, gone)
            is_alive[gone] = False
            for asked in (3, len(is_alive)):
                ids = random.permutation(len(is_alive))[:asked]
                assert store.alive(ids).tolist() == is_alive[ids].tolist()
                assert store.take(ids[is_alive[ids]])["id"].to_pylist() == ids[is_alive[ids]].tolist()

import numpy as np
import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from tailrace.state import stateful
from tailrace.state.keys import KeyCodes

keys = st.lists(st.binary(max_size=2) | st.binary(min_size=6, max_size=40) | st.integers(0, 20).map(bytes), max_size=80)


@given(st.lists(st.tuples(keys, st.integers(0, 3), st.booleans()), max_size=12))
def test_keys_have_the_same_code_exactly_when_they_are_equal(steps):
    codes, known = KeyCodes(), {}
    for batch, released, restart in steps:
        for key, code in zip(batch, codes.encode(pa.chunked_array([batch], pa.binary())).tolist(), strict=True):
            assert known.setdefault(key, code) == code
        assert len(set(known.values())) == len(known)
        gone = [known.pop(key) for key in list(known) if len(key) % 4 == released]
        codes.release(np.array(gone, np.int64))
        if restart:
            codes = stateful.restore(KeyCodes(), dict(stateful.save(codes)))
    assert codes.size == len(known) + len(codes.free)

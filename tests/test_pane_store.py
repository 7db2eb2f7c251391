import numpy as np
import pyarrow as pa

from tailrace.engine.shared.pane_store import PaneStore, Pieces
from tailrace.model.definitions import Column
from tailrace.model.types import TEXT


def test_large_pieces_of_a_pane_do_not_wait_to_be_many():
    piece = Pieces(pa.table({"synopsis": ["x" * 50_000]}), np.zeros(1, np.int64), np.zeros(1, np.int64))
    store = PaneStore((Column("synopsis", TEXT),), merged=lambda _: piece)
    for number in range(20):
        store.append(piece, 0)
        store.merge_newest_pane(was_newest=0 if number else -1)
        assert len(store.rows) <= 2

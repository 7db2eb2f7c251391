"""Finding rows by key, in time that follows the batch and not the state."""

import itertools
from collections import deque
from collections.abc import Callable

import numpy as np
import pyarrow as pa

from tailrace.model.times import Int64s
from tailrace.runtime.operators.arrays import NONE, Mask, grown, spread
from tailrace.runtime.operators.stateful import Stateful

# What Python spends on one short key and its place in a dict.
_BYTES_PER_KEY = 130


class KeyCodes(Stateful):
    """Gives each key a small number, for use as an index into arrays. Numbers are used again once freed.

    The dict is only ever driven by `map` over a batch's distinct keys, so no Python code runs for each.
    """

    def __init__(self) -> None:
        self._codes: dict[bytes, int] = {}
        self._keys = np.empty(0, object)
        self.size = 0
        """One more than the highest code."""
        self.free = NONE
        self.saved: pa.Table | None = None

    def encode(self, keys: pa.ChunkedArray) -> Int64s:
        encoded = keys.combine_chunks().dictionary_encode()
        names = encoded.dictionary.to_numpy(zero_copy_only=False)
        codes = np.fromiter(map(self._codes.get, names, itertools.repeat(-1)), np.int64, len(names))
        if len(new := np.flatnonzero(codes < 0)):
            reused, self.free = self.free[: len(new)], self.free[len(new) :]
            codes[new] = np.append(reused, np.arange(self.size, self.size + len(new) - len(reused)))
            self.size += len(new) - len(reused)
            self._keys = grown(self._keys, self.size, None)
            self._keys[codes[new]] = names[new]
            self._codes.update(zip(names[new], codes[new].tolist(), strict=True))
        result: Int64s = codes[encoded.indices.to_numpy()]
        return result

    def release(self, codes: Int64s) -> None:
        """The codes must be distinct, and in use."""
        if len(codes):
            deque(map(self._codes.pop, self._keys[codes]), maxlen=0)
            self._keys[codes] = None
            self.free = np.append(self.free, codes)

    def release_all_but(self, kept: Int64s) -> None:
        unused = np.ones(self.size, bool)
        unused[kept] = unused[self.free] = False
        self.release(np.flatnonzero(unused))

    def before_saving(self) -> None:
        self.saved = pa.table({"key": pa.array(self._keys[: self.size], pa.large_binary())})

    def after_restoring(self) -> None:
        assert self.saved is not None
        self._keys, self.saved = self.saved["key"].to_numpy().copy(), None
        self._codes = dict(zip(self._keys, itertools.count()))
        self._codes.pop(None, None)  # type: ignore[call-overload]

    def hidden_bytes(self) -> int:
        return len(self._codes) * _BYTES_PER_KEY


class Index(Stateful):
    """Row ids by a number, as a few sorted runs. Ids that are no longer `alive` go when their run is merged."""

    def __init__(self, alive: Callable[[Int64s], Mask]) -> None:
        self._alive = alive
        self.keys: list[Int64s] = []
        self.ids: list[Int64s] = []

    def add(self, keys: Int64s, ids: Int64s) -> bool:
        """Return whether all is now in one run, which then has no dead ids."""
        if not len(keys):
            return False
        order = np.argsort(keys)
        keys, ids, merged = keys[order], ids[order], False
        while self.keys and len(self.keys[-1]) <= 2 * len(keys):
            older_keys, older_ids = self.keys.pop(), self.ids.pop()
            alive = self._alive(older_ids)
            keys, ids, merged = np.append(older_keys[alive], keys), np.append(older_ids[alive], ids), True
        if merged:
            order = np.argsort(keys, kind="stable")
            keys, ids = keys[order], ids[order]
        self.keys.append(keys)
        self.ids.append(ids)
        return len(self.keys) == 1

    def find(self, wanted: Int64s) -> tuple[Int64s, Int64s]:
        """For sorted, distinct keys, return each match's place in `wanted`, and its id."""
        places, found = [NONE], [NONE]
        for keys, ids in zip(self.keys, self.ids, strict=True):
            first = np.searchsorted(keys, wanted)
            hits = np.flatnonzero(keys[np.minimum(first, len(keys) - 1)] == wanted)
            counts = np.searchsorted(keys, wanted[hits], "right") - first[hits]
            places.append(np.repeat(hits, counts))
            found.append(ids[spread(first[hits], counts)])
        ids = np.concatenate(found)
        alive = self._alive(ids)
        return np.concatenate(places)[alive], ids[alive]

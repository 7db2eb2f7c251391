"""Dropping the rows that only a row from behind the clock could touch, such as the groups of buckets that are over.

keys      . . . . [###] . . [#] . . . |###########>          # is in memory
                   touched             edge
"""

from collections.abc import Callable, Iterable, Sequence

from tailrace.state.row_trace import KeyRange, RowTrace

_FEW_ENTRIES = 1024
# All buckets that were touched since the last look stay. A few more do, for a few looks, for the sake of a trickle.
_FEW_BUCKETS, _FEW_LOOKS = 16, 8


class Forgetter:
    """For traces whose first column has a horizon. It looks only once they have grown by half."""

    def __init__(self, edge: bytes = b"") -> None:
        self.edge = edge
        self._touched: dict[KeyRange, int] = {}
        """Oldest first, each with the number of looks before it was last touched."""
        self._kept = self._looks = 0

    def touch(self, buckets: Iterable[KeyRange]) -> list[KeyRange]:
        """Keep these for a while. Return those that were forgotten, which the caller must put back."""
        # An operator's remembered state may have the old one.
        forgotten, self._touched = [], dict(self._touched)
        for bucket in buckets:
            if self._touched.pop(bucket, None) is None and bucket[0] < self.edge:
                forgotten.append(bucket)
            self._touched[bucket] = self._looks
        return forgotten

    def forget(self, traces: Sequence[RowTrace], horizon: Callable[[], bytes], at_once: bool = False) -> None:
        """With `at_once`, it does not wait to look, and spares no bucket."""
        size = sum(map(len, traces)) + len(self._touched)
        self._kept = min(self._kept, size)
        if size < self._kept * 3 // 2 + _FEW_ENTRIES and not at_once:
            return
        self._touched = {} if at_once else self._recent()
        self.edge, self._looks = max(self.edge, horizon()), self._looks + 1
        for trace in traces:
            trace.forget_below(self.edge, spared=list(self._touched))
        self._kept = sum(map(len, traces)) + len(self._touched)

    def _recent(self) -> dict[KeyRange, int]:
        first_of_few = len(self._touched) - _FEW_BUCKETS
        return {
            bucket: look
            for place, (bucket, look) in enumerate(self._touched.items())
            if look == self._looks or (place >= first_of_few and look + _FEW_LOOKS > self._looks)
        }

"""A set of whole numbers, such as times, as sorted ranges that do not touch. Both ends belong to a range."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tailrace.model.times import FOREVER, Int64s
from tailrace.state.arrays import NONE, Mask, spread


@dataclass(frozen=True, eq=False)
class Ranges:
    lows: Int64s
    highs: Int64s

    @staticmethod
    def of(lows: Int64s | Sequence[int], highs: Int64s | Sequence[int], step: int = 1) -> "Ranges":
        """Take any ranges, empty ones too. Those that are at most `step` apart become one.

        >>> list(Ranges.of([20, 0, 9, 7], [30, 5, 8, 7], step=2))
        [(0, 7), (20, 30)]
        """
        lows, highs = np.asarray(lows, np.int64), np.asarray(highs, np.int64)
        if not len(order := np.flatnonzero(lows <= highs)):
            return NO_RANGES
        order = order[np.argsort(lows[order])]
        lows, highs = lows[order], np.maximum.accumulate(highs[order])
        is_first = np.append(True, lows[1:] - step > highs[:-1])
        return Ranges(lows[is_first], highs[np.roll(is_first, -1)])

    @staticmethod
    def from_json(pairs: Sequence[Sequence[int]]) -> "Ranges":
        return Ranges.of([low for low, _ in pairs], [high for _, high in pairs])

    def __len__(self) -> int:
        return len(self.lows)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return zip(self.lows.tolist(), self.highs.tolist(), strict=True)

    def __getitem__(self, which: slice) -> "Ranges":
        return Ranges(self.lows[which], self.highs[which])

    def __or__(self, other: "Ranges") -> "Ranges":
        return Ranges.of(np.append(self.lows, other.lows), np.append(self.highs, other.highs))

    def __and__(self, other: "Ranges") -> "Ranges":
        """
        >>> list(Ranges.of([0, 10], [5, 20]) & Ranges.of([3, 15], [11, 16]))
        [(3, 5), (10, 11), (15, 16)]
        """
        first = np.searchsorted(other.highs, self.lows)
        counts = np.maximum(np.searchsorted(other.lows, self.highs, "right") - first, 0)
        own, theirs = np.repeat(np.arange(len(self)), counts), spread(first, counts)
        return Ranges(np.maximum(self.lows[own], other.lows[theirs]), np.minimum(self.highs[own], other.highs[theirs]))

    def __sub__(self, other: "Ranges") -> "Ranges":
        return self & Ranges.of(np.append(-FOREVER, other.highs + 1), np.append(other.lows - 1, FOREVER))

    @property
    def low(self) -> int:
        return int(self.lows[0]) if len(self) else FOREVER

    @property
    def high(self) -> int:
        return int(self.highs[-1]) if len(self) else -FOREVER

    def within(self, low: int = -FOREVER, high: int = FOREVER) -> "Ranges":
        return self & Ranges.of([low], [high])

    def meets(self, lows: Int64s, highs: Int64s) -> Mask:
        """Which of these ranges have a number of this set?"""
        next_lows = np.append(self.lows, FOREVER + 1)[np.searchsorted(self.highs, lows)]
        return np.asarray((next_lows <= highs) & (lows <= highs))

    def holds(self, values: Int64s) -> Mask:
        return self.meets(values, values)


NO_RANGES = Ranges(NONE, NONE)

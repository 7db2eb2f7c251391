"""The rows in hand for one beat of MATCH_RECOGNIZE: for each key that it touches, those kept and then the new ones."""

from dataclasses import dataclass

import numpy as np

from tailrace.model.times import Int64s

# The lines of a block. Each row has its own facts, and those of the attempt to start a match at it.
ID, TIME, MEETS, FAULTS, IS_COVERED, STATUS, LENGTH, END_MARK = range(LINES := 8)
UNTRIED, OPEN, DECIDED, PASSED = range(4)
"""An attempt's STATUS. It is PASSED once the search for matches has gone beyond it."""
NO_MATCH, FAILED = -1, -2
"""In place of the LENGTH of an attempt's best match so far."""


@dataclass(frozen=True)
class Block:
    """A row's position is its column in `lines`. MEETS has a bit for each variable that it may be mapped to,
    and FAULTS for those of them where that is an error.

    Key i has the positions [firsts[i], afters[i]), and `owners` has each position's i.
    """

    lines: Int64s
    firsts: Int64s
    afters: Int64s
    owners: Int64s

    @classmethod
    def of(cls, lines: Int64s, counts: Int64s) -> "Block":
        afters = np.cumsum(counts)
        return cls(lines, afters - counts, afters, np.repeat(np.arange(len(counts)), counts))

    def __len__(self) -> int:
        return len(self.owners)

    def count_by_key(self, positions: Int64s) -> Int64s:
        return np.bincount(self.owners[positions], minlength=len(self.firsts))

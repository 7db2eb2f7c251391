"""How long a query may keep the others waiting, and what it has cost.

A turn may take 0.15 s, and more for many rows. What it takes beyond that comes out of a credit of one
second, which grows back slowly. So a query that is slow once is waited for, and one that is always slow is not.
"""

import time
from dataclasses import dataclass

LONGEST_TURN = 1.0
FREE_SECONDS, _FREE_A_ROW = 0.15, 20e-6
_CREDIT_A_SECOND = 0.1


@dataclass
class Usage:
    oid: int = 0
    """Who is to blame if the runtime crashes in its turn. See `Suspects`."""
    cpu_seconds: float = 0.0
    _credit_whole_at: float = 0.0
    """The monotonic time by which its credit will have grown back."""

    @property
    def is_in_debt(self) -> bool:
        return self._debt(time.monotonic()) > 0

    def allowance(self, rows: int) -> float:
        """Return for how many seconds the others wait for its turn over this many rows."""
        return min(LONGEST_TURN, _free_seconds(rows) + LONGEST_TURN - self._debt(time.monotonic()))

    def note_turn(self, seconds: float, rows: int) -> None:
        if (overrun := seconds - _free_seconds(rows)) > 0:
            debt = min(LONGEST_TURN, self._debt(now := time.monotonic()) + overrun)
            self._credit_whole_at = now + debt / _CREDIT_A_SECOND

    def _debt(self, now: float) -> float:
        return max(0.0, self._credit_whole_at - now) * _CREDIT_A_SECOND


def _free_seconds(rows: int) -> float:
    return FREE_SECONDS + rows * _FREE_A_ROW

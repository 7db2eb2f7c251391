"""Choosing the order of steps that each discard some rows, by what they have lately cost and discarded."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

Step = TypeVar("Step", bound=Hashable)

# What passes changes with the data, and is soon measured. What a row costs changes little, and is measured with noise.
_SELECTIVITY_HALF_LIFE_ROWS = 4096
_COST_HALF_LIFE_ROWS = 1 << 19


@dataclass
class Gauge:
    """The totals, and sums in which older rows count for less."""

    rows_in: int = 0
    rows_out: int = 0
    offered: float = 0.0
    passed: float = 0.0
    paid_for: float = 0.0
    paid: float = 0.0

    @property
    def rank(self) -> float:
        """What it costs to discard a row. Steps are best taken in rising order of that; one never tried goes first."""
        if not self.offered:
            return 0.0
        return self.paid / self.paid_for / max(1 - self.passed / self.offered, 1e-6)


class Eddy(Generic[Step]):
    """
    >>> eddy = Eddy()
    >>> eddy.note("lax", 1000, 990, cost=1.0), eddy.note("strict", 1000, 10, cost=5.0), eddy.order(["lax", "strict"])
    (None, None, ['strict', 'lax'])
    """

    def __init__(self) -> None:
        self.gauges: dict[Step, Gauge] = {}

    def order(self, steps: Iterable[Step]) -> list[Step]:
        return sorted(steps, key=lambda step: self.gauges[step].rank if step in self.gauges else 0.0)

    def note(self, step: Step, rows_in: int, rows_out: int, cost: float) -> None:
        if not rows_in:
            return
        gauge = self.gauges.setdefault(step, Gauge())
        gauge.rows_in, gauge.rows_out = gauge.rows_in + rows_in, gauge.rows_out + rows_out
        kept = 0.5 ** (rows_in / _SELECTIVITY_HALF_LIFE_ROWS)
        gauge.offered, gauge.passed = gauge.offered * kept + rows_in, gauge.passed * kept + rows_out
        kept = 0.5 ** (rows_in / _COST_HALF_LIFE_ROWS)
        gauge.paid_for, gauge.paid = gauge.paid_for * kept + rows_in, gauge.paid * kept + cost

    def keep_only(self, steps: Iterable[Step]) -> None:
        self.gauges = {step: self.gauges[step] for step in steps if step in self.gauges}

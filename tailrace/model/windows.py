"""Windows: when a query ticks, and which rows it then sees."""

import math
from dataclasses import dataclass

from tailrace.model.times import format_duration


@dataclass(frozen=True)
class TimeWindow:
    """Ticks at each multiple of `advance`, and holds [tick - visible, tick)."""

    visible: int
    advance: int

    def __str__(self) -> str:
        return f"< VISIBLE '{format_duration(self.visible)}' ADVANCE '{format_duration(self.advance)}' >"

    def tick_after(self, instant: int) -> int:
        """
        >>> TimeWindow(5, 5).tick_after(10), TimeWindow(5, 5).tick_after(-1)
        (15, 0)
        """
        return (instant // self.advance + 1) * self.advance

    @property
    def pane_width(self) -> int:
        """The widest slice of time that no window edge cuts.

        panes     [0 2)[2 4)[4 6)[6 8)[8 10)
        window         [-------------)

        >>> TimeWindow(visible=6, advance=4).pane_width
        2
        """
        return math.gcd(self.visible, self.advance)


@dataclass(frozen=True)
class NowWindow:
    """Ticks on every row, and holds that row alone."""

    def __str__(self) -> str:
        return "< NOW >"


Window = TimeWindow | NowWindow

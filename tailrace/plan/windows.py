"""Windows: when a query ticks, and which rows it then sees."""

import math
from dataclasses import dataclass

from tailrace.model.times import SECOND, Span, format_instant

# Every time zone's midnight is at a multiple of this.
_QUARTER_HOUR = 900 * SECOND


@dataclass(frozen=True)
class Now:
    """The row at hand."""


@dataclass(frozen=True)
class Range:
    span: Span


@dataclass(frozen=True)
class LastRows:
    count: int
    within: Span | None = None


@dataclass(frozen=True)
class Unbounded:
    pass


@dataclass(frozen=True)
class Landmark:
    """With `reset`, the left edge moves on from `at` in steps of that size."""

    at: int | None = None
    reset: Span | None = None


@dataclass(frozen=True)
class Session:
    gap: int


Extent = Now | Range | LastRows | Unbounded | Landmark | Session


@dataclass(frozen=True)
class TimeWindow:
    """The plain time window: it ticks at `phase` past each multiple of `advance`, and holds [tick - visible, tick)."""

    visible: int
    advance: int
    phase: int = 0

    def tick_after(self, instant: int) -> int:
        """
        >>> TimeWindow(5, 5).tick_after(10), TimeWindow(5, 5).tick_after(-1)
        (15, 0)
        """
        return instant + self.advance - (instant - self.phase) % self.advance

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
class Window:
    """`advance` is a length of time, a number of rows, or None for every row.

    With `whole_first`, as in TelegraphCQ, `start_at` is where the first window starts and not where it ends.
    """

    extent: Extent
    advance: Span | int | None = None
    partition: tuple[str, ...] = ()
    zone: str | None = None
    start_at: int | None = None
    start_after: int | None = None
    whole_first: bool = False

    def __str__(self) -> str:
        words = [f"PARTITION BY {', '.join(self.partition)}"] if self.partition else []
        match self.extent:
            case Now():
                words.append("NOW")
            case Range(span):
                words.append(f"VISIBLE '{span}'")
            case LastRows(count, within):
                words.append(f"VISIBLE {count} ROWS" + (f" WITHIN '{within}'" if within else ""))
            case Unbounded():
                words.append("VISIBLE UNBOUNDED")
            case Landmark(at, reset):
                words.append(f"LANDMARK '{format_instant(at or 0)}'" + (f" RESET '{reset}'" if reset else ""))
            case Session(gap):
                words.append(f"SESSION '{Span(gap)}'")
        if isinstance(self.advance, int):
            words.append(f"ADVANCE {self.advance} ROWS")
        elif self.advance:
            words.append(f"ADVANCE '{self.advance}'")
        if self.zone:
            words.append(f"TIME ZONE {self.zone!r}")
        return f"< {' '.join(words)} >"

    @property
    def plain(self) -> TimeWindow | None:
        if isinstance(self.extent, Range) and isinstance(self.advance, Span):
            visible, advance = Span(self.extent.span.micros), Span(self.advance.micros)
            if self == Window(Range(visible), advance, self.partition, start_at=self.start_at):
                return TimeWindow(visible.micros, advance.micros, (self.start_at or 0) % advance.micros)
        return None

    @property
    def length(self) -> int | None:
        """About how much time it holds, where that is fixed."""
        span = self.extent.span if isinstance(self.extent, Range) else getattr(self.extent, "reset", None)
        return span.nominal if span else None

    @property
    def grain(self) -> int:
        """Each edge of each of its windows is at a multiple of this.

        >>> Window(Range(Span(60)), Span(40), start_at=1010).grain
        10
        """
        extent = self.extent
        if not isinstance(self.advance, Span) or not isinstance(extent, Range | Landmark | Unbounded):
            return 1
        spans = [self.advance, *filter(None, (getattr(extent, name, None) for name in ("span", "reset")))]
        by_calendar = self.zone is not None or any(each.is_calendar for each in spans)
        starts = (self.start_at or 0, getattr(extent, "at", None) or 0)
        return math.gcd(*(each.micros for each in spans), *starts, _QUARTER_HOUR if by_calendar else 0)

    @property
    def has_start(self) -> bool:
        return self.start_at is not None or self.start_after is not None

    @property
    def is_now(self) -> bool:
        return isinstance(self.extent, Now)

    @property
    def is_eager(self) -> bool:
        return self.advance is None and not isinstance(self.extent, Session)

    @property
    def ticks_by_time(self) -> bool:
        return isinstance(self.advance, Span) or isinstance(self.extent, Session)

    @property
    def ticks_by_key(self) -> bool:
        """Does each tick hold one key's rows alone?"""
        return isinstance(self.extent, Session) or (bool(self.partition) and isinstance(self.advance, int))

    @property
    def needs_keys(self) -> bool:
        """Otherwise the union of the keys' windows is just the window."""
        return self.ticks_by_key or (bool(self.partition) and isinstance(self.extent, LastRows))

    @property
    def keeps_all(self) -> bool:
        return isinstance(self.extent, Unbounded) or (isinstance(self.extent, Landmark) and not self.extent.reset)


NOW = Window(Now())
UNBOUNDED = Window(Unbounded())

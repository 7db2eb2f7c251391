"""What the runtime needs of a query with windows of its own, to rewind or replace it, wherever those windows are."""

from typing import Self

from tailrace.engine.relational import stragglers
from tailrace.engine.ticks.query import Outputs, Query
from tailrace.model.times import NO_TIME


class WindowedQuery(Query):
    @property
    def clocks(self) -> list[int | None]:
        """Those of the plan's sources."""
        raise NotImplementedError

    @property
    def reached(self) -> int:
        """How far its windows have moved, or NO_TIME if they have not begun."""
        raise NotImplementedError

    @property
    def latest_end(self) -> int:
        """The time of its windows' latest tick, silent or not, or NO_TIME if they have had none."""
        raise NotImplementedError

    @property
    def quiet_since(self) -> int:
        """The earliest time from which one of its windows has counted empty ticks towards a gap."""
        raise NotImplementedError

    @property
    def latest_start(self) -> int:
        """That of its first window. Only a query that fills a REPLACE table must know it."""
        raise NotImplementedError

    @property
    def is_before_start_at(self) -> bool:
        start_at, latest = self.plan.start_at, self.latest_end
        return start_at is not None and latest != NO_TIME and latest < start_at

    def takes_behind(self, source: int) -> bool:
        """An archive that it follows is read as of each tick, like a table."""
        streams = self.plan.streams
        return source >= len(streams) or stragglers.takes_behind(self.plan, streams[source])

    def earliest(self, clock: int) -> int:
        """Return a time that the left edge of its first window is never again before."""
        raise NotImplementedError

    def begin_in_gap(self) -> None:
        """Too many windows before its start were empty."""
        raise NotImplementedError

    def latest_again(self) -> Outputs:
        """Evaluate the latest tick that the query had, or would have had, with the windows as they are."""
        raise NotImplementedError

    def as_new(self) -> Self:
        """Return the same query with these windows, as though it had had no tick yet."""
        raise NotImplementedError

    def take_over(self, old: Self, copy: bool) -> None:
        """Go on with the windows of a query whose inputs are the same. Unless we `copy`, it may lose them."""
        raise NotImplementedError

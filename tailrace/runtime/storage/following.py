"""What the engine and the threads of one-time statements know together about tables that views follow.

A write to a followed table notes its changes, and the engine commits it. Other writes commit on their own, as fast as
ever. So a new follower must wait for the transactions that have already written the table without notes.
"""

import itertools
import threading
from collections import Counter
from collections.abc import Iterable, Sequence

from tailrace.model.errors import Notice, SqlError


class StillFillingError(SqlError):
    """A one-time reader of the view waits instead."""


class Following:
    def __init__(self) -> None:
        self.committing = threading.Lock()
        """Held from a table's commit until its views' is done. A reader of views holds it to take its snapshot."""
        self.troubles: dict[int, SqlError | Notice] = {}
        """By a view's oid: why it cannot be read, or what its readers are warned of."""
        self.held_up: dict[int, bool] = {}
        """The results whose readers must ask the engine first. True if their query is behind, and not paused."""
        self.is_any_behind = False
        """The same for cursors."""
        self._lock = threading.Lock()
        self._followed: set[int] = set()
        self._unnoted: Counter[int] = Counter()
        self._moments = itertools.count(1)
        self._last_unnoted: dict[int, int] = {}

    def may_hold_up(self, oids: Sequence[int]) -> bool:
        """With no oids, any query may be the one."""
        return any(oid in self.held_up for oid in oids) if oids else self.is_any_behind

    def follow(self, oid: int) -> None:
        with self._lock:
            self._followed.add(oid)

    def unfollow(self, oid: int) -> None:
        with self._lock:
            self._followed.discard(oid)

    def has_unnoted(self, oid: int) -> bool:
        return oid in self._unnoted

    def must_note(self, oids: set[int], unnoted: set[int]) -> bool:
        """For a write to these tables. If it need not, they join those that its transaction has written `unnoted`."""
        with self._lock:
            if oids & self._followed:
                return True
            self._unnoted.update(oids - unnoted)
            unnoted |= oids
            return False

    def end_unnoted(self, oids: set[int]) -> bool:
        """Return whether a follower may have been waiting for this."""
        with self._lock:
            self._unnoted -= Counter(oids)
            self._last_unnoted |= dict.fromkeys(oids, self.moment())
            return bool(oids & self._followed)

    def forget(self, oid: int) -> None:
        """The table is gone."""
        with self._lock:
            self._last_unnoted.pop(oid, None)

    def moment(self) -> int:
        return next(self._moments)

    def may_be_stale(self, oids: Iterable[int], since: int) -> bool:
        """DuckDB lets a transaction delete a row that another has since updated in place, as only unnoted writes do."""
        return any(self._last_unnoted.get(oid, 0) > since for oid in oids)

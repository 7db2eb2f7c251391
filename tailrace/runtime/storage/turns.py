"""Taking turns at a table, so that its feed and sessions that write the same rows do not fail each other.

DuckDB has no row locks: of two transactions that change a row, the later one fails. A feed's batch takes longer than
most statements, so under a steady load of those it would fail for ever. So a feed's transaction waits for the sessions
that have begun to write the table, and those that begin meanwhile wait for it. No one waits for long: a feed passes a
transaction that has been open for longer than its patience.

Nor does DuckDB see a conflict between an update in place and a delete. So a feed leaves it at an update in place only
if no session's transaction is open that has deleted the row as it was, or yet could.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from tailrace.model.errors import Canceled

_LOOK_EVERY = 0.05


class _Turn:
    has_passed = False
    """A transaction that had written the table was still open when the turn began."""


class Turns:
    """For worker threads. A writer is anything that stands for a session's transaction."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._writers: dict[object, dict[int, float]] = {}
        """For each writer and table, when it could begin to write."""
        self._turns: dict[int, _Turn] = {}
        """By table, the turn that its feed has, or waits for."""
        self._open: set[object] = set()
        """The writers that may have taken their snapshots."""
        self._alone = 0

    def enter(self, writer: object, tables: Iterable[int], is_canceled: Callable[[], bool] = bool) -> None:
        """Call this before each statement of a transaction, with the tables that it writes."""
        with self._changed:
            own = self._writers.setdefault(writer, {})
            new = [table for table in tables if table not in own]
            own |= dict.fromkeys(new, time.monotonic())
            ahead = {table: self._turns[table] for table in new if table in self._turns}
            while self._alone or any(self._turns.get(table) is turn for table, turn in ahead.items()):
                if is_canceled():
                    raise Canceled
                self._changed.wait(_LOOK_EVERY)
            self._open.add(writer)

    def leave(self, writer: object) -> None:
        with self._changed:
            self._open.discard(writer)
            if self._writers.pop(writer, None):
                self._changed.notify_all()

    @contextmanager
    def alone(self, table: int) -> Iterator[bool]:
        """Yield whether a table's turn has passed no transaction, and none is open. If so, none begins meanwhile."""
        with self._changed:
            # The overlapping commits of several tables must not keep a session waiting for ever.
            is_alone = not (self._turns[table].has_passed or self._open or (self._alone and self._writers))
            self._alone += is_alone
        try:
            yield is_alone
        finally:
            with self._changed:
                self._alone -= is_alone
                self._changed.notify_all()

    @contextmanager
    def feeding(self, table: int, patience: float) -> Iterator[None]:
        """Whoever takes several turns does so in the order of the tables' oids."""
        with self._changed:
            self._changed.wait_for(lambda: table not in self._turns)
            self._turns[table] = turn = _Turn()
            ahead = {writer: own[table] + patience for writer, own in self._writers.items() if table in own}
            while ends := [end for writer, end in ahead.items() if writer in self._writers and end > time.monotonic()]:
                self._changed.wait(max(ends) - time.monotonic())
            turn.has_passed = any(writer in self._writers for writer in ahead)
        try:
            yield
        finally:
            with self._changed:
                del self._turns[table]
                for writer, own in self._writers.items():
                    if table in own and writer not in ahead:
                        own[table] = time.monotonic()
                self._changed.notify_all()

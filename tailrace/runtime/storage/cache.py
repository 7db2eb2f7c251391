"""The memory of the database file: its cached pages, its keys' indexes, and its statements' work.

DuckDB has one limit for all three. It spills what it can at that limit, and then fails whoever allocates next, which
could be a commit. So its limit is out of reach as a rule. It is *lowered* only while one-time statements take much
memory and nobody else is in a call, and any other call lifts it first. The watchdog bounds what is left.
A one-time statement counts as such a call while it is young, so that a quick one does not fail for a greedy one.

An index is read into memory as it is used. A checkpoint frees the parts that have changed, and nothing frees the rest.
"""

import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from tailrace.duck.connection import Connection
from tailrace.ipc.budget import Budget
from tailrace.model.definitions import Relation, Table
from tailrace.model.errors import SqlError, SqlState

_PAGES = ("BASE_TABLE", "IN_MEMORY_TABLE", "OVERFLOW_STRINGS", "METADATA")
_INDEXES = "ART_INDEX"
_GAP_SECONDS, _SPILL_BYTES = 0.1, 32 << 20
_YOUNG_SECONDS, _LIFT_SECONDS = 0.1, 5.0


class Cache:
    """Each call to the database is made inside it, as a context, but for those of one-time statements."""

    def __init__(self, database: Connection, budget: Budget) -> None:
        self._budget = budget
        self._database = database.another()
        # An index is never evicted, so this one makes sure that `_evict` fails.
        self._database.execute("CREATE TEMP TABLE pinned (id INTEGER PRIMARY KEY); INSERT INTO pinned VALUES (0)")
        self._limiter = database.another()
        self._lock = threading.Condition()
        """For the limit, its connection, and the count of calls."""
        self._tending = threading.Lock()
        self._calls = 0
        self._young_until: dict[int, float] = {}
        """By the thread of each one-time statement."""
        self._lowered: int | None = None
        self._index_bytes = 0

    def __enter__(self) -> None:
        with self._lock:
            self._lift()
            self._calls += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._calls -= 1
            self._lock.notify()

    @contextmanager
    def one_time(self) -> Iterator[None]:
        with self._lock:
            self._lift()
            self._young_until[threading.get_ident()] = time.monotonic() + _YOUNG_SECONDS
        try:
            yield
        finally:
            with self._lock:
                del self._young_until[threading.get_ident()]
                self._lock.notify()

    def tend(self) -> bool:
        """Keep it to its shares, which may take long. Return whether statements take so much that this must go on."""
        with self._tending:
            usage = self._usage()
            used, share = sum(usage.values()), self._index_bytes + self._budget.work
            is_busy = used > share - self._budget.work // 2
            if sum(usage[tag] for tag in _PAGES) > self._budget.cache:
                self._evict()
            with self._lock:
                if not is_busy:
                    self._lift()
                elif self._lock.wait_for(self._may_lower, _GAP_SECONDS):
                    # Others wait while DuckDB spills down to the new limit, so that is done in steps.
                    self._lower(max(share, used - _SPILL_BYTES))
            return is_busy

    def empty(self) -> None:
        """Evict or spill all that can be."""
        with self._tending:
            self._evict()

    def return_freed_memory(self) -> None:
        """DuckDB's allocator, which all its databases share, does that whenever a limit is set."""
        with self._lock, suppress(SqlError):
            self._limiter.limit_memory(self._lowered or self._budget.out_of_reach)

    @contextmanager
    def adding_to(self, tables: Iterable[Relation]) -> Iterator[None]:
        """Refuse a write to a table with a key while indexes are past their share, and explain a lack of memory."""
        has_keys = any(
            each.kind != "CHECK" for table in tables if isinstance(table, Table) for each in table.constraints
        )
        if has_keys and self._index_bytes > self._budget.work:
            self._shrink_indexes()
        try:
            yield
        except SqlError as error:
            if has_keys and error.state is SqlState.OUT_OF_MEMORY:
                error.hint = (
                    "The index of a table's keys needs memory. Write fewer rows at once, or raise --memory-limit."
                )
            raise

    def close(self) -> None:
        with self._tending, self._lock:
            self._database.close()
            self._limiter.close()

    def _usage(self) -> dict[str, int]:
        rows = self._database.query("SELECT tag, memory_usage_bytes FROM duckdb_memory()")
        usage: dict[str, int] = dict(zip(*rows.to_pydict().values(), strict=True))
        self._index_bytes = usage[_INDEXES]
        return usage

    def _shrink_indexes(self) -> None:
        with self._tending:
            with self, suppress(SqlError):
                self._database.execute("CHECKPOINT")
            self._usage()
        if self._index_bytes > self._budget.work:
            message = f"out of memory: the indexes of tables' keys are past their share ({self._budget.work >> 20}MB)"
            hint = "Drop a table, or raise --memory-limit. A restart frees the parts that are no longer used."
            raise SqlError(SqlState.OUT_OF_MEMORY, message, hint=hint)

    def _may_lower(self) -> bool:
        return not self._calls and max(self._young_until.values(), default=0.0) < time.monotonic()

    def _lower(self, limit: int) -> None:
        """The limit stays as it is if more than that cannot be spilled."""
        if limit != self._lowered:
            # A SET that fails may have taken effect, and then it must be lifted too.
            self._lowered = self._lowered or self._budget.out_of_reach
            with suppress(SqlError):
                self._limiter.limit_memory(limit)
                self._lowered = limit

    def _lift(self) -> None:
        """The SET needs memory itself. Whoever has taken all of it soon spills or fails, so it is tried again."""
        deadline = time.monotonic() + _LIFT_SECONDS
        while self._lowered:
            try:
                self._limiter.limit_memory(self._budget.out_of_reach)
                self._lowered = None
            except SqlError as error:
                if error.state is not SqlState.OUT_OF_MEMORY or time.monotonic() > deadline:
                    raise

    def _evict(self) -> None:
        """DuckDB evicts all that it can before it refuses a limit, and so no call ever runs under this one."""
        with self._lock:
            # Whoever had to lift the limit would wait for the eviction.
            self._lift()
        with suppress(SqlError):
            self._database.limit_memory(1)

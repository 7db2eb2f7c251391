"""The input that a view has yet to apply, because it is behind, paused, or being filled.

    entries    first [ in memory | only in the table QUEUED ) next

An entry that `lasts` is committed with the round that brought it, and deleted in the commit of its effects. Any other
is written only if memory has no room for it, and the next start deletes it.
"""

import time
from collections import deque
from collections.abc import Iterator
from itertools import groupby, islice, pairwise, takewhile
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tailrace.ipc.spool import LIMIT_BYTES
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.sizes import format_size
from tailrace.model.times import instants
from tailrace.runtime.nodes.sources import Services
from tailrace.runtime.storage.database import QUEUED, Progress, one_of
from tailrace.runtime.views import inputs
from tailrace.runtime.views.inputs import Input

_SLICE_BYTES, _SLICE_ENTRIES = 16 << 20, 1024
# DuckDB holds 2,048 values at a time in its memory.
_PIECE_BYTES = 16 << 10
_MOST_ARRIVALS = 1024
_SCHEMA = pa.schema(
    {
        "node": pa.string(),
        "number": pa.int64(),
        "piece": pa.int64(),
        "size": pa.int64(),
        "lasts": pa.bool_(),
        "revises": pa.bool_(),
        "data": pa.binary(),
    }
)


class _Entry(NamedTuple):
    number: int
    size: int
    given: Input


class InputQueue:
    def __init__(self, node: str, services: Services, progress: Progress) -> None:
        self._node, self._services = node, services
        self._first: int = progress.get("first", 0)
        self._next: int = progress.get("next", 0)
        self.nbytes: int = progress.get("bytes", 0)
        self._revised_before: int = progress.get("revised_before", 0)
        self._written_before = self._next
        self._held: deque[_Entry] = deque()
        self.held_bytes = 0
        self._peeked, self._most_peeked = 0, _SLICE_ENTRIES
        self._arrivals: deque[tuple[int, float]] = deque()
        """Some entries' numbers and monotonic times. The first is no later than the first entry."""
        if self:
            self._arrivals.append((self._first, time.monotonic() - max(0.0, time.time() - progress["since"])))

    def __len__(self) -> int:
        return self._next - self._first

    @property
    def since(self) -> float | None:
        """When its first entry came, by the monotonic clock."""
        return arrivals[0][1] if (arrivals := self._arrivals) else None

    def progress(self) -> Progress:
        if (since := self.since) is None:
            return {}
        own = {"first": self._first, "next": self._next, "bytes": self.nbytes, "revised_before": self._revised_before}
        return own | {"since": time.time() - (time.monotonic() - since)}

    def put(self, given: Input, lasts: bool, is_for_reader: bool) -> None:
        """Raise if it is full: a reader's at the size of a spool, and a view's at about half of the disk's room."""
        entry = _Entry(self._next, given.nbytes, given)
        if self.nbytes > _SLICE_BYTES:
            self._check_room(is_for_reader)
        is_held = len(self._held) == len(self) and self._has_room_in_memory
        if is_held:
            self._hold(entry)
        if lasts or not is_held:
            self._write(entry, lasts)
        if len(self._arrivals) >= _MOST_ARRIVALS:
            self._arrivals = deque(islice(self._arrivals, 0, None, 2))
        self._arrivals.append((entry.number, time.monotonic()))
        self._next, self.nbytes = entry.number + 1, self.nbytes + entry.size
        if given.revisions:
            self._revised_before = self._next

    def peek(self) -> Input:
        """Return as many of the first entries as can be applied as one."""
        if len(self._held) < min(len(self), 2):
            for entry in self._read_slice(self._first + len(self._held), self._next):
                self._hold(entry)
        held = [each.given for each in islice(self._held, self._most_peeked)]
        held = held[: 1 + np.searchsorted(np.cumsum([each.row_count for each in held]), inputs.MOST_ROWS_AT_ONCE)]
        self._peeked = 1 + len(list(takewhile(lambda pair: pair[0].can_precede(pair[1]), pairwise(held))))
        return inputs.merged(held[: self._peeked])

    def take_fewer(self) -> bool:
        """What `peek` returned was too much for one step. Return whether it can return less."""
        self._most_peeked = max(1, self._peeked // 2)
        return self._peeked > 1

    def pop(self) -> None:
        """What `peek` returned has been applied."""
        size = sum(self._held.popleft().size for _ in range(self._peeked))
        self.nbytes, self.held_bytes = self.nbytes - size, self.held_bytes - size
        self._most_peeked = min(self._most_peeked * 5 // 4 + 1, _SLICE_ENTRIES)
        self._drop_before(self._first + self._peeked)

    def later(self, only_revisions: bool) -> Iterator[Input]:
        """Return the entries that now follow what `peek` returned, or at least those that have revisions."""
        first, after = self._first + self._peeked, self._revised_before if only_revisions else self._next
        held = [each.given for each in self._held if first <= each.number < after]

        def entries(start: int) -> Iterator[Input]:
            yield from held
            while start < after and (read := self._read_slice(start, after, only_revisions)):
                yield from (each.given for each in read)
                start = read[-1].number + 1

        return entries(self._first + len(self._held))

    def clear(self) -> None:
        self._held.clear()
        self.nbytes = self.held_bytes = 0
        self._drop_before(self._next)

    @property
    def _has_room_in_memory(self) -> bool:
        """There is always room for two, so that a view which takes a slice in each round gains on its feed."""
        return len(self._held) < 2 or (self.held_bytes < _SLICE_BYTES and len(self._held) < _SLICE_ENTRIES)

    def _check_room(self, is_for_reader: bool) -> None:
        behind = f"it has fallen {format_size(self.nbytes >> 20 << 20)} behind its input"
        if is_for_reader and self.nbytes > LIMIT_BYTES:
            raise SqlError(SqlState.LIMIT_EXCEEDED, f"the subscription is too slow: {behind}")
        try:
            self._services.storage.check_room(self.nbytes)
        except SqlError as error:
            raise SqlError(error.state, f"{behind}, and the disk has no room for more") from error

    def _hold(self, entry: _Entry) -> None:
        self._held.append(entry)
        self.held_bytes += entry.size

    def _drop_before(self, number: int) -> None:
        if self._first < self._written_before:
            self._services.writer.delete(QUEUED, f"{one_of('node', [self._node])} AND number < {number}")
        self._first, self._peeked = number, 0
        while len(self._arrivals) > 1 and self._arrivals[1][0] <= number:
            self._arrivals.popleft()
        if not self:
            self._arrivals = deque()

    def _write(self, entry: _Entry, lasts: bool) -> None:
        data = memoryview(inputs.to_bytes(entry.given))
        pieces = [data[low : low + _PIECE_BYTES] for low in range(0, len(data), _PIECE_BYTES)]
        same = {"node": self._node, "number": entry.number, "size": entry.size, "lasts": lasts}
        same["revises"] = bool(entry.given.revisions)
        columns = {name: [value] * len(pieces) for name, value in same.items()}
        self._services.writer.append(QUEUED, pa.table(columns | {"piece": range(len(pieces)), "data": pieces}, _SCHEMA))
        self._written_before = entry.number + 1

    def _read_slice(self, first: int, after: int, only_revisions: bool = False) -> list[_Entry]:
        def select(columns: str, last: int, clauses: str = "") -> pa.Table:
            own = (
                f"{one_of('node', [self._node])} AND number BETWEEN {first} AND {last}{' AND revises' * only_revisions}"
            )
            return self._services.writer.query(QUEUED, f"SELECT {columns} FROM {QUEUED} WHERE {own} {clauses}")

        listed = select("number, size", after - 1, f"AND piece = 0 ORDER BY number LIMIT {_SLICE_ENTRIES}")
        if not len(listed):
            return []
        numbers, sizes = map(instants, listed.columns)
        last = numbers[: 1 + np.searchsorted(np.cumsum(sizes), _SLICE_BYTES)][-1]
        pieces = select("number, size, piece, data", int(last)).sort_by(
            [("number", "ascending"), ("piece", "ascending")]
        )
        return [
            _Entry(number, size, inputs.from_bytes(b"".join(each["data"] for each in own)))
            for (number, size), own in groupby(pieces.to_pylist(), itemgetter("number", "size"))
        ]

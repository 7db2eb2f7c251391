"""Copies of tables that are often read by key, so that such a lookup needs neither the runtime nor DuckDB.

The server knows of every commit of a session, and of every table that is being fed, and drops the copies beforehand.
A copy is made again once lookups have cost about as much as making it does, which bounds the work that is wasted.
"""

import asyncio
from bisect import bisect_left
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

import pyarrow as pa

from tailrace.ipc.channels import RuntimeClient
from tailrace.ipc.messages import Execute
from tailrace.ipc.tasks import in_background
from tailrace.model.definitions import arrow_schema
from tailrace.model.errors import SqlError
from tailrace.sql.statements.commands import Lookup, Read

_MOST_COPIES = 256
_MOST_BYTES, _ALL_BYTES = 32 << 20, 64 << 20
_FIRST_TRY, _FIRST_ROWS = 8, 32
_ROWS_PER_LOOKUP, _BYTES_PER_LOOKUP = 2000, 100_000


class _Sorted:
    """Rows in the order of their last columns, which are the key."""

    def __init__(self, parts: list[pa.Table], whole: Read, width: int) -> None:
        rows = pa.concat_tables([arrow_schema(whole.columns).empty_table(), *parts])
        rows = rows.rename_columns(names := list(map(str, range(rows.num_columns))))
        rows = rows.sort_by([(name, "ascending") for name in names[-width:]])
        columns = [column.combine_chunks() for column in rows.columns]
        self._rows, self._keys = pa.record_batch(columns[:-width], names[:-width]), columns[-width:]
        self.bytes: int = rows.nbytes

    def find(self, key: list[object]) -> pa.Table:
        end = 0 if None in key else len(self._rows)
        at = bisect_left(range(end), key, key=self._key_at)
        found = self._rows.slice(at, 1) if at < end and self._key_at(at) == key else self._rows.slice(0, 0)
        # A slice would keep all rows in memory for as long as its portal is open.
        return pa.Table.from_batches([pa.concat_batches([found])])

    def _key_at(self, index: int) -> list[object]:
        return [column[index].as_py() for column in self._keys]


@dataclass
class _Size:
    """What the tries so far have shown of a table. It outlasts a commit, or each would allow the same waste again."""

    rows: int = 0
    bytes: int = 0

    @property
    def most_rows(self) -> int:
        """How many to ask for next: four times as many, but no more than may fit, and one to show if they do not."""
        return 1 + min(4 * self.rows, self.rows * _MOST_BYTES // max(self.bytes, 1)) if self.rows else _FIRST_ROWS

    @property
    def cost(self) -> int:
        """That of a copy, in lookups."""
        return _FIRST_TRY + self.rows // _ROWS_PER_LOOKUP + self.bytes // _BYTES_PER_LOOKUP


@dataclass
class _Copy:
    table: int
    size: _Size
    rows: _Sorted | None = None
    misses: int = 0
    is_too_large: bool = False


class Copies:
    def __init__(self) -> None:
        self._copies: OrderedDict[str, _Copy] = OrderedDict()
        """By the query for their rows. The one that was used last is at the end."""
        self._changing: Counter[int] = Counter()
        self.fed: Counter[int] = Counter()
        """The tables that senders or sources may change at any moment."""
        self._is_loading = False

    def find(self, lookup: Lookup, runtime: RuntimeClient) -> pa.Table | None:
        """Return the committed row with the key, or no row. Return None if the runtime must be asked."""
        whole = lookup.whole
        if (copy := self._copies.get(whole.sql)) is None:
            copy = self._copies[whole.sql] = _Copy(whole.relations[0].oid, _Size())
            self._evict()
        self._copies.move_to_end(whole.sql)
        if copy.rows:
            return copy.rows.find(lookup.key)
        copy.misses += 1
        if copy.misses >= copy.size.cost and not (
            copy.is_too_large or self._is_loading or copy.table in self._changing or copy.table in self.fed
        ):
            self._is_loading = True
            in_background(self._load(copy, lookup, runtime))
        return None

    def drop(self, tables: Collection[int]) -> None:
        # A load that is under way fills the old record, which nothing reads.
        self._copies |= {
            sql: _Copy(copy.table, copy.size) for sql, copy in self._copies.items() if copy.table in tables
        }

    @contextmanager
    def changing(self, tables: Collection[int]) -> Iterator[None]:
        """These have no copies while the commit inside runs."""
        self.drop(tables)
        self._changing += Counter(tables)
        try:
            yield
        finally:
            self._changing -= Counter(tables)

    async def _load(self, copy: _Copy, lookup: Lookup, runtime: RuntimeClient) -> None:
        whole, most, copy.misses = lookup.whole, copy.size.most_rows, 0
        try:
            with closing(channel := runtime.new_channel()), suppress(SqlError):
                count = await runtime.link.request(Execute(channel.number, f"{whole.sql} LIMIT {most}", whole.columns))
                copy.size.rows, copy.size.bytes = count, channel.spool.fullness[0]
                copy.is_too_large = copy.size.bytes > _MOST_BYTES
                if count < most and not (copy.is_too_large or channel.error):
                    copy.rows = await asyncio.to_thread(_Sorted, channel.spool.peek_all(), whole, len(lookup.key))
                    self._evict()
        finally:
            self._is_loading = False

    def _evict(self) -> None:
        copies = self._copies
        while len(copies) > _MOST_COPIES or sum(each.rows.bytes for each in copies.values() if each.rows) > _ALL_BYTES:
            copies.popitem(last=False)

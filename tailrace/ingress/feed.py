"""One sender's rows on their way to the runtime, with their totals. The SQL port's INSERT and COPY use it too."""

import asyncio
import copy
import random
from collections import defaultdict, deque
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from tailrace.formats.text.decoded import Decoded
from tailrace.formats.text.together import Unread
from tailrace.ipc.link import Link
from tailrace.ipc.messages import WINDOW_BYTES, FeedTable, Heartbeat, Join, Rows, Settle
from tailrace.model.definitions import Overload, Stream, Table
from tailrace.model.feeds import REPORTED_REFUSALS, Delivery, FeedTarget, Producer, Refusal, Tally

_MESSAGE_OVERHEAD = 16 << 10

Content = Decoded | Unread | Heartbeat | Settle


class Credit:
    """Limits the bytes that all of a process's feeds have sent and not had answered. Feeds take turns at it."""

    def __init__(self) -> None:
        self._used = 0
        self._turn = asyncio.Lock()
        self._returned = asyncio.Event()

    async def take(self, size: int) -> None:
        async with self._turn:
            while self._used >= WINDOW_BYTES:
                self._returned.clear()
                await self._returned.wait()
            self._used += size

    def give_back(self, size: int) -> None:
        self._used -= size
        self._returned.set()


Credits = defaultdict[Overload, Credit]


def new_credits() -> Credits:
    """Each policy has its own, so that a stream that blocks does not slow the senders of one that should not."""
    return defaultdict(Credit)


def sender_name(origin: str, producer: Producer | None) -> str:
    return f'producer "{producer.name}" on {origin}' if producer else origin


class Numbering:
    """Gives batches their producer's numbers, if there is one. They must come in order."""

    def __init__(self, producer: Producer | None) -> None:
        self._producer = producer

    def take(self, decoded: Decoded) -> Delivery | None:
        if (producer := self._producer) is None:
            return None
        refused = np.arange(len(decoded.refused_lines)) + decoded.refused_places
        count = decoded.rows.num_rows + len(refused)
        self._producer = replace(producer, offset=producer.offset + count)
        return Delivery(producer.name, producer.offset, count, refused)


class Feed:
    def __init__(self, into: Stream | Table, runtime: Link, credits: Credits, producer: Producer | None = None) -> None:
        self._id = random.getrandbits(128)
        self._numbering = Numbering(producer)
        self._oid = into.oid
        self._runtime = runtime
        self._overload = into.overload if isinstance(into, Stream) else Overload.BLOCK
        self._credit = credits[self._overload]
        self._unanswered: deque[asyncio.Future[Any]] = deque()
        self._refusals: list[Refusal] = []
        self._more_coming = False
        """The last rows were answered before their commit, or will be."""
        self._holds_clock = False
        self._can_hold_clock = isinstance(into, Stream) and not into.system_time
        self.tally = Tally()

    def join(self, name: str) -> None:
        """Hold the stream's clock from now on, until the last `sync` or `close`."""
        if self._can_hold_clock and not self._holds_clock:
            self._holds_clock = True
            self._expect(self._runtime.request(Join(self._oid, self._id, name)))

    def close(self) -> None:
        """Let go of the clock, if the feed has not come to its last `sync`."""
        if self._holds_clock:
            self._holds_clock = False
            self._expect(self._request(Settle(self._oid, self._id, ends=True)))

    def keep_holding(self) -> None:
        """The server is stopping, and the sender may come back to the next. So the clock must not go on without it."""
        self._holds_clock = False

    async def send(self, decoded: Decoded, more_coming: bool = False) -> None:
        """Return once the rows are on their way, which is later if the runtime lags."""
        if decoded.rows.num_rows or decoded.refusals:
            self._more_coming = more_coming
            await self._send(
                decoded, decoded.rows.get_total_buffer_size() + sum(len(each.raw) for each in decoded.refusals)
            )

    async def heartbeat(self, time: int, line: int) -> None:
        await self._send(Heartbeat(self._oid, time, feed=self._id, line=line), 0)

    async def sync(self, is_last: bool = False) -> list[Refusal]:
        """Wait until all that was sent has had its effects. Return the first refusals since the last sync."""
        if is_last and self._holds_clock:
            self.close()
        elif self._overload is not Overload.BLOCK or self._more_coming:
            self._expect(self._request(Settle(self._oid, self._id)))
        if self._unanswered:
            await asyncio.wait(self._unanswered)
        self._collect()
        if self._runtime.closed.is_set():
            raise copy.copy(self._runtime.parting_error)
        refusals, self._refusals = self._refusals, []
        return refusals

    def message(self, content: Decoded | Heartbeat | Settle) -> Rows | Heartbeat | Settle:
        """Rows get their producer's numbers here, so they must come in order."""
        if not isinstance(content, Decoded):
            return content
        return Rows(
            self._oid,
            content.rows,
            content.lines,
            content.malformed,
            content.refusals,
            self._more_coming,
            self._numbering.take(content),
            self._id,
        )

    def _request(self, content: Content) -> asyncio.Future[Any]:
        assert not isinstance(content, Unread)
        return self._runtime.request(self.message(content))

    async def _send(self, content: Content, size: int) -> None:
        size += _MESSAGE_OVERHEAD
        self._collect()
        await self._credit.take(size)
        answer = self._request(content)
        answer.add_done_callback(lambda _: self._credit.give_back(size))
        self._expect(answer)

    def _expect(self, answer: asyncio.Future[Any]) -> None:
        # Only the first error is raised, and asyncio would log the others as forgotten.
        answer.add_done_callback(asyncio.Future.exception)
        self._unanswered.append(answer)

    def _collect(self) -> None:
        while self._unanswered and self._unanswered[0].done():
            if result := self._unanswered.popleft().result():
                self.tally += result[0]
                self._refusals += result[1][: REPORTED_REFUSALS - len(self._refusals)]


_table_credits: WeakValueDictionary[int, Credit] = WeakValueDictionary()
"""Each table that has senders has its own, so that one whose rows a transaction holds slows no other feed."""


class TableFeed(Feed):
    def __init__(self, table: Table, target: FeedTarget, runtime: Link) -> None:
        super().__init__(table, runtime, new_credits(), target.producer)
        self._credit = _table_credits.setdefault(table.oid, self._credit)
        self._table, self._replaces = table, target.replaces

    async def send(self, decoded: Decoded, more_coming: bool = False) -> None:
        """Every answer waits for its commit."""
        await super().send(decoded)

    def _request(self, content: Content) -> asyncio.Future[Any]:
        assert isinstance(content, Decoded)
        rows = self.message(content)
        assert isinstance(rows, Rows)
        return self._runtime.request(FeedTable(self._table, rows, self._replaces))

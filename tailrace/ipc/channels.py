"""The receiving side of query results, in the server and in the egress process."""

import asyncio
import copy
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from tailrace.ipc.budget import Budget
from tailrace.ipc.link import Call, Link, LinkEnd
from tailrace.ipc.messages import (
    AwaitResults,
    Bundle,
    Cancel,
    CaughtUp,
    Ended,
    Feeding,
    Pace,
    Queued,
    Results,
    Subscribe,
    Warned,
)
from tailrace.ipc.spool import LIMIT_BYTES, Spool, SpoolFullError, cost_of
from tailrace.ipc.spool_share import SpoolShare
from tailrace.ipc.tasks import in_background
from tailrace.model.definitions import Role
from tailrace.model.errors import Notice, SqlError, SqlState
from tailrace.model.permits import Rights
from tailrace.model.times import format_instant

if TYPE_CHECKING:
    from tailrace.plan.plans import QueryPlan
    from tailrace.plan.views import SubscriptionPlan

    Plan = QueryPlan | SubscriptionPlan

# Rows are turned into text this many at a time.
PAGE_ROWS = 16_384
_MAX_NOTICES = 100
_REPORT_SECONDS = 1.0
# A replay waits for a reader that is this far behind, since the archive has its rows anyway.
_REPLAY_AHEAD_BYTES = LIMIT_BYTES // 4


class Channel:
    """One query's results. They are taken off the link at once, so a slow reader holds nobody up.

    An `error` is for the reader to raise once it has read the rows that came before.
    """

    def __init__(self, number: int, spool: Spool, client: "RuntimeClient", plan: "Plan | None") -> None:
        self.number = number
        self.spool = spool
        self.notices: deque[Notice] = deque(maxlen=_MAX_NOTICES)
        self.ended = False
        self.error: SqlError | None = None
        self.permit = plan.permit if plan else None
        self.changed = asyncio.Event()
        self._replaying = plan is not None
        self._paused = False
        self._client = client
        self._last_tick: int | None = None

    @property
    def history_is_coming(self) -> bool:
        """More rows are on their way, whether or not the streams get any."""
        return self._replaying and not (self._paused or self.ended)

    @property
    def is_starting(self) -> bool:
        """It has yet to go live, or to fail."""
        return self._replaying and not self.ended

    @property
    def _most_ahead(self) -> int:
        return 0 if self._client.spools.is_crowded else _REPLAY_AHEAD_BYTES

    def take(self, count: int) -> pa.Table:
        rows = self.spool.take(count)
        self._client.note_change(self)
        if self.spool.spilled_bytes <= self._most_ahead // 2:
            self.pause(False)
        return rows

    def pause(self, paused: bool) -> None:
        if paused != self._paused and self._replaying and not self.ended:
            self._paused = paused
            self._client.link.send(Pace(self.number, paused))

    def receive(self, message: Results | Warned | CaughtUp | Ended) -> None:
        match message:
            case Results():
                self._keep(message)
                self._client.note_change(self)
                if self.spool.spilled_bytes > self._most_ahead:
                    self.pause(True)
            case CaughtUp():
                self._replaying = False
            case Warned():
                self.notices.append(message.notice)
            case Ended():
                self.end(message.error)
        self.changed.set()

    def end(self, error: SqlError | None) -> None:
        if not self.ended:
            self.ended, self.error = True, error
            del self._client.channels[self.number]
            self.changed.set()

    def cancel(self, error: SqlError | None = None) -> None:
        if not self.ended:
            self._client.link.send(Cancel(self.number))
            self.end(error)

    def close(self) -> None:
        self.cancel()
        self.spool.close()
        self._client.spools.readers.discard(self)

    def give_way(self, cause: str) -> None:
        """A query that has ended well loses its rows too."""
        hint = "Read results sooner, close the cursors that are not needed, or raise --spool-limit."
        error = SqlError(SqlState.LIMIT_EXCEEDED, f"the reader is too slow: {cause}", hint=hint)
        self.cancel(error)
        self.error = error
        self.spool.discard(error)

    def _keep(self, results: Results) -> None:
        try:
            self.spool.put(results.rows)
            self._last_tick = results.last_tick
            self._client.spools.note_added(cost_of(results.rows))
        except SpoolFullError as full:
            message = f"the reader is too slow: {full}"
            if self._last_tick is not None:
                message += f"; the last tick delivered is {format_instant(self._last_tick)}"
            self.cancel(SqlError(SqlState.LIMIT_EXCEEDED, message))


class RuntimeClient:
    """A link to the runtime, with its open channels."""

    link: Link

    def __init__(self, scratch: Path, budget: Budget, spool_limit: int = LIMIT_BYTES) -> None:
        self.spools = SpoolShare(budget)
        self.rights = Rights()
        self.note_feeding: Callable[[Feeding], None] = lambda _: None
        self._scratch = scratch
        self._spool_limit = spool_limit
        self.channels: dict[int, Channel] = {}
        self._numbers = itertools.count(1)
        self._unreported: set[int] = set()

    async def connect(self, end: LinkEnd) -> None:
        self.link = await Link.open(end, self._route)
        in_background(self._end_all_when_closed())

    def new_channel(self, plan: "Plan | None" = None) -> Channel:
        """Only a continuous query has a plan."""
        channel = Channel(next(self._numbers), Spool(self._scratch, limit_bytes=self._spool_limit), self, plan)
        self.channels[channel.number] = channel
        self.spools.readers.add(channel)
        return channel

    def channel_of(self, rows: pa.Table) -> Channel:
        """Return one that has ended, for rows that the runtime has no part in."""
        channel = self.new_channel()
        channel.spool.put(rows)
        channel.end(None)
        return channel

    async def subscribe(self, plan: "Plan", name: str) -> tuple[Channel, list[Notice]]:
        if plan.permit:
            self.rights.check(plan.permit)
        channel = self.new_channel(plan)
        try:
            return channel, await self.link.request(Subscribe(channel.number, plan, name))
        except BaseException:
            channel.close()
            raise

    async def await_results(
        self, oids: tuple[int, ...] = (), channel: int = 0, downstream: bool = False
    ) -> list[Notice]:
        """See `AwaitResults`. Its answer follows the results that the runtime had sent by then."""
        ticket = next(self._numbers)
        try:
            return await self.link.request(AwaitResults(ticket, oids, channel, downstream))
        except asyncio.CancelledError:
            self.link.send(Cancel(ticket))
            raise

    def note_roles(self, roles: list[Role]) -> None:
        """End the queries whose roles may no longer read what they do."""
        self.rights.update(roles)
        for channel in list(self.channels.values()):
            try:
                if channel.permit:
                    self.rights.check(channel.permit)
            except SqlError as error:
                channel.cancel(error)

    def note_change(self, channel: Channel) -> None:
        if not channel.ended:
            if not self._unreported:
                asyncio.get_running_loop().call_later(_REPORT_SECONDS, self.report_queues)
            self._unreported.add(channel.number)

    def report_queues(self) -> None:
        changed, self._unreported = self._unreported & self.channels.keys(), set()
        if changed:
            self.link.send(Queued({number: self.channels[number].spool.fullness for number in changed}))

    async def _end_all_when_closed(self) -> None:
        await self.link.closed.wait()
        for channel in list(self.channels.values()):
            channel.end(copy.copy(self.link.parting_error))

    def _route(self, call: Call) -> None:
        if isinstance(call.message, Feeding):
            self.note_feeding(call.message)
            call.reply()
            return
        for message in _unbundled(call.message) if isinstance(call.message, Bundle) else [call.message]:
            if channel := self.channels.get(message.channel):
                channel.receive(message)


def _unbundled(bundle: Bundle) -> Iterator[Results]:
    """Each gets a copy, or a reader that lags would keep the rows of all in memory."""
    first = 0
    for channel, count, last_tick in bundle.parts:
        copies = [pa.concat_batches([each]) for each in bundle.rows.slice(first, count).to_batches()]
        yield Results(channel, pa.Table.from_batches(copies), last_tick)
        first += count

"""The transactions that bring tables into step with another database.

One transaction covers all the tables of a publication, and moves all its sources' positions. Its rows may come in many
parts, so neither a large transaction of the other database nor a whole table has to fit in a message.
"""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial

from tailrace.ipc.link import Call, Link
from tailrace.ipc.messages import Applied, Feeding, ReadReplica, Replicate, TableRows
from tailrace.ipc.tasks import first_of, in_background
from tailrace.model.connectors import Position
from tailrace.model.errors import SqlError, SqlState, internal
from tailrace.model.feeds import MAX_REFUSALS, Refusal
from tailrace.runtime.capturing import Noted
from tailrace.runtime.committer import Commit
from tailrace.runtime.feeder import Loss
from tailrace.runtime.nodes.sources import Services
from tailrace.runtime.overload.gate import Gate
from tailrace.runtime.preemption.watchdog import WATCHDOG, Watch
from tailrace.runtime.tables import ledger
from tailrace.runtime.tables.applying import Applier

log = logging.getLogger(__name__)

# For how long a session's transaction that has written one of the tables is waited for.
_PATIENCE = 2.0


class Replicas:
    """Its methods run on the event loop. The requests of one replica are carried out in their order.

    So the positions that a restarted source reads are never those from before a commit that is under way.
    """

    def __init__(self, services: Services, gate: Gate, server: Callable[[], Link], whole_bytes: int) -> None:
        self._begin = partial(_Transaction, services, gate, whole_bytes)
        self._root = services.storage.connect()
        self._server = server
        self._inboxes: dict[str, _Inbox] = {}

    def put(self, call: Call, request: Replicate | ReadReplica) -> None:
        if (inbox := self._inboxes.get(request.replica)) is None:
            inbox = self._inboxes[request.replica] = _Inbox()
            in_background(self._serve(request.replica, inbox))
        inbox.calls.append(call)
        inbox.news.set()

    async def _serve(self, replica: str, inbox: "_Inbox") -> None:
        # Once the server is gone, this process is about to end.
        with suppress(SqlError), closing(_Thread()) as thread:
            while inbox.calls:
                if isinstance(inbox.calls[0].message, Replicate):
                    await self._transact(inbox, thread)
                else:
                    call = inbox.calls.pop(0)
                    call.reply(await thread.answer(self._positions, call.message))
            del self._inboxes[replica]

    async def _transact(self, inbox: "_Inbox", thread: "_Thread") -> None:
        """It ends with its commit, with a failure, with a request of another kind, or with its sender."""
        link, fed = inbox.calls[0].link, set[int]()
        transaction = self._begin(link, inbox.calls[0].message.tables)
        try:
            while call := await inbox.next_part(link):
                for oid in {each.table.oid for each in call.message.rows} - fed:
                    fed.add(oid)
                    await self._server().request(Feeding(oid, True))
                answer = await thread.answer(transaction.take, call.message)
                call.reply(answer)
                if call.message.moves is not None or isinstance(answer, SqlError):
                    break
        finally:
            await thread.answer(transaction.close)
        await asyncio.gather(*(self._server().request(Feeding(oid, False)) for oid in fed))

    def _positions(self, request: ReadReplica) -> dict[int, Position]:
        with closing(self._root.another()) as database:
            return ledger.positions(database, request.sources)


@dataclass
class _Inbox:
    calls: list[Call] = field(default_factory=list)
    news: asyncio.Event = field(default_factory=asyncio.Event)

    async def next_part(self, link: Link) -> Call | None:
        while not (self.calls or link.closed.is_set()):
            self.news.clear()
            await first_of(self.news, link.closed)
        is_part = self.calls and self.calls[0].link is link and isinstance(self.calls[0].message, Replicate)
        return self.calls.pop(0) if is_part else None


class _Thread:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(1, "replica")

    async def answer(self, work: Callable[..., object], *arguments: object) -> object:
        """Return its result, or else its error."""
        try:
            return await asyncio.wrap_future(self._pool.submit(work, *arguments))
        except SqlError as error:
            return error
        except Exception as error:
            log.exception("replication failed")
            return internal(error)

    def close(self) -> None:
        self._pool.shutdown(wait=False)


class _Transaction:
    """Its methods run on a worker thread. It is full once it holds `whole_bytes`."""

    def __init__(self, services: Services, gate: Gate, whole_bytes: int, link: Link, tables: list[int]) -> None:
        self._services, self._gate, self._link = services, gate, link
        self._whole_bytes = whole_bytes
        self._tables = tables
        self._held = ExitStack()
        self._database = self._held.enter_context(closing(services.storage.connect()))
        self._began: int | None = None
        self._noted, self._unnoted = Noted(), set[int]()
        self._bytes = 0
        self._refusals: dict[str, list[Refusal]] = {}
        self._losses: dict[str, str] = {}

    def take(self, request: Replicate) -> Applied:
        room = int(self._whole_bytes * request.share)
        try:
            self._began = self._began or self._begin()
            for rows in request.rows:
                if not self._apply(rows, room):
                    return Applied(dict(self._losses), is_full=True, unemptied=rows.source)
            if request.moves is not None:
                self._commit(request, self._began)
        except SqlError as error:
            if not self._database.is_usable():
                self._services.fail(error)
            if error.state is SqlState.SERIALIZATION_FAILURE:
                message = "a transaction here has changed rows that the source must change; it waits until that ends"
                raise SqlError(error.state, message) from None
            raise
        return Applied(dict(self._losses), is_full=max(self._bytes, self._noted.nbytes) >= room)

    def close(self) -> None:
        self._held.close()
        if self._services.following.end_unnoted(self._unnoted):
            self._gate.wake()

    def _begin(self) -> int:
        for oid in sorted(self._tables):
            self._held.enter_context(self._services.turns.feeding(oid, _PATIENCE))
        began = self._services.following.moment()
        self._database.execute("BEGIN")
        return began

    def _apply(self, rows: TableRows, room: int) -> bool:
        """Return False if it could only begin to empty the table."""
        services, table = self._services, rows.table
        services.storage.check_room()
        noted = self._noted if services.following.must_note({table.oid}, self._unnoted) else None
        # A session that deletes a row would not notice its update in place.
        applier = Applier(table, self._database, noted, services.private, in_place=False)
        if rows.empties and not WATCHDOG.run(Watch(self._database.interrupt), partial(applier.make_empty, room)):
            return False
        apply = partial(applier.apply, rows.batches, [rows.replaces] * len(rows.batches), rows.are_new)
        with services.storage.cache.adding_to([table]):
            outcomes = WATCHDOG.run(Watch(self._database.interrupt), apply)
        self._bytes += sum(each.rows.nbytes for each in rows.batches)
        if refusals := [each for _, own in outcomes for each in own]:
            kept = self._refusals.setdefault(str(table.name), [])
            kept += refusals[: MAX_REFUSALS - len(kept)]
            loss = (
                f"{table.name} differs from its original, since rows were refused (see tcq_rejected): {kept[0].detail}"
            )
            self._losses[rows.source] = loss
        return True

    def _commit(self, request: Replicate, began: int) -> None:
        assert request.moves is not None
        ledger.move(self._database, request.moves)
        for loss in (*request.losses, *self._losses.items()):
            # It is stored first, so a crash may tell of the loss twice, but cannot hide it.
            self._gate.ask(self._link, Loss(*loss))
        if self._noted.changes:
            unnoted, self._unnoted = self._unnoted, set()
            self._gate.ask(self._link, Commit(self._database, self._noted, began, unnoted))
        else:
            self._services.storage.commits.commit(self._database)
        for name, refusals in self._refusals.items():
            self._services.journal.refused(name, refusals)
            self._gate.wake()

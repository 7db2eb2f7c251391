"""Following a publication, from one connection until the next failure.

A table that must be copied gets a snapshot, which has an exact place in the log. The others are first brought to that
place, and all commit together:

    orders   ──────stream──────►│
    items              snapshot │──────stream, for both──────►
"""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, aclosing, contextmanager
from dataclasses import replace

import psycopg

from tailrace.connectors.interface import ConnectorError
from tailrace.connectors.postgres.session import Session, connected
from tailrace.connectors.replication import slots, snapshots
from tailrace.connectors.replication.changes import ChangeReader
from tailrace.connectors.replication.mapping import Mapping
from tailrace.connectors.replication.member import Bookmark, CopyAgain, Member, StartAgain
from tailrace.connectors.replication.shape import check_kept_columns, describe, why_copy_again
from tailrace.connectors.replication.transaction import Transactions
from tailrace.connectors.running import Runner
from tailrace.formats import pgoutput
from tailrace.ipc.link import Link
from tailrace.ipc.messages import Rows
from tailrace.model.errors import SqlError, SqlState

# How often the catalogs are looked at, and a position is committed that has no rows. Looking takes at most a twentieth.
_QUIET_SECONDS, _LOOKING_SHARE = 1.0, 0.05


async def follow(runners: Sequence[Runner], runtime: Link) -> None:
    """Return only by raising."""
    members = list(map(Member, runners))
    transactions = Transactions(runtime, members)
    while True:
        await _connect_and_follow(members, transactions)


async def _connect_and_follow(members: Sequence[Member], transactions: Transactions) -> None:
    try:
        await transactions.start_afresh()
        async with connected(members[0].job.url) as session, AsyncExitStack() as stack:
            await _Follower(members, transactions, session, stack).run()
    except StartAgain:
        pass
    except CopyAgain as again:
        await transactions.start_afresh()
        if bookmark := again.member.bookmark:
            again.member.runner.note(f"{bookmark.shape.name} is copied again, since {again.reason}")
            again.member.bookmark, again.member.is_read = Bookmark(bookmark.slot, bookmark.shape), True
            await transactions.commit({})
    except SqlError as error:
        if error.state in (SqlState.OUT_OF_MEMORY, SqlState.LIMIT_EXCEEDED) and transactions.shrink():
            for member in members:
                member.runner.note(f"it goes on in smaller parts, after this: {error.message}")
            return
        # A TRUNCATE here fails the commit that is under way, which is no news to whoever ran it.
        transactions.roll_back()
        if not await transactions.were_positions_changed():
            raise
    finally:
        transactions.roll_back()


@contextmanager
def _copying(*members: Member) -> Iterator[None]:
    """If PostgreSQL fails their copy, the others go on without them."""
    try:
        yield
    except (psycopg.Error, ConnectorError) as error:
        for member in members:
            member.put_off_copy(error)
        raise StartAgain from None


class _Follower:
    _version: int
    _stream: slots.ChangeStream

    def __init__(
        self, members: Sequence[Member], transactions: Transactions, session: Session, stack: AsyncExitStack
    ) -> None:
        self._members = members
        self._active = [each for each in members if each.job.is_running]
        self._transactions, self._session, self._stack = transactions, session, stack
        job = members[0].job
        self._url, self._publication, self._slot = job.url, job.options["publication"], slots.slot_name(job)
        self._holders: list[Member] = []
        """Those for which the slot must keep the log, paused ones too."""
        self._reader: ChangeReader | None = None
        self._next_look = self._next_quiet_commit = 0.0

    async def run(self) -> None:
        self._version = await slots.check_server(self._session)
        await self._check_slot()
        for member in self._active:
            await self._admit(member)
        if not (read := [each for each in self._active if each.is_read]):
            while True:
                await asyncio.sleep(self._next_look - time.monotonic())
                await self._look()
        if fresh := [each for each in read if each not in self._holders]:
            await self._copy_all(fresh, [each for each in read if each not in fresh])
        await self._open_stream(read)
        while True:
            rows = await self._receive(read)
            if self._is_in_transaction:
                await self._send(rows)
            elif rows or self._transactions.is_open or self._has_moved_quietly(read):
                await self._commit(rows)
                if rows:
                    self._transactions.share = 1.0
            for member in read:
                member.runner.works(has_moved_rows=bool(rows))

    async def _check_slot(self) -> None:
        readable = await slots.readable_lsns(self._session, self._slot)
        copied = [each for each in self._members if each.lsn is not None and each.slot == self._slot]
        self._holders = [each for each in copied if each.lsn in readable]
        if lost := [str(each.job.stream.name) for each in copied if each in self._active and each.lsn not in readable]:
            cause = "is not where this server left it, as after a restore" if readable else "was dropped or is lost"
            raise ConnectorError(
                f"the replication slot {self._slot} {cause}, so changes are missing; "
                f"run TRUNCATE {', '.join(lost)} here to copy anew"
            )

    async def _admit(self, member: Member) -> None:
        """A table that is yet to be copied holds up no other if it cannot be."""
        if time.monotonic() < member.next_copy:
            return None
        try:
            mapping, member.is_read = await self._mapping(member), True
        except (ConnectorError, SqlError) as error:
            member.is_read = False
            if member in self._holders:
                raise
            return member.runner.fails(error)
        member.mapping = mapping
        if member in self._holders:
            self._adopt(member, mapping)
        elif member.slot not in (None, self._slot):
            self._transactions.report(
                member,
                f"this data folder is a copy, so {mapping.shape.name} is copied anew, with a slot of its own; if the "
                f"original is gone, run SELECT pg_drop_replication_slot('{member.slot}') in PostgreSQL",
            )
        if member not in self._holders:
            member.bookmark = Bookmark(self._slot, mapping.shape)
            member.runner.starts()
            if notes := mapping.notes:
                member.runner.note("; ".join(notes))
        return None

    async def _mapping(self, member: Member) -> Mapping:
        table = member.job.options["table"]
        shape = await self._session.patiently(lambda: describe(self._session, self._version, self._publication, table))
        if member.is_read and shape == member.mapping.shape:
            return member.mapping
        if member in self._holders and member.bookmark:
            check_kept_columns(member.job, member.bookmark.shape, shape)
        return Mapping(member.job, shape)

    def _adopt(self, member: Member, mapping: Mapping) -> None:
        """Go on under a new shape, if that has changed no row in silence."""
        assert member.bookmark
        old, new = member.bookmark.shape, mapping.shape
        if reason := why_copy_again(member.job, old, new):
            raise CopyAgain(member, reason)
        if self._reader and self._reader.ignored & (new.files.keys() - old.files.keys()):
            raise CopyAgain(member, "a new partition had rows before it could be seen")
        if added := [name for name in new.columns if name not in old.columns and name not in mapping.names.values()]:
            own = member.job.stream.name
            member.runner.note(
                f'{new.name} has a new column "{added[0]}", which is left out; '
                f"to have it, make {own} and its source anew"
            )
        member.mapping, member.bookmark = mapping, replace(member.bookmark, shape=new)

    async def _look(self) -> None:
        """See what has happened that the stream does not tell."""
        began = time.monotonic()
        if await self._transactions.were_positions_changed():
            raise StartAgain
        for member in self._active:
            if member in self._holders:
                before = member.mapping
                self._adopt(member, await self._mapping(member))
                if notes := [each for each in member.mapping.notes if each not in before.notes]:
                    member.runner.note("; ".join(notes))
                if (before.table, before.key) != (member.mapping.table, member.mapping.key):
                    raise StartAgain
            elif not member.is_read:
                await self._admit(member)
                if member.is_read:
                    raise StartAgain
        self._next_look = began + max(_QUIET_SECONDS, (time.monotonic() - began) / _LOOKING_SHARE)

    async def _copy_all(self, fresh: list[Member], others: list[Member]) -> None:
        # The bookmarks say that the tables are being copied, before the slot that they knew is replaced.
        await self._commit({})
        is_extra = bool(self._holders)
        slot = f"{self._slot}_copy" if is_extra else self._slot

        def tell(text: str) -> None:
            for member in (*fresh, *others):
                member.runner.note(text)

        async with AsyncExitStack() as stack:
            with _copying(*fresh):
                snapshot = await stack.enter_async_context(snapshots.snapshot(self._url, slot, is_extra, tell))
            for member in fresh:
                with _copying(member):
                    await snapshot.lock(member.mapping)
            if others:
                reader = await self._open_stream(others)
                while reader.reached < snapshot.lsn:
                    await self._send(await self._receive(others, until=snapshot.lsn))
            for member in fresh:
                with _copying(member):
                    await self._copy(member, snapshot)
                member.bookmark = Bookmark(self._slot, member.mapping.shape, snapshot.lsn)
                self._holders.append(member)
            await self._commit({})
        self._transactions.share = 1.0

    async def _copy(self, member: Member, snapshot: snapshots.Snapshot) -> None:
        mapping = member.mapping
        await self._transactions.empty(member)
        try:
            async with aclosing(snapshot.chunks(mapping, self._transactions.part_bytes)) as chunks:
                async for data, sizes in chunks:
                    batches = await asyncio.to_thread(mapping.reader.copied, data, sizes)
                    await self._send({member: batches}, are_copied=True)
            await self._transactions.settle()
        except SqlError as error:
            if error.state is not SqlState.UNIQUE_VIOLATION or not member.trusts_keys:
                raise
            member.trusts_keys = False
            raise StartAgain from None

    async def _open_stream(self, members: list[Member]) -> ChangeReader:
        if self._reader is None:
            start = min(each.lsn or 0 for each in members)
            opening = slots.change_stream(self._url, self._slot, self._publication, start, self._confirmed())
            self._stream, self._reader = await self._stack.enter_async_context(opening), ChangeReader(start)
        return self._reader

    async def _receive(self, members: list[Member], until: int | None = None) -> dict[Member, list[Rows]]:
        reader, size = await self._open_stream(members), self._transactions.part_bytes
        messages, reached = reader.take(size, until)
        if not len(messages) and reached == reader.reached:
            reader.waiting += await self._stream.receive(size - len(reader.waiting.data), _QUIET_SECONDS)
            messages, reached = reader.take(size, until)
        if time.monotonic() > self._next_look or (messages.kinds == pgoutput.RELATION).any():
            await self._look()
        return await asyncio.to_thread(reader.read, messages, reached, members)

    @property
    def _is_in_transaction(self) -> bool:
        return self._reader is not None and self._reader.open is not None

    async def _send(self, rows: dict[Member, list[Rows]], are_copied: bool = False) -> None:
        """Leave the transaction open, if the runtime has room for that."""
        await self._transactions.send(rows, are_copied)
        if self._transactions.is_full:
            for member in rows if self._is_in_transaction else ():
                self._transactions.report(member, "a transaction was too large to commit at once, and showed in parts")
            await self._commit({})

    def _has_moved_quietly(self, members: list[Member]) -> bool:
        is_due = time.monotonic() > self._next_quiet_commit
        return is_due and any(each.bookmark != Bookmark.of(each.runner.position) for each in members)

    async def _commit(self, rows: dict[Member, list[Rows]]) -> None:
        await self._transactions.commit(rows)
        self._next_quiet_commit = time.monotonic() + _QUIET_SECONDS
        if self._reader:
            self._stream.confirmed = self._confirmed()

    def _confirmed(self) -> int:
        """Call this only when the bookmarks are the committed ones."""
        return min(each.lsn or 0 for each in self._holders)

"""A replica's side of its transactions in the runtime: rows for several tables, and then all bookmarks."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress

from tailrace.connectors.replication.member import Bookmark, CopyAgain, Member
from tailrace.ipc.link import Link
from tailrace.ipc.messages import Applied, PositionMove, ReadReplica, Replicate, Rows, TableRows
from tailrace.model.connectors import Position

_PART_BYTES, _LEAST_SHARE = 8 << 20, 1 / 256


class Transactions:
    """One part is on its way while the next is read."""

    def __init__(self, runtime: Link, members: Sequence[Member]) -> None:
        self.is_open = False
        self.is_full = False
        """The runtime can hold no more of this transaction."""
        self.share = 1.0
        """How much of their usual sizes parts and transactions may have."""
        self._runtime = runtime
        self._members = members
        self._replica = members[0].job.replica or ""
        self._unanswered: asyncio.Future[Applied] | None = None
        self._losses: list[tuple[str, str]] = []

    @property
    def part_bytes(self) -> int:
        """What is larger goes to the runtime in parts."""
        return int(_PART_BYTES * self.share)

    def shrink(self) -> bool:
        """Return False if parts are as small as can be. A few bytes of changes can touch many large rows."""
        before, self.share = self.share, max(self.share / 4, _LEAST_SHARE)
        return self.share < before

    async def start_afresh(self) -> None:
        """Roll back, and give each member its committed bookmark."""
        positions = await asyncio.shield(self.roll_back())
        for member in self._members:
            member.runner.moved_to(positions.get(member.job.connector.oid))
            member.bookmark, member.is_read = Bookmark.of(member.runner.position), False

    def roll_back(self) -> "asyncio.Future[dict[int, Position]]":
        self.is_open, self.is_full, self._unanswered, self._losses = False, False, None, []
        answer = self._runtime.request(ReadReplica(self._replica, [each.job.connector.oid for each in self._members]))
        answer.add_done_callback(asyncio.Future.exception)
        return answer

    async def were_positions_changed(self) -> bool:
        """TRUNCATE deletes a table's. Within a transaction, its commit finds out."""
        if self.is_open:
            return False
        positions = await asyncio.shield(self.roll_back())
        return any(positions.get(each.job.connector.oid) != each.runner.position for each in self._members)

    def report(self, member: Member, text: str) -> None:
        """Show it as the member's last error, and have the next commit put it in tcq_errors."""
        member.runner.note(text)
        self._losses.append((member.name, member.runner.shown(text)))

    async def send(self, rows: Mapping[Member, list[Rows]], are_copied: bool = False) -> None:
        if rows:
            await self._request(rows, are_copied, None)

    async def empty(self, member: Member) -> None:
        """The views of a large table take its deletion in several commits."""
        while True:
            await self.send({member: [member.mapping.reader.truncation]})
            with suppress(CopyAgain):
                return await self.settle()
            await self.commit({})

    async def commit(self, rows: Mapping[Member, list[Rows]]) -> None:
        positions = {each: each.bookmark.as_position() for each in self._members if each.bookmark and each.is_read}
        moves = [
            PositionMove(each.job.stream.oid, each.job.connector.oid, each.runner.position, position)
            for each, position in positions.items()
        ]
        await self._request(rows, False, moves)
        await self.settle()
        self.is_open, self.is_full, self._losses = False, False, []
        for member, position in positions.items():
            member.runner.moved_to(position)

    async def _request(
        self, rows: Mapping[Member, list[Rows]], are_copied: bool, moves: list[PositionMove] | None
    ) -> None:
        await self.settle()
        parts = [
            TableRows(
                each.name,
                each.mapping.table,
                batches,
                replaces=each.mapping.is_key_unique and not are_copied,
                are_new=are_copied and each.trusts_keys,
                empties=any(batch is each.mapping.reader.truncation for batch in batches),
            )
            for each, batches in rows.items()
        ]
        tables = [each.job.stream.oid for each in self._members if each.is_read]
        self.is_open = True
        request = Replicate(self._replica, self.share, tables, parts, moves, self._losses)
        self._unanswered = self._runtime.request(request)
        self._unanswered.add_done_callback(asyncio.Future.exception)

    async def settle(self) -> None:
        """Wait until the runtime has applied all that was sent."""
        if answer := self._unanswered:
            applied, self._unanswered = await asyncio.shield(answer), None
            self.is_full = applied.is_full
            for member in self._members:
                if refusal := applied.refusals.get(member.name):
                    member.runner.note(refusal)
                if member.name == applied.unemptied:
                    raise CopyAgain(member, "it was emptied, and had too many rows to take them from its views at once")

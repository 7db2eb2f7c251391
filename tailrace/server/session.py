"""One client's SQL state, and running its commands. The protocol's messages are `connection`'s business."""

from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from tailrace.formats.render import concatenated, render_header, render_rows
from tailrace.ipc.messages import CountSharers, Heartbeat, Ping
from tailrace.model.definitions import Column, Stream
from tailrace.model.errors import SqlError, SqlState, warning
from tailrace.model.feeds import FeedTarget
from tailrace.model.plans import QueryPlan
from tailrace.model.sizes import parse_size
from tailrace.model.times import SECOND
from tailrace.model.types import TEXT
from tailrace.pgwire import backend
from tailrace.server import ddl, writes
from tailrace.server.backup import send_backup
from tailrace.server.client import Client
from tailrace.server.database import Database
from tailrace.server.explain import explain
from tailrace.server.portals import Portal, Portals
from tailrace.server.results import Result, fetch, send_rows
from tailrace.server.transaction import Transaction
from tailrace.sql import commands, planner, syntax
from tailrace.sql.scope import Context

_PLAN_COLUMN = Column("QUERY PLAN", TEXT)
_CHANGES = (
    commands.Write,
    commands.InsertIntoStream,
    commands.Create,
    commands.Restart,
    commands.Drop,
    commands.Advance,
    FeedTarget,
)


@dataclass(frozen=True)
class Prepared:
    text: str
    parameter_oids: list[int]


class Session:
    def __init__(self, client: Client, database: Database) -> None:
        self._client = client
        self._database = database
        self.transaction = Transaction(database, client.settings)
        self.portals = Portals()
        self.prepared: dict[str, Prepared] = {}

    @property
    def status(self) -> str:
        return "E" if self.transaction.failed else "T" if self.transaction.explicit else "I"

    async def plan(self, statement: syntax.Statement) -> commands.Command:
        if self.transaction.failed and not isinstance(statement, syntax.End):
            raise _aborted()
        if not isinstance(statement, syntax.End):
            await self._database.wait_for_runtime(self._client)
        if isinstance(statement, syntax.SessionStatement):
            return statement
        settings = self._client.settings
        context = Context(self.transaction.catalog, parse_size(settings.get("max_state")[1]), settings.zone)
        return await self._database.think(planner.plan, statement, context, self._database.new_oid)

    def columns(self, command: commands.Command | None) -> tuple[Column, ...] | None:
        """Return the columns of the rows that a command returns, if it returns any."""
        match command:
            case commands.Read() | QueryPlan() | commands.Write():
                return command.columns
            case syntax.Fetch(move=False):
                return self.columns(self.portals.get(command.name).command)
            case syntax.Show():
                return (Column(self._client.settings.get(command.name)[0], TEXT),)
            case commands.Explain():
                return (_PLAN_COLUMN,)
        return None

    async def run(self, portal: Portal, limit: int | None = None) -> str | None:
        """Run a portal and send its rows. Return its command tag, or None if `limit` cut it short."""
        if self.transaction.failed and not isinstance(portal.command, syntax.End):
            raise _aborted()
        if not portal.started:
            portal.started = True
            await self._start(portal)
        if (result := portal.result) is None:
            return portal.tag
        if limit and not result.continuous:
            await self._client.wait_for_end(result.channel)
        sent = await send_rows(self._client, result, partial(result.as_data_rows, self._client.settings.zone), limit)
        return None if sent == limit else portal.tag or f"SELECT {sent}"

    async def finish_implicit(self) -> None:
        """Statements outside BEGIN commit once all that were sent together have run."""
        if not self.transaction.explicit:
            await self._end(commit=True)

    async def fail(self) -> None:
        if self.transaction.explicit:
            self.transaction.failed = True
            await self.transaction.roll_back()
        else:
            await self._end(commit=False)

    async def close(self) -> None:
        self.portals.close_all()
        await self.transaction.roll_back()

    async def _start(self, portal: Portal) -> None:
        client, command = self._client, portal.command
        if isinstance(command, _CHANGES) and self.transaction.read_only:
            raise SqlError(SqlState.READ_ONLY_TRANSACTION, "cannot change anything in a read-only transaction")
        match command:
            case commands.Read() | QueryPlan():
                portal.result = await self._open(command)
            case commands.Write():
                channel, count = self.transaction.execute(
                    command.sql, command.relations, command.targets, command.columns
                )
                await client.wait_for_end(channel)
                portal.tag = command.tag.format(count.result())
                portal.result = Result(channel, command.columns, continuous=False) if command.columns else None
            case commands.Explain():
                sharers = await self._database.runtime.link.request(CountSharers(command.plan))
                portal.result, portal.tag = self._lines(_PLAN_COLUMN, explain(command.plan, sharers)), "EXPLAIN"
            case syntax.Show():
                name, value = client.settings.get(command.name)
                portal.result, portal.tag = self._lines(Column(name, TEXT), [value]), "SHOW"
            case _ if isinstance(command, _CHANGES):
                portal.tag = await self._change(command)
            case _ if command is not None:
                portal.tag = await self._utility(command)

    async def _change(self, command: commands.Command) -> str:
        client, database, transaction = self._client, self._database, self.transaction
        match command:
            case commands.Create():
                return await ddl.create(command, client, database, transaction)
            case commands.Restart():
                return await ddl.restart(command, database, transaction)
            case commands.Drop():
                return await ddl.drop(command, client, database, transaction)
            case FeedTarget() if not isinstance(command.relation, Stream):
                return f"COPY {await writes.copy_into_table(client, transaction, command)}"
        if not transaction.explicit:
            # The ticks that this causes must see the tables as the statements before it left them.
            await transaction.commit()
        match command:
            case FeedTarget(relation=Stream() as stream):
                transaction.touch_streams()
                return f"COPY {await writes.copy_into_stream(client, database, command, stream)}"
            case commands.InsertIntoStream():
                rows = (await self._open(command.rows)).channel
                transaction.touch_streams()
                return f"INSERT 0 {await writes.insert_into_stream(client, database, command.stream, rows)}"
        assert isinstance(command, commands.Advance)
        transaction.touch_streams()
        await database.runtime.link.request(Heartbeat(command.stream.oid, command.time, command.relative))
        return "ADVANCE STREAM"

    async def _utility(self, command: commands.Command) -> str:
        client = self._client
        match command:
            case commands.Declare():
                self.portals.check_free(command.name)
                result = await self._open(command.query, command.name)
                if not result.continuous:
                    await client.wait_for_end(result.channel)
                lasting = command.hold or not self.transaction.explicit
                self.portals.add(command.name, Portal(command.query, result, started=True, lasting=lasting))
                return "DECLARE CURSOR"
            case syntax.Fetch():
                return f"{'MOVE' if command.move else 'FETCH'} {await self._fetch(command)}"
            case syntax.CloseCursor():
                self.portals.close_cursors(command.name)
                return "CLOSE CURSOR" if command.name else "CLOSE CURSOR ALL"
            case commands.CopyOut():
                return f"COPY {await self._copy_out(command)}"
            case syntax.Backup():
                return await send_backup(client, self._database)
            case syntax.Begin():
                if self.transaction.explicit:
                    client.notify(warning("there is already a transaction in progress", SqlState.ACTIVE_TRANSACTION))
                else:
                    self.transaction.explicit, self.transaction.read_only = True, command.read_only
                return "BEGIN"
            case syntax.End():
                if not self.transaction.explicit:
                    client.notify(warning("there is no transaction in progress", SqlState.NO_ACTIVE_TRANSACTION))
                await self._end(commit := command.commit and not self.transaction.failed)
                return "COMMIT" if commit else "ROLLBACK"
            case syntax.Set():
                client.settings.set(command.name, command.value)
                return command.tag
            case syntax.Deallocate(name=str() as name):
                self.statement(name)
                del self.prepared[name]
                return "DEALLOCATE"
            case syntax.Deallocate():
                self.prepared.clear()
                return "DEALLOCATE ALL"
            case syntax.DiscardAll():
                self.portals.close_cursors(None)
                self.prepared.clear()
                client.settings.set(None, None)
                return "DISCARD ALL"
        assert isinstance(command, commands.Skip)
        client.notify(command.notice)
        return command.tag

    def statement(self, name: str) -> Prepared:
        if name not in self.prepared:
            raise SqlError(SqlState.UNDEFINED_STATEMENT, f'prepared statement "{name}" does not exist')
        return self.prepared[name]

    async def _open(self, query: commands.Query, name: str | None = None) -> Result:
        if isinstance(query, commands.Read):
            channel, _ = self.transaction.execute(query.sql, query.relations, columns=query.columns)
            return Result(channel, query.columns, continuous=False)
        await ddl.settle_for_streams(needed := ddl.needs_of(query, self.transaction), None, self.transaction)
        async with self._database.ddl_lock:
            ddl.check_committed(needed, self._database)
            channel, notices = await self._database.runtime.subscribe(query, name or query.text)
        self._client.notify(*query.notices, *notices)
        return Result(channel, query.columns, continuous=True)

    async def _fetch(self, command: syntax.Fetch) -> int:
        portal = self.portals.get(command.name)
        if not portal.started and isinstance(portal.command, commands.Query):
            portal.started, portal.result = True, await self._open(portal.command)
        if (result := portal.result) is None:
            raise SqlError(SqlState.NOT_IN_PREREQUISITE_STATE, f'portal "{command.name}" cannot be fetched from')
        if not result.continuous:
            await self._client.wait_for_end(result.channel)
        elif command.count is None or result.channel.spool.rows < command.count:
            # Rows that a sender has had acknowledged may still be in the ring.
            await self._database.runtime.link.request(Ping())
        timeout = None if command.timeout is None else command.timeout / SECOND
        encode = (lambda _: None) if command.move else partial(result.as_data_rows, self._client.settings.zone)
        return await fetch(self._client, result, encode, command.count, timeout)

    async def _copy_out(self, command: commands.CopyOut) -> int:
        client, layout = self._client, command.layout
        result = await self._open(command.query)
        try:
            client.send(backend.copy_out_response(len(result.columns)))
            if layout.header:
                client.send(concatenated(backend.copy_data(render_header(result.columns, layout))))
            count = await send_rows(
                client, result, lambda rows: backend.copy_data(render_rows(rows, result.columns, layout))
            )
        finally:
            result.channel.close()
        client.send(backend.COPY_DONE)
        return count

    def _lines(self, column: Column, lines: list[str]) -> Result:
        channel = self._database.runtime.new_channel()
        channel.spool.put(pa.table({column.name: lines}))
        channel.end(None)
        return Result(channel, (column,), continuous=False)

    async def _end(self, commit: bool) -> None:
        ended, self.transaction = self.transaction, Transaction(self._database, self._client.settings)
        self.portals.close_at_transaction_end()
        if commit:
            await ended.commit()
            return
        await ended.roll_back()
        if ended.explicit and ended.touched_streams:
            self._client.notify(warning("writes to streams and stream DDL are not rolled back: they stay"))


def _aborted() -> SqlError:
    message = "current transaction is aborted, commands ignored until end of transaction block"
    return SqlError(SqlState.IN_FAILED_TRANSACTION, message)

"""One client's SQL state, and the commands that concern only that. The others go to `reads`, `writes` and `ddl`.

The protocol's messages are `connection`'s business.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any, TypeVar

import pyarrow as pa

from tailrace.catalog.catalog import Catalog
from tailrace.catalog.pg_rows import as_table, table_of
from tailrace.model.definitions import Column, Role, SystemTable
from tailrace.model.errors import SqlError, SqlState, denied, warning
from tailrace.model.sizes import parse_limit
from tailrace.model.types import TEXT, Parameter
from tailrace.pgwire.frontend import ProtocolError
from tailrace.plan.plans import QueryPlan
from tailrace.plan.views import SubscriptionPlan
from tailrace.server.clients.access import current_role
from tailrace.server.clients.client import Client
from tailrace.server.clients.plans import Plans, Unplanned
from tailrace.server.clients.portals import Portal, Portals, Statements
from tailrace.server.clients.results import Listens, Result, copy_out, send_rows
from tailrace.server.clients.settings import Changes
from tailrace.server.database import Database
from tailrace.server.statements import corrections, ddl, reads, writes
from tailrace.server.statements.backup import send_backup
from tailrace.server.statements.transaction import Transaction
from tailrace.sql.bound.scope import Context, SessionFacts
from tailrace.sql.parse import syntax
from tailrace.sql.statements import commands, planner
from tailrace.sql.statements.generic import GenericPlan, Reusable, plan_generic

T = TypeVar("T")
_CHANGES = commands.Write | commands.Correct | ddl.Command | writes.Command
_PLAN_COLUMN = Column("QUERY PLAN", TEXT)
_SETTING_COLUMNS = tuple(Column(name, TEXT) for name in ("name", "setting", "description"))


class Session:
    def __init__(self, client: Client, database: Database, role: Role) -> None:
        self._client = client
        self._database = database
        self._role = role
        self.transaction = Transaction(client, database, self._role, self._catalog_table)
        self._thinking: asyncio.Future[Any] | None = None
        self.portals = Portals()
        self.statements = Statements()
        self.listens = Listens()
        self._plans = Plans(database.catalog, client.settings.values)

    @property
    def status(self) -> str:
        return "E" if self.transaction.failed else "T" if self.transaction.explicit else "I"

    async def plan(self, statement: syntax.Statement, described: Sequence[Parameter] = ()) -> commands.Command:
        """Planning fills in the types that the `described` parameters lack."""
        self._check_usable(statement)
        if not isinstance(statement, syntax.End):
            await self._database.wait_for_runtime(self._client)
        if isinstance(statement, syntax.SessionStatement):
            return statement
        return await self.think(planner.plan, statement, self._context(described), self._database.new_oid)

    def recall(self, text: str, parameters: Sequence[Parameter] = ()) -> commands.Command | None:
        """Return the command for a statement that needs neither parsing nor planning."""
        if self.transaction.failed or self._database.runtime.link.closed.is_set():
            return None
        entry = self._current_plans().get(text, parameters)
        if isinstance(entry, GenericPlan):
            return entry.command(parameters, self.transaction.began)
        return None if isinstance(entry, Unplanned) else entry

    async def remember(self, text: str, parameters: Sequence[Parameter], command: commands.Command) -> None:
        """Note a statement that was planned afresh. The second time, it is worth a generic plan."""
        plans = self._current_plans()
        if isinstance(command, syntax.SessionStatement) and not parameters:
            plans.put(text, parameters, command)
        elif isinstance(command, Reusable):
            if (entry := plans.get(text, parameters)) is None:
                plans.put(text, parameters, Unplanned.SEEN_ONCE)
            elif entry is Unplanned.SEEN_ONCE:
                generic = await self.think(plan_generic, text, [each.sql_type for each in parameters], self._context())
                plans.put(text, parameters, generic or Unplanned.NEEDS_VALUES)

    def _current_plans(self) -> Plans:
        catalog, settings = self.transaction.catalog, self._client.settings.values
        if not self._plans.hold_for(catalog, settings):
            self._plans = Plans(catalog, settings)
        return self._plans

    def _context(self, described: Sequence[Parameter] = ()) -> Context:
        client, transaction = self._client, self.transaction
        values, role = client.settings.values, current_role(self._role, self._database.catalog)
        settings = {name.lower(): value for name, value in values.items()}
        began = transaction.began
        now = time.time_ns() // 1000 if transaction.explicit else began
        facts = SessionFacts(client.user, client.database, client.process_id, began, now, settings)
        return Context(
            transaction.catalog,
            parse_limit(values["max_state"]),
            values["TimeZone"],
            role=role,
            session=facts,
            parameters=described,
            adaptive=values["adaptive_routing"] == "on",
        )

    async def think(self, work: Callable[..., T], *arguments: object) -> T:
        """Parse or plan, unless the statement is cancelled first."""
        # A thread cannot be stopped, so a cancelled statement holds up its own session, and takes no second thread.
        if self._thinking and not self._thinking.done():
            await self._client.wait_for(asyncio.ensure_future(asyncio.wait([self._thinking])))
        self._thinking = task = asyncio.ensure_future(self._database.think(work, *arguments))
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        return await self._client.wait_for(task)

    def columns(self, command: commands.Command | None) -> tuple[Column, ...] | None:
        """Return the columns of the rows that a command returns, if it returns any."""
        match command:
            case commands.Read() | QueryPlan() | SubscriptionPlan() | commands.Write() | commands.Correct():
                return command.columns
            case syntax.Fetch(move=False):
                return self.columns(self.portals[command.name].command)
            case syntax.Show(name="all"):
                return _SETTING_COLUMNS
            case syntax.Show():
                return (Column(self._client.settings.get(command.name)[0], TEXT),)
            case commands.Explain() | syntax.ExplainAnalyze():
                return (_PLAN_COLUMN,)
        return None

    async def start(self, portal: Portal) -> None:
        """Run a portal's command, unless that has been done. Any rows are left in its result."""
        self._check_usable(portal.command)
        if not portal.started:
            portal.started = True
            portal.tag = await self._start(portal)

    async def run(self, portal: Portal, limit: int | None = None) -> str | None:
        """Run a portal and send its rows. Return its command tag, or None if `limit` cut it short."""
        await self.start(portal)
        if (result := portal.result) is None:
            return portal.tag
        if limit and not result.continuous:
            await self._client.wait_for_end(result.channel)
        encode = partial(result.as_data_rows, self._client.settings.zone, portal.binary)
        sent = await send_rows(self._client, result, encode, limit)
        return None if sent == limit else portal.tag or f"SELECT {sent}"

    async def finish_implicit(self) -> None:
        """Statements outside BEGIN commit once all that were sent together have run."""
        if not self.transaction.explicit:
            await self._end(commit=True)

    async def fail(self, error: SqlError) -> None:
        is_hurried = error.state in (SqlState.QUERY_CANCELED, SqlState.COMPLETION_UNKNOWN)
        # The client has had its error, and a rollback that it does not wait for goes on.
        with suppress(SqlError):
            if self.transaction.explicit:
                self.transaction.failed = True
                await self.transaction.roll_back(is_hurried)
            else:
                await self._end(commit=False, is_hurried=is_hurried)

    async def close(self) -> None:
        self.portals.close(self.portals.keys())
        self.listens.stop(None)
        with suppress(SqlError, ProtocolError):
            await self.transaction.roll_back()

    def _check_usable(self, command: object) -> None:
        goes_back = isinstance(command, syntax.Savepoint) and command.tag == "ROLLBACK"
        if self.transaction.failed and not (goes_back or isinstance(command, syntax.End)):
            message = "current transaction is aborted, commands ignored until end of transaction block"
            raise SqlError(SqlState.IN_FAILED_TRANSACTION, message)

    def _catalog_table(self, table: SystemTable, catalog: Catalog) -> pa.Table:
        match table.name.name:
            case "pg_settings":
                return as_table(table, ({"name": n, "setting": v} for n, v in self._client.settings.values.items()))
            case "pg_stat_activity":
                return as_table(table, self._database.activities.rows(self.transaction.role))
            case "pg_cursors":
                return as_table(table, ({"name": n, "is_holdable": p.lasting} for n, p in self.portals.items() if n))
            case "pg_prepared_statements":
                return as_table(table, ({"name": n, "statement": s.text} for n, s in self.statements.items() if n))
        return table_of(table, catalog, self._client.database)

    async def _start(self, portal: Portal) -> str:
        """Return the command tag, unless that is a SELECT's, which counts the rows sent."""
        client, transaction, command = self._client, self.transaction, portal.command
        if isinstance(command, _CHANGES):
            if client.settings.values["transaction_read_only"] == "on":
                raise SqlError(SqlState.READ_ONLY_TRANSACTION, "cannot change anything in a read-only transaction")
            await client.wait_for_unfinished()
        if isinstance(command, ddl.Command):
            return await ddl.run(command, transaction, self._role)
        if isinstance(command, writes.Command):
            return await writes.run(command, transaction)
        match command:
            case None:
                return ""
            case commands.Read() | QueryPlan() | SubscriptionPlan():
                portal.result = await reads.open_query(command, transaction)
                return ""
            case commands.Write():
                channel, count = await transaction.change(command)
                portal.result = Result(channel, command.columns, continuous=False) if command.columns else None
                return command.tag.format(count)
            case commands.Correct():
                tag, portal.result = await corrections.run(command, transaction)
                return tag
            case commands.Explain() | syntax.ExplainAnalyze():
                portal.result = self._text_result(command, await reads.explained(command, self.portals, transaction))
                return "EXPLAIN"
            case syntax.Show(name="all"):
                names, values = zip(*sorted(client.settings.values.items()), strict=True)
                portal.result = self._text_result(command, names, values, [""] * len(names))
                return "SHOW"
            case syntax.Show():
                portal.result = self._text_result(command, [client.settings.get(command.name)[1]])
                return "SHOW"
            case syntax.Fetch():
                count = await reads.fetch_from(self.portals[command.name], command, portal.binary, transaction)
                return f"{'MOVE' if command.move else 'FETCH'} {count}"
            case commands.CopyOut():
                result = await reads.open_query(command.query, transaction)
                with closing(result.channel):
                    return f"COPY {await copy_out(client, result, command.layout)}"
        return await self._utility(command)

    async def _utility(self, command: commands.Command) -> str:
        client, transaction = self._client, self.transaction
        match command:
            case commands.Declare():
                self.portals.check_free(command.name)
                result = await reads.open_query(command.query, transaction, command.name)
                if not result.continuous:
                    await client.wait_for_end(result.channel)
                lasting = command.hold or not transaction.explicit
                self.portals.add(command.name, Portal(command.query, result, started=True, lasting=lasting))
                return "DECLARE CURSOR"
            case commands.Listen():
                if command.name not in self.listens.results:
                    self.listens.check_room()
                    result = await reads.open_query(command.plan, transaction, f"LISTEN {command.name}")
                    self.listens.results[command.name] = result
                return "LISTEN"
            case syntax.Unlisten():
                self.listens.stop(command.name)
                return "UNLISTEN"
            case syntax.CloseCursor(name=str() as name) if name:
                self.portals.check_exists(name)
                self.portals.close([name])
                return "CLOSE CURSOR"
            case syntax.CloseCursor():
                self.portals.close(name for name in self.portals if name)
                return "CLOSE CURSOR ALL"
            case syntax.Backup():
                if not current_role(self._role, self._database.catalog).is_administrator:
                    raise denied("BACKUP")
                return await send_backup(client, self._database)
            case syntax.SetWorkers():
                if not current_role(self._role, self._database.catalog).is_administrator:
                    raise denied("ALTER SYSTEM")
                if transaction.explicit:
                    raise SqlError(SqlState.ACTIVE_TRANSACTION, "ALTER SYSTEM cannot run inside a transaction block")
                await self._database.change_catalog(client, partial(self._database.set_workers, command.count))
                return "ALTER SYSTEM"
            case syntax.Begin() | syntax.End() | syntax.Savepoint():
                return await self._control(command)
            case syntax.Set():
                if command.local and not self.transaction.explicit:
                    client.notify(warning("SET LOCAL is for transaction blocks", SqlState.NO_ACTIVE_TRANSACTION))
                client.settings.set(command.name, command.value, command.local)
                return command.tag
            case syntax.Deallocate(name=str() as name):
                self.statements.check_exists(name)
                del self.statements[name]
                return "DEALLOCATE"
            case syntax.Deallocate():
                self.statements.clear()
                return "DEALLOCATE ALL"
            case syntax.Discard():
                if command.what == "ALL":
                    if self.transaction.explicit:
                        raise SqlError(SqlState.ACTIVE_TRANSACTION, "DISCARD ALL cannot run inside a transaction block")
                    self.portals.close(name for name in self.portals if name)
                    self.statements.clear()
                    self.listens.stop(None)
                    client.settings.set(None, None)
                return f"DISCARD {command.what}"
        assert isinstance(command, commands.Skip)
        client.notify(command.notice)
        return command.tag

    async def _control(self, command: syntax.Begin | syntax.End | syntax.Savepoint) -> str:
        client, transaction = self._client, self.transaction
        match command:
            case syntax.Begin():
                if transaction.explicit:
                    client.notify(warning("there is already a transaction in progress", SqlState.ACTIVE_TRANSACTION))
                elif command.read_only is not None:
                    client.settings.set("transaction_read_only", str(command.read_only))
                transaction.explicit = True
                return "BEGIN"
            case syntax.End():
                if not transaction.explicit:
                    client.notify(warning("there is no transaction in progress", SqlState.NO_ACTIVE_TRANSACTION))
                read_only = client.settings.values["transaction_read_only"]
                await self._end(commit := command.commit and not transaction.failed)
                if command.chain and transaction.explicit:
                    self.transaction.explicit = True
                    client.settings.set("transaction_read_only", read_only)
                return "COMMIT" if commit else "ROLLBACK"
        if not transaction.explicit:
            raise SqlError(SqlState.NO_ACTIVE_TRANSACTION, "savepoints can only be used in transaction blocks")
        if command.tag == "ROLLBACK":
            await transaction.roll_back_to(command.name)
            self._warn_of_streams(transaction)
        elif command.tag == "SAVEPOINT":
            transaction.save(command.name)
        else:
            transaction.savepoints.release(command.name)
        return command.tag

    def _text_result(self, command: commands.Command, *values: Sequence[str]) -> Result:
        columns = self.columns(command) or ()
        rows = pa.table([list(each) for each in values], names=[column.name for column in columns])
        return Result(self._database.runtime.channel_of(rows), columns, continuous=False)

    async def _end(self, commit: bool, is_hurried: bool = False) -> None:
        ended, settings = self.transaction, self._client.settings
        kept = settings.changes if commit else ended.first_settings
        settings.changes = Changes(kept.lasting, {}) if kept.local else kept
        self.transaction = Transaction(self._client, self._database, self._role, self._catalog_table)
        self.portals.close(name for name, portal in self.portals.items() if not portal.lasting)
        if commit:
            await ended.commit()
        else:
            await ended.roll_back(is_hurried)
            self._warn_of_streams(ended)

    def _warn_of_streams(self, rolled_back: Transaction) -> None:
        if rolled_back.explicit and rolled_back.touched_streams:
            self._client.notify(
                warning(
                    "writes to streams, and the DDL of streams and standing queries, are not rolled back: they stay"
                )
            )

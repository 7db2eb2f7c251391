"""Which commands change something, and how each stands to its session's transaction."""

from tailrace.ipc.messages import Heartbeat
from tailrace.model.definitions import Role, Stream
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.feeds import FeedTarget
from tailrace.server.clients.access import current_role
from tailrace.server.clients.client import Client
from tailrace.server.database import Database
from tailrace.server.statements import ddl, writes
from tailrace.server.statements.reads import open_query
from tailrace.server.statements.transaction import Transaction
from tailrace.sql.statements import commands

CHANGES = (
    commands.Write,
    commands.InsertIntoStream,
    commands.Create,
    commands.Several,
    commands.Restart,
    commands.Drop,
    commands.Advance,
    FeedTarget,
)


async def change(
    command: commands.Command, client: Client, database: Database, transaction: Transaction, role: Role
) -> str:
    """Run any of CHANGES but a Write, which may return rows. Return its command tag."""
    match command:
        case commands.Create() if not current_role(role, database.catalog).is_administrator:
            # Left open, a change to its own password would keep an administrator from changing the role.
            if transaction.explicit:
                raise SqlError(SqlState.ACTIVE_TRANSACTION, "a role cannot change its password in a transaction")
            tag = await ddl.create(command, client, database, transaction)
            await transaction.commit()
            return tag
        case commands.Create():
            return await ddl.create(command, client, database, transaction)
        case commands.Several():
            for each in command.changes:
                await ddl.create(each, client, database, transaction)
            return command.tag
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
            rows = (await open_query(command.rows, client, database, transaction)).channel
            transaction.touch_streams()
            return f"INSERT 0 {await writes.insert_into_stream(client, database, command.stream, rows)}"
    assert isinstance(command, commands.Advance)
    transaction.touch_streams()
    if outcome := await database.runtime.link.request(Heartbeat(command.stream.oid, command.time, command.relative)):
        _, [refusal] = outcome
        raise SqlError(refusal.state, refusal.detail, hint="For a simulation that runs ahead, raise max_ahead.")
    return "ADVANCE STREAM"

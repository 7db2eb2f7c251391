"""Carrying out CREATE and DROP."""

from tailrace.catalog import stored
from tailrace.catalog.catalog import describe
from tailrace.ipc.messages import Define, Undefine
from tailrace.model.definitions import ActiveTable, Definition, Schema, Stream, Table
from tailrace.model.errors import Notice, SqlError, SqlState
from tailrace.server.client import Client
from tailrace.server.database import Database
from tailrace.server.transaction import Transaction
from tailrace.sql.commands import Create, Drop


async def create(command: Create, client: Client, database: Database, transaction: Transaction) -> str:
    definition = command.definition
    if isinstance(definition, Stream | ActiveTable):
        plan = command.plan
        schema = transaction.catalog.find(definition.name.schema)
        needed = [each for each in (schema, *((plan.stream, *plan.tables) if plan else ())) if each]
        await settle_for_streams(needed, definition, transaction)
        async with database.ddl_lock:
            database.catalog.check_free(definition.name)
            check_committed(needed, database)
            client.notify(*await database.runtime.link.request(Define(definition, plan)))
            database.catalog = database.catalog.changed([definition])
        transaction.touched_streams = True
    else:
        await client.wait_for_end(transaction.execute(stored.create_sql(definition), writes=[definition])[0])
        transaction.created.append(definition)
    if fill := command.fill:
        channel, count = transaction.execute(fill.sql, fill.relations, fill.targets)
        await client.wait_for_end(channel)
        return fill.tag.format(count.result())
    return f"CREATE {definition.kind.upper()}"


async def drop(command: Drop, client: Client, database: Database, transaction: Transaction) -> str:
    def with_dependents() -> list[Definition]:
        if not command.cascade:
            transaction.catalog.check_no_dependents(command.targets)
        return [*command.targets, *transaction.catalog.dependents(command.targets)]

    going = with_dependents()
    if all(isinstance(definition, Table | Schema) for definition in going):
        for definition in going:
            await client.wait_for_end(transaction.execute(stored.drop_sql(definition), writes=[definition])[0])
            transaction.dropped.append(definition)
    else:
        await settle_for_streams(going, None, transaction)
        async with database.ddl_lock:
            check_committed(going := with_dependents(), database)
            await database.runtime.link.request(Undefine(going, erase=True))
            database.catalog = database.catalog.changed(removed=going)
        transaction.touched_streams = True
    client.notify(*command.notices)
    if cascaded := going[len(command.targets) :]:
        client.notify(Notice(f"drop cascades to {describe(cascaded)}"))
    return command.tag


async def settle_for_streams(needed: list[Definition], new: Definition | None, transaction: Transaction) -> None:
    """What takes effect at once cannot rest on what may yet be rolled back.

    Statements that were merely sent together are committed early, so that a script can be one message.
    """
    replaced = new is not None and any(each.name == new.name for each in transaction.dropped)
    if replaced or any(map(transaction.has_changed, needed)):
        if transaction.explicit:
            message = "streams and continuous queries cannot use what this transaction has created or dropped"
            raise SqlError(SqlState.ACTIVE_TRANSACTION, message, hint="COMMIT first.")
        await transaction.commit()


def check_committed(needed: list[Definition], database: Database) -> None:
    for definition in needed:
        if definition not in database.catalog:
            raise SqlError(SqlState.UNDEFINED_TABLE, f'{definition.kind} "{definition.name}" was dropped')

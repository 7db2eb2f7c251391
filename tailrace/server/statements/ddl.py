"""Carrying out CREATE, ALTER, DROP, and TRUNCATE of a stream."""

from dataclasses import replace

from tailrace.catalog import stored
from tailrace.catalog.catalog import describe
from tailrace.connectors.files import confined
from tailrace.connectors.interface import ConnectorError
from tailrace.ipc import messages
from tailrace.ipc.messages import Undefine
from tailrace.model.definitions import ActiveTable, Connector, Definition, Relation, Role, Stream, derivation_of
from tailrace.model.errors import Notice, SqlError, SqlState, warning
from tailrace.plan.plans import QueryPlan
from tailrace.server.clients.client import Client
from tailrace.server.database import Database
from tailrace.server.statements.transaction import Transaction
from tailrace.sql.statements.commands import Create, Drop, Restart
from tailrace.sql.statements.connectors import job_of

# Their DDL takes effect at once, and is not rolled back.
_AT_ONCE = (Stream, ActiveTable, Connector)


async def create(command: Create, client: Client, database: Database, transaction: Transaction) -> str:
    definition, old, plan = command.definition, command.old, command.plan
    if isinstance(definition, _AT_ONCE):
        needed = needs_of(plan, transaction) + transaction.catalog.rests_on(definition)
        await settle_for_streams(needed, definition, transaction)
        async with database.ddl_lock:
            check_committed(needed, database)
            request: messages.Request[list[Notice]]
            if isinstance(definition, Connector) and isinstance(old, Connector):
                _check_unchanged(old, definition, database)
                if definition.url != old.url:
                    _check_path(definition, database)
                request = messages.Attach(definition, old)
            elif isinstance(definition, Connector):
                database.catalog.check_free(definition.name)
                _check_path(definition, database)
                request = messages.Attach(definition)
            elif isinstance(old, Relation):
                _check_unchanged(old, definition, database)
                request = messages.Redefine(old, definition, plan)
            else:
                database.catalog.check_free(definition.name)
                request = messages.Define(definition, plan)
            client.notify(
                *command.notices, *(plan.notices if plan else ()), *await database.runtime.link.request(request)
            )
            database.catalog = database.catalog.changed([definition])
            if isinstance(definition, Connector):
                await database.run_connectors()
        transaction.touch_streams()
        if plan and isinstance(definition, Relation):
            await _await_history(definition, client, database, is_new=old is None)
    elif old:
        if old not in transaction.created and not database.catalog.is_current(old):
            raise SqlError(SqlState.SERIALIZATION_FAILURE, f"another session has changed {describe([old])}")
        await transaction.write(client, stored.update_sql(old, definition), [definition])
        if old not in transaction.created:
            transaction.replaced[old.oid] = old
        transaction.created.append(definition)
    else:
        await transaction.write(client, stored.create_sql(definition), [definition])
        transaction.created.append(definition)
    if fill := command.fill:
        return fill.tag.format((await transaction.change(client, replace(fill, only_inserts=True)))[1])
    if isinstance(definition, Role) and not old and not database.access.has_password:
        message = "the server has no password, so anyone can connect as an administrator under another name"
        client.notify(warning(message, hint="Start it with --password-file or TAILRACE_PASSWORD."))
    return command.tag or f"CREATE {definition.kind.upper()}"


def _check_path(connector: Connector, database: Database) -> None:
    if (job := job_of(connector, database.catalog, database.site)).url.scheme == "file":
        try:
            confined(job)
        except (ConnectorError, OSError, ValueError) as error:
            raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, str(error)) from None


async def _await_history(relation: Relation, client: Client, database: Database, is_new: bool) -> None:
    """Other sessions go on meanwhile. If the statement fails or is cancelled, what it made is dropped again."""
    answer = database.runtime.link.request(messages.AwaitHistory(relation.oid))
    try:
        await client.wait_for(answer)
    except SqlError:
        answer.cancel()
        async with database.ddl_lock:
            is_alone = database.catalog.is_current(relation) and not database.catalog.dependents([relation])
            if is_new and is_alone and not database.runtime.link.closed.is_set():
                await database.runtime.link.request(Undefine([relation], erase=True))
                database.catalog = database.catalog.changed(removed=[relation])
        raise


async def restart(command: Restart, database: Database, transaction: Transaction) -> str:
    async with database.ddl_lock:
        check_committed(list(command.streams), database)
        for stream in command.streams:
            archives = [each for each in database.catalog.fed_by(stream) if isinstance(each, Stream) and each.archived]
            if archives and not command.cascade:
                message = (
                    f"cannot truncate {describe([stream])} because {describe(archives)} has an archive of its rows"
                )
                raise SqlError(SqlState.DEPENDENT_OBJECTS, message, hint="Use TRUNCATE ... CASCADE to empty that too.")
        for stream in command.streams:
            emptied = [stream, *(database.catalog.fed_by(stream) if command.cascade else [])]
            await database.runtime.link.request(messages.Restart(stream.oid, list(filter(stored.has_rows, emptied))))
        catalog = database.catalog
        oids = {each.oid for stream in command.streams for each in (stream, *catalog.fed_by(stream))}
        await database.run_connectors(
            each.oid for each in catalog if isinstance(each, Connector) and each.stream in oids
        )
    transaction.touch_streams()
    return "TRUNCATE TABLE"


async def drop(command: Drop, client: Client, database: Database, transaction: Transaction) -> str:
    def with_dependents() -> list[Definition]:
        if not command.cascade:
            transaction.catalog.check_no_dependents(command.targets)
        return [*command.targets, *transaction.catalog.dependents(command.targets)]

    going = with_dependents()
    if not any(isinstance(definition, _AT_ONCE) for definition in going):
        for definition in going:
            await transaction.write(client, stored.drop_sql(definition), [definition])
            transaction.dropped.append(definition)
    else:
        _check_not_in_block(command.targets, going, transaction)
        await settle_for_streams(going, None, transaction)
        async with database.ddl_lock:
            check_committed(going := with_dependents(), database)
            await database.runtime.link.request(Undefine(going, erase=True))
            database.catalog = database.catalog.changed(removed=going)
            if any(isinstance(definition, Connector) for definition in going):
                await database.run_connectors()
        transaction.touch_streams()
    client.notify(*command.notices)
    if cascaded := going[len(command.targets) :]:
        client.notify(Notice(f"drop cascades to {describe(cascaded)}"))
    return command.tag


def _check_not_in_block(targets: list[Definition], going: list[Definition], transaction: Transaction) -> None:
    """ROLLBACK is expected to bring back a table, view, function or schema, but cannot if a stream went with it."""
    transactional = [each for each in targets if not isinstance(each, _AT_ONCE)]
    if transactional and transaction.explicit:
        running = [each for each in going if isinstance(each, _AT_ONCE)]
        raise SqlError(
            SqlState.ACTIVE_TRANSACTION,
            f"cannot drop {describe(transactional)} inside a transaction block",
            detail=f"It would take {describe(running)} with it, which ROLLBACK cannot undo.",
            hint="Run the statement outside BEGIN, or drop its dependents first.",
        )


def needs_of(plan: QueryPlan | None, transaction: Transaction) -> list[Definition]:
    return transaction.catalog.with_oids(plan.needs) if plan else []


def _check_unchanged(old: Definition, new: Definition, database: Database) -> None:
    derivation, dependents = derivation_of(new), database.catalog.dependents([old])
    if not database.catalog.is_current(old) or (
        derivation and any(each.oid in derivation.needs for each in dependents)
    ):
        raise SqlError(SqlState.SERIALIZATION_FAILURE, f"another session has changed {describe([old])}")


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

"""Carrying out CREATE, ALTER, DROP, and TRUNCATE of a stream."""

from dataclasses import replace

from tailrace.catalog import stored
from tailrace.catalog.catalog import describe
from tailrace.connectors.files import confined
from tailrace.connectors.interface import ConnectorError
from tailrace.ipc import messages
from tailrace.ipc.starting import change_streams
from tailrace.model.definitions import ActiveTable, Connector, Definition, Relation, Role, Stream, derivation_of
from tailrace.model.errors import Notice, SqlError, SqlState, warning
from tailrace.plan.plans import QueryPlan
from tailrace.plan.views import ViewPlan
from tailrace.server.clients.access import current_role
from tailrace.server.database import Database
from tailrace.server.statements import replicas
from tailrace.server.statements.transaction import Transaction
from tailrace.sql.statements.commands import Create, Drop, Rebuild, Restart, SetPaused, Several
from tailrace.sql.statements.connectors import job_of

# Their DDL takes effect at once, and is not rolled back.
_AT_ONCE = (Stream, ActiveTable, Connector)
Command = Create | Rebuild | Several | Restart | Drop | SetPaused


async def run(command: Command, transaction: Transaction, role: Role) -> str:
    """Return the command tag."""
    match command:
        case Create() if not current_role(role, transaction.database.catalog).is_administrator:
            # Left open, a change to its own password would keep an administrator from changing the role.
            if transaction.explicit:
                raise SqlError(SqlState.ACTIVE_TRANSACTION, "a role cannot change its password in a transaction")
            tag = await _create(command, transaction)
            await transaction.commit()
            return tag
        case Create():
            return await _create(command, transaction)
        case Rebuild():
            return await _rebuild(command, transaction)
        case Several():
            for each in command.changes:
                await _create(each, transaction)
            return command.tag
        case Restart():
            return await _restart(command, transaction)
        case Drop():
            return await _drop(command, transaction)
        case SetPaused():
            return await _set_paused(command, transaction)


async def _create(command: Create, transaction: Transaction) -> str:
    client, database = transaction.client, transaction.database
    definition, old, plan = command.definition, command.old, command.plan
    if command.fill:
        await transaction.await_results(command.fill.relations)
    if isinstance(definition, _AT_ONCE):
        needed = transaction.catalog.with_oids(plan.needs if plan else ()) + transaction.catalog.rests_on(definition)
        await settle_for_streams(needed, definition, transaction)
        if plan:
            await settle_for_following(plan, transaction)
            await transaction.await_results([*needed, *filter(None, [old])])

        async def define() -> None:
            check_committed(needed, database)
            notices = await database.runtime.link.request(_checked_request(definition, old, plan, database))
            client.notify(*command.notices, *(plan.notices if plan else ()), *notices)
            database.catalog = database.catalog.changed([definition])
            if isinstance(definition, Connector):
                await database.run_connectors()

        await database.change_catalog(client, define)
        transaction.touch_streams()
        if old is None:
            await replicas.check(definition, client, database)
        if plan and isinstance(definition, Relation):
            await _await_history(definition, transaction, is_new=old is None)
    elif old:
        if old not in transaction.created and not database.catalog.is_current(old):
            raise SqlError(SqlState.SERIALIZATION_FAILURE, f"another session has changed {describe([old])}")
        await transaction.write_definition(stored.update_sql(old, definition), definition)
        if old not in transaction.created:
            transaction.replaced[old.oid] = old
        transaction.created.append(definition)
    else:
        await transaction.write_definition(stored.create_sql(definition), definition)
        transaction.created.append(definition)
    if fill := command.fill:
        return fill.tag.format((await transaction.change(replace(fill, only_inserts=True)))[1])
    if isinstance(definition, Role) and not old and not database.access.has_password:
        message = "the server has no password, so anyone can connect as an administrator under another name"
        client.notify(warning(message, hint="Start it with --password-file or TAILRACE_PASSWORD."))
    return command.tag or f"CREATE {definition.kind.upper()}"


def _checked_request(
    new: Stream | ActiveTable | Connector, old: Definition | None, plan: QueryPlan | ViewPlan | None, database: Database
) -> messages.Request[list[Notice]]:
    """Other sessions may have changed the catalog since the statement was planned."""
    catalog = database.catalog
    if old is None:
        catalog.check_free(new.name)
    else:
        _check_replaceable(old, new, database)
    if not isinstance(new, Connector) and isinstance(old, Relation):
        assert not isinstance(plan, ViewPlan)
        return messages.Redefine(old, new, plan)
    if not isinstance(new, Connector):
        return messages.Define(new, plan)
    assert isinstance(old, Connector | None)
    if (old is None or new.url != old.url) and (job := job_of(new, catalog, database.site)).url.scheme == "file":
        try:
            confined(job)
        except (ConnectorError, OSError, ValueError) as error:
            raise SqlError(SqlState.INSUFFICIENT_PRIVILEGE, str(error)) from None
    return messages.Attach(new, catalog.relation_of(new), old)


def _check_replaceable(old: Definition, new: Definition, database: Database) -> None:
    catalog, derivation = database.catalog, derivation_of(new)
    is_circular = derivation and any(each.oid in derivation.needs for each in catalog.dependents([old]))
    if is_circular or not catalog.is_current(old):
        raise SqlError(SqlState.SERIALIZATION_FAILURE, f"another session has changed {describe([old])}")


async def _rebuild(command: Rebuild, transaction: Transaction) -> str:
    """Other sessions go on meanwhile, and so does the old one. That stays if the statement fails or is cancelled."""
    client, database = transaction.client, transaction.database
    oid, old, new, plan = command.oid, command.old, command.definition, command.plan
    await settle_for_streams(needed := transaction.catalog.with_oids(plan.needs), new, transaction)
    is_same_view = isinstance(plan, ViewPlan) and new.derivation.needs == old.derivation.needs
    if not (is_same_view and transaction.catalog_before_writes.is_current(old)):
        await settle_for_following(plan, transaction)
    # A view may be replaced because it is too slow to catch up.
    await transaction.await_results(needed if isinstance(plan, ViewPlan) else [*needed, old])
    link = database.runtime.link

    async def begin() -> None:
        check_committed([old, *needed], database)
        client.notify(*await link.request(messages.Rebuild(oid, old, plan)))

    async def end() -> bool:
        check_committed(needed, database)
        _check_replaceable(old, new, database)
        if has_ended := await link.request(messages.EndRebuild(oid, old, new)):
            database.catalog = database.catalog.changed([new])
        return has_ended

    async def drop_new() -> None:
        await link.request(messages.EndRebuild(oid, old, None))

    try:
        await database.change_catalog(client, begin)
        while True:
            await _await_filling(oid, transaction)
            if await database.change_catalog(client, end):
                break
    except BaseException:
        await client.clean_up(drop_new())
        raise
    transaction.touch_streams()
    return command.tag


async def _await_filling(oid: int, transaction: Transaction) -> None:
    answer = transaction.database.runtime.link.request(messages.AwaitHistory(oid))
    try:
        await transaction.client.flush()
        await transaction.client.wait_for(answer)
    finally:
        answer.cancel()


async def _await_history(relation: Relation, transaction: Transaction, is_new: bool) -> None:
    """Other sessions go on meanwhile. If the statement fails or is cancelled, what it made is dropped again."""
    database = transaction.database

    async def drop() -> None:
        async with database.ddl_lock:
            is_alone = database.catalog.is_current(relation) and not database.catalog.dependents([relation])
            if is_new and is_alone and not database.runtime.link.closed.is_set():
                await database.runtime.link.request(messages.Undefine([relation], erase=True))
                database.catalog = database.catalog.changed(removed=[relation])

    try:
        await _await_filling(relation.oid, transaction)
    except Exception as error:
        if isinstance(error, SqlError) or transaction.client.is_terminated:
            await transaction.client.clean_up(drop())
        raise


async def _restart(command: Restart, transaction: Transaction) -> str:
    database = transaction.database

    async def restart() -> None:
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

    if not command.cascade:
        await transaction.await_results(command.streams, downstream=True)
    await database.change_catalog(transaction.client, restart)
    transaction.touch_streams()
    return "TRUNCATE TABLE"


async def _set_paused(command: SetPaused, transaction: Transaction) -> str:
    database = transaction.database

    async def set_paused() -> None:
        check_committed([command.relation], database)
        await database.runtime.link.request(messages.SetPaused(command.relation.oid, command.paused))

    await database.change_catalog(transaction.client, set_paused)
    transaction.touch_streams()
    return command.tag


async def _drop(command: Drop, transaction: Transaction) -> str:
    def with_dependents() -> list[Definition]:
        if not command.cascade:
            transaction.catalog.check_no_dependents(command.targets)
        return [*command.targets, *transaction.catalog.dependents(command.targets)]

    client, database, going = transaction.client, transaction.database, with_dependents()
    if not any(isinstance(definition, _AT_ONCE) for definition in going):
        for definition in going:
            await transaction.write_definition(stored.drop_sql(definition), definition)
            transaction.dropped.append(definition)
    else:
        _check_not_in_block(command.targets, going, transaction)
        await settle_for_streams(going, None, transaction)

        async def undefine() -> list[Definition]:
            check_committed(gone := with_dependents(), database)
            await database.runtime.link.request(messages.Undefine(gone, erase=True))
            before, database.catalog = database.catalog, database.catalog.changed(removed=gone)
            if any(isinstance(definition, Connector) for definition in gone):
                await database.run_connectors()
                await replicas.drop_slots(before, client, database)
            return gone

        going = await database.change_catalog(client, undefine)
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


async def settle_for_streams(needed: list[Definition], new: Definition | None, transaction: Transaction) -> None:
    """What takes effect at once cannot rest on what may yet be rolled back.

    Statements that were merely sent together are committed early, so that a script can be one message.
    """
    replaced = new is not None and any(each.name == new.name for each in transaction.dropped)
    if replaced or any(each in transaction.created or each in transaction.dropped for each in needed):
        if transaction.explicit:
            message = "streams and continuous queries cannot use what this transaction has created or dropped"
            raise SqlError(SqlState.ACTIVE_TRANSACTION, message, hint="COMMIT first.")
        await transaction.commit()


async def settle_for_following(plan: QueryPlan | ViewPlan, transaction: Transaction) -> None:
    """A new follower of a table waits for the transactions that have written it, and so would wait for this one."""
    followed = [*(plan.sources if isinstance(plan, ViewPlan) else ()), *(each.of for each in change_streams(plan))]
    if transaction.has_written_to(each for each in followed if isinstance(each, Relation)):
        if transaction.explicit:
            message = "cannot begin to follow a table that this transaction has written"
            raise SqlError(SqlState.ACTIVE_TRANSACTION, message, hint="COMMIT first.")
        await transaction.commit()


def check_committed(needed: list[Definition], database: Database) -> None:
    for definition in needed:
        if definition not in database.catalog:
            raise SqlError(SqlState.UNDEFINED_TABLE, f'{definition.kind} "{definition.name}" was dropped')

"""Planning changes to roles."""

from dataclasses import replace

from tailrace.catalog.catalog import Catalog
from tailrace.catalog.passwords import new_verifier
from tailrace.model.definitions import ADMINISTRATOR, Relation, Role, RoleName
from tailrace.model.errors import SqlError, SqlState, denied
from tailrace.sql.bound.scope import Context
from tailrace.sql.parse import syntax
from tailrace.sql.parse.roles import READ_ALL
from tailrace.sql.statements import commands


def plan_role(statement: syntax.DefineRole, context: Context, oid: int) -> commands.Create:
    changes = dict(statement.changes)
    is_own_password = statement.name == context.role.name and [*changes] == ["password"] and not statement.is_new
    if not (context.role.is_administrator or is_own_password):
        raise denied("this change to a role")
    if "password" in changes:
        password = changes.pop("password")
        changes["verifier"] = None if password is None else new_verifier(password)
    if not statement.is_new:
        old = _role(statement.name, context.catalog)
        return commands.Create(replace(old, **changes), old=old, tag="ALTER ROLE")
    if statement.name == ADMINISTRATOR.name:
        raise SqlError(SqlState.DUPLICATE_OBJECT, f'role "{statement.name}" already exists')
    context.catalog.check_free(statement.name)
    return commands.Create(Role(oid, statement.name, **changes))


def plan_grant(statement: syntax.Grant, catalog: Catalog) -> commands.Several:
    oids = {catalog.relation(name).oid for name in statement.names}
    if statement.schema is not None:
        if catalog.find(statement.schema) is None:
            raise SqlError(SqlState.UNDEFINED_SCHEMA, f'schema "{statement.schema}" does not exist')
        oids = {each.oid for each in catalog if isinstance(each, Relation) and each.name.schema == statement.schema}

    def changed(held: tuple[int, ...], privilege: str) -> tuple[int, ...]:
        named = oids if privilege in statement.privileges else set()
        return tuple(sorted({*held} | named if statement.gives else {*held} - named))

    changes = []
    for name in dict.fromkeys(statement.roles):
        old = _role(name, catalog)
        reads_all = statement.gives if READ_ALL.upper() in statement.privileges else old.reads_all
        new = replace(old, reads_all=reads_all, reads=changed(old.reads, "SELECT"), feeds=changed(old.feeds, "INSERT"))
        changes.append(commands.Create(new, old=old))
    return commands.Several(changes, "GRANT" if statement.gives else "REVOKE")


def _role(name: RoleName, catalog: Catalog) -> Role:
    if not isinstance(found := catalog.find(name), Role):
        hint = "The administrator's password is given to tailrace serve." if name == ADMINISTRATOR.name else None
        raise SqlError(SqlState.UNDEFINED_OBJECT, f'role "{name}" does not exist', hint=hint)
    return found

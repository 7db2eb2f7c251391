"""Definitions in the database: one row of JSON each, and the DuckDB table that holds their rows."""

import json
from collections.abc import Iterator

from tailrace.catalog.records import from_plain, to_plain
from tailrace.duck.quoting import assigned, identifier, length_check, literal
from tailrace.model.definitions import (
    CQSEQ,
    ActiveTable,
    Definition,
    Function,
    Relation,
    Role,
    Schema,
    SinkConnector,
    SourceConnector,
    Stream,
    Table,
    View,
)
from tailrace.plan.plans import CAUSE, KEY, ORDER

CATALOG_TABLE = "tcq_catalog"
CREATE_CATALOG = f"CREATE TABLE IF NOT EXISTS {CATALOG_TABLE} (oid BIGINT, definition VARCHAR)"

_CLASSES: dict[str, type[Definition]] = {
    cls.kind: cls for cls in (Schema, Table, Stream, ActiveTable, View, Function, Role, SourceConnector, SinkConnector)
}


def to_json(definition: Definition) -> str:
    return json.dumps({"kind": definition.kind, **to_plain(definition)})


def from_json(text: str) -> Definition:
    fields = json.loads(text)
    return from_plain(_CLASSES[fields["kind"]], fields)


def create_sql(definition: Definition) -> str:
    statements = [f"INSERT INTO {CATALOG_TABLE} VALUES ({definition.oid}, {literal(to_json(definition))})"]
    if isinstance(definition, Relation) and has_rows(definition):
        statements += [f"CREATE SEQUENCE {sequence}" for sequence in _sequences(definition)]
        statements.append(f"CREATE TABLE {identifier(definition.stored_name)} ({', '.join(_clauses(definition))})")
    return "; ".join(statements)


def create_built_in_sql(table: Table) -> str:
    return f"CREATE TABLE IF NOT EXISTS {identifier(table.stored_name)} ({', '.join(_clauses(table))})"


def update_sql(old: Definition, new: Definition) -> str:
    statements = [f"UPDATE {CATALOG_TABLE} SET definition = {literal(to_json(new))} WHERE oid = {new.oid}"]
    if isinstance(old, Stream) and isinstance(new, Stream) and new.archived:
        table, added = identifier(new.stored_name), new.columns[len(old.columns) :]
        for column in added:
            name = identifier(column.name)
            statements.append(
                f"ALTER TABLE {table} ADD COLUMN {name} {column.type.duck} DEFAULT ({column.default or 'NULL'})"
            )
        if made := [f"{identifier(each.name)} = {assigned(each.generated, each)}" for each in added if each.generated]:
            statements.append(f"UPDATE {table} SET {', '.join(made)}")
    return "; ".join(statements)


def drop_sql(definition: Definition) -> str:
    statements = [f"DELETE FROM {CATALOG_TABLE} WHERE oid = {definition.oid}"]
    if isinstance(definition, Relation) and has_rows(definition):
        statements.append(f"DROP TABLE {identifier(definition.stored_name)}")
        statements += [f"DROP SEQUENCE {sequence}" for sequence in _sequences(definition)]
    if isinstance(definition, SinkConnector):
        statements.append(f"DROP TABLE IF EXISTS {identifier(definition.backlog_table)}")
    return "; ".join(statements)


def has_rows(relation: Relation) -> bool:
    return relation.archived if isinstance(relation, Stream) else isinstance(relation, Table | ActiveTable)


def _clauses(relation: Relation) -> Iterator[str]:
    for index, column in enumerate(relation.columns):
        clause = f"{identifier(column.name)} {column.type.duck}"
        # The runtime's own writes are checked before they are accepted: its commit must not fail.
        if isinstance(relation, Table):
            default = f"nextval({literal(_sequence(relation, index))})" if column.serial else column.default
            clause += " NOT NULL" if column.not_null else ""
            clause += f" DEFAULT ({default})" if default else ""
            if column.type.max_characters:
                clause += f" CHECK ({length_check(identifier(column.name), column)})"
        yield clause
    if isinstance(relation, Table):
        yield from (constraint.sql for constraint in relation.constraints)
    if isinstance(relation, Stream):
        yield f"{CQSEQ.name} BIGINT USING COMPRESSION bitpacking"
    if isinstance(relation, ActiveTable):
        yield (
            f"{identifier(KEY)} BLOB" if relation.replace else f"{identifier(ORDER)} BIGINT, {identifier(CAUSE)} BIGINT"
        )


def _sequences(relation: Relation) -> list[str]:
    return [_sequence(relation, index) for index, column in enumerate(relation.columns) if column.serial]


def _sequence(relation: Relation, index: int) -> str:
    return f"serial_{relation.oid}_{index}"

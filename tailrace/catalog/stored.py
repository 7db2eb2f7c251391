"""Definitions in the database: one row of JSON each, and the DuckDB table that holds their rows."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from tailrace.duck.quoting import assigned, identifier, length_check, literal
from tailrace.model.definitions import (
    CQSEQ,
    ActiveTable,
    Column,
    Connector,
    ConnectorName,
    Constraint,
    Definition,
    Derivation,
    Function,
    FunctionName,
    LateTable,
    Name,
    Overload,
    Relation,
    Role,
    RoleName,
    Schema,
    SinkConnector,
    SourceConnector,
    Stream,
    Table,
    View,
)
from tailrace.model.secrets import Secret
from tailrace.model.types import SqlType
from tailrace.plan.plans import CAUSE, KEY, ORDER

CATALOG_TABLE = "tcq_catalog"
CREATE_CATALOG = f"CREATE TABLE IF NOT EXISTS {CATALOG_TABLE} (oid BIGINT, definition VARCHAR)"

_CLASSES: dict[str, Any] = {
    cls.kind: cls for cls in (Schema, Table, Stream, ActiveTable, View, Function, Role, SourceConnector, SinkConnector)
}


def to_json(definition: Definition) -> str:
    return json.dumps({"kind": definition.kind, **asdict(definition)}, default=Secret.reveal)


def from_json(text: str) -> Definition:
    fields = json.loads(text)
    cls = _CLASSES[fields.pop("kind")]
    if cls is Role:
        fields |= {"name": RoleName(**fields["name"]), "reads": tuple(fields["reads"]), "feeds": tuple(fields["feeds"])}
    elif issubclass(cls, Connector):
        options = tuple((name, Secret(value)) for name, value in fields["options"])
        fields |= {"name": ConnectorName(**fields["name"]), "url": Secret(fields["url"]), "options": options}
    elif cls is not Schema:
        fields["name"] = (FunctionName if cls is Function else Name)(**fields["name"])
    for key in fields.keys() & {"columns", "parameters"}:
        fields[key] = tuple(Column(**column | {"type": SqlType(**column["type"])}) for column in fields[key])
    if cls is Function:
        fields["returns"] = SqlType(**fields["returns"])
    if late := fields.get("late_into"):
        fields["late_into"] = LateTable(**late | {"column_names": tuple(late["column_names"])})
    if "overload" in fields:
        fields["overload"] = Overload(fields["overload"])
    if "constraints" in fields:
        fields["constraints"] = tuple(Constraint(**c | {"columns": tuple(c["columns"])}) for c in fields["constraints"])
    if derivation := fields.get("derivation"):
        fields["derivation"] = Derivation(**derivation | {key: tuple(derivation[key]) for key in ("needs", "live")})
    definition: Definition = cls(**fields)
    return definition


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
            clause += " NOT NULL" * column.not_null + (f" DEFAULT ({default})" if default else "")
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

"""Definitions in the database: one row of JSON each, and the DuckDB table that holds their rows."""

import json
from collections.abc import Iterator

from tailrace.catalog.folder import FORMAT_VERSION
from tailrace.catalog.records import from_plain, to_plain
from tailrace.duck.lambdas import has_lambda
from tailrace.duck.quoting import assigned, identifier, length_check, literal
from tailrace.duck.unique_keys import is_by_value, key_parts
from tailrace.model.definitions import (
    CQSEQ,
    ActiveTable,
    Column,
    Definition,
    Function,
    MaterializedView,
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
from tailrace.plan.views import ROW_ID

CATALOG_TABLE = "tcq_catalog"
CREATE_CATALOG = f"CREATE TABLE IF NOT EXISTS {CATALOG_TABLE} (oid BIGINT, definition VARCHAR)"
FEEDS_TABLE = "tcq_feeds"
"""For each table that is fed: its producers' numbers by their names, its sources' positions by their oids, and notes.
For a source, the pages of its position by their numbers."""
CREATE_FEEDS = f"CREATE TABLE IF NOT EXISTS {FEEDS_TABLE} (target BIGINT, kind VARCHAR, name VARCHAR, state VARCHAR)"
# DROP leaves these rows, or it could conflict with a running feed. They must go before a restart can reuse an oid.
FORGET_DROPPED_FEEDS = f"""
    DELETE FROM {FEEDS_TABLE} WHERE target NOT IN (SELECT oid FROM {CATALOG_TABLE})
        OR kind = 'source' AND name NOT IN (SELECT CAST(oid AS VARCHAR) FROM {CATALOG_TABLE})
"""
EDITED_TABLE = "tcq_edited"
"""For each APPEND table, the ranges of ORDER that are not revised: edited, or kept from before a stream's TRUNCATE."""
CREATE_EDITED = f"""
    CREATE TABLE IF NOT EXISTS {EDITED_TABLE} (target BIGINT, low BIGINT, high BIGINT, is_kept BOOLEAN);
    DELETE FROM {EDITED_TABLE} WHERE target NOT IN (SELECT oid FROM {CATALOG_TABLE})
"""
MAX_EDITED_RANGES = 4096
# Format 1 stored its default as if it had been set.
_MAX_STATE_OF_FORMAT_1 = 1 << 30

_CLASSES: dict[str, type[Definition]] = {
    cls.kind: cls
    for cls in (
        Schema,
        Table,
        Stream,
        ActiveTable,
        MaterializedView,
        View,
        Function,
        Role,
        SourceConnector,
        SinkConnector,
    )
}


def to_json(definition: Definition) -> str:
    return json.dumps({"kind": definition.kind, "format": FORMAT_VERSION, **to_plain(definition)})


def from_json(text: str) -> Definition:
    fields = json.loads(text)
    if "format" not in fields and (fields.get("derivation") or {}).get("max_state") == _MAX_STATE_OF_FORMAT_1:
        del fields["derivation"]["max_state"]
    return from_plain(_CLASSES[fields["kind"]], fields)


def is_outdated(text: str) -> bool:
    """Format 1 did not say which format a definition has."""
    return "format" not in json.loads(text)


def create_sql(definition: Definition) -> str:
    statements = [f"INSERT INTO {CATALOG_TABLE} VALUES ({definition.oid}, {literal(to_json(definition))})"]
    if isinstance(definition, Relation) and has_rows(definition):
        statements += [f"CREATE SEQUENCE {sequence}" for sequence in _sequences(definition)]
        statements.append(create_table_sql(definition))
    return "; ".join(statements)


def create_table_sql(relation: Relation) -> str:
    table = identifier(relation.stored_name)
    statements = [f"CREATE TABLE {table} ({', '.join(_clauses(relation))})"]
    if isinstance(relation, Table):
        for index, key in enumerate(relation.constraints):
            if is_by_value(relation, key):
                name, parts = identifier(f"key {relation.oid} {index}"), ", ".join(key_parts(relation, key))
                statements.append(f"CREATE UNIQUE INDEX {name} ON {table} ({parts})")
    return "; ".join(statements)


def default_sql(table: Table, column: Column) -> str | None:
    return f"nextval({literal(_sequence(table, table.columns.index(column)))})" if column.serial else column.default


def create_built_in_sql(table: Table) -> str:
    return f"CREATE TABLE IF NOT EXISTS {identifier(table.stored_name)} ({', '.join(_clauses(table))})"


def update_sql(old: Definition, new: Definition) -> str:
    statements = [f"UPDATE {CATALOG_TABLE} SET definition = {literal(to_json(new))} WHERE oid = {new.oid}"]
    if isinstance(old, Stream) and isinstance(new, Stream) and new.archived:
        table, added = identifier(new.stored_name), new.columns[len(old.columns) :]
        made = []
        for column in added:
            name, default = identifier(column.name), column.default or "NULL"
            if sql := column.generated or (default if has_lambda(default) else None):
                made.append(f"{name} = {assigned(sql, column)}")
            statements.append(add_column_sql(new.stored_name, column, "NULL" if sql else default))
        if made:
            statements.append(f"UPDATE {table} SET {', '.join(made)}")
    if isinstance(old, MaterializedView) and isinstance(new, MaterializedView):
        statements += [add_column_sql(new.stored_name, column) for column in new.columns[len(old.columns) :]]
    return "; ".join(statements)


def add_column_sql(table: str, column: Column, default: str = "NULL") -> str:
    return (
        f"ALTER TABLE {identifier(table)} ADD COLUMN {identifier(column.name)} {column.type.duck} DEFAULT ({default})"
    )


def drop_sql(definition: Definition) -> str:
    statements = [f"DELETE FROM {CATALOG_TABLE} WHERE oid = {definition.oid}"]
    if isinstance(definition, Relation) and has_rows(definition):
        statements.append(f"DROP TABLE {identifier(definition.stored_name)}")
        statements += [f"DROP SEQUENCE {sequence}" for sequence in _sequences(definition)]
    if isinstance(definition, ActiveTable) and not definition.replace:
        statements.append(forget_edits_sql(definition))
    if isinstance(definition, SourceConnector):
        statements.append(forget_feeds_sql(definition))
    if isinstance(definition, SinkConnector):
        statements.append(f"DROP TABLE IF EXISTS {identifier(definition.backlog_table)}")
    return "; ".join(statements)


def forget_feeds_sql(target: Relation | SourceConnector) -> str:
    return f"DELETE FROM {FEEDS_TABLE} WHERE target = {target.oid}"


def forget_edits_sql(table: Relation, after: int | None = None, condition: str = "true") -> str:
    """For the ticks that sort `after` some ORDER, or for all."""
    own = f"target = {table.oid} AND {condition}"
    if after is None:
        return f"DELETE FROM {EDITED_TABLE} WHERE {own}"
    shorten = f"UPDATE {EDITED_TABLE} SET high = {after} WHERE {own} AND high > {after}"
    return f"DELETE FROM {EDITED_TABLE} WHERE {own} AND low > {after}; {shorten}"


def keep_ticks_sql(table: Relation) -> str:
    """After TRUNCATE of a stream, its new ticks may have the times of those that this table keeps."""
    order = identifier(ORDER)
    kept = f"SELECT {table.oid}, min({order}), max({order}), true FROM {identifier(table.stored_name)}"
    return f"{forget_edits_sql(table)}; INSERT INTO {EDITED_TABLE} {kept} HAVING count({order}) > 0"


def has_rows(relation: Relation) -> bool:
    return relation.archived if isinstance(relation, Stream) else isinstance(relation, Table | ActiveTable)


def _clauses(relation: Relation) -> Iterator[str]:
    for column in relation.columns:
        clause = f"{identifier(column.name)} {column.type.duck}"
        # The runtime's own writes are checked before they are accepted: its commit must not fail.
        if isinstance(relation, Table):
            default = default_sql(relation, column)
            clause += " NOT NULL" if column.not_null else ""
            # Statements supply a default that DuckDB cannot hold.
            clause += f" DEFAULT ({default})" if default and not has_lambda(default) else ""
            if column.type.max_characters:
                clause += f" CHECK ({length_check(identifier(column.name), column)})"
        yield clause
    if isinstance(relation, Table):
        yield from (each.sql for each in relation.constraints if not is_by_value(relation, each))
    if isinstance(relation, Stream):
        yield f"{CQSEQ.name} BIGINT USING COMPRESSION bitpacking"
    if isinstance(relation, MaterializedView):
        yield f"{identifier(ROW_ID)} BIGINT"
    elif isinstance(relation, ActiveTable):
        yield (
            f"{identifier(KEY)} BLOB" if relation.replace else f"{identifier(ORDER)} BIGINT, {identifier(CAUSE)} BIGINT"
        )


def _sequences(relation: Relation) -> list[str]:
    return [_sequence(relation, index) for index, column in enumerate(relation.columns) if column.serial]


def _sequence(relation: Relation, index: int) -> str:
    return f"serial_{relation.oid}_{index}"

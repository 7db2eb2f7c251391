"""Bringing a database of format 1 up to date, in one transaction.

A table whose columns change is copied. ALTER would be cheaper, but DuckDB repeats it from the write-ahead log as the
database opens, when our functions are not there yet.
"""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace

from tailrace.catalog import stored
from tailrace.catalog.catalog import describe
from tailrace.duck import format_1, json_forms
from tailrace.duck.quoting import identifier, identifiers, literal
from tailrace.duck.templates import filled
from tailrace.duck.unique_keys import is_by_value, key_columns
from tailrace.model import types
from tailrace.model.definitions import Column, Definition, Relation, Table
from tailrace.model.errors import SqlError, SqlState
from tailrace.runtime.storage.database import Storage, log_name
from tailrace.runtime.storage.writer import Writer

log = logging.getLogger(__name__)

_OLD = identifier("#old")


def upgrade(storage: Storage, writer: Writer, new: list[Definition], logged: Mapping[str, tuple[Column, ...]]) -> None:
    """After a failure, the folder is as it was. After a kill, the next start finds the same work or none."""
    old, copies = {each.oid: each for each in storage.outdated_definitions()}, dict[str, str]()
    for each in new:
        if isinstance(was := old[each.oid], Relation) and isinstance(each, Relation) and stored.has_rows(each):
            copies[describe([each])] = "; ".join(_copied_rows(was, each, storage))
    for node, columns in logged.items():
        copies[f"the log of node {node}"] = "; ".join(_copied_log(log_name(node), columns, storage))
    copies = {name: sql for name, sql in copies.items() if sql}
    rows = ", ".join(f"({each.oid}, {literal(stored.to_json(each))})" for each in new)
    catalog = f"DELETE FROM {stored.CATALOG_TABLE} WHERE oid IN ({', '.join(str(each.oid) for each in new)}); "
    catalog += f"INSERT INTO {stored.CATALOG_TABLE} VALUES {rows}"

    def work() -> None:
        database = storage.connect()
        try:
            database.execute(f"BEGIN; {catalog}")
            for name, sql in copies.items():
                log.info("converting %s to the present format", name)
                try:
                    database.execute(sql)
                except SqlError as error:
                    raise _failure(name, error) from error
            if copies or any(each != old[each.oid] for each in new):
                # From here on, the earlier release would misread the folder.
                storage.folder.adopt()
            storage.commits.commit(database)
        finally:
            database.roll_back()
            database.close()

    writer.between_commits(work)


def _copied_rows(old: Relation, new: Relation, storage: Storage) -> Iterator[str]:
    held = storage.held_types(new.stored_name)
    quotients = {column.name for column in old.columns if column.type.element == types.NUMERIC}
    values = _converted(held, new.columns, quotients)
    if isinstance(new, Table):
        keys = (column for key in new.constraints if is_by_value(new, key) for column in key_columns(new, key))
        values |= {c.name: filled(json_forms.TO_JSONB, identifier(c.name)) for c in keys if c.type == types.JSONB}
    if values or (isinstance(new, Table) and _table_sql(old, new) != stored.create_table_sql(new)):
        table, selected = identifier(new.stored_name), (values.get(name, identifier(name)) for name in held)
        yield f"ALTER TABLE {table} RENAME TO {_OLD}"
        yield stored.create_table_sql(new)
        yield f"INSERT INTO {table} ({identifiers(held)}) SELECT {', '.join(selected)} FROM {_OLD}"
        yield f"DROP TABLE {_OLD}"


def _table_sql(old: Relation, new: Table) -> str:
    """For a table whose columns DuckDB goes on holding as they are. Its defaults and checks may still change."""
    columns = tuple(replace(was, type=now.type) for was, now in zip(old.columns, new.columns, strict=True))
    return stored.create_table_sql(replace(old, columns=columns))


def _copied_log(name: str, columns: tuple[Column, ...], storage: Storage) -> Iterator[str]:
    if values := _converted(held := storage.held_types(name), columns, set(held)):
        selected = (f"{values.get(each, identifier(each))} AS {identifier(each)}" for each in held)
        yield f"ALTER TABLE {identifier(name)} RENAME TO {_OLD}"
        yield f"CREATE TABLE {identifier(name)} AS SELECT {', '.join(selected)} FROM {_OLD}"
        yield f"DROP TABLE {_OLD}"


def _converted(held: Mapping[str, str], columns: tuple[Column, ...], quotients: set[str]) -> dict[str, str]:
    """Return SQL for each column that changes. A log has the types of Arrow, to which a uuid or JSON is text."""
    sources = {column: types.from_duck(held[column.name]) for column in columns if column.name in held}
    return {
        column.name: filled(format_1.conversion(source, column.type, column.name in quotients), identifier(column.name))
        for column, source in sources.items()
        if source.arrow != column.type.arrow
    }


def _failure(name: str, error: SqlError) -> SqlError:
    is_of_rows = error.state in (SqlState.UNIQUE_VIOLATION, SqlState.CHECK_VIOLATION, SqlState.OUT_OF_RANGE)
    hint = "The folder is as it was. Change those rows with the release that wrote it." if is_of_rows else error.hint
    return SqlError(error.state, f"cannot convert {name} to the present format: {error.message}", hint=hint)

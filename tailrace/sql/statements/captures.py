"""Writes in the form of a `Capture`, which tells a followed table's changes."""

from collections.abc import Mapping

from tailrace.catalog.stored import MAX_EDITED_RANGES, default_sql
from tailrace.duck.quoting import identifier, identifiers
from tailrace.model.definitions import ActiveTable, Column, Relation, Table
from tailrace.plan.plans import CAUSE, ORDER
from tailrace.plan.views import BEFORE, Capture


def plain(table: Relation, sql: str, returning: list[str], sign: int) -> Capture:
    """For a write that only inserts, or only deletes."""
    return Capture(table, _with_returning(sql, table, returning), sign)


def updating(table: Relation, before: str, returning: list[str]) -> Capture:
    width, written = len(table.columns), [*(column.name for column in table.columns), *_hidden(table)]
    new, names = ", ".join(f"c{width + 1 + number}" for number in range(len(written))), identifiers(written)
    sql = f"INSERT INTO {identifier(table.stored_name)} ({names}) SELECT {new} FROM {identifier(BEFORE)}"
    return Capture(table, _with_returning(sql, table, returning), 1, before)


def old_and_new(table: Relation, alias: str, assignments: Mapping[str, str], otherwise: str | None = None) -> str:
    """Return the select list of a `before`. A row that is not in the table yet has the columns of `otherwise`."""
    row, old, new = f"{identifier(alias)}.rowid", [], []
    for column in table.columns:
        name = identifier(column.name)
        old.append(f"{identifier(alias)}.{name}")
        value = assignments.get(name, old[-1])
        value = f"CAST({default_of(table, column) if value == 'DEFAULT' else value} AS {column.type.duck})"
        new.append(f"CASE WHEN {row} IS NULL THEN {otherwise}.{name} ELSE {value} END" if otherwise else value)
    return ", ".join([*old, row, *new, *(f"{identifier(alias)}.{identifier(name)}" for name in _hidden(table))])


def edited_ticks(
    table: Relation, rows: str | None = None, alias: str = "", with_: str = ""
) -> tuple[tuple[int, str], ...]:
    """Return the `edits` of a change to these rows, or to all. Very many ticks are listed as ranges."""
    if not isinstance(table, ActiveTable):
        return ()
    column = identifier(ORDER) if rows is None else f"{identifier(alias)}.{identifier(ORDER)}"
    ticks = f"{with_}SELECT DISTINCT {column} AS tick FROM {rows or identifier(table.stored_name)}"
    parts = (
        f"SELECT tick, ntile({MAX_EDITED_RANGES}) OVER (ORDER BY tick) AS part FROM ({ticks}) WHERE tick IS NOT NULL"
    )
    return ((table.oid, f"SELECT min(tick), max(tick) FROM ({parts}) GROUP BY part"),)


def default_of(table: Relation, column: Column) -> str:
    return f"CAST({(isinstance(table, Table) and default_sql(table, column)) or 'NULL'} AS {column.type.duck})"


def hides_rowid(table: Relation) -> bool:
    return any(column.name.lower() == "rowid" for column in table.columns)


def _hidden(table: Relation) -> tuple[str, ...]:
    """An APPEND table's updated row keeps its tick, by which retention and later ticks go."""
    return (ORDER, CAUSE) if isinstance(table, ActiveTable) else ()


def _with_returning(sql: str, table: Relation, returning: list[str]) -> str:
    return f"{sql} RETURNING {', '.join([*returning, *(identifier(column.name) for column in table.columns)])}"

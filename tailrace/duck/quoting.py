"""The one way in which names and text enter hand-built SQL."""

from collections.abc import Iterable

from tailrace.duck.templates import filled
from tailrace.model.definitions import Column
from tailrace.model.errors import SqlState

RAISED_PREFIX = "SQLSTATE "


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def as_written(name: str) -> str:
    """Return a name for people to read: quoted only if it must be."""
    return name if name.isascii() and name.isidentifier() and name == name.lower() else identifier(name)


def identifiers(names: Iterable[str]) -> str:
    return ", ".join(map(identifier, names))


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def typed_rows(columns: Iterable[Column], source: str, *more: str) -> str:
    """Select from an Arrow input, with back the types that Arrow carries as plain text."""

    def typed(column: Column) -> str:
        name = identifier(column.name)
        return f"CAST({name} AS {column.type.duck}) AS {name}" if column.type.element.duck in ("UUID", "JSON") else name

    return f"SELECT {', '.join([*map(typed, columns), *map(identifier, more)])} FROM {identifier(source)}"


def raising(state: SqlState, message: str, *more: str) -> str:
    """Return an expression that fails with this error. `more` is SQL for the rest of the message."""
    start = literal(f"{RAISED_PREFIX}{state} {message}")
    return f"error({' || '.join([start, *more])})"


def without_volatile_errors(template: str) -> str:
    """DuckDB counts error() as volatile. This makes each `raising` a cast of its message, which fails as surely."""
    return template.replace("error(", 'invoke(lambda "#why": CASE WHEN CAST("#why" AS BOOLEAN) THEN NULL END, ')


def length_check(value: str, column: Column) -> str:
    """Return a condition that fails where `value` is too long for the column, and is otherwise true."""
    too_long = raising(SqlState.STRING_TOO_LONG, f'value too long for type {column.type} (column "{column.name}")')
    return f"CASE WHEN length({value}) > {column.type.max_characters} THEN {too_long} ELSE true END"


def fitted(value: str, column: Column) -> str:
    """Return `value` without any spaces past the column's length. It fails if more than spaces lie there."""
    if (most := column.type.element.max_characters) is None:
        return value
    # The message has the column's name, which cannot be part of a template.
    fit = f"CASE WHEN length($1) <= {most} THEN $1 WHEN length(rtrim($1, ' ')) <= {most} THEN left($1, {most}) "
    fit += f"WHEN $1 IS NOT NULL THEN {raising(SqlState.STRING_TOO_LONG, 'value too long for type ', '$2')} END"
    if column.type.array:
        fit = f"list_transform($1, lambda @item: {fit.replace('$1', '@item')})"
    return filled(fit, value, literal(f'{column.type.element} (column "{column.name}")'))


def assigned(value: str, column: Column) -> str:
    """Return the expression `value` as the column would store it: cast, and checked."""
    cast = f"CAST({value} AS {column.type.duck})"
    result = fitted(cast, column)
    if column.not_null:
        message = f'null value in column "{column.name}" violates not-null constraint'
        result = f"CASE WHEN {cast} IS NULL THEN {raising(SqlState.NOT_NULL_VIOLATION, message)} ELSE {result} END"
    return result

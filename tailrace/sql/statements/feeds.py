"""Which fields the records of a feed have, for COPY FROM, the ingress port and sources."""

from collections.abc import Mapping
from dataclasses import replace

from tailrace.formats.debezium.envelope import fields_for
from tailrace.formats.layouts import invalid_option
from tailrace.model.definitions import Column, Relation, Stream, Table
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.feeds import OpField, TextLayout
from tailrace.model.types import TEXT


def check_fed(relation: Relation) -> None:
    if not isinstance(relation, Stream | Table) or relation.oid <= 0:
        message = f'cannot feed {relation.kind} "{relation.name}"'
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, message, hint="Feed a stream or an ordinary table.")


def check_left_out(relation: Relation, given: tuple[Column, ...]) -> None:
    for column in relation.sent_columns if isinstance(relation, Stream) else relation.columns:
        if column not in given and column.needs_value:
            raise SqlError(SqlState.NOT_NULL_VIOLATION, f'column "{column.name}" has no default, and needs a value')


def fields_of(
    relation: Relation, columns: tuple[Column, ...], options: Mapping[str, str], layout: TextLayout
) -> tuple[Column, ...]:
    """Return what is read of each record, to fill these columns.

    A field can be NULL where a good row may lack it. The runtime knows which rows those are, and refuses the others.
    """
    if layout.envelope:
        check_left_out(relation, columns)
        if not isinstance(relation, Table):
            return columns
        _check_has_key(columns, relation.key, "ENVELOPE")
        return fields_for(columns, relation.key)
    op = _op_field(relation, options["op"]) if "op" in options else None
    if op is None:
        check_left_out(relation, columns)
    else:
        _check_has_key(columns, op.key, "OP")

    def field(column: Column) -> Column:
        may_lack = layout.format in ("json", "xml") if column.serial else op is not None and column.name not in op.key
        return replace(column, not_null=False) if may_lack else column

    return (op, *map(field, columns)) if op else tuple(map(field, columns))


def _check_has_key(columns: tuple[Column, ...], key: tuple[str, ...], option: str) -> None:
    if lacking := [name for name in key if all(column.name != name for column in columns)]:
        raise SqlError(SqlState.NOT_NULL_VIOLATION, f'with {option}, the rows need column "{lacking[0]}" of the key')


def _op_field(relation: Relation, name: str) -> OpField:
    if not isinstance(relation, Table):
        message = f'OP is for tables, and "{relation.name}" is not an ordinary one'
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, message)
    if not relation.key:
        message = f'OP needs a primary key, and table "{relation.name}" has none'
        raise SqlError(SqlState.INVALID_COLUMN_REFERENCE, message, hint="Without OP, its rows are appended.")
    if not name or name.startswith("#"):
        raise invalid_option("OP needs the name of a field, which cannot start with #")
    if any(column.name.lower() == name.lower() for column in relation.columns):
        message = f'OP names a further field, but "{name}" is a column of table "{relation.name}"'
        raise SqlError(SqlState.DUPLICATE_COLUMN, message)
    return OpField(name, TEXT, not_null=True, key=relation.key)

"""The changes of a table, view or active table, as streams. They are in no catalog, but follow from what is."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from tailrace.model.definitions import CQDIFF, ActiveTable, Column, Name, Relation, SinkConnector, Stream, Table, View
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.model.types import BOOLEAN, TIMESTAMPTZ

CQTIME = Column("cqtime", TIMESTAMPTZ)
REPLACED = Column("replaced", BOOLEAN)
"""The row is a removal, and its commit adds another row with its key."""
# Oids of changes lie below those of inline streams, and leave room for each count of columns.
_FIRST_OID, _WIDTHS = -(1 << 40), 2048


@dataclass(frozen=True)
class ChangeStream(Stream):
    """`shown` are the columns that the relation had when its reader was made."""

    of: Relation = field(kw_only=True, compare=False, repr=False)
    shown: tuple[Column, ...] = field(kw_only=True)


def with_changes(relation: Relation) -> Relation:
    """Raise unless it is stored, and so has changes of its own."""
    if isinstance(relation, Stream):
        raise SqlError(SqlState.WRONG_OBJECT_TYPE, f'"{relation.name}" is a stream already')
    if relation.oid < 0 or not isinstance(relation, Table | ActiveTable):
        hint = "Make it a MATERIALIZED VIEW, or use SUBSCRIBE." if isinstance(relation, View) else None
        raise not_built(f'following the changes of {relation.kind} "{relation.name}"', hint)
    return relation


def check_no_clash(stream: ChangeStream, added: Iterable[Column]) -> None:
    names = {column.name for column in added}
    if name := next((each.name for each in stream.shown if each.name.lower() in names), None):
        message = f'"{stream.of.name}" has a column "{name}", which its changes need for themselves'
        raise SqlError(SqlState.DUPLICATE_COLUMN, message, hint="Rename it in a materialized view.")


def changes_of(relation: Relation, as_of: float) -> ChangeStream:
    """Return CHANGES(relation). Its oid is the same after a restart, and for all that see the same columns."""
    shown = tuple(Column(each.name, each.type) for each in relation.columns if each.since <= as_of)
    oid, name = _FIRST_OID - relation.oid * _WIDTHS - len(shown), relation.name
    name = Name(name.schema, f"changes({name.name})")
    return ChangeStream(oid, name, (*shown, CQDIFF, CQTIME), CQTIME.name, system_time=True, of=relation, shown=shown)


def changed_oid(oid: int) -> int:
    """Return the oid of the relation whose changes have this one."""
    return (_FIRST_OID - oid) // _WIDTHS


def changes_for(sink: SinkConnector, relation: Relation) -> ChangeStream:
    """Return a sink's own stream, which begins with the relation's rows. Its columns go by number, so none clash."""
    shown = changes_of(relation, sink.oid).shown
    columns = (CQDIFF, *(Column(f"c{number}", each.type) for number, each in enumerate(shown)), REPLACED, CQTIME)
    return ChangeStream(sink.oid, relation.name, columns, CQTIME.name, system_time=True, of=relation, shown=shown)

"""Generic plans: a statement is planned once, with a slot for each parameter, and each execution fills those in.

Binding looks into constants: '1.50' has a type of its own, and round(x, 2) takes its scale from the 2. So a slot may
only stand where no rule does that, and takes only plain values. Anything else is planned afresh, errors included.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from tailrace.duck.quoting import literal
from tailrace.formats.values.plain import READERS
from tailrace.functions.numeric.columns import constant
from tailrace.model import types
from tailrace.model.definitions import Column, Table, arrow_schema
from tailrace.model.errors import SqlError
from tailrace.model.times import UTC, format_instant
from tailrace.model.types import Parameter, SqlType
from tailrace.plan.views import Capture
from tailrace.sql.bind.from_clause import relation_name
from tailrace.sql.bound import printing, trees
from tailrace.sql.bound.notes import Slot
from tailrace.sql.bound.scope import Context
from tailrace.sql.bound.type_names import sql_type
from tailrace.sql.parse import syntax
from tailrace.sql.parse.parameters import count_uses, given_type
from tailrace.sql.parse.parser import parse
from tailrace.sql.statements.commands import InsertIntoStream, Lookup, Read, Write
from tailrace.sql.statements.queries import bind_query
from tailrace.sql.statements.writes import plan_modify

Reusable = Read | Write | InsertIntoStream
_COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.In, exp.Between)


class GenericPlan:
    """It holds for one catalog, role and settings. Slot 0 is now(), and each use of a parameter has one more."""

    def __init__(self, command: Reusable, tree: exp.Expr, slots: list[tuple[int, SqlType]], context: Context) -> None:
        """Each slot comes with the index of its parameter, and its type."""
        self._command = command
        self._slots = [(index, READERS.get(kind, _refuse)) for index, kind in slots]
        # A numeric constant's type depends on its digits.
        self._numerics = [slot for slot, (_, kind) in enumerate(slots, 1) if kind == types.NUMERIC]
        self._pieces = printing.split_at_slots((command.rows if isinstance(command, InsertIntoStream) else command).sql)
        captures = command.captures if isinstance(command, Write) else ()
        self._captured = [[printing.split_at_slots(sql) for sql in (e.sql, e.before or "")] for e in captures]
        self._tells_time = "0" in self._pieces[1::2]
        kinds = [types.TIMESTAMPTZ, *(kind for _, kind in slots)]
        self._row = _row(command, tree, kinds, context.zone) if isinstance(command, InsertIntoStream) else None
        self._key = _key(command, tree, kinds, context) if isinstance(command, Read) else None

    def command(self, parameters: Sequence[Parameter], began: int) -> Reusable | None:
        """Return None if these values need a plan of their own. `began` is when the transaction did."""
        texts: list[str | None] = [f"{format_instant(began)}+00" if self._tells_time else None]
        values: list[object] = [began]
        try:
            for index, read in self._slots:
                texts.append(text := parameters[index].text)
                values.append(None if text is None else read(text))
        except ValueError:
            return None
        command = self._command
        if isinstance(command, InsertIntoStream) and self._row and (row := self._row.of(values)) is not None:
            return InsertIntoStream(command.stream, command.rows, row)
        if any(texts[slot] is not None for slot in self._numerics):
            return None
        sql = _filled(self._pieces, texts)
        if isinstance(command, InsertIntoStream):
            return InsertIntoStream(command.stream, replace(command.rows, sql=sql))
        if isinstance(command, Read) and self._key:
            whole, slots = self._key
            return Read(sql, command.columns, command.relations, lookup=Lookup(whole, [values[n] for n in slots]))
        if isinstance(command, Read):
            return replace(command, sql=sql)
        captures = (
            Capture(each.table, _filled(own, texts), each.sign, _filled(before, texts) or None)
            for each, (own, before) in zip(command.captures, self._captured, strict=True)
        )
        return replace(command, sql=sql, captures=tuple(captures))


def _filled(pieces: list[str], texts: list[str | None]) -> str:
    pieces = pieces.copy()
    pieces[1::2] = ["NULL" if (text := texts[int(slot)]) is None else literal(text) for slot in pieces[1::2]]
    return "".join(pieces)


def plan_generic(text: str, given: Sequence[SqlType | None], context: Context) -> GenericPlan | None:
    """Return None if each execution needs a plan of its own."""
    assert context.session
    with suppress(SqlError):
        [statement] = parse(text)
        if not isinstance(statement, syntax.Select | syntax.Modify):
            return None
        # Windows and patterns are not part of the tree, nor are their parameters.
        uses = [each for each in statement.tree.find_all(exp.Parameter) if each.name.isdecimal()]
        if len(uses) != count_uses(text) or not all(_may_be_slot(use, statement.tree) for use in uses):
            return None
        indexes = [int(use.name) - 1 for use in uses]
        parameters = [Parameter(None, given_type(given[index])) for index in indexes]
        for slot, use in enumerate(uses, 1):
            Slot(slot).put_on(use).set("this", exp.Literal.number(slot))
        context = replace(context, parameters=parameters, session=replace(context.session, began=None))
        command = (
            plan_modify(statement, context) if isinstance(statement, syntax.Modify) else bind_query(statement, context)
        )
        slots = [(index, each.sql_type) for index, each in zip(indexes, parameters, strict=True) if each.sql_type]
        if isinstance(command, Write) and command.edits:
            return None
        if isinstance(command, Reusable) and len(slots) == len(uses):
            return GenericPlan(command, statement.tree, slots, context)
    return None


def _refuse(text: str) -> object:
    raise ValueError


def _may_be_slot(node: exp.Expr, root: exp.Expr) -> bool:
    """Is it a value to insert or set, a limit, or compared with a column in a condition of the outermost statement?"""
    if isinstance(node.parent, exp.Cast) and not node.parent.to.expressions and sql_type(node.parent.to) in READERS:
        node = node.parent
    place = node.parent
    if isinstance(place, exp.Tuple):
        return isinstance(root, exp.Insert) and place.parent is root.expression and isinstance(place.parent, exp.Values)
    if isinstance(place, exp.Limit | exp.Offset):
        return place.parent is root
    if not isinstance(place, _COMPARISONS):
        return False
    if not isinstance(place.expression if node is place.this else place.this, exp.Column):
        return False
    while isinstance(place := place.parent, exp.And | exp.Or | exp.Not | exp.Paren):
        pass
    return place.parent is root if isinstance(place, exp.Where | exp.Join) else place is root and root.key == "update"


class _Row:
    """The one row of an INSERT, made from the values with no SQL."""

    def __init__(self, columns: tuple[Column, ...], slots: list[int]) -> None:
        self._slots = slots
        self._type = pa.struct(arrow_schema(columns))
        self._required = [slot for slot, column in zip(slots, columns, strict=True) if column.not_null]
        self._plain = [place for place, column in enumerate(columns) if column.type == types.NUMERIC]
        self._limits = [(s, most) for s, c in zip(slots, columns, strict=True) if (most := c.type.max_characters)]

    def of(self, values: list[object]) -> pa.Table | None:
        """Return None if a value does not fit its column as it is."""
        for slot, most in self._limits:
            if len(str(values[slot] or "")) > most:
                return None
        if None in [values[slot] for slot in self._required]:
            return None
        fields = list(map(values.__getitem__, self._slots))
        for place in self._plain:
            fields[place] = None if fields[place] is None else constant(str(fields[place]))
        try:
            row = pa.array([tuple(fields)], self._type)
        except (ValueError, OverflowError):
            return None
        return pa.Table.from_batches([pa.RecordBatch.from_struct_array(row)])


def _row(command: InsertIntoStream, tree: exp.Expr, kinds: list[SqlType], zone: str) -> _Row | None:
    source, columns = tree.expression, command.rows.columns
    if not (isinstance(source, exp.Values) and _has_only(source, "expressions") and len(source.expressions) == 1):
        return None
    slots = []
    for item, column in zip(source.expressions[0].expressions, columns, strict=True):
        slot = Slot(0) if isinstance(item, exp.CurrentTimestamp) and not item.this else Slot.of(item)
        if slot is None or not _is_stored_as_read(kinds[slot.number], column.type.unlimited, zone):
            return None
        slots.append(slot.number)
    return None if tree.args.get("with_") else _Row(columns, slots)


def _is_stored_as_read(source: SqlType, target: SqlType, zone: str) -> bool:
    """Arrow then either makes the value that DuckDB's cast would, or raises."""
    return (
        source == target
        or (source.is_integer and (target.is_integer or target in (types.DOUBLE, types.NUMERIC)))
        or (source, target) == (types.DOUBLE, types.REAL)
        or (source.is_timestamp and target.is_timestamp and zone == UTC)
    )


def _key(read: Read, tree: exp.Expr, kinds: list[SqlType], context: Context) -> tuple[Read, list[int]] | None:
    """For columns of the row with a given primary key: the query for all rows with their keys, and the key's slots."""
    if not (isinstance(tree, exp.Select) and _has_only(tree, "expressions", "from_", "where", "limit")):
        return None
    if len(read.relations) != 1 or not isinstance(table := read.relations[0], Table) or not tree.args.get("where"):
        return None
    source, limit = tree.args["from_"].this if tree.args.get("from_") else None, tree.args.get("limit")
    if not (isinstance(source, exp.Table) and _has_only(source, "this", "db", "alias")) or source.alias_column_names:
        return None
    # A view over the table might have other rows, or other names for its columns.
    if context.catalog.find(relation_name(source)) is not table or (limit and limit.sql() != "LIMIT 1"):
        return None
    if not all(isinstance(each.unalias(), exp.Column | exp.Star) for each in tree.expressions):
        return None
    pairs = list(_equalities(tree.args["where"].this))
    names = next((each.columns for each in table.constraints if each.kind == "PRIMARY KEY"), ())
    if sorted(name for name, _ in pairs) != sorted(names):
        return None
    own = {column.name: column.type.unlimited for column in table.columns}
    for name, slot in pairs:
        is_alike = own[name] == kinds[slot] and (own[name].is_text or own[name] == types.UUID)
        if not (is_alike or (own[name].is_integer and kinds[slot].is_integer)):
            return None
    keys = [exp.Column(this=trees.name(name)) for name, _ in pairs]
    everything = exp.Select(expressions=[*(each.copy() for each in tree.expressions), *keys]).from_(source.copy())
    whole = bind_query(syntax.Select(everything, ""), context)
    assert isinstance(whole, Read)
    return whole, [slot for _, slot in pairs]


def _equalities(condition: exp.Expr) -> Iterator[tuple[str, int]]:
    """Yield the column's name and the slot for each term. One of another form has no name."""
    condition = condition.unnest()
    for term in condition.flatten() if isinstance(condition, exp.And) else [condition]:
        sides = [term.this, term.expression] if isinstance(term, exp.EQ) else []
        names = [side.name for side in sides if isinstance(side, exp.Column)]
        slots = [slot.number for side in sides if (slot := Slot.of(side))]
        yield (names[0], slots[0]) if names and slots else ("", 0)


def _has_only(node: exp.Expr, *clauses: str) -> bool:
    return all(key in clauses for key, value in node.args.items() if value)

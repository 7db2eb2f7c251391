"""The definitions of format 1 as this release would have made them. docs/storage.md has the rules."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from sqlglot import exp

from tailrace.catalog.catalog import Catalog, describe
from tailrace.duck import format_1, numeric_forms
from tailrace.duck.quoting import identifier, raising
from tailrace.duck.templates import filled
from tailrace.functions.signature import PREFIX
from tailrace.model import types
from tailrace.model.definitions import (
    ActiveTable,
    Column,
    Constraint,
    Definition,
    Derivation,
    Function,
    Relation,
    Stream,
    Table,
    View,
)
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.types import SqlType
from tailrace.plan.plans import QueryPlan
from tailrace.sql.bound.query import columns_of
from tailrace.sql.bound.scope import Context
from tailrace.sql.parse.parser import parse_stored
from tailrace.sql.parse.tokens import Tokens
from tailrace.sql.statements.columns import check_sql, row_expression
from tailrace.sql.statements.queries import bind_continuous, new_binder
from tailrace.sql.statements.streams import active_columns, plan_stored

R = TypeVar("R", bound=Relation)
_Plan = Callable[[exp.Expr, tuple[Column, ...], Context], str]
_QUOTED = re.compile(r"""'[^']*'|(?:"[^"]*")+""")
_OF_NUMERICS = f"{PREFIX}numeric_"


@dataclass
class Upgraded:
    """`logged` has the columns of each node, inline streams included, whose output may have a log."""

    definitions: list[Definition] = field(default_factory=list)
    logged: dict[str, tuple[Column, ...]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def plan_upgrade(stored: Catalog, outdated: list[int]) -> Upgraded:
    """Each definition is planned against those that it needs, as they will be."""
    catalog, upgraded, oids = (
        stored.changed(map(_with_plain_types, stored.with_oids(outdated))),
        Upgraded(),
        {*outdated},
    )
    for old in (each for each in stored if each.oid in oids):
        [new] = catalog.with_oids([old.oid])
        if isinstance(old, Relation) and isinstance(new, Relation):
            planned = _replanned(old, new, catalog, upgraded)
            catalog, new = catalog if planned == new else catalog.changed([planned]), planned
        upgraded.definitions.append(new)
    return upgraded


def blamed(error: SqlError, relation: Relation) -> SqlError:
    """Return the error of a stored query that cannot be planned again."""
    hint = "If it is a Python function, give --functions." if error.state is SqlState.UNDEFINED_FUNCTION else None
    return SqlError(error.state, f'{relation.kind} "{relation.name}": {error.message}', hint=hint)


def _plain(old: SqlType) -> SqlType:
    """Format 1 gave a plain numeric a scale, and a quotient none. Neither had a precision."""
    return old.unlimited if old.name == "numeric" and old.length is None else old


def _with_plain_types(old: Definition) -> Definition:
    def mapped(columns: tuple[Column, ...]) -> tuple[Column, ...]:
        return tuple(replace(column, type=_plain(column.type)) for column in columns)

    if isinstance(old, Function):
        return replace(old, parameters=mapped(old.parameters), returns=_plain(old.returns))
    return replace(old, columns=mapped(old.columns)) if isinstance(old, Relation) else old


def _replanned(old: Relation, new: Relation, catalog: Catalog, upgraded: Upgraded) -> Relation:
    if isinstance(new, View):
        try:
            binder = new_binder(_context(new.derivation, catalog))
            return _with_types(new, columns_of(binder.query(parse_stored(new.derivation.text).tree.copy())[1]))
        except SqlError as error:
            upgraded.warnings.append(f"{describe([new])} can no longer be read: {error.message}")
            return new
    if not (isinstance(new, Stream | ActiveTable) and (derivation := new.derivation)):
        return _Expressions(old, new, Context(catalog), upgraded.warnings).relation()
    try:
        replaces = isinstance(new, ActiveTable) and new.replace
        query = bind_continuous(parse_stored(derivation.text), _context(derivation, catalog), replaces)
        if isinstance(new, ActiveTable):
            new = _with_types(new, active_columns(query, replaces))
        else:
            upgraded.warnings += _kept_types(new, query.columns)
        upgraded.logged |= _inline_streams(str(new.oid), plan_stored(new, derivation, catalog))
    except SqlError as error:
        raise blamed(error, new) from error
    upgraded.logged[str(new.oid)] = new.columns
    return new


def _context(derivation: Derivation, catalog: Catalog) -> Context:
    return Context(catalog, derivation.max_state, derivation.zone, derivation.as_of)


def _with_types(relation: R, given: tuple[Column, ...]) -> R:
    pairs = zip(relation.columns, given, strict=True)
    return replace(relation, columns=tuple(replace(column, type=result.type) for column, result in pairs))


def _kept_types(stream: Stream, given: tuple[Column, ...]) -> Iterator[str]:
    """Nothing says whether a derived stream's columns were declared, so their types stay."""
    for column, result in zip(stream.columns, given, strict=False):
        is_exact = column.type == types.NUMERIC or (column.type.is_decimal and column.type.scale == result.type.scale)
        if column.name == result.name and result.type.is_numeric and not is_exact:
            yield (
                f'column "{column.name}" of {describe([stream])} stays {column.type}, though its query gives '
                f"{result.type}; unless that was declared, drop the stream and create it again for exact values"
            )


def _inline_streams(node: str, plan: QueryPlan) -> Iterator[tuple[str, tuple[Column, ...]]]:
    for index, (stream, inner) in enumerate(plan.inner):
        yield f"{node}.{index}", stream.columns
        yield from _inline_streams(f"{node}.{index}", inner)


class _Expressions:
    """A relation's defaults, generated columns, checks and DROP WHERE, which are stored as DuckDB's SQL."""

    def __init__(self, old: Relation, new: Relation, context: Context, warnings: list[str]) -> None:
        self._new, self._context, self._warnings = new, context, warnings
        pairs = zip(old.columns, new.columns, strict=True)
        self._former = {was.name: _as_held(was.type) for was, now in pairs if was.type != now.type}
        """The types in which the stored SQL takes the columns that change."""

    def relation(self) -> Relation:
        new = replace(self._new, columns=tuple(map(self._column, self._new.columns)))
        if isinstance(new, Table):
            return replace(new, constraints=tuple(map(self._constraint, new.constraints)))
        if isinstance(new, Stream) and new.drop_first:
            return replace(new, drop_first=self._adapted(new.drop_first, is_strict=False))
        return new

    def _column(self, column: Column) -> Column:
        if (sql := column.default or column.generated) is None:
            return column
        what = f'column "{column.name}"'
        plan = partial(row_expression, place=what, result=column.type)
        planned = self._planned(sql, column.written, plan, what, column.name in self._former)
        if planned is None:
            planned = self._adapted(sql)
            if former := self._former.get(column.name):
                planned = filled(format_1.conversion(former, column.type), f"CAST({planned} AS {former.duck})")
        return replace(column, default=planned) if column.default else replace(column, generated=planned)

    def _constraint(self, constraint: Constraint) -> Constraint:
        if constraint.kind != "CHECK":
            return constraint
        sql, written = (each.removeprefix("CHECK ") for each in (constraint.sql, constraint.written))
        planned = self._planned(sql, written, check_sql, constraint.written, False)
        return replace(constraint, sql=f"CHECK ({planned or self._adapted(sql)})")

    def _planned(self, sql: str, written: str | None, plan: _Plan, what: str, changes: bool) -> str | None:
        """Return None if it cannot be planned again, as when a function that was put in line has been dropped."""
        changes |= any(identifier(name) in sql for name in self._former)
        try:
            node = Tokens.of(written or "").tree(exp.Condition)
            planned = plan(node, self._new.columns, self._context)
        except SqlError as error:
            if changes:
                self._warnings.append(f"{what} of {describe([self._new])} computes as before: {error.message}")
            return None
        return planned if changes or _OF_NUMERICS in planned else sql

    def _adapted(self, sql: str, is_strict: bool = True) -> str:
        """Give stored SQL its columns as the decimals that they were. If it `is_strict`, more digits fail."""

        def as_before(quoted: re.Match[str]) -> str:
            return narrowed.get(quoted[0], quoted[0])

        narrowed = {
            identifier(name): filled(_narrowing(was, is_strict), identifier(name)) for name, was in self._former.items()
        }
        return _QUOTED.sub(as_before, sql)


def _as_held(old: SqlType) -> SqlType:
    return old if old.scale is None else replace(old, length=types.MAX_PRECISION)


def _narrowing(held: SqlType, is_strict: bool) -> str:
    item = f"TRY_CAST({numeric_forms.TEXT} AS {held.element.duck})"
    if is_strict:
        decimals = numeric_forms.call("scale", numeric_forms.call("trim_scale", "$1"))
        error = raising(SqlState.OUT_OF_RANGE, f"an expression from an earlier release takes only a {held.element}")
        item = f"CASE WHEN {decimals} > {held.scale} THEN {error} ELSE {item.removeprefix('TRY_')} END"
    return f"list_transform($1, lambda @new: {filled(item, '@new')})" if held.array else item

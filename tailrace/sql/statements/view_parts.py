"""Cutting a view's windows out of its query. Each becomes a `Part`: a continuous query, whose ticks the circuit reads.

    SELECT a FROM s < w > JOIN t ...  ->  SELECT a FROM part JOIN t ...      part: SELECT a, k FROM s < w >

`view_aggregates` does the same for a window that is aggregated, whose part need not keep rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from tailrace.duck.connection import calculator, conform
from tailrace.model.definitions import Table, arrow_schema
from tailrace.plan.plans import Shedding
from tailrace.plan.views import Part
from tailrace.plan.windows import UNBOUNDED
from tailrace.sql.bind.binder import Binder
from tailrace.sql.bound import clauses, failing, kinds, printing, trees
from tailrace.sql.bound.notes import Note
from tailrace.sql.bound.query import INLINE_OIDS, BoundQuery
from tailrace.sql.bound.scope import Output
from tailrace.sql.bound.uses import Use, change_use, stream_tables, use_of
from tailrace.sql.incremental import values
from tailrace.sql.lowering.continuous import lower
from tailrace.sql.rules import liveness
from tailrace.sql.rules.estimates import SHED
from tailrace.sql.rules.predicates import is_own
from tailrace.sql.statements.queries import as_continuous


@dataclass(frozen=True)
class PartUse(Note):
    """Of a table in FROM. `titles` are for EXPLAIN, and `keys` are sets of labels that no two of its rows share."""

    part: Part
    titles: Mapping[str, str]
    keys: tuple[frozenset[str], ...] = ()


@dataclass(frozen=True)
class BoundOf(Note):
    """Of window_end() and its kin: the alias of the stream whose window they tell of."""

    alias: str


@dataclass(frozen=True)
class BoundIn(Note):
    """Of those that the circuit reads: a part of one row, and the label of the column."""

    table: exp.Expr
    label: str


class Parts:
    """Makes the parts of one view's query, whose tree it changes."""

    def __init__(self, query: BoundQuery, binder: Binder) -> None:
        self.query, self.binder = query, binder
        self._with_bounds: dict[str, exp.Expr] = {}

    def mark_streams(self) -> None:
        """A stream that has no window stands for all its rows, and so does one whose window says just that."""
        for table in stream_tables(self.query.tree):
            use = use_of(table)
            has_window = use.has_written_window and (use.window != UNBOUNDED or use.filter is not None)
            window = use.window if has_window else UNBOUNDED
            change_use(table, is_live=True, has_written_window=has_window, window=window)
        for bound in bounds_in(self.query.tree):
            if owner := _window_of(bound):
                BoundOf(owner.alias).put_on(bound)
                self._with_bounds[owner.alias] = _alone(owner)
            elif time := _time_of_row(bound):
                bound.replace(trees.cast(time, trees.given_type(bound)))
            else:
                liveness.check_one_time(bound)

    def cut_rows(self) -> None:
        """Give each window that is left a part with its rows."""
        for table in windowed_tables(self.query.tree):
            conditions = take_own_conditions(table)
            read = {each.name for each in self.query.tree.find_all(exp.Column) if each.table == table.alias}
            labels = [label for label, _ in use_of(table).columns if label in read]
            shown = {label: column_of(table, label) for label in labels or [use_of(table).stream.time_column]}
            put_in_place_of(table, self.table_for(table, shown, conditions))

    def cut_bounds(self) -> None:
        """Give each window whose bounds the circuit reads a part of one row, which has NULLs before the first tick."""
        for alias, table in self._with_bounds.items():
            if not (own := [each for each in bounds_in(self.query.tree) if BoundOf.of(each) == BoundOf(alias)]):
                continue
            labels = {each.copy(): f"bound{number}" for number, each in enumerate(dict.fromkeys(own))}
            shown = {label: each for each, label in labels.items()} | {"rows": exp.Count(this=exp.Star())}
            part = self.table_for(table, shown, keys=[frozenset()])
            for each in own:
                BoundIn(part, labels[each]).put_on(each)

    def table_for(
        self,
        table: exp.Expr,
        shown: Mapping[str, exp.Expr],
        conditions: Sequence[exp.Expr] = (),
        group: exp.Expr | None = None,
        keys: Sequence[frozenset[str]] = (),
    ) -> exp.Expr:
        """Plan a SELECT from one window as a part. Return a FROM item for that, with the window's alias."""
        listed = [trees.aliased(value.copy(), label) for label, value in shown.items()]
        select = exp.Select(expressions=listed, from_=exp.From(this=_alone(table)), group=group and group.copy())
        trees.set_where(select, [each.copy() for each in conditions])
        outputs = [
            Output(label, label, duck_type, kinds.visible_type(value, duck_type))
            for (label, value), duck_type in zip(shown.items(), printing.describe(select), strict=True)
        ]
        blank_sql = _over_no_rows(select) if trees.is_grouped(select) else None
        query = replace(self.query, tree=select, outputs=outputs, emit=None, notices=(), shedding=Shedding())
        planned = lower(as_continuous(query, self.binder, replaces=True))
        columns = planned.plan.columns
        blank = conform(calculator().query(blank_sql), arrow_schema(columns)) if blank_sql else None
        titles = {label: printing.for_people(value) for label, value in shown.items()}
        note = PartUse(Part(planned.plan, None, blank, planned), titles, tuple(keys))
        relation = Table(next(INLINE_OIDS), use_of(table).stream.name, columns)
        use = Use(relation, tuple((each.label, each.duck_type) for each in outputs), use_of(table).position)
        return note.put_on(use.put_on(trees.table(relation.stored_name, table.alias)))


def windowed_tables(tree: exp.Expr) -> list[exp.Table]:
    return [table for table in clauses.live_tables(tree) if use_of(table).has_written_window]


def is_bound(node: exp.Expr) -> bool:
    return isinstance(node, exp.Placeholder) or (isinstance(node, exp.Anonymous) and node.this == SHED)


def bounds_in(tree: exp.Expr) -> list[exp.Expr]:
    return [node for node in tree.walk(prune=is_bound) if is_bound(node)]


def column_of(table: exp.Expr, label: str) -> exp.Expr:
    use = use_of(table)
    declared = next((column.type for column in use.relation.columns if column.name == label), None)
    return kinds.declare(trees.column(table.alias, label, dict(use.columns)[label]), declared)


def put_in_place_of(table: exp.Expr, item: exp.Expr) -> None:
    item.set("joins", table.args.get("joins"))
    table.replace(item)


def is_of_row(node: exp.Expr, table: exp.Expr) -> bool:
    """Does a row of this table alone settle its value?"""
    return is_own(node, table.alias) and not (trees.has_volatile(node) or values.is_unrepeatable(node))


def can_fail(node: exp.Expr) -> bool:
    """Might it fail for some rows and not for others?"""

    def without_constants(each: exp.Expr) -> exp.Expr | None:
        is_value = isinstance(each, exp.Func | exp.Binary) and not isinstance(each, exp.If)
        return exp.Null() if is_value and not each.find(exp.Column) else None

    return failing.can_fail(values.rewritten(node, without_constants))


def take_own_conditions(table: exp.Expr) -> list[exp.Expr]:
    """Take out of the WHERE above a window what can be tested on its rows before any join."""
    select = table.parent_select
    assert select
    if any(item is table and is_padded for item, is_padded in clauses.from_items(select)):
        return []
    conditions = trees.conjuncts(select.args.get("where"))
    own = [each for each in conditions if each.find(exp.Column) and is_of_row(each, table) and not can_fail(each)]
    trees.set_where(select, [each for each in conditions if each not in own])
    return own


def _window_of(bound: exp.Expr) -> exp.Expr | None:
    """It is the first in the nearest query that reads a stream. An aggregated stream with none has one of all rows."""
    tables = next(filter(None, map(clauses.live_in_order, clauses.queries_above(bound))), [])
    folded = (table for table in tables if any(map(clauses.folds_rows, clauses.queries_above(table))))
    return next((table for table in tables if use_of(table).has_written_window), None) or next(folded, None)


def _time_of_row(bound: exp.Expr) -> exp.Expr | None:
    """A row that is only passed on, such as a pattern's match, has the bounds that NOW would give it."""
    items = [item for item, _ in clauses.from_items(bound.parent_select or bound) if clauses.is_live(item)]
    is_plain = isinstance(bound, exp.Placeholder) and len(items) == 1
    return column_of(items[0], use_of(items[0]).stream.time_column) if is_plain else None


def _alone(table: exp.Expr) -> exp.Expr:
    (own := table.copy()).set("joins", None)
    change_use(own, has_written_window=True)
    return own


def _over_no_rows(select: exp.Select) -> str:
    select = select.copy()
    for bound in bounds_in(select):
        is_shed = not isinstance(bound, exp.Placeholder)
        bound.replace(trees.cast(exp.Literal.number(0) if is_shed else exp.Null(), printing.type_of(bound)))
    table = select.args["from_"].this
    table.set("this", printing.empty_table(table))
    return printing.to_sql(select)

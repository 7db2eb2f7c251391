"""Where each of an EVENT query's conditions is evaluated: on a row as it comes, as a key, or on a binding."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from sqlglot import exp

from tailrace.model.definitions import Column, Relation, Stream, Table
from tailrace.model.errors import SqlError, SqlState, not_built
from tailrace.plan.events import Condition, Follows, Step, Variable, bound_name
from tailrace.plan.predicates import ALIAS
from tailrace.sql.bound import failing, printing, trees
from tailrace.sql.bound.uses import use_of
from tailrace.sql.lowering.probes import Equality, equal_columns, equality_of
from tailrace.sql.patterns.matches import columns_named
from tailrace.sql.rules import liveness
from tailrace.sql.rules.predicates import as_shared, for_each_row

T = TypeVar("T")


@dataclass(eq=False)
class _Relating:
    """A condition between variables. It has an `equality` if a key can stand for it."""

    condition: exp.Expr
    variables: set[int]
    equality: Equality | None
    is_used: bool = False


class EventConditions:
    """`tables` are the variables' live tables, and `partition` has each one's values."""

    def __init__(self, tables: list[exp.Expr], partition: list[list[exp.Expr]], bound: list[int]) -> None:
        self._tables, self._bound = tables, {*bound}
        self._numbers = {table.alias: number for number, table in enumerate(tables)}
        self._streams = list({use_of(table).stream: None for table in tables})
        self._filters: list[list[exp.Expr]] = [[] for _ in tables]
        self._relating: list[_Relating] = []
        self._keys: list[list[int | None]] = [[] for _ in tables]
        self._intake: list[list[str]] = [[] for _ in self._streams]
        self._kept: list[set[str]] = [set() for _ in tables]
        self.read: list[set[str]] = [set() for _ in tables]
        self.tables: list[Relation] = []
        self._partition: list[dict[str, str]] = [{} for _ in tables]
        self._partition_values = partition
        for values in zip(*partition, strict=True):
            kind = printing.type_of(exp.Coalesce(this=values[0].copy(), expressions=[each.copy() for each in values]))
            for number, value in enumerate(values):
                self._partition[number][f"CAST({self._of_row(value, number)} AS {kind})"] = kind

    def take(self, condition: exp.Expr) -> bool:
        """Return whether the pattern sees to it. Otherwise it is left to the query over the matches."""
        own = {alias.name for alias in condition.find_all(exp.TableAlias)}
        aliases = {column.table for column in condition.find_all(exp.Column)} - own
        variables = {self._numbers[alias] for alias in aliases if alias in self._numbers}
        varies = condition.find(exp.Select, exp.Placeholder) or trees.has_volatile(condition)
        is_plain = len(variables) == len(aliases) and not varies
        if is_plain and len(variables) == 1:
            self._filters[variables.pop()].append(condition)
            return True
        if variables <= self._bound and not (variables and is_plain and not failing.can_fail(condition)):
            return False
        self.tables += [each for each in liveness.relations_in(condition) if each not in self.tables]
        reads_only_tables = all(isinstance(each, Table) for each in self.tables)
        if len(variables) < len(aliases) or condition.find(exp.Placeholder) or not reads_only_tables:
            what = "reads more than variables and, in subqueries, plain tables"
            hint = "Write it like c.place IN (SELECT place FROM tills)."
            raise not_built(f"a condition on an absent variable that {what}", hint)
        equality = equality_of(condition, self._numbers) if is_plain else None
        self._relating.append(_Relating(condition, variables, equality))
        return True

    def step(self, variable: int, bound: list[int], orders: tuple[Follows, ...]) -> Step:
        due = [each for each in self._relating if variable in each.variables <= {variable, *bound}]
        equal = {other: [each for each in due if each.equality and other in each.variables] for other in bound}
        source = max(bound, key=lambda other: len(equal[other]))
        for each in due:
            each.is_used = True
        own_key, source_key = (self._key(each, equal[source]) for each in (variable, source))
        rest = [each.condition for each in due if each not in equal[source]]
        pairs = zip(self._partition_values[source], self._partition_values[variable], strict=True)
        columns = tuple((a.name, b.name) for a, b in pairs if isinstance(a, exp.Column) and isinstance(b, exp.Column))
        columns += equal_columns((each.equality for each in equal[source] if each.equality), source, variable)
        return Step(variable, own_key, source, source_key, orders, self._condition(rest) if rest else None, columns)

    def keep(self, variable: int, column: str) -> None:
        self._kept[variable].add(column)
        self.read[variable].add(column)

    def variable(self, number: int, name: str, keep: int | None) -> Variable:
        """Call this after all steps are made."""
        if any(not each.is_used and number in each.variables - self._bound for each in self._relating):
            message = f'a condition relates "{name}" to a variable that is absent under another NOT'
            raise SqlError(SqlState.WINDOWING_ERROR, message, hint="Put both under one: NOT AND (..., ...).")
        stream, passes = use_of(self._tables[number]).stream, None
        if filters := self._filters[number]:
            passes = self._intake_column(number, f"({self._of_row(_all_of(filters), number)}) IS TRUE")
        columns, keys = columns_named(stream, self._kept[number]), tuple(self._keys[number])
        shared = self._intake[place := self._streams.index(stream)]
        condition = "true" if passes is None else shared[passes]
        own = [
            sql if index == passes else f"CASE WHEN {condition} THEN {sql} END" if index in keys else "NULL"
            for index, sql in enumerate(shared)
        ]
        return Variable(name, place, columns, passes, keys, keep, self._over_rows(stream, own))

    def intake_sql(self) -> tuple[str | None, ...]:
        """Call this after all variables are made."""
        return tuple(self._over_rows(*each) for each in zip(self._streams, self._intake, strict=True))

    def _over_rows(self, stream: Stream, values: list[str]) -> str | None:
        uses = (read for read, table in zip(self.read, self._tables, strict=True) if use_of(table).stream == stream)
        return for_each_row(values, columns_named(stream, set().union(*uses))) if values else None

    def _key(self, variable: int, equalities: list[_Relating]) -> int:
        """In PARTITION BY, NULL is a key. In an equality it makes the key NULL, which equals none."""
        compared = [(each.equality.sides[variable], each.equality.duck_type) for each in equalities if each.equality]
        for each in equalities:
            own = (column for column in each.condition.find_all(exp.Column) if self._numbers[column.table] == variable)
            self.read[variable].update(column.name for column in own)
        values = [*self._partition[variable].items(), *compared]
        sql = trees.key_of(values)
        if compared:
            sql = f"CASE WHEN {' AND '.join(f'{side} IS NOT NULL' for side, _ in compared)} THEN {sql} END"
        return _index_in(self._keys[variable], self._intake_column(variable, sql) if values else None)

    def _intake_column(self, variable: int, sql: str) -> int:
        return _index_in(self._intake[self._streams.index(use_of(self._tables[variable]).stream)], sql)

    def _of_row(self, node: exp.Expr, variable: int) -> str:
        self.read[variable].update(column.name for column in node.find_all(exp.Column))
        return as_shared(node, self._tables[variable].alias)

    def _condition(self, conditions: list[exp.Expr]) -> Condition:
        copies, reads = [exp.Paren(this=each.copy()) for each in conditions], dict[tuple[int, str], Column]()
        for column in [column for each in copies for column in each.find_all(exp.Column)]:
            if (number := self._numbers.get(column.table)) is not None:
                [found] = columns_named(use_of(self._tables[number]).stream, {column.name})
                self.keep(number, column.name)
                reads[number, column.name] = renamed = Column(bound_name(number, column.name), found.type)
                column.replace(trees.column(ALIAS, renamed.name, found.type.duck))
        return Condition(for_each_row([], reads.values(), where=printing.to_sql(_all_of(copies))), tuple(reads))


def _all_of(conditions: Iterable[exp.Expr]) -> exp.Expr:
    """One that can fail is evaluated only if those that cannot, and those before it, hold."""
    return failing.guarded(exp.and_(*sorted(conditions, key=failing.can_fail)))


def _index_in(items: list[T], item: T) -> int:
    if item not in items:
        items.append(item)
    return items.index(item)

"""The relations and conditions of one SELECT, which are gathered before an order is chosen for their joins."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from sqlglot import exp

from tailrace.model.errors import not_built
from tailrace.sql.bound import trees
from tailrace.sql.bound.notes import Mark, Types, known_types
from tailrace.sql.incremental import values
from tailrace.sql.incremental.joining import conjuncts, joined
from tailrace.sql.incremental.relations import Project, Relation, distinct

Name = tuple[str, str]
"""A column of a bound tree: its alias and label."""
# Views on views would otherwise make an expression grow without bound.
_MOST_NODES = 300


class Sources(Protocol):
    """Where a circuit's rows come from."""

    def one_row(self) -> Relation: ...

    def table(self, table: exp.Expr) -> tuple[Relation, dict[str, exp.Expr]]:
        """Return a use of a relation, and its values by label."""
        ...

    def varying(self, value: exp.Expr) -> tuple[Relation, exp.Expr]:
        """Return one row that has a value which reads no column, but now() or a bound of the window."""
        ...


@dataclass
class Domain:
    """What a correlated query is asked for: each distinct value of the outer `columns` that it reads.

    The query is planned once, with the domain as one more input and its columns as more keys of each grouping. Its
    rows then join back to the outer ones. Without `rows`, the query is not correlated.
    """

    planner: "Planner"
    rows: Relation | None = None
    columns: list[exp.Expr] = field(default_factory=list)
    names: dict[Name, exp.Expr] = field(default_factory=dict)

    def instance(self) -> tuple[Relation, list[exp.Expr]]:
        """Return its rows under new names."""
        if self.rows is None:
            return self.planner.sources.one_row(), []
        keys = list(map(values.column_for, self.columns))
        return Project(self.rows, list(zip(keys, self.rows.columns.values(), strict=True))), keys

    def start(self) -> "Block":
        return self.over(*self.instance()) if self.rows else Block(self)

    def over(self, rows: Relation, keys: Sequence[exp.Expr]) -> "Block":
        """Return a block over rows that have the domain's values in these columns."""
        own = {column.name: key for column, key in zip(self.columns, keys, strict=True)}
        return Block(self, [rows], list(keys), {name: values.renamed(value, own) for name, value in self.names.items()})


@dataclass
class Result:
    """A planned query. Its values are computed by whoever reads them, and so only for the rows that get that far."""

    block: "Block"
    values: list[exp.Expr]
    has_one_row: bool = False
    """For each value of the domain."""


class Planner(Protocol):
    sources: Sources

    def query(self, query: exp.Expr, domain: Domain) -> Result: ...

    def subquery(self, node: exp.Expr, block: "Block") -> exp.Expr | None:
        """If this node asks something of a query, join that to the block, and return the answer."""
        ...


@dataclass
class Block:
    domain: Domain
    inputs: list[Relation] = field(default_factory=list)
    keys: list[exp.Expr] = field(default_factory=list)
    """The columns that have the domain's values."""
    names: dict[Name, exp.Expr] = field(default_factory=dict)
    conditions: list[exp.Expr] = field(default_factory=list)
    computed: dict[exp.Expr, exp.Expr] = field(default_factory=dict)
    """What stands for the keys of GROUP BY, and for aggregates, OVER and sets, once those are planned."""

    def rows(self) -> Relation:
        """Join all that it has so far."""
        self.inputs = [joined(self.inputs or [self.domain.planner.sources.one_row()], self.conditions)]
        self.conditions = []
        return self.inputs[0]

    def value(self, node: exp.Expr) -> exp.Expr:
        """Translate a bound expression. The block gains the joins that its subqueries need."""
        value = self.translated(node)
        if values.is_unrepeatable(value) or len(list(value.walk())) > max(_MOST_NODES, 2 * len(list(node.walk()))):
            [value] = self.extend([value])
        return value

    def translated(self, node: exp.Expr) -> exp.Expr:
        if node in self.computed:
            return self.computed[node].copy()
        return values.rewritten(node, self._replacement)

    def extend(self, given: Sequence[exp.Expr]) -> list[exp.Expr]:
        """Compute these values now, and return their columns."""
        columns = list(map(values.column_for, given))
        self.inputs = [Project.extending(self.rows(), list(zip(columns, given, strict=True)))]
        return columns

    def require(self, condition: exp.Expr) -> None:
        for each in conjuncts(condition):
            value = self.value(each)
            self.conditions.append(value)

    def add(self, other: "Block") -> None:
        self.inputs += other.inputs
        self.conditions += other.conditions

    def expose(self, alias: str, labelled: Iterable[tuple[str, exp.Expr]]) -> None:
        self.names |= {(alias, label): values.standing_alone(value) for label, value in labelled}

    def domain_of(self, *nodes: exp.Expr) -> Domain:
        """Return the domain for what these read of this block."""
        names = {name: self._named(name) for name in free_names(*nodes)}
        if not (columns := values.columns_in(names.values())):
            return Domain(self.domain.planner, names=names)
        return Domain(self.domain.planner, distinct(self.rows(), columns), columns, names)

    def apply(self, nodes: Sequence[exp.Expr], plan: Callable[[Domain], Result]) -> Result:
        """Plan what may read this block's columns, and join each row to its own answers."""
        result = plan(domain := self.domain_of(*nodes))
        if domain.rows or result.has_one_row:
            result.block.rows()
        self.add(result.block)
        self.conditions += same(domain.columns, result.block.keys)
        return result

    def _replacement(self, node: exp.Expr) -> exp.Expr | None:
        if self.computed and node in self.computed and not isinstance(node, exp.Literal | exp.Null | exp.Boolean):
            return self.computed[node]
        if isinstance(node, exp.Column):
            value = self._named((node.table, node.name))
            known, declared = known_types(value), known_types(node).declared
            return Types(known.given, known.described, declared or known.declared).put_on(value.copy())
        if _varies(node):
            rows, value = self.domain.planner.sources.varying(node)
            self.inputs.append(rows)
            return value
        return self.domain.planner.subquery(node, self)

    def _named(self, name: Name) -> exp.Expr:
        if name not in self.names:
            raise not_built(f'in a live view, this use of the outer column "{name[1]}"')
        return self.names[name]


def free_names(*nodes: exp.Expr) -> list[Name]:
    """Return the columns that these read from outside them."""
    own = {alias.name for node in nodes for alias in node.find_all(exp.TableAlias)}
    read = (column for node in nodes for column in node.find_all(exp.Column, bfs=False))
    return list(dict.fromkeys((each.table, each.name) for each in read if each.table not in own))


def same(ours: Sequence[exp.Expr], theirs: Sequence[exp.Expr]) -> list[exp.Expr]:
    pairs = zip(ours, theirs, strict=True)
    return [Mark.AS_STORED.put_on(exp.NullSafeEQ(this=a.copy(), expression=b.copy())) for a, b in pairs]


def _varies(node: exp.Expr) -> bool:
    """Is it a whole value that follows the clock or the window, and nothing else?"""
    if not isinstance(node, exp.Func | exp.Binary | exp.Paren | exp.Placeholder) or isinstance(node, exp.If):
        return False
    if not node.find(exp.CurrentTimestamp, exp.Placeholder) or node.find(
        exp.Column, exp.Query, exp.Explode, exp.Window
    ):
        return False
    return not any(trees.is_aggregate(each) or values.draws(each) for each in node.walk())

"""What the parser and the binder know of a node, beyond its syntax.

It is kept in sqlglot's `meta`, which copies of a tree keep and comparisons ignore. Only this module goes there, but for
the positions in the text that sqlglot itself records.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum, auto
from typing import Self, TypeVar

from sqlglot import exp

from tailrace.model.types import Parameter, SqlType

_Node = TypeVar("_Node", bound=exp.Expr)


class Note:
    """A frozen record about a node, which carries at most one of each class."""

    @classmethod
    def of(cls, node: exp.Expr) -> Self | None:
        found: Self | None = node.meta_get(cls.__name__)
        return found

    @classmethod
    def take_from(cls, node: exp.Expr) -> Self | None:
        found: Self | None = node.meta.pop(cls.__name__, None)
        return found

    def put_on(self, node: _Node) -> _Node:
        node.meta[type(self).__name__] = self
        return node

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self


class Mark(Enum):
    """A note that has no fields."""

    CANNOT_FAIL = auto()
    """A template or cast that raises no error of its own."""
    PRESENT_TIME = auto()
    """A now() that reads the clock, even in a transaction."""
    STATEMENT_TIME = auto()
    """A now() that tells when its statement began."""
    LIST_TO_JOIN = auto()
    """The list of pairs that stands for string_agg. The template above it joins them."""
    FINAL = auto()
    """A call that has FINAL before it, in MATCH_RECOGNIZE."""
    BY_TIME = auto()
    """An OVER along a stream that is ordered by CQTIME, so that rows of equal time are peers."""
    STREAM_ORDER = auto()
    """A stream's CQTIME as a sort key that the planner has added, with cqseq as the next."""
    STANDS_ALONE = auto()
    """A recursive WITH that has been made a subquery already."""
    RISES = auto()
    """An expression that never falls while its one column rises."""
    AS_STORED = auto()
    """An IS NOT DISTINCT FROM to which 1.0 and 1.00 differ, in a circuit's join."""

    def is_on(self, node: exp.Expr) -> bool:
        return bool(node.meta_get(self.name))

    def put_on(self, node: _Node) -> _Node:
        node.meta[self.name] = True
        return node

    def take_from(self, node: exp.Expr) -> None:
        if self.is_on(node):
            del node.meta[self.name]


@dataclass(frozen=True)
class Types(Note):
    """An expression's types, as far as they are known."""

    given: str | None = None
    """The DuckDB type of a column, a bound of the window or an OVER along a stream, which DuckDB cannot be asked."""
    described: str | None = None
    """The DuckDB type of any other expression."""
    declared: SqlType | None = None
    """The SQL type, which may say more: inet is text to DuckDB, and jsonb is JSON."""


_UNKNOWN = Types()


def known_types(node: exp.Expr) -> Types:
    return Types.of(node) or _UNKNOWN


def known_duck_type(node: exp.Expr) -> str:
    """Return "" if only DuckDB could tell."""
    known = known_types(node)
    found = known.given or known.described or (known.declared.duck if known.declared else "")
    return known_duck_type(node.this) if not found and isinstance(node, exp.Paren) else found


@dataclass(frozen=True)
class ExactAggregate(Note):
    """sum, avg or a variance, whose result is a plain numeric."""

    name: str
    argument: SqlType
    in_one_list: bool = False
    """Its values are gathered and then summed, which is the shorter SQL but takes more memory."""


@dataclass(frozen=True)
class Constant(Note):
    """A plain numeric constant, or the key that it is compared by, with the number as it was written."""

    text: str


@dataclass(frozen=True)
class Spelling(Note):
    """A function's name as the user wrote it. sqlglot has one class for all its synonyms."""

    name: str


@dataclass(frozen=True)
class StandIn(Note):
    """A NULL in place of a parameter, while a statement is only described."""

    untyped: Parameter | None
    """The parameter, until its place has given it a type."""


@dataclass(frozen=True)
class Slot(Note):
    """A NULL in a generic plan, whose place in the SQL each execution fills with a value."""

    number: int


@dataclass(frozen=True)
class WhenPrinted(Note):
    """A rewrite that only guards against errors. It waits until the tree is printed, so planning never sees it."""

    rewrite: Callable[[exp.Expr, Collection[exp.Expr]], exp.Expr]
    """Takes the node, and the keys of GROUP BY, each of which must be printed alike wherever it stands."""


@dataclass(frozen=True)
class FloatResult(Note):
    """Arithmetic on floats, which can overflow."""

    type: SqlType


def untyped_parameter(node: exp.Expr) -> Parameter | None:
    return stand_in.untyped if (stand_in := StandIn.of(node)) else None


@dataclass(frozen=True)
class BoundCall(Note):
    """The call that a Placeholder stands for, such as window_end()."""

    function: str
    position: int | None
    is_aggregate: bool

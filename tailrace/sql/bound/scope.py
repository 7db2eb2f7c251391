"""What names mean at one place in a query, by PostgreSQL's rules."""

import difflib
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from sqlglot import exp

from tailrace.catalog.catalog import Catalog
from tailrace.model.definitions import ADMINISTRATOR, Role
from tailrace.model.errors import SqlError, SqlState
from tailrace.model.sizes import UNLIMITED
from tailrace.model.times import UTC
from tailrace.model.types import FACTS, Parameter, SqlType
from tailrace.sql.bound import trees
from tailrace.sql.bound.notes import Spelling
from tailrace.sql.bound.type_names import sql_type

# DuckDB takes each of these for a column or an alias, if one has that name.
_CLOCK_WORDS = ("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp")


@dataclass(frozen=True)
class SessionFacts:
    """`settings` are by their names in lower case. `began` is when the transaction did, or None in a generic plan."""

    user: str
    database: str
    process_id: int
    began: int | None
    statement_began: int
    settings: Mapping[str, str]


@dataclass(frozen=True)
class Context:
    """What a statement is planned in. It sees the columns that there were at the oid `as_of`."""

    catalog: Catalog
    max_state: int = UNLIMITED
    zone: str = UTC
    as_of: int = sys.maxsize
    role: Role = ADMINISTRATOR
    session: SessionFacts | None = None
    parameters: Sequence[Parameter] = ()
    """While a statement is only described: its parameters, whose missing types binding fills in."""
    adaptive: bool = True


@dataclass(frozen=True)
class Output:
    """A query's column. `label` is its name in DuckDB, which unlike `name` is unique whatever the case."""

    name: str
    label: str
    duck_type: str
    declared: SqlType | None = None


@dataclass
class Field:
    """A name, and the bound expression that it stands for. `*` leaves out a hidden one."""

    name: str
    value: exp.Expr
    hidden: bool = False


@dataclass(frozen=True)
class Source:
    name: str
    fields: list[Field]
    schema: str | None = None


@dataclass(frozen=True)
class Cte:
    """If it is `inlined`, each use is replaced by its `body`, bound anew in `scope`."""

    label: str
    outputs: list[Output]
    body: exp.Expr | None = None
    scope: "Scope | None" = None
    inlined: bool = False


@dataclass
class Scope:
    """`fields` are the names that need no qualifier, in the order of `*`."""

    parent: "Scope | None" = None
    sources: list[Source] = field(default_factory=list)
    fields: list[Field] = field(default_factory=list)
    ctes: dict[str, Cte] = field(default_factory=dict)

    def add(self, source: Source) -> None:
        if source.name and any((s.name, s.schema) == (source.name, source.schema) for s in self.sources):
            raise SqlError(SqlState.DUPLICATE_ALIAS, f'table name "{source.name}" specified more than once')
        self.sources.append(source)

    def cte(self, name: str) -> Cte | None:
        return self.ctes.get(name) or (self.parent.cte(name) if self.parent else None)

    def source(self, reference: exp.Column) -> Source:
        for source in self.sources:
            if source.name == reference.table and reference.db in ("", source.schema):
                return source
        if self.parent:
            return self.parent.source(reference)
        message = f'missing FROM-clause entry for table "{reference.table}"'
        raise SqlError(SqlState.UNDEFINED_TABLE, message, position=trees.position_of(reference))

    def has(self, name: str) -> bool:
        return any(field.name == name for field in self.fields)

    def resolves(self, name: str) -> bool:
        return self.has(name) or bool(self.parent and self.parent.resolves(name))

    def resolve(self, reference: exp.Column) -> exp.Expr:
        if reference.table:
            return pick(self.source(reference).fields, reference).value.copy()
        scope: Scope | None = self
        while scope and not scope.has(reference.name):
            scope = scope.parent
        return pick((scope or self).fields, reference).value.copy()


def pick(fields: list[Field], reference: exp.Expr) -> Field:
    found = [field for field in fields if field.name == reference.name]
    if len(found) == 1:
        return found[0]
    position = trees.position_of(reference)
    if found:
        message = f'column reference "{reference.name}" is ambiguous'
        raise SqlError(SqlState.AMBIGUOUS_COLUMN, message, position=position)
    raise no_such_column(reference.name, (field.name for field in fields), position)


def no_such_column(name: str, known: Iterable[str], position: int | None = None) -> SqlError:
    by_lower_case = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    hint = f'Perhaps you meant the column "{by_lower_case[close[0]]}".' if close else None
    return SqlError(SqlState.UNDEFINED_COLUMN, f'column "{name}" does not exist', hint=hint, position=position)


@contextmanager
def errors_at(position: int | None) -> Iterator[None]:
    """Make any error point at this place in the user's text."""
    try:
        yield
    except SqlError as error:
        error.position = position
        raise


class Labels:
    """Hands out names that DuckDB, which ignores case, keeps apart. Those that start with # are the planner's."""

    def __init__(self, *taken: str) -> None:
        self._taken = set(taken)

    def new(self, wanted: str) -> str:
        label = wanted = wanted.lstrip("#") or "unnamed"
        while label.lower() in self._taken or label.lower() in _CLOCK_WORDS:
            label = f"{wanted}#{len(self._taken)}" if label == wanted else label + "0"
        self._taken.add(label.lower())
        return label


def output_name(node: exp.Expr) -> str | None:
    """Return the name that PostgreSQL gives an unbound expression's column, if it has one."""
    node = trees.core_of(node)
    match node:
        case exp.Alias() | exp.Column():
            return node.alias_or_name
        case exp.Paren() | exp.Subquery() | exp.Bracket():
            return output_name(node.this)
        case exp.Select() if node.expressions:
            return output_name(node.expressions[0])
        case exp.Cast():
            inner = node.this
            while isinstance(inner, exp.Cast | exp.Paren):
                inner = inner.this
            return (not isinstance(inner, exp.Case | exp.Interval) and output_name(inner)) or _type_column_name(node.to)
        case exp.Dot():
            return output_name(node.expression) or node.name
        case exp.GroupConcat():
            return "string_agg"
        case exp.Trim() if trees.function_name(node) == "trim":
            return {"LEADING": "ltrim", "TRAILING": "rtrim"}.get(node.text("position").upper(), "btrim")
        case exp.StrPosition():
            return "position"
        case exp.Interval():
            return "interval"
        case exp.Overlaps():
            return "overlaps"
        case exp.AtTimeZone():
            return "timezone"
        case exp.Func() if Spelling.of(node) or not isinstance(node, exp.Binary | exp.StartsWith):
            return trees.function_name(node)
    return None


def _type_column_name(node: exp.Expr) -> str:
    with suppress(SqlError):
        return FACTS[sql_type(node).name].short_name
    # A time or an interval with a precision.
    return str(node.this.name.lower()) if isinstance(node.this, exp.DataType.Type) else "interval"

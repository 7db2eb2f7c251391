"""Statements as parsed, before any name is looked up."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from sqlglot import exp

from tailrace.model.definitions import Column, FunctionName, Name
from tailrace.model.feeds import Producer, TextLayout
from tailrace.model.types import SqlType


@dataclass(frozen=True)
class Select:
    tree: exp.Expr
    text: str


@dataclass(frozen=True)
class Modify:
    """INSERT, UPDATE or DELETE."""

    tree: exp.Expr


@dataclass(frozen=True)
class Truncate:
    names: list[Name]
    cascade: bool


@dataclass
class ColumnClause:
    name: str
    type: SqlType
    position: int
    not_null: bool = False
    default: exp.Expr | None = None
    generated: exp.Expr | None = None
    serial: bool = False
    cqtime: bool = False
    system_time: bool = False
    slack: int | None = None


@dataclass(frozen=True)
class Key:
    primary: bool
    columns: list[str]


@dataclass
class Elements:
    """What stands in the parentheses of a CREATE."""

    columns: list[ColumnClause] = field(default_factory=list)
    keys: list[Key] = field(default_factory=list)
    checks: list[exp.Expr] = field(default_factory=list)


@dataclass(frozen=True)
class CreateSchema:
    name: str
    if_not_exists: bool


@dataclass(frozen=True)
class CreateTable:
    name: Name
    if_not_exists: bool
    elements: Elements
    query: Select | None


@dataclass(frozen=True)
class CreateStream:
    name: Name
    if_not_exists: bool
    columns: list[ColumnClause]
    archived: bool
    options: dict[str, int | None]
    query: Select | None


@dataclass(frozen=True)
class CreateActiveTable:
    name: Name
    if_not_exists: bool
    column_names: list[str]
    replace: bool
    query: Select
    retention: int | None = None


@dataclass(frozen=True)
class CreateView:
    name: Name
    if_not_exists: bool
    column_names: list[str]
    query: Select


@dataclass(frozen=True)
class CreateFunction:
    """`body` is the text of the expression that it returns."""

    name: FunctionName
    if_not_exists: bool
    parameters: list[Column]
    returns: SqlType
    body: str
    strict: bool


Create = CreateSchema | CreateTable | CreateStream | CreateActiveTable | CreateView | CreateFunction


@dataclass(frozen=True)
class CreateOrReplace:
    create: Create


@dataclass(frozen=True)
class AlterStream:
    """An option whose value is None goes back to its default."""

    name: Name
    added: list[ColumnClause]
    options: dict[str, int | None]


@dataclass(frozen=True)
class Drop:
    kind: str
    names: Sequence[Name | str]
    if_exists: bool
    cascade: bool


@dataclass(frozen=True)
class Advance:
    name: Name
    relative: bool
    value: str


@dataclass(frozen=True)
class CopyFrom:
    name: Name
    column_names: list[str]
    layout: TextLayout
    skip_bad_rows: bool = False
    producer: Producer | None = None


@dataclass(frozen=True)
class CopyTo:
    query: Select
    layout: TextLayout


@dataclass(frozen=True)
class Explain:
    query: Select


@dataclass(frozen=True)
class Declare:
    name: str
    hold: bool
    query: Select


# The rest name nothing in the catalog, and so need no planning.


@dataclass(frozen=True)
class Fetch:
    """`count` is None for ALL. `timeout` is in microseconds."""

    name: str
    count: int | None
    timeout: int | None
    move: bool


@dataclass(frozen=True)
class CloseCursor:
    """None stands for ALL, here and below."""

    name: str | None


@dataclass(frozen=True)
class Deallocate:
    name: str | None


@dataclass(frozen=True)
class DiscardAll:
    pass


@dataclass(frozen=True)
class Begin:
    read_only: bool


@dataclass(frozen=True)
class End:
    commit: bool


@dataclass(frozen=True)
class Set:
    """With no value, the setting goes back to its default."""

    name: str | None
    value: str | None
    tag: str = "SET"


@dataclass(frozen=True)
class Show:
    name: str


@dataclass(frozen=True)
class Backup:
    pass


SessionStatement = Backup | Fetch | CloseCursor | Deallocate | DiscardAll | Begin | End | Set | Show
Statement = (
    Select
    | Modify
    | Truncate
    | Create
    | CreateOrReplace
    | AlterStream
    | Drop
    | Advance
    | CopyFrom
    | CopyTo
    | Explain
    | Declare
    | SessionStatement
)

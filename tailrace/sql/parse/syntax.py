"""Statements as parsed, before any name is looked up."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlglot import exp

from tailrace.model.definitions import Column, ConnectorName, FunctionName, Name, Overload, RoleName
from tailrace.model.feeds import NOBODY, Credentials, Producer, TextLayout
from tailrace.model.secrets import Secret
from tailrace.model.types import SqlType

Options = dict[str, Any]
"""A stream's: a number each, but for the Name of late_into. None stands for the default."""


@dataclass(frozen=True)
class Select:
    tree: exp.Expr
    text: str


@dataclass(frozen=True)
class Subscribe:
    query: Select
    text: str
    snapshot: bool = True
    progress: bool = False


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
    options: Options
    query: Select | None
    overload: Overload
    drop_first: exp.Expr | None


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
class CreateMaterializedView:
    name: Name
    if_not_exists: bool
    column_names: list[str]
    query: Select
    retention: int | None = None


@dataclass(frozen=True)
class CreateFunction:
    """`body` is the text of the expression that it returns."""

    name: FunctionName
    if_not_exists: bool
    parameters: list[Column]
    returns: SqlType
    body: str
    strict: bool


@dataclass(frozen=True)
class CreateConnector:
    name: ConnectorName
    if_not_exists: bool
    is_source: bool
    stream: Name
    url: Secret
    options: dict[str, Secret]


Create = (
    CreateSchema
    | CreateTable
    | CreateStream
    | CreateActiveTable
    | CreateMaterializedView
    | CreateView
    | CreateFunction
    | CreateConnector
)


@dataclass(frozen=True)
class CreateIndex:
    """It changes no answer, so it is checked and then left out."""

    table: Name
    column_names: list[str]


@dataclass(frozen=True)
class CreateOrReplace:
    create: Create


@dataclass(frozen=True)
class Refresh:
    kind: str
    name: Name


@dataclass(frozen=True)
class AlterStream:
    """An option whose value is None goes back to its default."""

    name: Name
    added: list[ColumnClause]
    options: Options


@dataclass(frozen=True)
class ResetClock:
    name: Name
    time: str | None


@dataclass(frozen=True)
class SetPaused:
    kind: str
    name: Name
    paused: bool


@dataclass(frozen=True)
class AlterConnector:
    """The option url is the URL. An option whose value is None goes back to its default."""

    kind: str
    name: ConnectorName
    is_paused: bool | None
    options: dict[str, Secret | None]


@dataclass(frozen=True)
class Drop:
    kind: str
    names: Sequence[Name | RoleName | str]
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
    credentials: Credentials = NOBODY
    changes: dict[str, str] = field(default_factory=dict)
    """The options that say how a record changes a table."""


@dataclass(frozen=True)
class CopyTo:
    query: Select | Subscribe
    layout: TextLayout
    credentials: Credentials = NOBODY


@dataclass(frozen=True)
class Explain:
    """A name is that of a materialized view."""

    query: Select | CreateMaterializedView | Name


@dataclass(frozen=True)
class ExplainAnalyze:
    """A name is that of a cursor, or else of a derived stream, active table or materialized view."""

    target: Select | Name


@dataclass(frozen=True)
class Declare:
    name: str
    hold: bool
    query: Select | Subscribe


@dataclass(frozen=True)
class DefineRole:
    """`changes` are to a Role's fields, but for "password"."""

    name: RoleName
    is_new: bool
    changes: dict[str, Any] = field(repr=False)


@dataclass(frozen=True)
class Grant:
    """It is on the named relations, or on all that are in `schema` now."""

    gives: bool
    privileges: list[str]
    names: list[Name]
    schema: str | None
    roles: list[RoleName]


@dataclass(frozen=True)
class Listen:
    name: Name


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
class Unlisten:
    name: str | None


@dataclass(frozen=True)
class Discard:
    what: str


@dataclass(frozen=True)
class Begin:
    read_only: bool | None


@dataclass(frozen=True)
class Savepoint:
    """`tag` is SAVEPOINT, RELEASE or ROLLBACK."""

    name: str
    tag: str


@dataclass(frozen=True)
class End:
    commit: bool
    chain: bool = False


@dataclass(frozen=True)
class Set:
    """With no value, the setting goes back to its default."""

    name: str | None
    value: str | None
    tag: str = "SET"
    local: bool = False


@dataclass(frozen=True)
class Show:
    name: str


@dataclass(frozen=True)
class Backup:
    pass


@dataclass(frozen=True)
class SetWorkers:
    count: int | None


SessionStatement = (
    Backup | SetWorkers | Fetch | CloseCursor | Deallocate | Unlisten | Savepoint | Discard | Begin | End | Set | Show
)
QueryStatement = Select | Subscribe | Declare | CopyTo | Listen | Explain | ExplainAnalyze
WriteStatement = Modify | CopyFrom | Truncate | Advance
CatalogStatement = (
    Create
    | CreateIndex
    | CreateOrReplace
    | Refresh
    | AlterStream
    | ResetClock
    | SetPaused
    | AlterConnector
    | Drop
    | DefineRole
    | Grant
)
Statement = QueryStatement | WriteStatement | CatalogStatement | SessionStatement

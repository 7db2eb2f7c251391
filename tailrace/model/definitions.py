"""What CREATE makes: schemas, tables, streams and active tables."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import ClassVar, Self

import numpy as np
import pyarrow as pa

from tailrace.model.errors import SqlError, SqlState
from tailrace.model.secrets import Secret
from tailrace.model.sizes import UNLIMITED
from tailrace.model.times import DAY, LONGEST, MINUTE, SECOND, UTC, Int64s
from tailrace.model.types import BIGINT, INTEGER, SqlType

DEFAULT_SCHEMA = "public"
SYSTEM_SCHEMAS = ("pg_catalog", "information_schema")


@dataclass(frozen=True)
class Name:
    schema: str
    name: str

    def __str__(self) -> str:
        """A part that has a dot is quoted, so that no two names look alike."""
        parts = (self.name,) if self.schema == DEFAULT_SCHEMA else (self.schema, self.name)
        return ".".join(f'"{part}"' if "." in part else part for part in parts)


@dataclass(frozen=True)
class Column:
    """`default` and `generated` are expressions in DuckDB's SQL.

    A column that ALTER added has in `since` a number from the oids' sequence, so older queries do not see it.
    """

    name: str
    type: SqlType
    not_null: bool = False
    default: str | None = None
    serial: bool = False
    generated: str | None = None
    since: int = 0
    written: str | None = None
    """The default or generating expression, for people to read."""

    @property
    def needs_value(self) -> bool:
        """Whether a row that leaves it out is refused."""
        return self.not_null and self.default is None and not self.serial


CQSEQ = Column("cqseq", BIGINT)
CQDIFF = Column("cqdiff", INTEGER)
WEIGHT = Column("#weight", INTEGER)
"""Under SUMMARIZE, how many rows a row stands for, itself included."""


def arrow_schema(columns: Iterable[Column]) -> pa.Schema:
    return pa.schema([(column.name, column.type.arrow) for column in columns])


@dataclass(frozen=True)
class Schema:
    kind: ClassVar[str] = "schema"
    oid: int
    name: str


@dataclass(frozen=True)
class Relation:
    kind: ClassVar[str]
    oid: int
    name: Name
    columns: tuple[Column, ...]

    def __deepcopy__(self, memo: object) -> Self:
        """Syntax trees that name a relation are copied often, and it never changes."""
        return self

    @property
    def stored_name(self) -> str:
        """The DuckDB table. The oid keeps apart names that differ only in schema or in case."""
        return f"{self.name.name}#{self.oid}"


@dataclass(frozen=True)
class Constraint:
    """`kind` is PRIMARY KEY, UNIQUE or CHECK. `sql` is the clause in DuckDB's SQL, and `written` is for people."""

    kind: str
    columns: tuple[str, ...]
    sql: str
    written: str


@dataclass(frozen=True)
class Table(Relation):
    kind = "table"
    constraints: tuple[Constraint, ...] = ()

    @property
    def key(self) -> tuple[str, ...]:
        """The columns of its primary key, if it has one."""
        return next((each.columns for each in self.constraints if each.kind == "PRIMARY KEY"), ())


@dataclass(frozen=True)
class Derivation:
    """The query behind a view, derived stream or active table.

    `needs` are the oids of all that it names. It sees the columns that there were at the oid `as_of`.
    `live` are the oids of the streams on which it ticks.
    """

    text: str
    needs: tuple[int, ...]
    as_of: int
    live: tuple[int, ...] = ()
    max_state: int = UNLIMITED
    zone: str = UTC


@dataclass(frozen=True)
class LateTable:
    """The table that keeps a stream's late and future rows, in these of its columns."""

    oid: int
    stored_name: str
    column_names: tuple[str, ...]


class Overload(StrEnum):
    BLOCK = "BLOCK"
    SPOOL = "SPOOL"
    DROP = "DROP"
    SUMMARIZE = "SUMMARIZE"


@dataclass(frozen=True)
class Stream(Relation):
    """With `stamped_at_end`, each CQTIME is the end of a time window, and stands for the time just before it.

    `drop_first` is the condition of DROP WHERE, in DuckDB's SQL.
    """

    kind = "stream"
    time_column: str
    slack: int = 0
    system_time: bool = False
    archived: bool = False
    max_ahead: int = DAY
    idle: int | None = None
    stamped_at_end: bool = False
    derivation: Derivation | None = None
    retention: int | None = None
    late_into: LateTable | None = None
    overload: Overload = Overload.BLOCK
    drop_first: str | None = None
    max_lag: int = SECOND
    priority: int = 0
    max_spool: int = 1 << 30
    lateness: int | None = None
    """How far below the clock a row is still accepted, if the user has said."""
    sender_timeout: int = 2 * SECOND
    send_flags: str | None = None
    """How `tailrace send` reads files for it. The server only keeps this."""
    is_revised: bool = False
    """Its first query `withdraws_rows`. Views are planned by this, so it outlasts OR REPLACE."""

    @property
    def sheds(self) -> bool:
        return self.overload in (Overload.DROP, Overload.SUMMARIZE)

    @property
    def effective_lateness(self) -> int:
        """How far below the clock a row is still accepted. A derived stream passes on whatever its query gives."""
        if self.lateness is not None:
            return self.lateness
        if self.late_into or self.system_time:
            return 0
        return LONGEST if self.archived or self.derivation or self.oid < 0 else MINUTE

    def oldest_accepted(self, clocks: Int64s, wall: int) -> Int64s:
        """Return the time before which a row is late, at each of these clocks."""
        oldest = clocks - self.effective_lateness
        if self.retention is None or self.derivation:
            return oldest
        return np.asarray(np.maximum(oldest, np.minimum(clocks, wall) - self.retention))

    def fixed_time_error(self) -> SqlError:
        message = f'cannot update column "{self.time_column}": it is the CQTIME of stream "{self.name}"'
        return SqlError(SqlState.GENERATED_ALWAYS, message, hint="DELETE the row, and INSERT it with its new time.")

    @property
    def as_queried(self) -> "Stream":
        """The same with the columns that its accepted rows have."""
        return replace(self, columns=(*self.columns, WEIGHT)) if self.overload is Overload.SUMMARIZE else self

    @property
    def time_type(self) -> SqlType:
        return next(column.type for column in self.columns if column.name == self.time_column)

    @property
    def sent_columns(self) -> tuple[Column, ...]:
        """The columns that a sender supplies."""
        stamped = self.time_column if self.system_time else None
        return tuple(column for column in self.columns if column.name != stamped and not column.generated)


@dataclass(frozen=True)
class ActiveTable(Relation):
    kind = "active table"
    replace: bool
    derivation: Derivation
    retention: int | None = None


@dataclass(frozen=True)
class MaterializedView(ActiveTable):
    """A circuit keeps it equal to its query. To all that only read it, it is a REPLACE table."""

    kind = "materialized view"
    rising_column: int | None = None
    """The place of a column of times, such as a bucket, whose old values change only when the view is built anew."""


@dataclass(frozen=True)
class SystemTable(Relation):
    """A view of the runtime's present state, made anew for each query."""

    kind = "system table"


@dataclass(frozen=True)
class View(Relation):
    kind = "view"
    derivation: Derivation


@dataclass(frozen=True)
class FunctionName(Name):
    """Functions have a namespace of their own."""


@dataclass(frozen=True)
class Function:
    """`derivation.text` is the expression that it returns, as the user wrote it."""

    kind: ClassVar[str] = "function"
    oid: int
    name: FunctionName
    parameters: tuple[Column, ...]
    returns: SqlType
    derivation: Derivation
    strict: bool = False


@dataclass(frozen=True)
class ConnectorName(Name):
    """Sources and sinks share a namespace of their own."""


@dataclass(frozen=True)
class Connector:
    """`stream` is an oid."""

    kind: ClassVar[str]
    oid: int
    name: ConnectorName
    stream: int
    url: Secret
    options: tuple[tuple[str, Secret], ...]
    is_paused: bool = False


@dataclass(frozen=True)
class SourceConnector(Connector):
    """One that follows a publication has a `replica`: a random name, shared by those with its URL and publication."""

    kind = "source"
    replica: str | None = None


@dataclass(frozen=True)
class SinkConnector(Connector):
    """Its `stream` may be a table, view or active table. It then has that relation's `key`, if there is one."""

    kind = "sink"
    key: tuple[str, ...] | None = None

    @property
    def backlog_table(self) -> str:
        """The DuckDB table for the rows that it has yet to deliver, if its stream has no archive."""
        return f"#backlog {self.oid}"


@dataclass(frozen=True)
class RoleName:
    """Roles have a namespace of their own."""

    name: str

    def __str__(self) -> str:
        return self.name


@dataclass(frozen=True)
class Role:
    """`verifier` checks its password. `reads` and `feeds` are the oids of what it may SELECT from and INSERT into."""

    kind: ClassVar[str] = "role"
    oid: int
    name: RoleName
    verifier: str | None = field(default=None, repr=False)
    is_administrator: bool = False
    may_log_in: bool = True
    reads_all: bool = False
    reads: tuple[int, ...] = ()
    feeds: tuple[int, ...] = ()

    def may_read(self, relation: Relation) -> bool:
        is_open = relation.name.schema in SYSTEM_SCHEMAS
        return self.is_administrator or self.reads_all or is_open or relation.oid in self.reads

    def may_feed(self, relation: Relation) -> bool:
        return self.is_administrator or relation.oid in self.feeds


ADMINISTRATOR = Role(0, RoleName("tailrace"), is_administrator=True)

Definition = Schema | Relation | Function | Role | Connector


def derivation_of(definition: Definition) -> Derivation | None:
    return definition.derivation if isinstance(definition, Stream | ActiveTable | View | Function) else None

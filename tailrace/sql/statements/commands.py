"""Statements as planned: every name is resolved, and all SQL is DuckDB's."""

from dataclasses import dataclass

import pyarrow as pa

from tailrace.model.definitions import ActiveTable, Column, Definition, Relation, Stream
from tailrace.model.errors import Notice
from tailrace.model.feeds import FeedTarget, TextLayout
from tailrace.plan.logical.sources import Planned
from tailrace.plan.plans import QueryPlan
from tailrace.plan.views import Capture, SubscriptionPlan, ViewPlan
from tailrace.sql.parse.syntax import ExplainAnalyze, SessionStatement


@dataclass(frozen=True)
class Read:
    """A one-time query."""

    sql: str
    columns: tuple[Column, ...]
    relations: tuple[Relation, ...]
    settings: tuple[tuple[str, str, bool], ...] = ()
    """What its calls of set_config set."""
    lookup: "Lookup | None" = None
    signals: tuple["Signal", ...] = ()


@dataclass(frozen=True)
class Signal:
    """A column for which the SQL returns a pid. The client gets whether that session was signalled."""

    column: int
    terminates: bool
    seconds: float
    """How long to wait for the session's end."""


@dataclass(frozen=True)
class Lookup:
    """A query's rows are those of `whole` that end with the columns of this primary key, without those."""

    whole: Read
    key: list[object]


Continuous = QueryPlan | SubscriptionPlan
Query = Read | Continuous


@dataclass(frozen=True)
class Write:
    """A change to tables. `columns` are those of its RETURNING. `tag` has a place for the row count."""

    sql: str
    tag: str
    targets: tuple[Relation, ...]
    relations: tuple[Relation, ...] = ()
    columns: tuple[Column, ...] | None = None
    only_inserts: bool = False
    is_repeatable: bool = True
    """Run again on the same tables, it would do the same."""
    captures: tuple[Capture, ...] = ()
    truncates: bool = False
    edits: tuple[tuple[int, str], ...] = ()
    """As in `messages.Execute`."""


@dataclass(frozen=True)
class InsertIntoStream:
    stream: Stream
    rows: Read
    given: pa.Table | None = None
    """The rows, if they are known without running that query."""


@dataclass(frozen=True)
class Correct:
    """UPDATE or DELETE on an archived stream. `matches` has the old rows with their cqseq, and then the values to set.

    `returning` lacks its FROM, which is to give the changed rows under the `alias`.
    """

    stream: Stream
    matches: Read
    returning: Read | None
    alias: str

    @property
    def columns(self) -> tuple[Column, ...] | None:
        return self.returning.columns if self.returning else None


@dataclass(frozen=True)
class Create:
    definition: Definition
    plan: QueryPlan | ViewPlan | None = None
    fill: Write | None = None
    old: Definition | None = None
    """What it replaces or alters."""
    tag: str | None = None
    notices: tuple[Notice, ...] = ()


@dataclass(frozen=True)
class Rebuild:
    """OR REPLACE of a materialized view, and REFRESH. What is built has the `oid` until it is whole."""

    oid: int
    old: ActiveTable
    definition: ActiveTable
    plan: QueryPlan | ViewPlan
    tag: str


@dataclass(frozen=True)
class Several:
    changes: list[Create]
    tag: str


@dataclass(frozen=True)
class Listen:
    """A QueryPlan gives each row as one text."""

    name: str
    plan: Continuous


@dataclass(frozen=True)
class Restart:
    """TRUNCATE of streams."""

    streams: list[Stream]
    cascade: bool


@dataclass(frozen=True)
class Drop:
    tag: str
    targets: list[Definition]
    cascade: bool
    notices: list[Notice]


@dataclass(frozen=True)
class SetPaused:
    tag: str
    relation: Relation
    paused: bool


@dataclass(frozen=True)
class Skip:
    """There is nothing to do, as when IF NOT EXISTS finds something there."""

    tag: str
    notice: Notice


@dataclass(frozen=True)
class Advance:
    stream: Stream
    time: int
    relative: bool


@dataclass(frozen=True)
class ResetClock:
    stream: Stream
    time: int | None


@dataclass(frozen=True)
class CopyOut:
    query: Query
    layout: TextLayout


@dataclass(frozen=True)
class Declare:
    name: str
    hold: bool
    query: Query


@dataclass(frozen=True)
class Explain:
    """`oid` is that of a view that is running."""

    planned: Planned | ViewPlan
    oid: int | None = None
    heading: tuple[str, ...] = ()


Command = (
    Query
    | Write
    | InsertIntoStream
    | Correct
    | Create
    | Rebuild
    | Several
    | Listen
    | Restart
    | Drop
    | SetPaused
    | Skip
    | Advance
    | ResetClock
    | FeedTarget
    | CopyOut
    | Declare
    | Explain
    | ExplainAnalyze
    | SessionStatement
)

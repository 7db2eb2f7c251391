"""Everything that the processes say to each other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, Generic, TypeVar, dataclass_transform

import pyarrow as pa

from tailrace.model.connectors import Job, Position
from tailrace.model.definitions import (
    Column,
    Connector,
    Definition,
    Relation,
    Role,
    SinkConnector,
    Stream,
    SystemTable,
    Table,
)
from tailrace.model.errors import Notice, SqlError
from tailrace.model.feeds import MAX_REFUSALS, Delivery, FeedTarget, Refusal, Tally, TextLayout
from tailrace.model.times import UTC, Int64s

if TYPE_CHECKING:
    # Ingress never sees a plan, and elsewhere unpickling the first one imports this.
    from tailrace.plan.plans import QueryPlan
    from tailrace.plan.views import Capture, SubscriptionPlan, ViewPlan

T = TypeVar("T")

# The name under which an Execute reads the rows that it writes.
SUPPLIED = "#supplied"
# What one process may have sent to the runtime and not had answered: enough to keep that busy and its batches large,
# and little enough to keep memory flat.
WINDOW_BYTES = 32 << 20
# How much of a POST's body the server may have sent to ingress, and not had answered.
POST_WINDOW_BYTES = 4 << 20


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Message:
    """Each subclass is a frozen dataclass."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclass(frozen=True)(cls)


class Request(Message, Generic[T]):
    """A message that is answered with a T."""


# To any child.


class Ping(Request[None]):
    """The answer follows everything that the receiver had sent before."""


@dataclass(frozen=True)
class Health:
    """`stalls` has, for each of a process's threads, how many seconds it has been at work with no progress."""

    stalls: dict[str, float] = field(default_factory=dict)
    is_saving: bool = False


class CheckHealth(Request[Health]):
    """Answered by the event loop, at once."""


class Stop(Request[None]):
    """Finish the work in hand and save it."""


class RunConnectors(Request[None]):
    """To ingress or egress: run these and no others, starting again those that have changed or are in `afresh`.

    With `drain`, the server is stopping, and sinks get some time to deliver their backlogs.
    """

    jobs: list[Job]
    afresh: frozenset[int] = frozenset()
    drain: bool = False


class Roles(Request[None]):
    """To ingress or egress: these are all the roles now."""

    roles: list[Role]


# To the runtime: the catalog.


class Load(Request[list[Definition]]):
    """Return the stored definitions, oldest first."""


class ListOutdated(Request[list[int]]):
    """Return the oids of the definitions that have an earlier format."""


class Upgrade(Request[None]):
    """Store these in place of the outdated definitions, and convert their rows and the logs of these nodes."""

    definitions: list[Definition]
    logged: dict[str, tuple[Column, ...]]


class Resume(Request[None]):
    """Run the stored streams and standing queries again, and keep rows for these sinks."""

    relations: list[tuple[Relation, QueryPlan | ViewPlan | None]]
    sinks: list[tuple[SinkConnector, Relation]]


class Define(Request[list[Notice]]):
    """Store and start a stream or active table."""

    relation: Relation
    plan: QueryPlan | ViewPlan | None


class Redefine(Request[list[Notice]]):
    """Store a relation's new definition. With a `plan`, that takes the place of its running query."""

    old: Relation
    relation: Relation
    plan: QueryPlan | None


class Rebuild(Request[list[Notice]]):
    """Begin to build a view or active table anew, beside the old. AwaitHistory takes this `oid`."""

    oid: int
    relation: Relation
    plan: QueryPlan | ViewPlan


class EndRebuild(Request[bool]):
    """Put what was built in the place of the `old`, with the definition `relation`. With none, drop it.

    The answer is False, and nothing is done, if it has fallen behind again.
    """

    oid: int
    old: Relation
    relation: Relation | None


class AwaitHistory(Request[None]):
    """Answered once the query of a derived stream or active table has caught up with its streams."""

    oid: int


class Restart(Request[None]):
    """Make a stream forget its rows and clock, start all downstream anew, and delete the rows of `emptied`."""

    stream: int
    emptied: list[Relation]


class ResetClock(Request[list[Notice]]):
    """Take a stream back to this time, or with none, to its newest row that is not in the future."""

    stream: int
    time: int | None


class SetPaused(Request[None]):
    """Pause or resume the standing query of a derived stream, active table or materialized view."""

    oid: int
    paused: bool


class Undefine(Request[None]):
    """Stop whatever uses these. With `erase`, also remove them from the database."""

    definitions: list[Definition]
    erase: bool


class Attach(Request[list[Notice]]):
    """Store a source or sink. A sink starts after the rows that its stream has released so far.

    One that takes the place of an `old` definition keeps its position.
    """

    connector: Connector
    relation: Relation
    old: Connector | None = None


class SetWorkers(Request[None]):
    """With no count, go back to what the server was started with."""

    count: int | None


class MakeBackup(Request[str]):
    """Copy the data folder into a new folder under its scratch folder, and return the path."""


# To the runtime: rows.


class Rows(Request[tuple[Tally, list[Refusal]] | None]):
    """Answered once the rows' effects are visible and durable, which also makes the answer a credit.

    If the stream has a queue, they are answered with nothing once they are in it, and Settle tells the rest.

    `lines` is the line of each row, or of the first if they are consecutive. `malformed` counts the
    rows that the sender's decoder refused. With `more_coming`, the sender's next rows have already arrived,
    and the answer need not wait for the commit: that of a later message, or of Settle, vouches for these rows too.
    Once a message of a `feed` has been refused, so are its later ones, which would leave a gap.
    """

    stream: int
    rows: pa.Table
    lines: Int64s | int | None = None
    malformed: int = 0
    refusals: list[Refusal] = field(default_factory=list)
    more_coming: bool = False
    delivery: Delivery | None = None
    feed: int | None = None
    file: str | None = None
    """Which of a folder's files the rows are from."""


class Gathered(Request[list[tuple[Tally, list[Refusal]] | SqlError | None]]):
    """One of the `alike_runs` of several feeds' Rows, in one table. It is answered with the answer to each."""

    stream: int
    rows: pa.Table
    parts: list[tuple[int, Int64s | int | None, int, list[Refusal], Delivery | None, int | None]]
    """Each one's count of rows, and its other fields."""

    @classmethod
    def of(cls, batches: Sequence[Rows]) -> Gathered:
        parts = [(b.rows.num_rows, b.lines, b.malformed, b.refusals, b.delivery, b.feed) for b in batches]
        return cls(batches[0].stream, pa.concat_tables([each.rows for each in batches]).combine_chunks(), parts)

    def batches(self) -> Iterator[Rows]:
        first = 0
        for count, lines, malformed, refusals, delivery, feed in self.parts:
            yield Rows(self.stream, self.rows.slice(first, count), lines, malformed, refusals, False, delivery, feed)
            first += count


def alike_runs(messages: Sequence[object]) -> Iterator[slice]:
    """Cut into runs of Rows that can be judged as one batch. Any other message is a run of its own.

    They have the same columns, and so few rows that a batch keeps the refusals of all.
    """
    start, count, schema = 0, 0, None
    for index, message in enumerate(messages):
        own, size = (message.rows.schema, message.rows.num_rows) if isinstance(message, Rows) else (None, 0)
        if index and (own is None or schema is None or own != schema or count + size > MAX_REFUSALS):
            yield slice(start, index)
            start, count = index, 0
        count, schema = count + size, own
    if messages:
        yield slice(start, len(messages))


class Heartbeat(Request[tuple[Tally, list[Refusal]] | None]):
    """Move the clock to `time`, or if `relative`, to that long past the newest row.

    One that is too far ahead is answered with its refusal, so that the rows after it still count.
    """

    stream: int
    time: int
    relative: bool = False
    feed: int | None = None
    line: int | None = None


class Join(Request[None]):
    """Make a feed a sender, which holds the stream's clock. Of one that has joined, it says that rows are to come."""

    stream: int
    feed: int
    name: str
    more_coming: bool = False


class Settle(Request[tuple[Tally, list[Refusal]] | None]):
    """Answered once all that a feed has sent has had its effects, with what has become of its queued rows.

    If it `ends`, the feed holds the clock no longer, and the answer follows the effects of that too.
    """

    stream: int
    feed: int
    ends: bool = False


class SettleAll(Request[list[tuple[Tally, list[Refusal]] | SqlError | None]]):
    """Settle, for several feeds."""

    stream: int
    parts: list[Settle]


class Correct(Request[Tally | None]):
    """Put the `new` rows of an archive in place of the `old`, or delete those. All have their cqseq, if any.

    It is answered with what was missed, or with None if nothing was done because some of the rows have changed.
    """

    stream: Stream
    old: pa.Table
    new: pa.Table | None


# To the runtime: connectors.


class GetPosition(Request[Position | None]):
    stream: int
    connector: int


class GetPages(Request[list[str]]):
    connector: int
    numbers: range


class KeepPages(Request[None]):
    """Store `new` pages of a source's position, and delete all others but those that are `kept`."""

    connector: int
    kept: range
    new: dict[int, str]


MovePart = Rows | Heartbeat | Join | Settle


class Move(Request[None]):
    """Take a source's rows, and commit them with its position. It fails unless that is still `before`."""

    stream: int
    connector: int
    before: Position | None
    after: Position | None
    parts: list[MovePart]
    loss: tuple[str, str] | None = None
    """For tcq_errors: the source's name, and what it may have lost."""


@dataclass(frozen=True)
class Numbered:
    """Rows with their cqseq, all of one run."""

    rows: pa.Table
    run: str
    has_more: bool
    """Further rows wait behind these."""


class NextBatch(Request[Numbered | None]):
    """Return a sink's next rows, once `least` have gathered. If it asks again before that, this one gets None."""

    stream: int
    connector: int
    least: int
    most: int


@dataclass(frozen=True)
class RefusedRow:
    cqseq: int
    cause: str
    content: str


class Delivered(Request[Position]):
    """Move a sink past the row `cqseq`, whose CQTIME is `time`, and keep a `refused` row in the same commit."""

    stream: int
    connector: int
    run: str
    cqseq: int
    time: int
    refused: RefusedRow | None


class ConnectorNews(Message):
    """Its row of tcq_connectors, or None if it has stopped."""

    connector: int
    row: tuple[object, ...] | None


Input = Rows | Gathered | Heartbeat | Join | Settle | SettleAll | Move
"""All that takes its turn in a stream's input."""


# To the runtime: tables that are fed.


class FeedTable(Request[Any]):
    """The same for a table as its `content` is for a stream, and answered alike, always after the commit.

    A column of the rows that is neither the table's nor one that `model.feeds` names has their ops. With `replaces`, a
    row takes the place of the one that has its key, and otherwise it is refused.
    """

    table: Table
    content: Rows | Move | GetPosition
    replaces: bool = True


class CopyRows(Request[list[tuple[Tally, list[Refusal]]]]):
    """Like FeedTable, in a session's transaction. It is answered with what became of each batch."""

    transaction: int
    table: Table
    batches: list[Rows]
    replaces: bool
    skips_bad_rows: bool
    zone: str


@dataclass(frozen=True)
class TableRows:
    """What one source of a replica has for its table. With `are_new`, no row can have a key that is taken.

    With `empties`, the first batch is a TRUNCATE.
    """

    source: str
    table: Table
    batches: list[Rows]
    replaces: bool
    are_new: bool
    empties: bool


@dataclass(frozen=True)
class PositionMove:
    table: int
    source: int
    before: Position | None
    after: Position


@dataclass(frozen=True)
class Applied:
    """`refusals` tell of each source's first. A transaction that `is_full` should be committed now.

    If there was no room to empty a source's table, that source is `unemptied`. The request then ended with the deletion
    of some of its rows, and did not commit.
    """

    refusals: dict[str, str]
    is_full: bool
    unemptied: str | None = None


class Replicate(Request[Applied]):
    """A part of a replica's transaction over these `tables`. The part that has `moves` commits it.

    It is rolled back if a part fails, if its sender dies, and by ReadReplica. `losses` are as in Move.
    It may hold this `share` of the usual bytes.
    """

    replica: str
    share: float
    tables: list[int]
    rows: list[TableRows]
    moves: list[PositionMove] | None
    losses: list[tuple[str, str]]


class ReadReplica(Request[dict[int, Position]]):
    """Return the committed positions of these sources."""

    replica: str
    sources: list[int]


class Feeding(Request[None]):
    """From the runtime to the server. A table is fed only between an answered one with `is_fed` and its opposite."""

    table: int
    is_fed: bool


# To the runtime: queries. Their results come back on `channel`.


class Subscribe(Request[list[Notice]]):
    channel: int
    plan: QueryPlan | SubscriptionPlan
    name: str


class Execute(Request[int]):
    """Run SQL once, and return the number of rows read or changed.

    With `transaction`, it runs in that session's transaction, which begins if need be.
    """

    channel: int
    sql: str
    columns: tuple[Column, ...] | None = None
    transaction: int | None = None
    system_tables: tuple[SystemTable, ...] = ()
    tables: dict[str, pa.Table] = field(default_factory=dict)
    zone: str = UTC
    changes: frozenset[int] = frozenset()
    """The oids of the tables whose rows it changes. If any is followed, its `captures` run in place of its SQL."""
    captures: tuple[Capture, ...] = ()
    views: tuple[int, ...] = ()
    """The oids of the materialized views that it reads."""
    may_wait: bool = True
    """For a view that is being filled. That may itself be waiting for a session that has written tables."""
    edits: tuple[tuple[int, str], ...] = ()
    """For each APPEND table whose rows it changes, the oid, and SQL for the ranges of their ORDER."""
    unawaited: frozenset[int] = frozenset()
    """The results that it uses, and that its transaction did not wait for before it began."""


class EndTransaction(Request[None]):
    transaction: int
    commit: bool


class AwaitResults(Request[list[Notice]]):
    """Answered once these relations, or with none a channel, have the results of all writes so far.

    It waits for all that they feed too, if it is to look `downstream`. A Cancel of the `ticket` ends the wait.
    """

    ticket: int
    oids: tuple[int, ...]
    channel: int
    downstream: bool


class Cancel(Message):
    channel: int


class Pace(Message):
    """Pause a query's replay of history, or let it go on."""

    channel: int
    paused: bool


# To the runtime: looking inside.


class Inspect(Request[pa.Table]):
    table: SystemTable


class Queued(Message):
    """By channel: the bytes of results that its reader has not taken, and how many there is room for."""

    channels: dict[int, tuple[int, int]]


@dataclass(frozen=True)
class Sharing:
    """How many running queries have a plan's calls, its state and its filter, and read each stream.

    `scans` and the same for its `inner` plans are by their streams' oids.
    """

    calls: int
    state: int
    filter: int
    scans: dict[int, int]
    inner: dict[int, Sharing]
    partitions: int = 1
    """How many a new operator that has a key would have."""


class CountSharers(Request[Sharing]):
    plan: QueryPlan


class ExplainView(Request[list[str]]):
    """Describe the view with this oid, or with none, a new one that has this plan."""

    plan: ViewPlan
    oid: int | None


class Analyze(Request[list[str]]):
    """Describe a running query: that of a channel, that of a relation, or the oldest with a text."""

    channel: int | None = None
    oid: int | None = None
    text: str | None = None


# From the runtime, on a channel.


class Results(Message):
    channel: int
    rows: pa.Table
    last_tick: int | None = None


class Bundle(Message):
    """The Results of several channels. For each in turn: the channel, how many of the rows it has, and its tick."""

    rows: pa.Table
    parts: list[tuple[int, int, int | None]]


class Warned(Message):
    channel: int
    notice: Notice


class CaughtUp(Message):
    """The query has replayed its history, if it had any, and is live."""

    channel: int


class Ended(Message):
    channel: int
    error: SqlError | None = None


# To ingress: the bodies of POSTs.


@dataclass(frozen=True)
class Post:
    target: FeedTarget
    origin: str
    is_compressed: bool


class BodyEnd(Enum):
    WHOLE = auto()
    CUT_OFF = auto()
    STOPPING = auto()
    """It is cut off because the server stops."""


@dataclass(frozen=True)
class PostOutcome:
    """The totals are of rows that are committed, also if an `error` ended the body."""

    tally: Tally
    refusals: list[Refusal]
    error: SqlError | None


class BodyPart(Request[PostOutcome | None]):
    """The first part of a body has its `post`, and the last its `end`. Any may be answered with the outcome."""

    number: int
    data: bytes = field(repr=False)
    end: BodyEnd | None
    post: Post | None


# To the server, which alone parses SQL.


class ResolveFeed(Request[FeedTarget]):
    first_line: str = field(repr=False)
    is_private: bool


class ResolveReader(Request[tuple["QueryPlan | SubscriptionPlan", TextLayout]]):
    first_line: str = field(repr=False)
    is_private: bool


class ListReader(Request[None]):
    """From egress. `role` is an oid. It is answered when the reader is signalled, with the error to give that."""

    number: int
    role: int
    text: str
    address: str
    port: int


class ReaderEnded(Message):
    number: int

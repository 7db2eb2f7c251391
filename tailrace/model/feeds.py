"""Rows on their way in and out as text: how they are laid out, and which were refused."""

from dataclasses import dataclass, field, replace
from typing import Literal

from tailrace.model.definitions import Column, Relation, Stream
from tailrace.model.errors import SqlState
from tailrace.model.permits import Permit
from tailrace.model.times import UTC, Int64s, format_duration

# A batch keeps this many refusals in full. The rest are only counted.
MAX_REFUSALS = 1000
MAX_RAW_CHARACTERS = 1000
# A sender is told of this many in one answer.
REPORTED_REFUSALS = 100


@dataclass(frozen=True)
class TextLayout:
    """How records are written. `format` is as the option FORMAT names it.

    With `finds_delimiter`, the first rows say which of the usual ones it is. `encoding` is the name of a Python codec.
    """

    delimiter: str = ","
    quote: str | None = '"'
    null: str = ""
    header: bool = False
    zone: str = UTC
    format: str = "csv"
    must_match: bool = False
    """The first line must be a header that names the columns."""
    finds_delimiter: bool = False
    encoding: str = "utf-8"
    decimal: str = "."
    thousands: str | None = None
    missing: tuple[str, ...] = ()
    """Further spellings of NULL, in lower case, for the columns that are not text."""
    short_rows: bool = False
    """A record may end early, and is NULL in the fields that it lacks."""
    date_order: str | None = None
    time_format: str | None = None
    """For the timestamp columns that have none in `time_formats`."""
    time_formats: tuple[tuple[str, str], ...] = ()
    """Columns' names, each with a format of its own."""
    envelope: str | None = None
    """Each record is a change event of this kind."""
    source_table: str | None = None
    """Only the events of the tables that have this name are read. `*` stands for any text."""
    decimal_handling: str | None = None
    """With `binary_handling`, how Debezium was set to write values whose spelling does not show it."""
    binary_handling: str | None = None
    pattern: str | None = None
    """What a log's lines match. Without one, it is an access log."""
    row: str | None = None
    """The name of the element of XML that is a row."""
    finds_encoding: bool = False
    """Each document of XML declares its own."""

    def time_format_of(self, column: Column) -> str | None:
        """An exact name wins over one that differs in case."""
        for spelling in (str, str.lower):
            for name, time_format in self.time_formats:
                if spelling(name) == spelling(column.name):
                    return time_format
        return self.time_format if column.type.is_timestamp else None

    @property
    def json(self) -> bool:
        return self.format == "json"

    @property
    def is_delimited(self) -> bool:
        """Fields are known by their places, or by a header. In other formats, each record names its own."""
        return self.format in ("csv", "text")

    @property
    def binary(self) -> bool:
        return self.format == "binary"


CSV = TextLayout()
POSTGRES_TEXT = TextLayout("\t", None, "\\N", format="text")
JSON_LINES = TextLayout(quote=None, format="json")


@dataclass(frozen=True)
class Credentials:
    user: str | None = None
    password: str | None = field(default=None, repr=False)


NOBODY = Credentials()


@dataclass(frozen=True)
class Producer:
    """A sender that numbers its rows, from `offset` on, so that none is taken twice."""

    name: str
    offset: int = 0
    digest: str | None = None
    """Of all its rows. Where equal rows are the same events, this takes the place of its name."""

    def of(self, relation: Relation) -> "Producer":
        """A row that is stamped as it comes is a new event, and a table's row may have been changed since."""
        has_own_times = isinstance(relation, Stream) and not relation.system_time
        return Producer(f"digest {self.digest}", self.offset) if self.digest and has_own_times else self


@dataclass(frozen=True)
class Delivery:
    """A batch uses up `count` of a producer's numbers, from `first` on.

    Its malformed rows stand at the places `refused` among those, and its other rows at the rest.
    """

    producer: str
    first: int
    count: int
    refused: Int64s


@dataclass(frozen=True)
class OpField(Column):
    """The field that the option OP names, which is read like a column. A delete needs only this and the `key`."""

    key: tuple[str, ...] = ()


SOURCE_TABLE_FIELD = "#source table"
"""A further field of change events: the table that each is from, unless an option has chosen the tables."""
CHANGE_FIELD = "#change"
"""Another. It is equal in a delete and an insert that together are one change of a key."""


def unchanged_field(column: str) -> str:
    """Name a further, Boolean field of rows for a table. Where it is true, the column keeps the value that it has."""
    return f"#unchanged {column}"


@dataclass(frozen=True)
class FeedTarget:
    """`columns` are the fields of a record."""

    relation: Relation
    columns: tuple[Column, ...]
    layout: TextLayout
    skip_bad_rows: bool
    producer: Producer | None
    permit: Permit
    timed_defaults: tuple[tuple[Column, str], ...] = ()
    """A table's other columns whose default is the transaction's time, each with SQL for it."""
    replaces: bool = False
    """A row takes the place of the table's row that has its key."""


@dataclass(frozen=True)
class Refusal:
    """`line` is None for a row that did not come as text."""

    line: int | None
    reason: Literal["malformed", "late", "future"]
    state: SqlState
    detail: str
    raw: str

    def in_file(self, name: str | None) -> "Refusal":
        return replace(self, detail=f'{self.detail} (file "{name}")') if name else self


@dataclass(frozen=True)
class Tally:
    """What became of some rows. `slack_needed` would have admitted the late ones, as lateness or else as slack.

    Some of the accepted rows were `behind` the clock, and some of those were `missed` by these standing queries.
    """

    accepted: int = 0
    rejected: int = 0
    late: int = 0
    slack_needed: int = 0
    duplicate: int = 0
    shed: int = 0
    behind: int = 0
    missed: int = 0
    missed_by: frozenset[str] = frozenset()

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(
            self.accepted + other.accepted,
            self.rejected + other.rejected,
            self.late + other.late,
            max(self.slack_needed, other.slack_needed),
            self.duplicate + other.duplicate,
            self.shed + other.shed,
            self.behind + other.behind,
            self.missed + other.missed,
            self.missed_by | other.missed_by,
        )


def late_advice(stream: Stream, needed: int, rows: str) -> str:
    """Say what would have admitted some late rows. `needed` is as in a Tally."""
    if not needed:
        return f"retention would not keep {rows}" if stream.effective_lateness else f"a heartbeat had passed {rows}"
    option = "lateness =" if stream.effective_lateness else "SLACK"
    return f"{option} '{format_duration(needed)}' would have admitted {rows}"

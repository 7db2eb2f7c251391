"""What the binder knows of each table, stream or WITH query that a FROM clause names."""

from dataclasses import dataclass, replace
from typing import Any

from sqlglot import exp

from tailrace.model.definitions import Relation, Stream
from tailrace.plan.logical.sources import NOTHING_ALONG, Along, Planned
from tailrace.plan.plans import Emit
from tailrace.plan.windows import NOW, Window
from tailrace.sql.bound.notes import Note

Columns = tuple[tuple[str, str], ...]
"""The label and the DuckDB type of each."""


@dataclass(frozen=True)
class CteUse(Note):
    columns: Columns


@dataclass(frozen=True)
class InlineStream:
    """A derived stream that is in no catalog, and lives as long as the query that reads it."""

    stream: Stream
    planned: Planned
    written: exp.Expr | None = None
    """Its query as bound, if the user wrote it, and `emit` is what that began with."""
    emit: Emit | None = None
    identity: object = None
    """Two streams of matches have the same rows if this is equal."""


@dataclass(frozen=True)
class Use(Note):
    """One use of a relation. Its `window` means nothing unless it `is_live`."""

    relation: Relation
    columns: Columns
    position: int | None
    is_live: bool = False
    window: Window = NOW
    has_written_window: bool = False
    filter: exp.Expr | None = None
    """CQL's WHERE inside the window. Copies of the tree share it, so it must not be changed."""
    inline: InlineStream | None = None
    along: Along = NOTHING_ALONG
    passes_weight: bool = False
    """Its query hands each row's weight on, as a column."""
    is_followed: bool = False
    """It is an archive or active table that is read as of each tick."""

    @property
    def stream(self) -> Stream:
        assert isinstance(self.relation, Stream)
        return self.relation


def use_of(table: exp.Expr) -> Use:
    use = Use.of(table)
    assert use is not None
    return use


def change_use(table: exp.Expr, **changes: Any) -> None:
    replace(use_of(table), **changes).put_on(table)


def table_columns(table: exp.Expr) -> Columns | None:
    """Return None for a FROM item that is neither a relation nor a WITH query."""
    use = Use.of(table) or CteUse.of(table)
    return use.columns if use else None


def stream_tables(tree: exp.Expr) -> list[exp.Table]:
    """Return the uses of streams, live or not."""
    tables = tree.find_all(exp.Table, bfs=False)
    return [table for table in tables if (use := Use.of(table)) and isinstance(use.relation, Stream)]

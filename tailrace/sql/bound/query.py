"""What a rule works on: a bound continuous query, and the means to make inline derived streams for it."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

from sqlglot import exp

from tailrace.model import types
from tailrace.model.definitions import CQSEQ, Column
from tailrace.model.errors import Notice
from tailrace.model.permits import Permit
from tailrace.model.types import SqlType
from tailrace.plan.plans import Emit, Shedding
from tailrace.sql.bound import trees
from tailrace.sql.bound.scope import Context, Labels, Output
from tailrace.sql.bound.uses import InlineStream, Use

# An inline derived stream is in no catalog. Its oid only has to differ from all others.
INLINE_OIDS = itertools.count(-100_000, -1)


@dataclass
class BoundQuery:
    """The binder gives the fields that have no default, and rules the others. Rules change it in place."""

    tree: exp.Expr
    outputs: list[Output]
    text: str
    emit: Emit | None
    time_type: SqlType
    needs: tuple[int, ...]
    permit: Permit | None
    offset: int | None = None
    limit: int | None = None
    """It and `offset` count the rows of all ticks together."""
    notices: tuple[Notice, ...] = ()
    shedding: Shedding = field(default_factory=Shedding)


@dataclass(frozen=True)
class Planning:
    """What a rule may need besides the query."""

    context: Context
    replaces: bool
    """The query fills a REPLACE table."""
    aliases: Labels
    make_stream: Callable[[BoundQuery, str], InlineStream]
    """Plans a query as an inline derived stream with this name."""


def columns_of(outputs: list[Output]) -> tuple[Column, ...]:
    return tuple(Column(output.name, output.declared or types.from_duck(output.duck_type)) for output in outputs)


def as_table(inline: InlineStream, alias: str, position: int | None = 0) -> exp.Table:
    """Return a FROM item for the stream, with no window written."""
    columns = tuple((column.name, column.type.duck) for column in (*inline.stream.columns, CQSEQ))
    use = Use(inline.stream, columns, position, is_live=True, inline=inline)
    return use.put_on(trees.table(inline.stream.stored_name, alias))

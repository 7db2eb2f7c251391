"""A bound continuous query, which is what a rule takes and returns."""

from collections.abc import Callable
from dataclasses import dataclass, field

from sqlglot import exp

from tailrace.model import types
from tailrace.model.definitions import Column
from tailrace.model.errors import Notice
from tailrace.model.permits import Permit
from tailrace.model.types import SqlType
from tailrace.plan.plans import Emit, Shedding
from tailrace.sql.bound.scope import Context, Labels, Output
from tailrace.sql.bound.uses import InlineStream


@dataclass(frozen=True)
class BoundQuery:
    """The binder gives the fields that have no default, and rules the others. Rules change the `tree` in place."""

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

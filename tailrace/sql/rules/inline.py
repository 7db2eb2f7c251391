"""Inline derived streams that the planner makes for its own ends."""

import itertools

from sqlglot import exp

from tailrace.model.definitions import CQSEQ
from tailrace.sql.bound import trees
from tailrace.sql.bound.uses import InlineStream, Use

# An inline derived stream is in no catalog. Its oid only has to differ from all others.
_oids = itertools.count(-100_000, -1)


def new_oid() -> int:
    return next(_oids)


def as_table(inline: InlineStream, alias: str, position: int | None = 0) -> exp.Table:
    """Return a FROM item for the stream, with no window written."""
    columns = tuple((column.name, column.type.duck) for column in (*inline.stream.columns, CQSEQ))
    use = Use(inline.stream, columns, position, is_live=True, inline=inline)
    return use.put_on(trees.table(inline.stream.stored_name, alias))

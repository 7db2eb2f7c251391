"""Inline derived streams that the planner makes for its own ends."""

import itertools

from sqlglot import exp

from tailrace.model.definitions import CQSEQ, Stream
from tailrace.plan.plans import QueryPlan
from tailrace.plan.windows import NOW
from tailrace.sql.bound import trees

# An inline derived stream is in no catalog. Its oid only has to differ from all others.
_oids = itertools.count(-100_000, -1)


def new_oid() -> int:
    return next(_oids)


def as_table(stream: Stream, plan: QueryPlan, alias: str, position: int | None = 0) -> exp.Table:
    """Return a FROM item for the stream, with no window written."""
    table = exp.Table(this=trees.name(stream.stored_name), alias=trees.table_alias(alias))
    table.meta.update(relation=stream, inner=plan, window=NOW, windowless=True, position=position)
    table.meta["columns"] = [(column.name, column.type.duck) for column in (*stream.columns, CQSEQ)]
    return table

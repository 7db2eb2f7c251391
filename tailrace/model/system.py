"""The tables through which users look inside."""

from tailrace.model.definitions import DEFAULT_SCHEMA, Column, Name, SystemTable
from tailrace.model.types import BIGINT, TEXT, TIMESTAMP, TIMESTAMPTZ, SqlType

# The release of PostgreSQL whose behaviour clients should expect.
POSTGRES_VERSION = "15.0"


def _table(oid: int, table: str, /, **columns: SqlType) -> SystemTable:
    return SystemTable(oid, Name(DEFAULT_SCHEMA, table), tuple(Column(*column) for column in columns.items()))


STREAMS = _table(
    -1,
    "tcq_streams",
    name=TEXT,
    clock=TIMESTAMP,
    accepted=BIGINT,
    rejected=BIGINT,
    late=BIGINT,
    duplicate=BIGINT,
    shed=BIGINT,
    waiting=BIGINT,
)
REJECTED = _table(-2, "tcq_rejected", stream=TEXT, line=BIGINT, reason=TEXT, detail=TEXT, raw=TEXT)
ERRORS = _table(-3, "tcq_errors", query=TEXT, tick=TIMESTAMP, sqlstate=TEXT, message=TEXT)
CONNECTORS = _table(
    -4,
    "tcq_connectors",
    **dict.fromkeys(("name", "kind", "stream", "url", "state", "position", "last_error"), TEXT),
    last_error_at=TIMESTAMPTZ,
)

SYSTEM_TABLES = (STREAMS, REJECTED, ERRORS, CONNECTORS)
PLANNED_SYSTEM_TABLES = ("tcq_queries", "tcq_operators", "tcq_queues")

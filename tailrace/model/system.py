"""The tables through which users look inside."""

from tailrace.model.definitions import DEFAULT_SCHEMA, Column, Name, Stream, SystemTable, Table
from tailrace.model.types import BIGINT, DOUBLE, JSON, TEXT, TIMESTAMP, TIMESTAMPTZ, SqlType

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
    queued=BIGINT,
    lag_seconds=DOUBLE,
    behind=BIGINT,
    revised=BIGINT,
)
REJECTED = _table(-2, "tcq_rejected", stream=TEXT, line=BIGINT, reason=TEXT, detail=TEXT, raw=TEXT)
ERRORS = _table(-3, "tcq_errors", query=TEXT, tick=TIMESTAMP, sqlstate=TEXT, message=TEXT)
CONNECTORS = _table(
    -4,
    "tcq_connectors",
    **dict.fromkeys(("name", "kind", "stream", "url", "state", "position", "last_error"), TEXT),
    last_error_at=TIMESTAMPTZ,
)

QUERIES = _table(
    -5,
    "tcq_queries",
    id=BIGINT,
    name=TEXT,
    query=TEXT,
    last_tick=TIMESTAMP,
    rows_out=BIGINT,
    waiting_for=TEXT,
    state_bytes=BIGINT,
    operator=BIGINT,
    missed=BIGINT,
    revised=BIGINT,
    state=TEXT,
    lag_seconds=DOUBLE,
    cpu_seconds=DOUBLE,
)
OPERATORS = _table(
    -6,
    "tcq_operators",
    id=BIGINT,
    kind=TEXT,
    description=TEXT,
    **dict.fromkeys(("queries", "rows_in", "rows_out", "state_bytes"), BIGINT),
    inputs=BIGINT.as_array,
)
QUEUES = _table(-7, "tcq_queues", name=TEXT, used_bytes=BIGINT, capacity_bytes=BIGINT)
UNDELIVERED = Table(
    -8,
    Name(DEFAULT_SCHEMA, "tcq_undelivered"),
    (
        *(Column("sink", TEXT), Column("stream", TEXT), Column("cqseq", BIGINT)),
        *(Column("refused_at", TIMESTAMPTZ), Column("cause", TEXT), Column("content", JSON)),
    ),
)
"""The rows that sinks' other ends have refused. It is stored like any table, so that users can delete from it."""
WORKERS = _table(
    -9,
    "tcq_workers",
    worker=BIGINT,
    node=TEXT,
    pid=BIGINT,
    state=TEXT,
    partitions=BIGINT,
    state_bytes=BIGINT,
    cpu_seconds=DOUBLE,
    **dict.fromkeys(("sent_bytes", "received_bytes", "moves"), BIGINT),
    operators=JSON,
)

SYSTEM_TABLES = (STREAMS, REJECTED, ERRORS, CONNECTORS, QUERIES, OPERATORS, QUEUES, WORKERS)
BUILT_IN_TABLES = (*SYSTEM_TABLES, UNDELIVERED)
OF_THE_PLAN = (QUERIES, OPERATORS, QUEUES, WORKERS)
"""Only the engine's thread can read these."""
OF_EVENTS = (REJECTED, ERRORS)
"""As streams, these have a row for each event. The others are sampled."""

_TIME = Column("cqtime", TIMESTAMP)
SYSTEM_STREAMS = {
    table.oid: Stream(table.oid, table.name, (*table.columns, _TIME), _TIME.name, system_time=True)
    for table in SYSTEM_TABLES
}
"""What each table is under a window, by their oid."""

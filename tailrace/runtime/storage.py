"""The database file: what the runtime keeps there besides users' tables, and how it reads that back."""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from tailrace.catalog import stored
from tailrace.catalog.folder import DataFolder
from tailrace.duck.connection import Connection, conform
from tailrace.duck.quoting import identifier, identifiers
from tailrace.ipc.framing import table_from_bytes, table_to_bytes
from tailrace.model.definitions import CQSEQ, ActiveTable, Definition, Stream, arrow_schema
from tailrace.model.plans import KEY
from tailrace.model.times import EARLIEST

# Past this, DuckDB evicts table pages and spills one-time queries to the scratch folder.
MEMORY_LIMIT = "512MB"
PROGRESS = "tcq_progress"
SNAPSHOT = "tcq_snapshot"
_CREATE = f"""
    {stored.CREATE_CATALOG};
    CREATE TABLE IF NOT EXISTS {PROGRESS} (node VARCHAR, progress VARCHAR);
    CREATE TABLE IF NOT EXISTS {SNAPSHOT} (owner VARCHAR, part VARCHAR, arrow BLOB);
"""

Progress = dict[str, dict[str, Any]]
"""Where one node's stream, counters and query stand. A node is an oid, or "oid.n" for an inline derived stream."""
Snapshot = dict[str, dict[str, pa.Table]]
"""Operators' rows, by operator and by part."""


class Storage:
    """Reads only. The writer makes all changes."""

    def __init__(self, folder: DataFolder) -> None:
        self._database = Connection.to_file(folder.database, folder.scratch / "duckdb", MEMORY_LIMIT)
        self._database.execute(_CREATE)

    def connect(self) -> Connection:
        return self._database.another()

    def definitions(self) -> list[Definition]:
        rows = self._database.query(f"SELECT definition FROM {stored.CATALOG_TABLE} ORDER BY oid")
        return [stored.from_json(text) for text in rows.column(0).to_pylist()]

    def progress(self) -> dict[str, Progress]:
        return {
            row["node"]: json.loads(row["progress"]) for row in self._database.query(f"FROM {PROGRESS}").to_pylist()
        }

    def snapshot(self) -> Snapshot:
        snapshot: Snapshot = {}
        for row in self._database.query(f"FROM {SNAPSHOT}").to_pylist():
            snapshot.setdefault(row["owner"], {})[row["part"]] = table_from_bytes(row["arrow"])
        return snapshot

    def released_since(self, stream: Stream, time: int) -> Iterator[pa.Table]:
        since = f"{identifier(stream.time_column)} >= {time_literal(max(time, EARLIEST), stream)}"
        return self._archived(stream, f"cqseq IS NOT NULL AND {since} ORDER BY cqseq")

    def last_time_before(self, stream: Stream, time: int) -> int:
        """Return the time of the last released row before this one, or failing any, this one."""
        column, table = identifier(stream.time_column), identifier(stream.stored_name)
        before = f"cqseq IS NOT NULL AND {column} < {time_literal(max(time, EARLIEST), stream)}"
        return int(
            self._database.query(f"SELECT coalesce(epoch_us(max({column})), {time}) FROM {table} WHERE {before}")[0][
                0
            ].as_py()
        )

    def released_row(self, stream: Stream, cqseq: int) -> Iterator[pa.Table]:
        return self._archived(stream, f"cqseq = {cqseq}")

    def waiting(self, stream: Stream) -> list[pa.Table]:
        order = identifiers([stream.time_column, stored.ARRIVAL])
        return [rows.drop_columns(CQSEQ.name) for rows in self._archived(stream, f"cqseq IS NULL ORDER BY {order}")]

    def contents(self, table: ActiveTable) -> pa.Table:
        """Return a REPLACE table's rows, with their keys."""
        schema = arrow_schema(table.columns).append(pa.field(KEY, pa.binary()))
        return conform(
            self._database.query(f"SELECT {identifiers(schema.names)} FROM {identifier(table.stored_name)}"), schema
        )

    def close(self) -> None:
        self._database.close()

    def _archived(self, stream: Stream, clauses: str) -> Iterator[pa.Table]:
        schema = arrow_schema([*stream.columns, CQSEQ])
        sql = f"SELECT {identifiers(schema.names)} FROM {identifier(stream.stored_name)} WHERE {clauses}"
        return (conform(rows, schema) for rows in self.connect().batches(sql))


def time_literal(time: int, stream: Stream) -> str:
    return f"CAST(make_timestamp({time}::BIGINT) AS {stream.time_type.duck})"


def snapshot_rows(snapshot: Snapshot) -> Iterator[pa.Table]:
    for owner, parts in snapshot.items():
        for part, rows in parts.items():
            data = pa.array([table_to_bytes(rows).to_pybytes()], pa.large_binary())
            yield pa.table({"owner": [owner], "part": [part], "arrow": data})

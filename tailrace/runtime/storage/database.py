"""The database file: what the runtime keeps there besides users' tables, and how it reads that back."""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import Any

import pyarrow as pa

from tailrace.catalog import stored
from tailrace.catalog.folder import DataFolder
from tailrace.duck.connection import Connection, conform
from tailrace.duck.quoting import identifier, identifiers, literal
from tailrace.ipc.budget import Budget
from tailrace.model.definitions import CQSEQ, ActiveTable, Definition, Stream, arrow_schema
from tailrace.model.errors import disk_full
from tailrace.model.sizes import format_size
from tailrace.model.system import UNDELIVERED
from tailrace.model.times import EARLIEST, Int64s, instants
from tailrace.plan.plans import KEY, ORDER
from tailrace.runtime.storage.cache import Cache
from tailrace.runtime.storage.commits import Commits
from tailrace.runtime.storage.snapshots import SnapshotKey
from tailrace.state.ranges import Ranges

_RESERVE_BYTES = 128 << 20
_FEW_NUMBERS = 64
_FEW_RANGES = 16
PROGRESS = "tcq_progress"
SNAPSHOTS = "tcq_snapshots"
PRODUCERS = "tcq_producers"
JOURNAL = "tcq_journal"
RUNS = "tcq_runs"
BEHIND = "tcq_behind"
QUEUED = "tcq_queued"
LAST_ROW_WINS = {PROGRESS: "node", PRODUCERS: "node, producer"}
"""Tables in which a row supersedes the earlier ones with its key, which saves each commit a DELETE."""
_CREATE = f"""
    {stored.CREATE_CATALOG};
    {stored.CREATE_FEEDS};
    {stored.FORGET_DROPPED_FEEDS};
    {stored.CREATE_EDITED};
    {stored.create_built_in_sql(UNDELIVERED)};
    CREATE TABLE IF NOT EXISTS {PROGRESS} (node VARCHAR, progress VARCHAR);
    CREATE TABLE IF NOT EXISTS {SNAPSHOTS} (node VARCHAR, part VARCHAR, file VARCHAR);
    CREATE TABLE IF NOT EXISTS {PRODUCERS} (node VARCHAR, producer VARCHAR, delivered VARCHAR);
    CREATE TABLE IF NOT EXISTS {RUNS} (node VARCHAR, name VARCHAR, run BLOB);
    CREATE TABLE IF NOT EXISTS {BEHIND} (node VARCHAR, cqseq BIGINT, met BIGINT);
    CREATE TABLE IF NOT EXISTS {QUEUED} (
        node VARCHAR, number BIGINT, piece BIGINT, size BIGINT, lasts BOOLEAN, revises BOOLEAN, data BLOB
    );
    DELETE FROM {QUEUED} WHERE NOT lasts;
    CREATE TABLE IF NOT EXISTS {JOURNAL} (
        query VARCHAR, tick TIMESTAMP, sqlstate VARCHAR, message VARCHAR, number BIGINT
    );
"""

Progress = dict[str, Any]
"""Where one node stands, and the query that fills it. A node is an oid, or "oid.n" for an inline derived stream."""


class Storage:
    """Reads only, for one thread at a time. The writer makes all changes."""

    def __init__(self, folder: DataFolder, budget: Budget) -> None:
        self.folder = folder
        shutil.rmtree(folder.spill, ignore_errors=True)
        self._database = Connection.to_file(folder.database, folder.spill, budget.out_of_reach, budget.cache // 4)
        self.cache = Cache(self._database, budget)
        self._database.around_calls, self._database.operator_bytes = self.cache, budget.work // 4
        self.commits = Commits(folder, self._database)
        self._database.execute(_CREATE)
        self._spare = self.connect()
        """It runs nothing itself, so any thread may open another from it."""

    def connect(self) -> Connection:
        return self._database.another()

    def definitions(self) -> list[Definition]:
        return list(map(stored.from_json, self._definition_texts()))

    def outdated_definitions(self) -> list[Definition]:
        return [stored.from_json(text) for text in self._definition_texts() if stored.is_outdated(text)]

    def held_types(self, table: str) -> dict[str, str]:
        """Return DuckDB's type for each column, or nothing if there is no such table."""
        own = f"FROM duckdb_columns() WHERE table_name = {literal(table)} ORDER BY column_index"
        rows = self._database.query(f"SELECT column_name, data_type {own}")
        return dict(zip(*rows.to_pydict().values(), strict=True))

    def progress(self) -> dict[str, Progress]:
        rows = self._database.query(f"FROM {PROGRESS}").to_pylist()
        return _last_values((row["node"], row["progress"]) for row in rows)

    def snapshot_files(self) -> dict[SnapshotKey, str]:
        return snapshot_files(self._database)

    def producers(self, node: str) -> dict[str, list[list[int]]]:
        rows = self._database.query(f"FROM {PRODUCERS} WHERE node = {literal(node)}").to_pylist()
        return _last_values((row["producer"], row["delivered"]) for row in rows)

    def logged_runs(self, node: str) -> pa.Table:
        return self._database.query(f"FROM {RUNS} WHERE node = {literal(node)}")

    def journal(self) -> pa.Table:
        return self._database.query(f"FROM {JOURNAL} ORDER BY number")

    def numbered_rows(self, table: str, schema: pa.Schema, after: int, last: int) -> pa.Table:
        """Return, in order, those of the rows (after, last] that are committed and still kept."""
        return in_order_of_cqseq(self.select(table, schema, f"WHERE cqseq > {after} AND cqseq <= {last}"))

    def has_table(self, table: str) -> bool:
        return bool(self._number(f"SELECT count(*) FROM duckdb_tables() WHERE table_name = {literal(table)}"))

    def tables_named(self, prefix: str) -> list[str]:
        rows = self._database.query(f"SELECT table_name FROM duckdb_tables() WHERE table_name ^@ {literal(prefix)}")
        return list(rows.column(0).to_pylist())

    def count(self, table: str, condition: str) -> int:
        return self._number(f"SELECT count(*) FROM {identifier(table)} WHERE {condition}") or 0

    def first_row(self, table: str, condition: str = "true") -> int | None:
        where = f"cqseq IS NOT NULL AND {condition}"
        return self._number(f"SELECT cqseq FROM {identifier(table)} WHERE {where} ORDER BY cqseq LIMIT 1")

    def last_time_before(self, stream: Stream, time: int) -> int | None:
        column, where = identifier(stream.time_column), f"cqseq IS NOT NULL AND {compare_time(stream, '<', time)}"
        table = identifier(stream.stored_name)
        return self._number(f"SELECT epoch_us({column}) FROM {table} WHERE {where} ORDER BY {column} DESC LIMIT 1")

    def waiting(self, table: str, stream: Stream) -> pa.Table:
        """Return the rows with no cqseq, in stream order. A scan keeps the order of arrival, and so does the sort."""
        return self.select(table, arrow_schema(stream.columns), "WHERE cqseq IS NULL").sort_by(stream.time_column)

    def contents(self, table: ActiveTable) -> pa.Table:
        """Return a REPLACE table's rows, with their keys."""
        return self.select(table.stored_name, arrow_schema(table.columns).append(pa.field(KEY, pa.binary())))

    def rows_of(self, table: ActiveTable, condition: str = "true") -> pa.Table:
        return self.select(table.stored_name, arrow_schema(table.columns), f"WHERE {condition}")

    def order_of_row(self, table: ActiveTable, condition: str, number: int) -> int | None:
        """Return the ORDER of an APPEND table's row that has this many before it, among those that meet a condition."""
        rows = f"SELECT {identifier(ORDER)} FROM {identifier(table.stored_name)} WHERE {condition}"
        return self._number(f"{rows} ORDER BY 1 LIMIT 1 OFFSET {number}")

    def select(self, table: str, schema: pa.Schema, clauses: str = "") -> pa.Table:
        sql = f"SELECT {identifiers(schema.names)} FROM {identifier(table)} {clauses}"
        return conform(self._database.query(sql), schema)

    def query(self, sql: str, inputs: dict[str, pa.Table] | None = None) -> pa.Table:
        return self._database.query(sql, inputs or {})

    def reusable_bytes(self) -> int:
        """The file never shrinks, but it uses again the blocks of rows that were deleted."""
        own = f"database_name = {literal(self.folder.database.stem)}"
        with closing(self._spare.another()) as database:
            return database.execute(f"SELECT free_blocks * block_size FROM pragma_database_size() WHERE {own}")

    def check_room(self, extra_bytes: int = 0) -> None:
        """Raise, on any thread, while the disk is nearly full, so that commits, checkpoints and DROP have room."""
        disk = shutil.disk_usage(self.folder.path)
        free, reserve = disk.free - extra_bytes, min(_RESERVE_BYTES, disk.total // 4)
        # Blocks inside the database file can take rows, but not its write-ahead log.
        if free < reserve // 2 or (free < reserve and free + self.reusable_bytes() < reserve):
            raise disk_full(f"Less than {format_size(reserve)} would be left.")

    def close(self) -> None:
        self.cache.close()
        self._spare.close()
        self._database.close()

    def _definition_texts(self) -> list[str]:
        rows = self._database.query(f"SELECT definition FROM {stored.CATALOG_TABLE} ORDER BY oid")
        return list(rows.column(0).to_pylist())

    def _number(self, sql: str) -> int | None:
        return next(iter(self._database.query(sql).column(0).to_pylist()), None)


def _last_values(rows: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """Return each key's last JSON value, in the order of those."""
    last: dict[str, str] = {}
    for key, text in rows:
        last.pop(key, None)
        last[key] = text
    return {key: json.loads(text) for key, text in last.items()}


def snapshot_files(database: Connection) -> dict[SnapshotKey, str]:
    rows = database.query(f"FROM {SNAPSHOTS}").to_pylist()
    return {SnapshotKey(row["node"], row["part"]): row["file"] for row in rows}


def log_name(node: str) -> str:
    """The table that keeps a node's output for recovery, if it has no archive."""
    return f"#log {node}"


def in_order_of_cqseq(rows: pa.Table) -> pa.Table:
    """They were stored in order, so asking DuckDB to sort would only cost time."""
    numbers = instants(rows[CQSEQ.name])
    return rows if (numbers[1:] > numbers[:-1]).all() else rows.sort_by(CQSEQ.name)


def compare_time(stream: Stream, operator: str, time: int) -> str:
    return f"{identifier(stream.time_column)} {operator} {_instant(stream, time)}"


def among(column: str, ranges: Ranges, value: Callable[[int], str] = str) -> Iterator[str]:
    """Yield conditions that together say that a column is in these ranges. By each, DuckDB skips most blocks."""
    for first in range(0, len(ranges), _FEW_RANGES):
        some = ranges[first : first + _FEW_RANGES]
        whole, *parts = (f"{column} BETWEEN {value(a)} AND {value(b)}" for a, b in [(some.low, some.high), *some])
        yield f"{whole} AND ({' OR '.join(parts)})"


def among_times(stream: Stream, times: Ranges) -> Iterator[str]:
    return among(identifier(stream.time_column), times, partial(_instant, stream))


def _instant(stream: Stream, time: int) -> str:
    return f"CAST(make_timestamp({max(time, EARLIEST)}::BIGINT) AS {stream.time_type.duck})"


def one_of(column: str, values: Iterable[str]) -> str:
    return f"{column} IN ({', '.join(map(literal, values))})"


def numbers_among(column: str, numbers: Int64s, input_name: str) -> tuple[str, dict[str, pa.Table]]:
    """Return a condition on a rising column, by which DuckDB skips most blocks, and any input that it reads."""
    within = f"{column} BETWEEN {numbers.min()} AND {numbers.max()}"
    if len(numbers) <= _FEW_NUMBERS:
        return f"{within} AND {column} IN ({', '.join(map(str, numbers.tolist()))})", {}
    return f"{within} AND {column} IN (FROM {identifier(input_name)})", {input_name: pa.table({"number": numbers})}


def begin_snapshot(database: Connection) -> None:
    """Begin a transaction that sees the database as it is now, and not as it is when first read."""
    database.execute(f"BEGIN; FROM {stored.CATALOG_TABLE} LIMIT 0")

"""DuckDB connections that answer as PostgreSQL does, reach no files, and read Arrow tables by name."""

import json
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

import duckdb
import pyarrow as pa

from tailrace.duck import time_forms
from tailrace.duck.errors import translated
from tailrace.duck.functions import LOADED, register_functions
from tailrace.duck.python.caller import VARIABLE, Caller
from tailrace.duck.quoting import identifier, literal
from tailrace.evaluator.operators import Program, translate
from tailrace.evaluator.vectors import DeclinedError, UnsupportedError
from tailrace.model.errors import Canceled, SqlError
from tailrace.model.times import UTC

T = TypeVar("T")

DUCKDB_VERSION: str = duckdb.__version__
_BATCH_ROWS = 65_536
_INTERVAL = str(pa.month_day_nano_interval())
# A join with up to this many keys on one side skips the blocks of a table whose ranges have none of them.
_FEW_JOIN_KEYS = 1024
_FEW_ROWS = 32_768
# The small evaluator has whole columns in memory, where DuckDB reads a batch at a time.
_MOST_EVALUATED_ROWS = 1 << 21
_MOST_REPEATED, _LONGEST_REST = 1024, 64
# For few rows, that copy costs far less than the way without it, which parses twice and binds twice.
warnings.filterwarnings("ignore", "Arrow output on a DB-API result makes an extra copy")
_NO_INPUTS: Mapping[str, pa.Table] = {}
_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
_SETTINGS = """
    SET GLOBAL integer_division = true;
    SET GLOBAL ieee_floating_point_ops = false;
    SET GLOBAL TimeZone = 'UTC';
    SET GLOBAL enable_external_access = false;
    SET GLOBAL allowed_configs = ['TimeZone', 'memory_limit', 'operator_memory_limit'];
    SET GLOBAL lock_configuration = true;
"""


class _Slot:
    """An Arrow input that is registered once and refilled, which is cheaper than registering each table."""

    def __init__(self, schema: pa.Schema) -> None:
        self.schema = schema
        self.empty = self.table = pa.Table.from_batches([], schema)

    def __arrow_c_schema__(self) -> object:
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table.__arrow_c_stream__(requested_schema)


class _Repeated:
    """A query that DuckDB has answered once, which showed the schema of its `result`."""

    def __init__(self, sql: str, inputs: Mapping[str, pa.Table], result: pa.Schema, database: "Connection") -> None:
        self._sql = sql
        self._schemas = {name: table.schema for name, table in inputs.items()}
        self._result = result
        self._database, self._zone = database, database.zone
        self._rest = self._last_rest = 0
        """Rows that were declined are likely to be followed by more such, so the evaluator then sits out some calls."""
        self.has_intervals = any(_INTERVAL in str(kind) for kind in result.types)
        self.parsed: duckdb.Statement | None = None

    def fits(self, inputs: Mapping[str, pa.Table], zone: str) -> bool:
        return zone == self._zone and self._schemas == {name: table.schema for name, table in inputs.items()}

    def evaluate(self, inputs: Mapping[str, pa.Table]) -> pa.Table | None:
        if sum(map(len, inputs.values())) > _MOST_EVALUATED_ROWS:
            return None
        if self._rest or self._program is None:
            self._rest = max(self._rest - 1, 0)
            return None
        try:
            result = self._program(inputs)
        except (DeclinedError, pa.ArrowException, MemoryError):
            self._rest, self._last_rest = self._last_rest, min(2 * self._last_rest + 1, _LONGEST_REST)
            return None
        self._last_rest = 0
        return result

    @cached_property
    def _program(self) -> Program | None:
        try:
            return program_for(self._sql, self._schemas, self._result, self._database)
        except UnsupportedError:
            return None


class Connection:
    """For one thread at a time, except for `interrupt`. Every failure is a SqlError.

    The calls of users' functions have a bound on their time, unless someone watches the connection and can interrupt
    it. That goes for those to the database file, and for a subclass that says so.
    """

    ALWAYS_WATCHED = False

    def __init__(self, raw: duckdb.DuckDBPyConnection, is_watched: bool) -> None:
        self._raw = raw
        self._caller = Caller(is_watched or self.ALWAYS_WATCHED)
        if LOADED:
            raw.execute(f"SET VARIABLE {VARIABLE} = {self._caller.number}")
        self.zone = UTC
        self._slots: dict[str, _Slot] = {}
        self._repeated: dict[str, _Repeated] = {}
        self.seconds = 0.0
        """How long its queries have taken."""
        self.around_calls: AbstractContextManager[None] = nullcontext()
        self.operator_bytes: int | None = None
        """What one sort or hash table may keep before it spills. Connections opened from this one take both over."""

    @classmethod
    def in_memory(cls, memory_bytes: int | None = None) -> "Connection":
        """Open a private database that computes on the calling thread."""
        limit = {"memory_limit": f"{memory_bytes}B"} if memory_bytes else {}
        return cls._open(":memory:", threads=1, temp_directory="", **limit)

    @classmethod
    def to_file(cls, path: Path, scratch: Path, memory_bytes: int, buffer_bytes: int) -> "Connection":
        """A large INSERT writes its rows to the file whenever it has `buffer_bytes` of them."""
        memory = {"memory_limit": f"{memory_bytes}B", "write_buffer_row_group_memory_limit": f"{buffer_bytes}B"}
        return cls._open(str(path), temp_directory=str(scratch), dynamic_or_filter_threshold=_FEW_JOIN_KEYS, **memory)

    @classmethod
    def _open(cls, path: str, **config: str | int) -> "Connection":
        with translated():
            raw = duckdb.connect(path, config=_CONFIG | config)
            register_functions(raw)
            raw.execute(_SETTINGS)
        return cls(raw, is_watched=path != ":memory:")

    @classmethod
    def beside(cls, other: "Connection") -> Self:
        """Open a connection to another one's database."""
        with translated():
            opened = cls(other._raw.cursor(), other._caller.is_watched)
            if other.operator_bytes:
                opened._raw.execute(f"SET operator_memory_limit = '{other.operator_bytes}B'")
        opened.around_calls, opened.operator_bytes = other.around_calls, other.operator_bytes
        return opened

    def another(self, zone: str | None = None) -> Self:
        """Open one more connection to the same database. Each operator has its own, so its inputs stay registered."""
        return self.beside(self).in_zone(zone or self.zone)

    def in_zone(self, zone: str) -> Self:
        if zone != self.zone:
            self.execute(f"SET SESSION TimeZone = {literal(zone)}")
            self.zone = zone
        return self

    def query(self, sql: str, inputs: Mapping[str, pa.Table] = _NO_INPUTS) -> pa.Table:
        def run() -> pa.Table:
            with self._reading(inputs):
                return _for_arrow(self._raw.sql(sql)).to_arrow_table()

        return self._call(run)

    def query_again(self, sql: str, inputs: Mapping[str, pa.Table]) -> pa.Table:
        """Like `query`, for one that an operator runs over and over. The small evaluator answers if it can."""
        self.allow_suspension()
        if (known := self._repeated.get(sql)) is None or not known.fits(inputs, self.zone):
            result = self.query(sql, inputs)
            if len(self._repeated) == _MOST_REPEATED:
                self._repeated.clear()
            self._repeated[sql] = _Repeated(sql, inputs, result.schema, self)
            return result
        began = time.perf_counter()
        result = known.evaluate(inputs)
        self.seconds += time.perf_counter() - began
        if result is not None:
            return result
        if known.has_intervals or sum(map(len, inputs.values())) > _FEW_ROWS:
            return self.query(sql, inputs)

        def run() -> pa.Table:
            with self._reading(inputs):
                known.parsed = known.parsed or self._raw.extract_statements(sql)[0]
                return self._raw.execute(known.parsed).to_arrow_table()

        return self._call(run)

    def allow_suspension(self) -> None:
        """An operator calls this in a long loop that runs no query, so that other queries get their turns."""

    def alongside(self, work: Callable[[], T]) -> Callable[[], T]:
        """Begin work on another core, if the caller can wait for it there. Return a function that gives its result."""
        return work

    def batches(
        self, sql: str, inputs: Mapping[str, pa.Table] = _NO_INPUTS, rows: int = _BATCH_ROWS
    ) -> Iterator[pa.Table]:
        """Yield a result piece by piece, so that its size does not matter."""
        with self._reading(inputs):
            for batch in _for_arrow(self._raw.sql(sql)).to_arrow_reader(rows):
                yield pa.Table.from_batches([batch])

    def execute(self, sql: str, inputs: Mapping[str, pa.Table] = _NO_INPUTS) -> int:
        """Run statements that return no rows, and return how many rows the last one changed."""
        with self._reading(inputs):
            counts = self._raw.execute(sql).fetchall()
        return int(counts[0][0]) if counts else 0

    def describe(self, sql: str) -> list[str]:
        """Return the types of a query's columns without running it."""
        with translated():
            return [str(column_type) for column_type in self._raw.sql(sql).types]

    def limit_memory(self, memory_bytes: int) -> None:
        """Set the whole database's limit. Raise if what cannot be evicted takes more."""
        self.execute(f"SET GLOBAL memory_limit = '{memory_bytes}B'")

    @contextmanager
    def one_time(self) -> Iterator[None]:
        """Leave out `around_calls` meanwhile."""
        around, self.around_calls = self.around_calls, nullcontext()
        try:
            yield
        finally:
            self.around_calls = around

    def roll_back(self) -> None:
        """End the transaction, unless a failed commit has done so already."""
        with suppress(duckdb.Error):
            self._raw.rollback()

    def is_usable(self) -> bool:
        """After a failed checkpoint, DuckDB refuses everything until it is opened again."""
        try:
            self._raw.cursor().execute("SELECT 1").close()
        except duckdb.Error:
            return False
        return True

    def interrupt(self) -> None:
        self._caller.is_interrupted = True
        self._raw.interrupt()

    def close(self) -> None:
        self._raw.close()

    def _call(self, query: Callable[[], T]) -> T:
        """A subclass may run it on another thread, and more than once."""
        return query()

    @contextmanager
    def _reading(self, inputs: Mapping[str, pa.Table]) -> Iterator[None]:
        slots, began = [], time.perf_counter()
        self._caller.begin_query()
        try:
            with self.around_calls, translated():
                for name, table in inputs.items():
                    slot = self._slots.get(name)
                    if slot is None or slot.schema != table.schema:
                        slot = _Slot(table.schema)
                        self._raw.register(name, slot)
                        self._slots[name] = slot
                    slot.table = table
                    slots.append(slot)
                yield
        finally:
            self.seconds += time.perf_counter() - began
            for slot in slots:
                slot.table = slot.empty
            if self._caller.has_lost_call:
                raise Canceled


_local = threading.local()


def calculator(zone: str = UTC) -> Connection:
    """Return this thread's private database, for computing over Arrow tables."""
    if not hasattr(_local, "connection"):
        _local.connection = Connection.in_memory()
    connection: Connection = _local.connection
    return connection.in_zone(zone)


def program_for(sql: str, inputs: Mapping[str, pa.Schema], result: pa.Schema, database: Connection) -> Program:
    """DuckDB shows its plan of a query only over tables, so empty ones stand in for the inputs."""

    def read(text: str, type_name: str) -> pa.Array:
        return scratch.query(f"SELECT CAST({literal(text)} AS {type_name})").column(0).combine_chunks()

    # It is never suspended, since a connection cannot be closed under a call that was given up.
    with closing(Connection.beside(database).in_zone(database.zone)) as scratch:
        try:
            for name, schema in inputs.items():
                scratch.execute(f"CREATE TEMP TABLE {identifier(name)} AS FROM shape", {"shape": schema.empty_table()})
            shown = f"json_serialize_plan({literal(sql)}, optimize := false, skip_empty := true, skip_null := true)"
            bound = json.loads(scratch.query(f"SELECT {shown}").column(0)[0].as_py())
            if bound["error"]:
                raise UnsupportedError
            return translate(bound["plans"][0], result, read)
        except (SqlError, RecursionError) as error:
            raise UnsupportedError from error


def conform(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Give a result's leading columns the schema's names and exact types, and drop the rest."""
    with translated():
        columns = [
            column if column.type == field.type else column.cast(field.type)
            for column, field in zip(rows.columns, schema, strict=False)
        ]
    return pa.Table.from_arrays(columns, schema=schema)


def _for_arrow(result: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """Make a result fail where Arrow cannot hold one of its intervals."""
    values = [time_forms.fit_for_arrow(f"#{number}", kind) for number, kind in enumerate(result.types, 1)]
    if all(value.startswith("#") for value in values):
        return result
    names = map(identifier, result.columns)
    return result.project(", ".join(f"{value} AS {name}" for value, name in zip(values, names, strict=True)))

"""One-time queries and changes to tables, on worker threads, so that they never hold up a tick."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pyarrow as pa

from tailrace.duck.connection import Connection, conform
from tailrace.ipc.link import Call
from tailrace.ipc.messages import SUPPLIED, EndTransaction, Execute, Results
from tailrace.model.definitions import SystemTable, arrow_schema
from tailrace.model.errors import SqlError, canceled, internal
from tailrace.runtime.storage import Storage

log = logging.getLogger(__name__)

_WORKERS = 16
# DuckDB forgets an interrupt that comes just before a query starts, so it is repeated.
_INTERRUPT_EVERY = 0.05


@dataclass
class _Job:
    database: Connection
    canceled: bool = False


class OneTimeRunner:
    """Its methods run on the event loop. A session sends one request at a time for its transaction."""

    def __init__(self, storage: Storage, read_system_table: Callable[[SystemTable], pa.Table]) -> None:
        self._root = storage.connect()
        self._read_system_table = read_system_table
        self._pool = ThreadPoolExecutor(_WORKERS, "worker")
        self._jobs: dict[int, _Job] = {}
        self._transactions: dict[int, Connection] = {}

    def execute(self, call: Call, request: Execute) -> None:
        if request.transaction is None:
            database = self._root.another()
        elif request.transaction in self._transactions:
            database = self._transactions[request.transaction]
        else:
            database = self._transactions[request.transaction] = self._root.another()
            database.execute("BEGIN")
        job = self._jobs[request.channel] = _Job(database)

        def finish() -> None:
            del self._jobs[request.channel]
            if request.transaction is None:
                database.close()

        self._submit(call, lambda: self._run(call, request, job), finish)

    def end_transaction(self, call: Call, request: EndTransaction) -> None:
        database = self._transactions.pop(request.transaction)
        self._submit(call, lambda: database.execute("COMMIT" if request.commit else "ROLLBACK"), database.close)

    def cancel(self, channel: int) -> None:
        if job := self._jobs.get(channel):
            job.canceled = True
            job.database.interrupt()
            asyncio.get_running_loop().call_later(_INTERRUPT_EVERY, self.cancel, channel)

    def _submit(self, call: Call, work: Callable[[], object], finish: Callable[[], None]) -> None:
        def reply(future: asyncio.Future[object]) -> None:
            finish()
            if (error := future.exception()) is None:
                call.reply(future.result())
            elif isinstance(error, SqlError):
                call.reply(error)
            else:
                log.error("a statement failed", exc_info=error)
                call.reply(internal(error))

        asyncio.get_running_loop().run_in_executor(self._pool, work).add_done_callback(reply)

    def _run(self, call: Call, request: Execute, job: _Job) -> int:
        if job.canceled:
            raise canceled()
        job.database.in_zone(request.zone)
        inputs = {table.stored_name: self._read_system_table(table) for table in request.system_tables}
        if request.rows is not None:
            inputs[SUPPLIED] = request.rows
        if request.columns is None:
            return job.database.execute(request.sql, inputs)
        count, schema = 0, arrow_schema(request.columns)
        for rows in job.database.batches(request.sql, inputs):
            if job.canceled:
                raise canceled()
            if rows.num_rows:
                call.link.send(Results(request.channel, conform(rows, schema)))
                count += rows.num_rows
        return count

"""The tcq_ tables and the processes, as Prometheus metrics."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

import psutil
import pyarrow as pa
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from tailrace import __version__
from tailrace.ipc.messages import Inspect
from tailrace.model import system
from tailrace.model.definitions import SystemTable
from tailrace.server.web.port import HttpPort

CONTENT_TYPE = CONTENT_TYPE_PLAIN_0_0_4
_ENGINE_PATIENCE = 3.0
_LONGEST_LABEL = 100

Row = dict[str, Any]


class _Family(NamedTuple):
    """A name that ends in _total is a counter's."""

    name: str
    column: str
    meaning: str


_OF_TABLES: dict[SystemTable, tuple[Mapping[str, str], tuple[_Family, ...]]] = {
    system.STREAMS: (
        {"stream": "name"},
        (
            _Family("stream_accepted_rows_total", "accepted", "Rows that the stream has accepted."),
            _Family("stream_rejected_rows_total", "rejected", "Rows that were malformed or too far ahead."),
            _Family("stream_late_rows_total", "late", "Rows that were refused as too far behind the clock."),
            _Family("stream_behind_rows_total", "behind", "Rows that were accepted from behind the clock."),
            _Family("stream_revised_ticks_total", "revised", "Past ticks that the stream's queries have revised."),
            _Family("stream_duplicate_rows_total", "duplicate", "Rows that their producer had delivered before."),
            _Family("stream_shed_rows_total", "shed", "Rows that were shed under overload."),
            _Family("stream_waiting_rows", "waiting", "Rows that wait out the slack."),
            _Family("stream_queued_rows", "queued", "Rows that wait on disk for the queries."),
            _Family("stream_lag_seconds", "lag_seconds", "Age of the oldest input that the queries are not done with."),
            _Family("stream_clock_timestamp_seconds", "clock", "The stream's clock."),
        ),
    ),
    system.QUERIES: (
        {"query": "name", "id": "id"},
        (
            _Family("query_rows_total", "rows_out", "Rows that the query has put out."),
            _Family("query_missed_rows_total", "missed", "Rows from behind the clock that the query has missed."),
            _Family("query_revised_ticks_total", "revised", "Past ticks that the query has revised."),
            _Family("query_state_bytes", "state_bytes", "Memory that the query's windows take, shared or not."),
            _Family("query_last_tick_timestamp_seconds", "last_tick", "The time of the query's last good tick."),
        ),
    ),
    system.WORKERS: (
        {"worker": "worker", "node": "node"},
        (
            _Family("worker_partitions", "partitions", "Partitions that the worker has."),
            _Family("worker_state_bytes", "state_bytes", "The size of their state."),
            _Family("worker_cpu_seconds_total", "cpu_seconds", "CPU time that the worker has spent on partitions."),
            _Family("worker_sent_bytes_total", "sent_bytes", "What the runtime has sent to the worker."),
            _Family("worker_received_bytes_total", "received_bytes", "What the runtime has received from it."),
            _Family("worker_moves_total", "moves", "Partitions that the worker has taken over from others."),
        ),
    ),
    system.ERRORS: (
        {"query": "query", "sqlstate": "sqlstate"},
        (_Family("query_recent_errors", "count", "Failed ticks and stops, among the latest 10,000 of the server."),),
    ),
    system.CONNECTORS: (
        {"connector": "name", "kind": "kind", "stream": "stream", "state": "state"},
        (_Family("connector_info", "", "A source or sink, with its state."),),
    ),
}
_OF_PROCESSES = (
    _Family("process_resident_memory_bytes", "memory", "Resident memory, with the libraries that all four share."),
    _Family("process_cpu_seconds_total", "cpu", "User and system time."),
    _Family("process_open_fds", "files", "Open files and sockets."),
    _Family("process_start_time_seconds", "began", "When the process started."),
)


class Metrics:
    def __init__(self, port: HttpPort) -> None:
        self._port = port
        self._asked: dict[SystemTable, asyncio.Future[Any]] = {}

    async def text(self) -> bytes:
        """What a busy engine does not tell in time is left out, and is not asked for twice."""
        for table in _OF_TABLES:
            if table not in self._asked or self._asked[table].done():
                self._asked[table] = answer = self._port.database.runtime.link.request(Inspect(table))
                answer.add_done_callback(lambda done: done.exception())
        asked = dict(self._asked)
        await asyncio.wait(asked.values(), timeout=_ENGINE_PATIENCE)
        tables = {table: each.result() for table, each in asked.items() if each.done() and not each.exception()}
        families: list[Metric] = []
        for table, rows in tables.items():
            families += _families(*_OF_TABLES[table], _counted(rows) if table == system.ERRORS else rows.to_pylist())
        families += _families({"process": "name"}, _OF_PROCESSES, list(self._processes()))
        limit = self._port.options.budget.total
        whole = {"version": __version__, "answers": system.QUERIES in tables, "limit": limit}
        families += _families({"version": "version"}, [_Family("build_info", "", "The release.")], [whole])
        of_server = (
            _Family("engine_responsive", "answers", "Whether the thread that runs the queries answered in time."),
            _Family("memory_limit_bytes", "limit", "The server's memory limit."),
        )
        return generate_latest(_Collected([*families, *_families({}, of_server, [whole])]))

    def _processes(self) -> Iterator[Row]:
        for role, number in self._port.process_ids().items():
            with contextlib.suppress(psutil.Error), (process := psutil.Process(number)).oneshot():
                used = {"memory": process.memory_info().rss, "cpu": sum(process.cpu_times()[:2])}
                yield {"name": role, "files": process.num_fds(), "began": process.create_time(), **used}


class _Collected(NamedTuple):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def _families(labels: Mapping[str, str], wanted: Iterable[_Family], rows: list[Row]) -> Iterator[Metric]:
    texts = [[_label(row, column) for column in labels.values()] for row in rows]
    for name, column, meaning in wanted:
        kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
        family = kind(f"tailrace_{name}", meaning, labels=list(labels))
        for values, row in zip(texts, rows, strict=True):
            if (value := row[column] if column else 1) is not None:
                family.add_metric(
                    values, value.replace(tzinfo=UTC).timestamp() if isinstance(value, datetime) else value
                )
        yield family


def _counted(errors: pa.Table) -> list[Row]:
    counts = Counter(
        (_label(row, "query"), row["sqlstate"]) for row in errors.select(["query", "sqlstate"]).to_pylist()
    )
    return [{"query": query, "sqlstate": state, "count": count} for (query, state), count in counts.items()]


def _label(row: Row, column: str) -> str:
    """A query with no name goes by its text, and its id tells it from others."""
    return " ".join(str(row[column]).split())[:_LONGEST_LABEL] if "query" in row else str(row[column])

"""Feeding the tcq_ streams. Each is in the plan only while a query reads it."""

import numpy as np
import pyarrow as pa

from tailrace.ipc.messages import Rows
from tailrace.model import system
from tailrace.model.definitions import SystemTable
from tailrace.model.times import SECOND
from tailrace.runtime.driver import Driver
from tailrace.runtime.nodes.sources import Services, wall_clock
from tailrace.runtime.nodes.stream import StreamNode


class Sampler:
    def __init__(self, driver: Driver, services: Services) -> None:
        self._driver = driver
        self._graph = driver.graph
        self._services = services
        self._last_second = 0

    @property
    def next_due(self) -> int | None:
        """The wall time of the next sample."""
        return (self._last_second + 1) * SECOND if self._stream_nodes(of_events=False) else None

    def feed(self) -> None:
        journal, second = self._services.journal, wall_clock() // SECOND
        if second != self._last_second and (sampled := self._stream_nodes(of_events=False)):
            self._last_second = second
            read = self._services.read_system_table
            self._put({stream_node: read(table) for table, stream_node in sampled.items()}, second * SECOND)
        watched, events = self._stream_nodes(of_events=True), journal.take_events()
        if news := {stream_node: events[table] for table, stream_node in watched.items() if table in events}:
            self._put(news, wall_clock())
            # A query that fails on an error's row would otherwise feed itself for ever.
            journal.take_events()
        journal.watch(set(watched))

    def _stream_nodes(self, of_events: bool) -> dict[SystemTable, StreamNode]:
        tables = [table for table in system.SYSTEM_TABLES if table.oid in self._graph.sources]
        return {each: self._graph.stream_node(each.oid) for each in tables if (each in system.OF_EVENTS) == of_events}

    def _put(self, news: dict[StreamNode, pa.Table], time: int) -> None:
        """All get one time, so that they can be joined on it."""
        time = max(time, *(stream_node.fed.clock or 0 for stream_node in news))
        for stream_node, rows in news.items():
            stream = stream_node.stream
            times = pa.array(np.full(len(rows), time)).view(stream.time_type.arrow)
            stream_node.take([Rows(stream.oid, rows.append_column(stream.time_column, times))], time)
            stream_node.clock.heartbeat(time)
        self._driver.settle(list(news))

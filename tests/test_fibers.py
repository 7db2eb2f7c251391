"""Work that is given up while DuckDB is in one of its calls."""

import threading
from contextlib import closing

import pyarrow as pa

from tailrace.duck.connection import Connection
from tailrace.runtime.preemption import jobs
from tailrace.runtime.preemption.fiber import Fiber, Preemptible
from tailrace.runtime.preemption.usage import Usage
from tests.harness import PATIENCE


def test_cancelled_work_closes_a_connection_that_is_still_busy():
    is_reading, may_go_on = threading.Event(), threading.Event()

    class HeldRows:
        schema = (rows := pa.table({"n": [1]})).schema

        def __arrow_c_stream__(self, requested_schema=None):
            is_reading.set()
            may_go_on.wait(PATIENCE)
            return self.rows.__arrow_c_stream__(requested_schema)

    def work():
        with closing(Preemptible.beside(Connection.in_memory())) as database:
            database.query("FROM held", {"held": HeldRows()})

    fiber = Fiber(work, Usage(), wake=lambda: None)
    assert not fiber.run(0)
    assert is_reading.wait(PATIENCE)
    try:
        fiber.cancel()
    finally:
        may_go_on.set()
    assert jobs.have_ended(PATIENCE)

"""A connection for what the engine cannot go on without: a stream's defaults and generated columns."""

from collections.abc import Callable
from typing import TypeVar

from tailrace.duck.connection import Connection
from tailrace.model.errors import SqlError, SqlState
from tailrace.runtime.preemption.jobs import Job

T = TypeVar("T")

# A Python function is given up a little sooner, with its name in the error.
_PATIENCE = 11


class Impatient(Connection):
    def _call(self, query: Callable[[], T]) -> T:
        job = Job(query, self.interrupt)
        try:
            return job.future.result(_PATIENCE)
        except TimeoutError:
            job.stop()
            assert job.stopping
            job.stopping.result()
            message = f"a default or generated column took over {_PATIENCE} s, and was given up"
            raise SqlError(SqlState.ROUTINE_GIVEN_UP, message) from None

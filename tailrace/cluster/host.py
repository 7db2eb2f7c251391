"""A worker's copies of partitions. It knows nothing of how its orders arrive.

Each operator has a thread, so that a slow one holds up no other. But only the thread that has the *baton* runs, as
operators and their containers need. It puts that down for each of its queries.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, TypeVar

from tailrace.cluster.lineage import Lineage, Partition, packed, unpacked
from tailrace.cluster.orders import Discard, Heartbeat, Order, Outcome, Work
from tailrace.duck.connection import Connection
from tailrace.engine.streams.merger import Overflow
from tailrace.model.errors import Canceled, SqlError, canceled, internal
from tailrace.state.spill import Spill

log = logging.getLogger(__name__)

T = TypeVar("T")
# DuckDB forgets an interrupt that comes just before a query starts, so it is repeated.
_INTERRUPT_EVERY = 0.05
_baton = threading.Lock()
_current = threading.local()


class _Copy:
    partition: Partition | None = None
    error: SqlError | None = None
    is_discarded = False
    querying: Connection | None = None

    def discard(self) -> None:
        self.is_discarded = True
        if connection := self.querying:
            connection.interrupt()
            threading.Timer(_INTERRUPT_EVERY, self.discard).start()


Guard = Callable[[Callable[[], None], Callable[[], Any]], Any]
"""Given how to interrupt a query, and the query, it runs that, and stops it if it takes too much memory."""


class _Relay(Connection):
    ALWAYS_WATCHED = True

    def allow_suspension(self) -> None:
        with self._without_baton():
            pass

    def _call(self, query: Callable[[], T]) -> T:
        with self._without_baton():
            result: T = _current.guard(self.interrupt, query)
            return result

    @contextmanager
    def _without_baton(self) -> Iterator[None]:
        copy: _Copy = _current.copy
        copy.querying = self
        _baton.release()
        try:
            if copy.is_discarded:
                raise Canceled
            yield
        finally:
            copy.querying = None
            _baton.acquire()


class _Operator:
    def __init__(self) -> None:
        self.thread = ThreadPoolExecutor(1, "operator")
        self.copies: dict[int, _Copy] = {}


class Host:
    """It is its partitions' Site. `receive` is for one thread."""

    def __init__(self, database: Connection, spill: Spill, new_overflow: Callable[[], Overflow], guard: Guard) -> None:
        self.spill, self.new_overflow = spill, new_overflow
        self._database, self._guard = database, guard
        self._operators: dict[int, _Operator] = {}

    def receive(self, message: Work | Discard | Heartbeat) -> Future[Any]:
        if isinstance(message, Work):
            if (operator := self._operators.get(message.operator)) is None:
                operator = self._operators[message.operator] = _Operator()
            orders = [(operator.copies.setdefault(each.copy, _Copy()), each) for each in message.orders]
            return operator.thread.submit(lambda: [self._carry_out(*each) for each in orders])
        if isinstance(message, Discard) and (operator := self._operators.get(message.operator)):
            for number in operator.copies.keys() & message.copies:
                operator.copies.pop(number).discard()
            if not operator.copies:
                self._operators.pop(message.operator).thread.shutdown(wait=False)
        done: Future[None] = Future()
        done.set_result(None)
        return done

    def connect(self, zone: str) -> Connection:
        return _Relay.beside(self._database).in_zone(zone)

    def revive(self, lineage: Lineage) -> Partition:
        partition = lineage.recipe(self)
        if lineage.shipment is not None:
            partition.restore(unpacked(lineage.shipment, {}))
        for call in lineage.calls:
            call.on(partition)
        return partition

    def _carry_out(self, copy: _Copy, order: Order) -> Outcome:
        began, answer, size = time.thread_time(), None, 0
        with _baton:
            _current.copy, _current.guard = copy, self._guard
            try:
                if not (copy.error or copy.is_discarded):
                    answer, size = self._answer(copy, order)
            except Canceled:
                copy.error = canceled()
            except SqlError as error:
                copy.error = error.with_traceback(None)
            except Exception as error:
                log.exception("a partition failed")
                copy.error = internal(error)
            finally:
                _current.copy = None
        return Outcome(answer, copy.error, time.thread_time() - began, size)

    def _answer(self, copy: _Copy, order: Order) -> tuple[object, int]:
        """Also return the size of its state."""
        if order.lineage:
            copy.partition = self.revive(order.lineage)
        partition = copy.partition
        assert partition is not None
        for call in order.calls:
            call.on(partition)
        if order.known is not None:
            return packed(partition.save(), order.known), partition.nbytes
        return order.question and order.question.on(partition), partition.nbytes

"""A connected SQL client, as a running statement sees it: messages in, bytes out, and waits that can be cancelled."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Mapping
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager, nullcontext
from typing import Any, TypeVar

from tailrace.ipc.channels import Channel
from tailrace.ipc.peer import Peer
from tailrace.ipc.tasks import first_of, in_background
from tailrace.model.definitions import ADMINISTRATOR
from tailrace.model.errors import Notice, SqlError, SqlState, canceled, shutting_down, terminated
from tailrace.pgwire import backend, frontend
from tailrace.server.clients.settings import REPORTED, Settings

T = TypeVar("T")
_FLUSH_BYTES = 8 << 10
# What is unsent waits this long for the rest of its answer, since each packet wakes the client.
_FLUSH_SECONDS = 0.005
_UNTIMED = nullcontext()
# What the runtime has in hand gets this long after a cancel, so that a healthy one gives a definite outcome.
_GRACE_SECONDS = 1.0
_PROBE_SECONDS = 0.25


class ClientGoneError(Exception):
    pass


class Client:
    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.process_id = secrets.randbits(31) | 1
        self.user = self.database = ADMINISTRATOR.name.name
        self.settings = Settings()
        self._has_timed_out = self.is_terminated = self._is_probing = False
        self.cancel_requested = asyncio.Event()
        self._handover: asyncio.Timeout | None = None
        self._unfinished: set[asyncio.Task[Any]] = set()
        self.reader = frontend.MessageReader()
        self._unsent = bytearray()
        self._flush_timer: asyncio.TimerHandle | None = None
        self._reported: Mapping[str, str] = {}

    def accept(self, user: str, database: str) -> None:
        self.user, self.database = user, database
        self.reader.most_bytes = frontend.MAX_MESSAGE_BYTES
        self.send(backend.AUTHENTICATION_OK)

    def cancel(self) -> None:
        self.cancel_requested.set()
        if self._handover and self._handover.when() is None:
            self._handover.reschedule(asyncio.get_running_loop().time() + _GRACE_SECONDS)

    def terminate(self) -> None:
        """End the session, even if its client reads nothing."""
        self.is_terminated = True
        self.peer.stop()
        self.peer.writable.set()
        self.cancel()

    def timed(self) -> AbstractContextManager[None]:
        """Cancel what runs inside when statement_timeout has passed."""
        return self._timed(seconds) if (seconds := self.settings.seconds("statement_timeout")) else _UNTIMED

    @contextmanager
    def _timed(self, seconds: float) -> Iterator[None]:
        def time_out() -> None:
            self._has_timed_out = True
            self.cancel()

        timer = asyncio.get_running_loop().call_later(seconds, time_out)
        try:
            yield
        finally:
            timer.cancel()
            if self._has_timed_out:
                self._has_timed_out = False
                self.cancel_requested.clear()

    async def receive(self) -> frontend.Message:
        """Return the next message. What is unsent goes out first if the client may be waiting for it."""
        while (message := self.reader.next()) is None:
            self.flush_without_waiting()
            # If there is nothing to read, other connections get their turn anyway.
            if self.peer.readable.is_set() or not self.peer.writable.is_set():
                await self.peer.drain()
            data = await self.peer.read()
            if self.peer.stopping.is_set():
                raise self.farewell()
            if not data:
                raise ClientGoneError
            self.reader.feed(data)
        await self.make_room()
        return message

    def send(self, data: bytes | memoryview) -> None:
        self._unsent += data

    def notify(self, *notices: Notice) -> None:
        for notice in notices:
            if self.settings.shows(notice.severity):
                self.send(backend.notice_response(notice))

    def report_ready(self, status: str) -> None:
        """Drivers learn of changed settings here."""
        values = self.settings.values
        if values is not self._reported:
            for name in REPORTED:
                if self._reported.get(name) != values[name]:
                    self.send(backend.parameter_status(name, values[name]))
            self._reported = values
        self.send(backend.ready_for_query(status))

    async def make_room(self) -> None:
        if len(self._unsent) > _FLUSH_BYTES or not self.peer.writable.is_set():
            self.flush_without_waiting()
            await self.peer.drain()

    def flush_without_waiting(self) -> None:
        if self._flush_timer:
            self._flush_timer.cancel()
            self._flush_timer = None
        if self._unsent:
            self.peer.write(bytes(self._unsent))
            self._unsent.clear()

    async def flush(self) -> None:
        if self._unsent:
            self.flush_without_waiting()
            await self.peer.drain()

    def farewell(self) -> frontend.ProtocolError:
        return frontend.ProtocolError(terminated() if self.is_terminated else shutting_down())

    def check_interrupts(self, endless: bool = False) -> None:
        """Raise if the statement must stop. One that is `endless` also stops when the client sends no more."""
        if self.peer.stopping.is_set():
            raise self.farewell()
        if self.peer.lost.is_set() or (endless and self.peer.finished.is_set()):
            raise ClientGoneError
        if self.cancel_requested.is_set():
            self.cancel_requested.clear()
            raise canceled("statement timeout" if self._has_timed_out else "user request")

    async def wait(self, event: asyncio.Event, endless: bool = False, timeout: float | None = None) -> None:
        """Wait until the event is set or the time is up, or for less. Raise if the statement must stop."""
        gone = self.peer.lost if self._is_probing and not endless else self.peer.finished
        await first_of(event, self.cancel_requested, self.peer.stopping, gone, timeout=timeout)
        self.check_interrupts(endless)
        if self.peer.finished.is_set() and not self._is_probing:
            self._is_probing = True
            asyncio.get_running_loop().call_later(_PROBE_SECONDS, self._probe)

    def _probe(self) -> None:
        """A client that sends no more may still wait for its answer. Only writing to it shows that it has gone."""
        if not self.peer.lost.is_set():
            if self.peer.writable.is_set():
                self.peer.write(backend.parameter_status("server_encoding", "UTF8"))
            asyncio.get_running_loop().call_later(_PROBE_SECONDS, self._probe)

    async def wait_for_news(self, channel: Channel, endless: bool, timeout: float | None = None) -> None:
        """Wait until the channel changes or the time is up, and pass on its warnings."""
        channel.changed.clear()
        self.pass_on_notices(channel)
        await self.make_room()
        if self._unsent and not self._flush_timer:
            self._flush_timer = asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self.flush_without_waiting)
        await self.wait(channel.changed, endless, timeout)

    async def wait_for_end(self, channel: Channel) -> None:
        """Wait for a one-time statement, and raise its error. It is cancelled if the wait is."""
        try:
            while not channel.ended:
                channel.changed.clear()
                await self.wait(channel.changed)
            if channel.error:
                raise channel.error
        except BaseException:
            channel.close()
            raise

    async def wait_for(self, answer: "asyncio.Future[T]") -> T:
        """Wait for something that may take long, unless the statement must stop first."""
        done = asyncio.Event()
        answer.add_done_callback(lambda _: done.set())
        while not answer.done():
            await self.wait(done)
        return answer.result()

    async def ask(self, question: Awaitable[T]) -> T:
        """Like `wait_for`, for something that has no effects, and so can be given up."""
        answer = asyncio.ensure_future(question)
        try:
            return await self.wait_for(answer)
        finally:
            answer.cancel()

    async def acquire(self, lock: asyncio.Lock) -> None:
        acquiring = asyncio.ensure_future(lock.acquire())
        try:
            await self.wait_for(acquiring)
        except BaseException:
            if not acquiring.cancel():
                lock.release()
            raise

    @asynccontextmanager
    async def handing_over(self, is_canceled: bool = False) -> AsyncIterator[None]:
        """For a wait for effects that cannot be taken back. A cancel ends the wait, and the outcome is unknown."""
        is_canceled |= self.cancel_requested.is_set()
        try:
            async with asyncio.timeout(_GRACE_SECONDS if is_canceled else None) as self._handover:
                yield
        except TimeoutError:
            if self.is_terminated:
                raise self.farewell() from None
            self.cancel_requested.clear()
            cause = canceled("statement timeout" if self._has_timed_out else "user request")
            detail = "The server had begun to carry it out, and goes on."
            hint = "Look at its effects before you run it again."
            raise SqlError(SqlState.COMPLETION_UNKNOWN, f"{cause}, but it may yet take effect", detail, hint) from None
        finally:
            self._handover = None

    async def see_through(self, work: Coroutine[Any, Any, T]) -> T:
        """Like `handing_over`, for work of several steps, which goes on to its end in any case."""
        task = self._carry_on(work)
        async with self.handing_over():
            return await asyncio.shield(task)

    async def clean_up(self, work: Coroutine[Any, Any, None]) -> None:
        """Undo something for a statement that has failed. Its error does not wait long for that."""
        await asyncio.wait([self._carry_on(work)], timeout=_GRACE_SECONDS)

    def _carry_on(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Start work that the statement may not live to wait for."""
        task = in_background(work)
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        self._unfinished.add(task)
        task.add_done_callback(self._unfinished.discard)
        return task

    async def wait_for_unfinished(self) -> None:
        """A write waits for what cancelled statements have left running. That keeps them in order, and few."""
        if self._unfinished:
            await self.ask(asyncio.wait([*self._unfinished]))

    def pass_on_notices(self, channel: Channel) -> None:
        self.notify(*channel.notices)
        channel.notices.clear()


class WirelessClient(Client):
    """For a session that the server itself drives. Rows are not sent, and notices go to `on_notice`."""

    def __init__(self, on_notice: Callable[[Notice], None]) -> None:
        super().__init__(Peer(lambda _: None))
        self._on_notice = on_notice

    def terminate(self) -> None:
        self.peer.finished.set()
        super().terminate()

    def send(self, data: bytes | memoryview) -> None:
        pass

    def notify(self, *notices: Notice) -> None:
        for notice in notices:
            if self.settings.shows(notice.severity):
                self._on_notice(notice)

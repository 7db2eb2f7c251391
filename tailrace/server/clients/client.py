"""A connected SQL client, as a running statement sees it: messages in, bytes out, and waits that can be cancelled."""

import asyncio
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TypeVar

from tailrace.ipc.channels import Channel
from tailrace.ipc.peer import Peer
from tailrace.ipc.tasks import first_of
from tailrace.model.definitions import ADMINISTRATOR
from tailrace.model.errors import Notice, canceled, shutting_down
from tailrace.pgwire import backend, frontend
from tailrace.server.clients.settings import REPORTED, Settings

T = TypeVar("T")
_FLUSH_BYTES = 8 << 10
# What is unsent waits this long for the rest of its answer, since each packet wakes the client.
_FLUSH_SECONDS = 0.005
_UNTIMED = nullcontext()


class ClientGoneError(Exception):
    pass


class Client:
    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.process_id = secrets.randbits(31) | 1
        self.user = self.database = ADMINISTRATOR.name.name
        self.settings = Settings()
        self._has_timed_out = False
        self.cancel_requested = asyncio.Event()
        self.reader = frontend.MessageReader()
        self._unsent = bytearray()
        self._flush_timer: asyncio.TimerHandle | None = None
        self._reported: Mapping[str, str] = {}

    def accept(self, user: str, database: str) -> None:
        self.user, self.database = user, database
        self.reader.most_bytes = frontend.MAX_MESSAGE_BYTES
        self.send(backend.AUTHENTICATION_OK)

    def timed(self) -> AbstractContextManager[None]:
        """Cancel what runs inside when statement_timeout has passed."""
        return self._timed(seconds) if (seconds := self.settings.seconds("statement_timeout")) else _UNTIMED

    @contextmanager
    def _timed(self, seconds: float) -> Iterator[None]:
        def time_out() -> None:
            self._has_timed_out = True
            self.cancel_requested.set()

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
                raise frontend.ProtocolError(shutting_down())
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

    def check_interrupts(self, endless: bool = False) -> None:
        """Raise if the statement must stop. One that is `endless` also stops when the client sends no more."""
        if self.peer.stopping.is_set():
            raise frontend.ProtocolError(shutting_down())
        if self.peer.lost.is_set() or (endless and self.peer.finished.is_set()):
            raise ClientGoneError
        if self.cancel_requested.is_set():
            self.cancel_requested.clear()
            raise canceled("statement timeout" if self._has_timed_out else "user request")

    async def wait(self, event: asyncio.Event, endless: bool = False, timeout: float | None = None) -> None:
        """Wait until the event is set or the time is up. Raise if the statement must stop."""
        gone = self.peer.finished if endless else self.peer.lost
        await first_of(event, self.cancel_requested, self.peer.stopping, gone, timeout=timeout)
        self.check_interrupts(endless)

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

    def pass_on_notices(self, channel: Channel) -> None:
        self.notify(*channel.notices)
        channel.notices.clear()


class WirelessClient(Client):
    """For a session that the server itself drives. Rows are not sent, and notices go to `on_notice`."""

    def __init__(self, on_notice: Callable[[Notice], None]) -> None:
        super().__init__(Peer(lambda _: None))
        self._on_notice = on_notice

    def send(self, data: bytes | memoryview) -> None:
        pass

    def notify(self, *notices: Notice) -> None:
        for notice in notices:
            if self.settings.shows(notice.severity):
                self._on_notice(notice)

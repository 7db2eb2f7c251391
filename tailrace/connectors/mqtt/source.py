"""Reading a source's messages from a broker. A message is acknowledged only when its rows are committed.

A broker sends up to 65,535 messages ahead of their acknowledgements, and drops those that do not fit a short queue
behind that. So each piece takes all that has come while the one before was being committed.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing

from tailrace.connectors.interface import PATIENCE, ConnectorError, Piece
from tailrace.connectors.messages.reading import decode_messages
from tailrace.connectors.mqtt import packets
from tailrace.connectors.mqtt.connection import Connection
from tailrace.connectors.mqtt.packets import Message, Packet
from tailrace.connectors.mqtt.session import GapFinder, Session, choose_session
from tailrace.model.connectors import Job, Position

_QUIET_SECONDS = 1.0
_MOSQUITTO_QUEUE = 1000
_SESSION_SECONDS = 7 * 24 * 3600
_LOST_SESSION = (
    'the broker has no session for the client id "{}", so messages sent while the source was away are lost; '
    "Mosquitto forgets sessions at a restart unless it has `persistence true`"
)
_DROPPED = (
    "the broker seems to have dropped messages, since its packet ids skip {}; "
    "Mosquitto does so when more than `max_queued_messages` wait for the source"
)


async def read(job: Job, position: Position | None) -> AsyncGenerator[Piece, None]:
    session, warning = choose_session(job, position)
    if session.position() != position:
        yield Piece(position=session.position(), warning=warning, is_connected=False)
    while True:
        # What is left of a failed first try would double retained messages. A session that the user named is kept.
        starts_clean = not session.is_established and session.client_id != session.option
        connection = await Connection.open(job.url, session.client_id, starts_clean, _SESSION_SECONDS)
        async with aclosing(connection), aclosing(_Subscriber(job, session, connection).pieces()) as pieces:
            async for piece in pieces:
                yield piece


class _Subscriber:
    def __init__(self, job: Job, session: Session, connection: Connection) -> None:
        self._job = job
        self._session = session
        self._connection = connection
        self._awaited: set[int] = set()
        """The kinds of the answers that must still come before the source counts as connected."""
        self._warnings: list[str] = []
        self._resent = 0
        self._has_seen_gap = False

    async def pieces(self) -> AsyncGenerator[Piece, None]:
        """End when a new connection may bring messages that this one has missed."""
        session, connection = self._session, self._connection
        if session.is_established and not connection.welcome.has_session:
            session.is_established, session.gaps = False, GapFinder()
            # If this piece is not committed, the empty session that the broker has just made must not hide the loss.
            connection.keeps_session = False
            yield Piece((), session.position(), _LOST_SESSION.format(session.client_id), is_connected=False)
            connection.keeps_session = True
        await self._subscribe()
        while True:
            if self._awaited:
                messages = await self._messages_or_answers()
            elif not (messages := await self._messages()):
                return
            yield await self._piece(messages)
            await connection.send(packets.acknowledge(messages))

    async def _subscribe(self) -> None:
        """The new topic comes before the old ones go, so that a message which matches both is not missed.

        Retained messages come before the answer to the ping. So the session does not count as established ahead of
        them, and until it does, they are asked for again.
        """
        session, topic = self._session, self._job.url.path
        requests = {packets.SUBACK: packets.subscribe(topic, resends_retained=not session.is_established)}
        if not self._connection.welcome.has_session:
            session.topics = [topic]
        if old_topics := [each for each in session.topics if each != topic]:
            requests[packets.UNSUBACK] = packets.unsubscribe(old_topics)
        requests[packets.PINGRESP] = packets.PING
        self._awaited = set(requests)
        await self._connection.send(b"".join(requests.values()))

    async def _messages_or_answers(self) -> list[Message]:
        """A session's backlog comes ahead of the answers, and may be too long to hold until they are in."""
        messages: list[Message] = []
        async with asyncio.timeout(PATIENCE):
            while self._awaited and not messages:
                messages = await self._receive()
        return messages

    async def _messages(self) -> list[Message]:
        """Return none if it is time to connect again."""
        messages: list[Message] = []
        try:
            async with asyncio.timeout(_QUIET_SECONDS if self._may_be_owed_messages() else None) as quiet:
                while not messages:
                    messages = await self._receive()
        except TimeoutError:
            if not quiet.expired():
                raise
        return messages

    def _may_be_owed_messages(self) -> bool:
        """Since 2.0.16, Mosquitto drops a packet if the socket is full and a queue's worth of packets wait for it.

        It still holds that message as unacknowledged, and resends it on the next connection. A long run of resent
        messages can fill the socket in turn, which leaves no gap to see.
        """
        return self._has_seen_gap or self._resent >= _MOSQUITTO_QUEUE

    async def _receive(self) -> list[Message]:
        messages = []
        for packet in await self._connection.receive():
            if packet.kind == packets.PUBLISH:
                messages.append(packets.read_message(packet))
            elif packet.kind in self._awaited:
                self._take_answer(packet)
        return messages

    def _take_answer(self, packet: Packet) -> None:
        self._awaited.remove(packet.kind)
        if packet.kind == packets.PINGRESP:
            return
        reason = max(packets.read_reasons(packet))
        if reason >= packets.FIRST_FAILURE:
            request = "the subscription" if packet.kind == packets.SUBACK else "to end the old topic's subscription"
            raise ConnectorError(f"the broker refused {request}: {packets.reason_name(reason)}")
        if packet.kind == packets.UNSUBACK:
            self._session.topics = [self._job.url.path]
        elif reason == 0:
            self._warnings.append("the broker grants only QoS 0, so messages are lost whenever the source is away")

    async def _piece(self, messages: list[Message]) -> Piece:
        payloads = [each.payload for each in messages if each.payload is not None]
        if len(payloads) < len(messages):
            self._warnings.append(f"a message of over {packets.MAX_READ_PACKET_BYTES >> 20} MiB was skipped")
        if missing := self._session.gaps.count_missing(messages):
            self._has_seen_gap = True
            self._warnings.append(_DROPPED.format(missing))
        self._resent += sum(each.is_resent for each in messages)
        self._session.is_established = True
        # On a thread, so that the event loop goes on reading the socket.
        events = await asyncio.to_thread(decode_messages, self._job, payloads) if payloads else []
        warning, self._warnings = "; ".join(self._warnings) or None, []
        return Piece(events, self._session.position(), warning, is_connected=packets.SUBACK not in self._awaited)

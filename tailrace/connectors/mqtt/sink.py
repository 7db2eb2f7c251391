"""Publishing a sink's rows, one message for each."""

import asyncio
import math
import time
from collections import deque
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import NamedTuple

from tailrace.connectors.interface import PATIENCE, Batch, ConnectorError, RefusedRowsError, Write
from tailrace.connectors.mqtt import packets
from tailrace.connectors.mqtt.connection import Connection, DisconnectedError
from tailrace.connectors.mqtt.packets import Packet
from tailrace.connectors.payloads import as_messages
from tailrace.model.connectors import Job

_FAULTS_OF_A_ROW = (packets.PACKET_TOO_LARGE, packets.PAYLOAD_FORMAT_INVALID)
"""Any other reason, such as a missing permission or a quota, would hold for every row, and may pass."""
_SEND_BYTES = 1 << 18
_USUAL_RATE = 5000
_HEAD_START_SECONDS = 0.1
"""After a pause, this much of the rate may go at once."""


@asynccontextmanager
async def open_sink(job: Job) -> AsyncIterator[Write]:
    pace = _Pace(int(job.options.get("max_rate", _USUAL_RATE)))
    connection = await _connect(job)

    async def write(batch: Batch) -> None:
        nonlocal connection
        payloads = await asyncio.to_thread(as_messages, job, batch.rows)
        if connection.is_closed:
            connection = await _connect(job)
        await _Delivery(connection, pace, job.url.path, payloads).run()

    try:
        yield write
    finally:
        await connection.aclose()


async def _connect(job: Job) -> Connection:
    connection = await Connection.open(job.url)
    if connection.welcome.max_qos < 1:
        await connection.aclose()
        raise ConnectorError("the broker does not allow QoS 1")
    return connection


class _Pace:
    """How fast a sink publishes.

    A broker acknowledges a message however far behind its subscribers are, and Mosquitto drops those for a subscriber
    that is 1,000 behind. A batch sent at full speed would lose half its rows that way, so a sink goes no faster than an
    ordinary subscriber, such as one in Python, can read, unless its option `max_rate` says otherwise.
    """

    def __init__(self, messages_per_second: int) -> None:
        self._rate = messages_per_second
        self._shortest_trip = math.inf
        self._due = -math.inf

    @property
    def window(self) -> int:
        """The fewest messages in flight that reach the rate. So when the broker is busy, the sink slows down with it.

        >>> pace = _Pace(5000)
        >>> pace.note_round_trip(0.004)
        >>> pace.window
        20
        """
        if self._shortest_trip == math.inf:
            return 1
        return max(1, math.ceil(self._shortest_trip * self._rate))

    def note_round_trip(self, seconds: float) -> None:
        self._shortest_trip = min(self._shortest_trip, seconds)

    def pause_after(self, count: int, now: float) -> float:
        """Return how long to wait, now that `count` more messages are sent.

        >>> pace = _Pace(5000)
        >>> [round(pace.pause_after(400, now=0.0), 2) for _ in range(3)]
        [0.0, 0.06, 0.14]
        """
        self._due = max(self._due, now - _HEAD_START_SECONDS) + count / self._rate
        return max(0.0, self._due - now)


class _Sent(NamedTuple):
    row: int
    time: float


class _Delivery:
    """One batch on its way, with no more messages unacknowledged than the broker's Receive Maximum."""

    def __init__(self, connection: Connection, pace: _Pace, topic: str, payloads: list[bytes]) -> None:
        self._connection = connection
        self._pace = pace
        self._topic = topic
        self._payloads = payloads
        self._unsent = deque(range(len(payloads)))
        self._in_flight: dict[int, _Sent] = {}
        """By packet id."""
        self._free_ids = deque(range(1, min(connection.welcome.receive_maximum, len(payloads)) + 1))
        self._refused: dict[int, str] = {}
        """The cause for each row."""

    async def run(self) -> None:
        try:
            while self._unsent or self._in_flight:
                if self._can_send():
                    await self._send_some()
                else:
                    await self._wait_for_acknowledgements()
        except DisconnectedError as error:
            if error.reason not in _FAULTS_OF_A_ROW:
                raise
            # A broker may refuse a row by hanging up. The next write connects again.
            await self._connection.aclose()
            undelivered = [*self._refused, *(each.row for each in self._in_flight.values()), *self._unsent]
            raise RefusedRowsError(_refusal(error.reason), sorted(undelivered)) from None
        if self._refused:
            raise RefusedRowsError(next(iter(self._refused.values())), sorted(self._refused))

    def _can_send(self) -> bool:
        return bool(self._unsent and self._free_ids) and len(self._in_flight) < self._pace.window

    async def _send_some(self) -> None:
        data, count, now = bytearray(), 0, time.monotonic()
        limit = self._connection.welcome.max_packet_bytes
        while self._can_send() and len(data) < _SEND_BYTES:
            row = self._unsent.popleft()
            packet = packets.publish(self._topic, self._free_ids[0], self._payloads[row])
            if len(packet) > limit:
                self._refused[row] = f"the row's packet has {len(packet)} bytes, and the broker takes at most {limit}"
            else:
                self._in_flight[self._free_ids.popleft()] = _Sent(row, now)
                data += packet
                count += 1
        await self._connection.send(bytes(data))
        if pause := self._pace.pause_after(count, now):
            await asyncio.sleep(pause)

    async def _wait_for_acknowledgements(self) -> None:
        """Answers to pings do not put the timeout off."""
        waiting = len(self._in_flight)
        async with asyncio.timeout(PATIENCE):
            while len(self._in_flight) == waiting:
                self._settle(await self._connection.receive())

    def _settle(self, received: Iterable[Packet]) -> None:
        for packet in received:
            if packet.kind != packets.PUBACK:
                continue
            packet_id, reason = packets.read_acknowledgement(packet)
            if packet_id not in self._in_flight:
                raise ConnectorError("the broker acknowledged a message that was not sent")
            row, sent_at = self._in_flight.pop(packet_id)
            self._pace.note_round_trip(time.monotonic() - sent_at)
            self._free_ids.append(packet_id)
            if reason in _FAULTS_OF_A_ROW:
                self._refused[row] = _refusal(reason)
            elif reason >= packets.FIRST_FAILURE:
                raise ConnectorError(_refusal(reason))


def _refusal(reason: int) -> str:
    return f"the broker refused a message: {packets.reason_name(reason)}"

"""Publishing a sink's rows, one message for each."""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from tailrace.connectors.interface import PATIENCE, Batch, ConnectorError, RefusedRowsError
from tailrace.connectors.mqtt import packets
from tailrace.connectors.mqtt.connection import Connection, DisconnectedError
from tailrace.connectors.mqtt.pace import USUAL_RATE, Pace
from tailrace.connectors.mqtt.packets import Packet
from tailrace.connectors.payloads import as_messages
from tailrace.model.connectors import Job

_FAULTS_OF_A_ROW = (packets.PACKET_TOO_LARGE, packets.PAYLOAD_FORMAT_INVALID)
"""Any other reason, such as a missing permission or a quota, would hold for every row, and may pass."""
_SEND_BYTES = 1 << 18


class Publisher:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._pace = Pace(int(job.options.get("max_rate", USUAL_RATE)))
        self._connection: Connection | None = None

    async def connect(self) -> Connection:
        if self._connection is None:
            self._connection = await Connection.open(self._job.url)
        if self._connection.welcome.max_qos < 1:
            raise ConnectorError("the broker does not allow QoS 1")
        return self._connection

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            await connection.close()

    async def write(self, batch: Batch) -> None:
        payloads = await asyncio.to_thread(as_messages, self._job, batch)
        delivery = _Delivery(await self.connect(), self._pace, self._job.url.path, payloads)
        try:
            await delivery.run()
        except DisconnectedError as error:
            if error.reason not in _FAULTS_OF_A_ROW:
                raise
            # A broker may refuse a row by hanging up. The next write connects again.
            await self.close()
            raise RefusedRowsError(_refusal(error.reason), delivery.undelivered()) from None
        if delivery.refusal:
            raise RefusedRowsError(delivery.refusal, delivery.undelivered())


class _Sent(NamedTuple):
    row: int
    time: float


class _Delivery:
    """One batch on its way, with no more messages unacknowledged than the broker's Receive Maximum."""

    def __init__(self, connection: Connection, pace: Pace, topic: str, payloads: list[bytes]) -> None:
        self.refusal: str | None = None
        """Why the first of the refused rows was refused."""
        self._connection = connection
        self._pace = pace
        self._topic = topic
        self._payloads = payloads
        self._unsent = deque(range(len(payloads)))
        self._in_flight: dict[int, _Sent] = {}
        """By packet id."""
        self._free_ids = deque(range(1, min(connection.welcome.receive_maximum, len(payloads)) + 1))
        self._refused: list[int] = []

    async def run(self) -> None:
        while self._unsent or self._in_flight:
            if self._can_send():
                await self._send_some()
            else:
                await self._wait_for_acknowledgements()

    def undelivered(self) -> list[int]:
        return sorted([*self._refused, *(each.row for each in self._in_flight.values()), *self._unsent])

    def _can_send(self) -> bool:
        return bool(self._unsent and self._free_ids) and len(self._in_flight) < self._pace.window

    async def _send_some(self) -> None:
        data, count, now = bytearray(), 0, time.monotonic()
        limit = self._connection.welcome.max_packet_bytes
        while self._can_send() and len(data) < _SEND_BYTES:
            row = self._unsent.popleft()
            packet = packets.publish(self._topic, self._free_ids[0], self._payloads[row])
            if len(packet) > limit:
                self._refuse(row, f"the row's packet has {len(packet)} bytes, and the broker takes at most {limit}")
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
                self._refuse(row, _refusal(reason))
            elif reason >= packets.FIRST_FAILURE:
                raise ConnectorError(_refusal(reason))

    def _refuse(self, row: int, cause: str) -> None:
        self._refused.append(row)
        self.refusal = self.refusal or cause


def _refusal(reason: int) -> str:
    return f"the broker refused a message: {packets.reason_name(reason)}"

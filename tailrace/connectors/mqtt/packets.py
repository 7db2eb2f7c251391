"""The packets of MQTT 5 that a client at QoS 1 needs, to and from bytes. There is no I/O here.

paho's client spends more time on a message than a broker does, so it falls behind in a burst, and the broker then drops
messages. Tailrace therefore frames packets itself, many at a time, and takes only properties and names from paho.
"""

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from paho.mqtt.exception import MalformedPacket
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from tailrace.connectors.interface import ConnectorError
from tailrace.model.secrets import Secret

CONNECT, CONNACK, PUBLISH, PUBACK = 1, 2, 3, 4
SUBSCRIBE, SUBACK, UNSUBSCRIBE, UNSUBACK = 8, 9, 10, 11
PINGREQ, PINGRESP, DISCONNECT = 12, 13, 14

FIRST_FAILURE = 0x80
"""Reason codes below this mean success."""
PACKET_TOO_LARGE, PAYLOAD_FORMAT_INVALID = 0x95, 0x99
MAX_PACKET_ID = 65_535
MAX_READ_PACKET_BYTES = 64 << 20
"""A longer packet is cut short as it comes, so that it is never held whole."""
KEEP_ALIVE_SECONDS = 60
PING = bytes([PINGREQ << 4, 0])

_MAX_BODY_BYTES = (1 << 28) - 1
_CUT_BYTES = 1 << 17
"""This much of a PUBLISH holds the longest topic and the packet id."""
_NO_PROPERTIES = b"\0"
_DUP, _QOS, _QOS_1 = 0b1000, 0b0110, 0b0010
# Packet ids for requests. A source publishes nothing, so these are never in use.
_SUBSCRIBE_ID, _UNSUBSCRIBE_ID = b"\0\1", b"\0\2"


class Packet(NamedTuple):
    kind: int
    flags: int
    body: bytes
    is_cut: bool = False


class Message(NamedTuple):
    packet_id: int
    """It is 0 at QoS 0, which takes no acknowledgement."""
    is_resent: bool
    payload: bytes | None
    """None if the message was too long to read."""


@dataclass(frozen=True)
class Welcome:
    """What a broker's CONNACK says."""

    has_session: bool
    receive_maximum: int
    max_packet_bytes: int
    max_qos: int
    keep_alive_seconds: int


class Splitter:
    r"""Finds the packets in a stream of bytes, however that is divided.

    >>> splitter = Splitter()
    >>> splitter.feed(b"\x40\x02\x00"), splitter.feed(b"\x07\xd0")
    ([], [Packet(kind=4, flags=0, body=b'\x00\x07', is_cut=False)])
    """

    def __init__(self) -> None:
        self._held = bytearray()
        self._needed = 0
        """No packet is complete until this many bytes are held."""
        self._to_skip = 0

    def feed(self, data: bytes) -> list[Packet]:
        skipped = min(self._to_skip, len(data))
        self._to_skip -= skipped
        self._held += data[skipped:]
        if len(self._held) < self._needed:
            return []
        data, packets, start, self._needed = bytes(self._held), [], 0, 0
        while start < len(data):
            try:
                length, body = _read_number(data, start + 1)
            except IndexError:
                break
            is_cut = length > MAX_READ_PACKET_BYTES
            end = body + (_CUT_BYTES if is_cut else length)
            if end > len(data):
                self._needed = end - start
                break
            packets.append(Packet(data[start] >> 4, data[start] & 0xF, data[body:end], is_cut))
            start = body + length
        self._to_skip += max(0, start - len(data))
        del self._held[:start]
        return packets


def connect(client_id: str, login: tuple[str, Secret] | None, starts_clean: bool, session_seconds: int) -> bytes:
    properties = Properties(CONNECT)  # type: ignore[no-untyped-call]
    # The most that MQTT allows. It must be said, because Mosquitto otherwise sends only 20 ahead of acknowledgements.
    properties.ReceiveMaximum = MAX_PACKET_ID
    properties.SessionExpiryInterval = session_seconds
    flags, identity = 0b10 if starts_clean else 0, _text(client_id)
    if login:
        flags |= 0b1100_0000
        identity += _text(login[0]) + _text(login[1].reveal())
    header = _text("MQTT") + struct.pack("!BBH", 5, flags, KEEP_ALIVE_SECONDS)
    return _packet(CONNECT, 0, header + properties.pack() + identity)  # type: ignore[no-untyped-call]


def subscribe(topic: str, resends_retained: bool) -> bytes:
    """Retained messages come if the subscription is new to the session, or with `resends_retained` in any case."""
    qos, retain_handling = 1, 0 if resends_retained else 1
    options = bytes([retain_handling << 4 | qos])
    return _packet(SUBSCRIBE, _QOS_1, _SUBSCRIBE_ID + _NO_PROPERTIES + _text(topic) + options)


def unsubscribe(topics: Iterable[str]) -> bytes:
    return _packet(UNSUBSCRIBE, _QOS_1, _UNSUBSCRIBE_ID + _NO_PROPERTIES + b"".join(map(_text, topics)))


def publish(topic: str, packet_id: int, payload: bytes) -> bytes:
    return _packet(PUBLISH, _QOS_1, _text(topic) + packet_id.to_bytes(2) + _NO_PROPERTIES + payload)


def acknowledge(messages: Iterable[Message]) -> bytes:
    header = bytes([PUBACK << 4, 2])
    return b"".join([header + each.packet_id.to_bytes(2) for each in messages if each.packet_id])


def disconnect(keeps_session: bool) -> bytes:
    properties = Properties(DISCONNECT)  # type: ignore[no-untyped-call]
    if not keeps_session:
        properties.SessionExpiryInterval = 0
    return _packet(DISCONNECT, 0, b"\0" + properties.pack())  # type: ignore[no-untyped-call]


def read_welcome(packet: Packet) -> Welcome:
    body = packet.body
    if packet.kind != CONNACK or len(body) < 2:
        raise _not_mqtt_5()
    if body[1] >= FIRST_FAILURE:
        raise ConnectorError(f"the broker refused the connection: {reason_name(body[1])}")
    if body[1] or len(body) == 2:
        raise _not_mqtt_5()
    try:
        properties, _ = Properties(CONNACK).unpack(body[2:])  # type: ignore[no-untyped-call]
    except (MalformedPacket, LookupError, struct.error):
        raise _not_mqtt_5() from None
    return Welcome(
        has_session=bool(body[0] & 1),
        receive_maximum=getattr(properties, "ReceiveMaximum", MAX_PACKET_ID),
        max_packet_bytes=getattr(properties, "MaximumPacketSize", _MAX_BODY_BYTES),
        max_qos=getattr(properties, "MaximumQoS", 2),
        keep_alive_seconds=getattr(properties, "ServerKeepAlive", 0) or KEEP_ALIVE_SECONDS,
    )


def read_message(packet: Packet) -> Message:
    _, flags, body, is_cut = packet
    offset, packet_id = 2 + (body[0] << 8 | body[1]), 0
    if flags & _QOS:
        packet_id = body[offset] << 8 | body[offset + 1]
        offset += 2
    property_bytes, offset = _read_number(body, offset)
    return Message(packet_id, bool(flags & _DUP), None if is_cut else body[offset + property_bytes :])


def read_acknowledgement(packet: Packet) -> tuple[int, int]:
    """Return a PUBACK's packet id and reason code."""
    return int.from_bytes(packet.body[:2]), int.from_bytes(packet.body[2:3])


def read_reasons(packet: Packet) -> bytes:
    """Return the reason codes of a SUBACK or UNSUBACK, one for each topic."""
    property_bytes, offset = _read_number(packet.body, 2)
    return packet.body[offset + property_bytes :]


def reason_name(code: int) -> str:
    """The broker's own Reason String is never shown, since it may repeat a password.

    >>> reason_name(0x95), reason_name(0xFE)
    ('packet too large', 'reason code 254')
    """
    return str(next(iter(ReasonCode.names.get(code, [f"reason code {code}"])))).lower()


def _packet(kind: int, flags: int, body: bytes) -> bytes:
    header, length = bytearray([kind << 4 | flags]), len(body)
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    header.append(length)
    return bytes(header) + body


def _text(text: str) -> bytes:
    data = text.encode()
    if len(data) > 0xFFFF:
        raise ConnectorError("in MQTT, a topic, client id, user or password has at most 65,535 bytes")
    return len(data).to_bytes(2) + data


def _read_number(data: bytes, offset: int) -> tuple[int, int]:
    """Return a Variable Byte Integer, and the offset after it. Raise IndexError if the data ends within it."""
    if data[offset] < 0x80:
        return data[offset], offset + 1
    number = 0
    for index in range(4):
        byte = data[offset + index]
        number |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return number, offset + index + 1
    raise _not_mqtt_5()


def _not_mqtt_5() -> ConnectorError:
    return ConnectorError("the other end does not speak MQTT 5")

"""Questions about a topic: its partitions, their offsets, and what tells it from another topic of the same name."""

import time
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient

from tailrace.connectors.interface import PATIENCE, ConnectorError
from tailrace.connectors.kafka.client import (
    CONSUMER_SETTINGS,
    REQUEST_SECONDS,
    Clients,
    is_about_group,
    topic_metadata,
)

# A fetch returns one batch of messages however small its limit, and that is all that a fingerprint needs.
_ONE_BATCH = {"max.partition.fetch.bytes": 1, "queued.min.messages": 1, "fetch.wait.max.ms": 10}


class Fingerprint(NamedTuple):
    """Of one message. A topic that has another message at this offset is another topic."""

    offset: int
    checksum: int

    @classmethod
    def of(cls, message: Message) -> "Fingerprint":
        stamp_and_key = b"%d %b " % (message.timestamp()[1], message.key() or b"")
        return cls(message.offset() or 0, zlib.crc32(message.value() or b"", zlib.crc32(stamp_and_key)))


class Topic:
    """Its calls block. It has its own connections, since a broker answers nothing behind a fetch that is waiting."""

    def __init__(self, clients: Clients, name: str) -> None:
        self.name = name
        self._clients = clients
        self._consumer = clients.make(Consumer, CONSUMER_SETTINGS | _ONE_BATCH)
        self._admin: AdminClient | None = None

    def close(self) -> None:
        self._consumer.close()
        self._admin = None

    def partitions(self) -> list[int]:
        # Logs and errors queue up in a client until it is polled.
        self._consumer.poll(0)
        return sorted(topic_metadata(self._consumer, self.name).topics[self.name].partitions)

    def starts(self, partitions: Iterable[int]) -> dict[int, int]:
        return self._offsets(partitions, OFFSET_BEGINNING)

    def ends(self, partitions: Iterable[int]) -> dict[int, int]:
        """A partition ends at its high watermark, or before its first open transaction."""
        return self._offsets(partitions, OFFSET_END)

    def offsets_since(self, partitions: Iterable[int], milliseconds: int) -> dict[int, int]:
        """Leave out the partitions whose messages are all older."""
        return self._offsets(partitions, milliseconds)

    def first_id(self) -> str | None:
        """Return None if the broker gives no ids, as those before Kafka 2.8 do not. `id` then never asks."""
        metadata = topic_metadata(self._consumer, self.name)
        found = None
        # librdkafka asks only the controller.
        if metadata.controller_id in metadata.brokers:
            self._admin = self._clients.make(AdminClient, {})
            with suppress(KafkaException):
                found = self.id()
        if found is None:
            self._admin = None
        return found

    def id(self) -> str | None:
        if self._admin is None:
            return None
        self._admin.poll(0)
        answers = self._admin.describe_topics(TopicCollection([self.name]), request_timeout=REQUEST_SECONDS)
        found = answers[self.name].result(PATIENCE).topic_id
        return str(found) if found.get_most_significant_bits() or found.get_least_significant_bits() else None

    def still_has(self, fingerprints: Mapping[int, Fingerprint], ends: Mapping[int, int]) -> bool | None:
        """Return None if retention or compaction has removed all of these messages, so that they tell nothing."""
        for partition, known in fingerprints.items():
            if partition not in ends:
                continue
            if known.offset >= ends[partition]:
                return False
            found = self.fingerprint_from(partition, known.offset)
            if found and found.offset == known.offset:
                return found == known
        return None

    def fingerprint_from(self, partition: int, offset: int) -> Fingerprint | None:
        """Return that of the first message from this offset on, if the partition still has the offset."""
        self._consumer.assign([TopicPartition(self.name, partition, offset)])
        try:
            event = self._next_event()
        finally:
            self._consumer.unassign()
        if (error := event.error()) is None:
            return Fingerprint.of(event)
        if error.code() in (KafkaError._PARTITION_EOF, KafkaError._AUTO_OFFSET_RESET):
            return None
        raise KafkaException(error)

    def _next_event(self) -> Message:
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            event = self._consumer.poll(0.2)
            if event is not None and not is_about_group(event):
                return event
        raise ConnectorError("the broker did not send a message in time")

    def _offsets(self, partitions: Iterable[int], which: int) -> dict[int, int]:
        """In Kafka's request for the offset at a time, the two ends are special times."""
        asked = [TopicPartition(self.name, each, which) for each in partitions]
        answers = self._consumer.offsets_for_times(asked, REQUEST_SECONDS)
        for each in answers:
            if each.error:
                raise KafkaException(each.error)
            if each.offset < 0 and which < 0:
                raise ConnectorError(f"the broker did not give the offsets of partition {each.partition}")
        return {each.partition: each.offset for each in answers if each.offset >= 0}

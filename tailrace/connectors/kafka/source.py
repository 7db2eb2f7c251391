"""Reading a topic. Each partition is a sender of its own, so the stream's clock merges them by time.

Each round fetches messages, and asks the broker where the partitions end. It also asks whether the topic is still the
same one, after the fetch and before the rows go on, so no message of a new topic is ever taken at an offset of the old.
"""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import closing
from itertools import filterfalse

import numpy as np
import pyarrow as pa
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from tailrace.connectors.interface import PATIENCE, ConnectorError, Partition, Piece
from tailrace.connectors.kafka.client import CONSUMER_SETTINGS, Clients, MissingTopicError, is_about_group
from tailrace.connectors.kafka.position import TopicPosition, resume
from tailrace.connectors.kafka.tombstones import Tombstones
from tailrace.connectors.kafka.topic import Fingerprint, Topic
from tailrace.connectors.messages.entries import MESSAGE, as_events
from tailrace.connectors.messages.reading import read_messages
from tailrace.formats.text.decoder import Event
from tailrace.model.connectors import Job, Position
from tailrace.model.definitions import Table

_MESSAGES_PER_FETCH = 20_000
_IDLE_SECONDS = 0.5
"""How often the broker is asked about the topic while no message comes."""
# When the client's buffer has been full, a partition waits behind the fetch of the quiet ones, by default for 0.5 s.
_PROMPT_FETCHES = {"fetch.wait.max.ms": 100}


async def read(job: Job, position: Position | None) -> AsyncGenerator[Piece, None]:
    with closing(_Reader(job, TopicPosition.load(position or {}))) as reader:
        began, from_end = time.time_ns() // 1_000_000, job.options.get("start", "").lower() == "latest"
        try:
            warning = await reader.resume(from_end)
        except (ConnectorError, TimeoutError) as error:
            # The ends that a later attempt finds would be past the messages that come meanwhile.
            if from_end and not reader.position.offsets:
                since = began if reader.position.since is None else reader.position.since
                reader.position.since = 0 if isinstance(error, MissingTopicError) else since
                yield Piece(position=reader.position.stored(), is_connected=False)
            raise
        yield Piece(position=reader.position.stored(), warning=warning)
        while True:
            if piece := await reader.fetch():
                yield piece


class _Reader:
    def __init__(self, job: Job, position: TopicPosition) -> None:
        self.position = position
        self._job = job
        self._clients = Clients(job)
        self._consumer = self._clients.make(Consumer, CONSUMER_SETTINGS | _PROMPT_FETCHES)
        self._topic = Topic(self._clients, job.url.path)
        self._silent_seconds: dict[int, float] = {}
        """For each partition that is being read: how long the source has waited in vain for messages that it has."""
        self._tombstones = Tombstones(job, job.stream) if isinstance(job.stream, Table) and job.stream.key else None
        self._columns = self._tombstones.columns if self._tombstones else job.columns
        self._avro = None
        if job.registry:
            from tailrace.connectors.kafka.avro import AvroMessages

            self._avro = AvroMessages(job, self._tombstones)

    async def resume(self, from_end: bool) -> str | None:
        """Return a warning if rows may be lost."""
        self.position, warning = await self._clients.call(resume, self.position, self._topic, from_end)
        return warning

    def close(self) -> None:
        self._clients.close(self._consumer.close, self._topic.close)

    async def fetch(self) -> Piece | None:
        if not self._silent_seconds:
            await self._clients.call(self._assign, await self._clients.call(self._topic.partitions))
        began = time.monotonic()
        events = await self._clients.call(self._consume)
        waited = time.monotonic() - began
        ends = await self._clients.call(self._survey)
        offsets, before = self.position.offsets, dict(self.position.offsets)
        messages = list(filterfalse(Message.error, events))
        read = await asyncio.to_thread(self._events, messages, await self._entries(messages)) if messages else {}
        # Offsets have gaps, where a transaction ended or compaction removed a message.
        for end in filter(_is_end, filter(Message.error, events)):
            offsets[end.partition() or 0] = max(offsets[end.partition() or 0], end.offset() or 0)
        unread = {number for number, end in ends.items() if offsets[number] < end}
        stuck = {number for number in unread if offsets[number] == before[number]}
        self._silent_seconds = {n: each + waited if n in stuck else 0.0 for n, each in self._silent_seconds.items()}
        if silent := [number for number, seconds in self._silent_seconds.items() if seconds > PATIENCE]:
            raise ConnectorError(f"the broker did not send the messages of partition {silent[0]} in time")
        partitions = [Partition(each, read.get(each, []), each in unread) for each in sorted(unread | read.keys())]
        if offsets == before and not partitions:
            return None
        return Piece(position=self.position.stored(), partitions=partitions)

    def _assign(self, numbers: list[int]) -> None:
        self.position.offsets = offsets = self._topic.starts(numbers) | self.position.offsets
        self._silent_seconds |= dict.fromkeys(numbers, 0.0)
        self._consumer.incremental_assign([TopicPartition(self._topic.name, each, offsets[each]) for each in numbers])

    def _consume(self) -> list[Message]:
        """Return messages, and an event for each partition whose end the fetch has reached."""
        events = self._consumer.consume(1, _IDLE_SECONDS)
        if events:
            events += self._consumer.consume(_MESSAGES_PER_FETCH, 0.005)
        for event in filter(Message.error, events):
            if not _is_end(event) and not is_about_group(event):
                raise KafkaException(event.error())
        return events

    def _survey(self) -> dict[int, int]:
        """Return the partitions' ends. If the topic is a new one, fail: the next start reports it and reads it."""
        numbers = self._topic.partitions()
        ends = self._topic.ends(numbers)
        if self.position.is_of_another_topic(self._topic, self._topic.id(), ends):
            raise ConnectorError(f'topic "{self._topic.name}" was made anew')
        if missing := self._silent_seconds.keys() - numbers:
            raise ConnectorError(f"the broker no longer lists partition {min(missing)}")
        if added := [number for number in numbers if number not in self._silent_seconds]:
            self._assign(added)
        return ends

    async def _entries(self, messages: list[Message]) -> pa.Table:
        values, empty = list(map(Message.value, messages)), []
        # A tombstone does not name its table. Debezium has sent an event for the same delete, which does.
        if self._tombstones and not self._job.layout.source_table:
            empty = [index for index, value in enumerate(values) if value is None and messages[index].key() is not None]
        payloads, keys = [each or b"" for each in values], [messages[index].key() or b"" for index in empty]
        if self._avro:
            return await self._avro.read(payloads, np.array(empty, np.int64), keys)
        entries = await asyncio.to_thread(read_messages, self._job, payloads)
        if self._tombstones:
            entries = await asyncio.to_thread(self._tombstones.added, entries, np.array(empty, np.int64), keys)
        return entries

    def _events(self, messages: list[Message], entries: pa.Table) -> dict[int, list[Event]]:
        """Move the position past these messages, and return each partition's events."""
        numbers = np.fromiter(map(Message.partition, messages), np.int64, len(messages))
        owners, events = numbers[entries[MESSAGE].to_numpy()], {}
        for number in np.unique(numbers).tolist():
            self.position.fingerprints[number] = last = Fingerprint.of(messages[np.flatnonzero(numbers == number)[-1]])
            self.position.offsets[number] = last.offset + 1
            events[number] = as_events(entries.take(np.flatnonzero(owners == number)), self._columns)
        return events


def _is_end(event: Message) -> bool:
    error = event.error()
    return error is not None and error.code() == KafkaError._PARTITION_EOF

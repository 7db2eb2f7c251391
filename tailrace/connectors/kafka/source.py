"""Reading a topic's partitions as one feed in time order.

Each round fetches messages, asks the broker where the partitions end, and releases what the merge allows. It also asks
whether the topic is still the same one, after the fetch and before the release, so no message of a new topic is ever
taken at an offset of the old.
"""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import closing
from itertools import filterfalse

import numpy as np
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from tailrace.connectors.interface import PATIENCE, ConnectorError, Piece
from tailrace.connectors.kafka.client import CONSUMER_SETTINGS, Clients, MissingTopicError, is_about_group
from tailrace.connectors.kafka.merge import Goal, Partition, TimeMerge, entry_times
from tailrace.connectors.kafka.position import Bookmark, TopicPosition, resume
from tailrace.connectors.kafka.tombstones import Tombstones
from tailrace.connectors.kafka.topic import Fingerprint, Topic
from tailrace.connectors.messages.entries import MESSAGE, as_events, with_numbers
from tailrace.connectors.messages.reading import read_messages
from tailrace.model.connectors import Job, Position
from tailrace.model.definitions import Table

_MESSAGES_PER_FETCH = _ENTRIES_PER_PIECE = 20_000
_SKEW_SECONDS = 0.1
_IDLE_SECONDS = 0.5
"""How often the broker is asked about the topic while no message comes."""
_HELD_BYTES, _LEAST_SHARE = 64 << 20, 1 << 20
"""A partition is paused while it holds more than its share. The one that the merge waits for holds nothing."""
# A partition that is resumed waits behind the fetch of the quiet ones, by default for half a second.
_PROMPT_FETCHES = {"fetch.wait.max.ms": 100}


async def read(job: Job, position: Position | None) -> AsyncGenerator[Piece, None]:
    with closing(_Reader(job, TopicPosition.load(position or {}))) as reader:
        began, from_end = time.time_ns() // 1_000_000, job.options.get("start", "").lower() == "latest"
        try:
            warning = await reader.resume(from_end)
        except (ConnectorError, TimeoutError) as error:
            # The ends that a later attempt finds would be past the messages that come meanwhile.
            if from_end and not reader.position.bookmarks:
                since = began if reader.position.since is None else reader.position.since
                reader.position.since = 0 if isinstance(error, MissingTopicError) else since
                yield Piece(position=reader.position.stored(), is_connected=False)
            raise
        yield Piece(position=reader.position.stored(), warning=warning)
        while True:
            await reader.fetch()
            while piece := reader.next_piece():
                yield piece


class _Reader:
    def __init__(self, job: Job, position: TopicPosition) -> None:
        self.position = position
        self._job = job
        self._clients = Clients(job)
        self._consumer = self._clients.make(Consumer, CONSUMER_SETTINGS | _PROMPT_FETCHES)
        self._topic = Topic(self._clients, job.url.path)
        self._merge = TimeMerge(_SKEW_SECONDS)
        self._partitions = self._merge.partitions
        self._tombstones = Tombstones(job, job.stream) if isinstance(job.stream, Table) and job.stream.key else None
        self._columns = self._tombstones.columns if self._tombstones else job.columns

    async def resume(self, from_end: bool) -> str | None:
        """Return a warning if rows may be lost."""
        self.position, warning = await self._clients.call(resume, self.position, self._topic, from_end)
        return warning

    def close(self) -> None:
        self._clients.close(self._consumer.close, self._topic.close)

    async def fetch(self) -> None:
        if not self._partitions:
            await self._clients.call(self._assign, await self._clients.call(self._topic.partitions))
        events = await self._clients.call(self._consume)
        fetched_at = time.monotonic()
        settled_time = self._merge.settled_time(fetched_at)
        ends = await self._clients.call(self._survey)
        if messages := list(filterfalse(Message.error, events)):
            await asyncio.to_thread(self._hold, messages, fetched_at)
        for end in filter(_is_end, filter(Message.error, events)):
            self._partitions[end.partition() or 0].read_up_to(end.offset() or 0)
        for number, partition in self._partitions.items():
            partition.pursue(Goal(ends[number], settled_time))
            if partition.silent_seconds > PATIENCE:
                raise ConnectorError(f"the broker did not send the messages of partition {number} in time")

    def next_piece(self) -> Piece | None:
        entries = self._merge.release(_ENTRIES_PER_PIECE)
        bookmarks = self.position.bookmarks | {number: each.bookmark for number, each in self._partitions.items()}
        if not entries and bookmarks == self.position.bookmarks:
            return None
        self.position.bookmarks = bookmarks
        return Piece(as_events(entries, self._columns) if entries else [], self.position.stored())

    def _assign(self, numbers: list[int]) -> None:
        starts = self._topic.starts(numbers)
        for number in numbers:
            self._partitions[number] = Partition(self.position.bookmarks.get(number, Bookmark(starts[number])))
        self._consumer.incremental_assign([self._place(number) for number in numbers])

    def _place(self, number: int) -> TopicPartition:
        return TopicPartition(self._topic.name, number, self._partitions[number].unread.offset)

    def _consume(self) -> list[Message]:
        """Return messages, and an event for each partition whose end the fetch has reached."""
        self._pause_the_full()
        is_holding = any(each.held for each in self._partitions.values())
        began = time.monotonic()
        events = self._consumer.consume(1, _SKEW_SECONDS / 2 if is_holding else _IDLE_SECONDS)
        if events:
            events += self._consumer.consume(_MESSAGES_PER_FETCH, 0.005)
        for each in self._partitions.values():
            if each.goal and not each.is_paused:
                each.silent_seconds += time.monotonic() - began
        for event in filter(Message.error, events):
            if not _is_end(event) and not is_about_group(event):
                raise KafkaException(event.error())
        return events

    def _pause_the_full(self) -> None:
        share = max(_HELD_BYTES // len(self._partitions), _LEAST_SHARE)
        for number, each in self._partitions.items():
            held_bytes = each.held.get_total_buffer_size()
            if not each.is_paused and held_bytes > share:
                self._consumer.pause([self._place(number)])
                each.is_paused = True
            elif each.is_paused and held_bytes <= share // 2:
                self._consumer.resume([self._place(number)])
                each.is_paused = False

    def _survey(self) -> dict[int, int]:
        """Return the partitions' ends. If the topic is a new one, fail: the next start reports it and reads it."""
        numbers = self._topic.partitions()
        ends = self._topic.ends(numbers)
        if self.position.is_of_another_topic(self._topic, self._topic.id(), ends):
            raise ConnectorError(f'topic "{self._topic.name}" was made anew')
        if missing := self._partitions.keys() - numbers:
            raise ConnectorError(f"the broker no longer lists partition {min(missing)}")
        if added := [number for number in numbers if number not in self._partitions]:
            self._assign(added)
        return ends

    def _hold(self, messages: list[Message], now: float) -> None:
        numbers = np.fromiter(map(Message.partition, messages), np.int64, len(messages))
        offsets = np.fromiter(map(Message.offset, messages), np.int64, len(messages))
        values = list(map(Message.value, messages))
        entries = read_messages(self._job, [each or b"" for each in values])
        if self._tombstones:
            empty = [index for index, value in enumerate(values) if value is None and messages[index].key() is not None]
            keys = [messages[index].key() or b"" for index in empty]
            entries = self._tombstones.added(entries, np.array(empty, np.int64), keys)
        times = entry_times(self._job, entries, time.time_ns() // 1000)
        owners = entries[MESSAGE].to_numpy()
        entries = with_numbers(entries, MESSAGE, offsets[owners])
        entry_partitions = numbers[owners]
        for number in np.unique(numbers).tolist():
            own = np.flatnonzero(entry_partitions == number)
            self._merge.add(number, entries.take(own), times[own], now)
            last = Fingerprint.of(messages[np.flatnonzero(numbers == number)[-1]])
            self._partitions[number].read_up_to(last.offset + 1)
            self.position.fingerprints[number] = last


def _is_end(event: Message) -> bool:
    error = event.error()
    return error is not None and error.code() == KafkaError._PARTITION_EOF

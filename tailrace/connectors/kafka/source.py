"""Reading a topic's partitions as one feed in time order.

Each round fetches messages, asks the broker where the partitions end, and releases what the merge allows. It also asks
whether the topic is still the same one, after the fetch and before the release, so no message of a new topic is ever
taken at an offset of the old.
"""

import asyncio
import time
from collections.abc import AsyncGenerator
from dataclasses import dataclass
from itertools import filterfalse

import numpy as np
import pyarrow as pa
from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from tailrace.connectors.interface import PATIENCE, ConnectorError, Piece
from tailrace.connectors.kafka.client import CONSUMER_SETTINGS, Clients, MissingTopicError, is_about_group
from tailrace.connectors.kafka.entry_times import entry_times
from tailrace.connectors.kafka.merge import TimeMerge
from tailrace.connectors.kafka.partition import Goal, Partition
from tailrace.connectors.kafka.position import Bookmark, TopicPosition, resume
from tailrace.connectors.kafka.topic import Fingerprint, Topic
from tailrace.connectors.messages.entries import MESSAGE, as_events, with_numbers
from tailrace.connectors.messages.reading import read_messages
from tailrace.model.connectors import Job, Position

_MESSAGES_PER_FETCH = _ENTRIES_PER_PIECE = 20_000
_SKEW_SECONDS = 0.1
_IDLE_SECONDS = 0.5
"""How often the broker is asked about the topic while no message comes."""
_HELD_BYTES, _LEAST_SHARE = 64 << 20, 1 << 20
"""A partition is paused while it holds more than its share. The one that the merge waits for holds nothing."""
# A partition that is resumed waits behind the fetch of the quiet ones, by default for half a second.
_PROMPT_FETCHES = {"fetch.wait.max.ms": 100}


async def read(job: Job, position: Position | None) -> AsyncGenerator[Piece, None]:
    stored, began = TopicPosition.load(position or {}), time.time_ns() // 1_000_000
    from_end = job.options.get("start", "").lower() == "latest"
    reader = _Reader(job)
    try:
        try:
            first = await reader.start(stored, from_end)
        except (ConnectorError, TimeoutError) as error:
            # The ends that a later attempt finds would be past the messages that come meanwhile.
            if from_end and not stored.bookmarks:
                since = began if stored.since is None else stored.since
                stored.since = 0 if isinstance(error, MissingTopicError) else since
                yield Piece(position=stored.stored(), is_connected=False)
            raise
        yield first
        while True:
            await reader.fetch()
            while piece := reader.next_piece():
                yield piece
    finally:
        reader.close()


@dataclass(frozen=True)
class _Fetched:
    messages: list[Message]
    ends: dict[int, int]
    """Of the partitions whose end the fetch reached."""


class _Reader:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._clients = Clients(job)
        self._consumer = self._clients.make(Consumer, CONSUMER_SETTINGS | _PROMPT_FETCHES)
        self._topic = Topic(self._clients, job.url.path)
        self._merge = TimeMerge(_SKEW_SECONDS)
        self._partitions: dict[int, Partition] = {}
        self._position = TopicPosition()

    async def start(self, position: TopicPosition, from_end: bool) -> Piece:
        self._position, warning = await self._clients.call(resume, position, self._topic, from_end)
        return Piece(position=self._position.stored(), warning=warning)

    def close(self) -> None:
        self._clients.close(self._consumer.close, self._topic.close)

    async def fetch(self) -> None:
        if not self._partitions:
            await self._clients.call(self._assign, await self._clients.call(self._topic.partitions))
        fetched = await self._clients.call(self._consume)
        fetched_at = time.monotonic()
        settled_time = self._merge.settled_time(fetched_at)
        ends = await self._clients.call(self._survey)
        if fetched.messages:
            await asyncio.to_thread(self._hold, fetched.messages, fetched_at)
        for number, end in fetched.ends.items():
            self._partitions[number].read_up_to(end)
        for number, partition in self._partitions.items():
            self._pursue(number, partition, Goal(ends[number], settled_time))

    def next_piece(self) -> Piece | None:
        release = self._merge.release(_ENTRIES_PER_PIECE)
        counts = release.counts if release else {}
        parts = [part for number, count in counts.items() for part in self._partitions[number].take(count)]
        bookmarks = self._position.bookmarks | {number: each.bookmark for number, each in self._partitions.items()}
        if not release and bookmarks == self._position.bookmarks:
            return None
        self._position.bookmarks = bookmarks
        events = as_events(pa.concat_tables(parts).take(release.order), self._job.columns) if release else []
        return Piece(events, self._position.stored())

    def _assign(self, numbers: list[int]) -> None:
        starts = self._topic.starts(numbers)
        for number in numbers:
            self._partitions[number] = Partition(self._position.bookmarks.get(number, Bookmark(starts[number])))
            self._merge.include(number)
        self._consumer.incremental_assign([self._place(number) for number in numbers])

    def _place(self, number: int) -> TopicPartition:
        return TopicPartition(self._topic.name, number, self._partitions[number].next_offset)

    def _consume(self) -> _Fetched:
        self._pause_the_full()
        is_holding = any(each.is_holding for each in self._partitions.values())
        began = time.monotonic()
        events = self._consumer.consume(1, _SKEW_SECONDS / 2 if is_holding else _IDLE_SECONDS)
        if events:
            events += self._consumer.consume(_MESSAGES_PER_FETCH, 0.005)
        for each in self._partitions.values():
            if each.goal and not each.is_paused:
                each.silent_seconds += time.monotonic() - began
        ends = {}
        for event in filter(Message.error, events):
            error = event.error()
            if error and error.code() == KafkaError._PARTITION_EOF:
                ends[event.partition() or 0] = event.offset() or 0
            elif not is_about_group(event):
                raise KafkaException(error)
        return _Fetched(list(filterfalse(Message.error, events)), ends)

    def _pause_the_full(self) -> None:
        share = max(_HELD_BYTES // len(self._partitions), _LEAST_SHARE)
        for number, each in self._partitions.items():
            if not each.is_paused and each.held_bytes > share:
                self._consumer.pause([self._place(number)])
                each.is_paused = True
            elif each.is_paused and each.held_bytes <= share // 2:
                self._consumer.resume([self._place(number)])
                each.is_paused = False

    def _survey(self) -> dict[int, int]:
        """Return the partitions' ends. If the topic is a new one, fail: the next start reports it and reads it."""
        numbers = self._topic.partitions()
        ends = self._topic.ends(numbers)
        if self._position.is_of_another_topic(self._topic, self._topic.id(), ends):
            raise ConnectorError(f'topic "{self._topic.name}" was made anew')
        if missing := self._partitions.keys() - numbers:
            raise ConnectorError(f"the broker no longer lists partition {min(missing)}")
        if added := [number for number in numbers if number not in self._partitions]:
            self._assign(added)
        return ends

    def _hold(self, messages: list[Message], now: float) -> None:
        numbers = np.fromiter(map(Message.partition, messages), np.int64, len(messages))
        offsets = np.fromiter(map(Message.offset, messages), np.int64, len(messages))
        entries = read_messages(self._job, [each.value() or b"" for each in messages])
        times = entry_times(self._job, entries, time.time_ns() // 1000)
        owners = entries[MESSAGE].to_numpy()
        entries = with_numbers(entries, MESSAGE, offsets[owners])
        entry_partitions = numbers[owners]
        for number in np.unique(numbers).tolist():
            partition, own = self._partitions[number], np.flatnonzero(entry_partitions == number)
            known = partition.hold(entries.take(own))
            self._merge.add(number, times[own[known:]], now)
            last = Fingerprint.of(messages[np.flatnonzero(numbers == number)[-1]])
            partition.read_up_to(last.offset + 1)
            self._position.fingerprints[number] = last

    def _pursue(self, number: int, partition: Partition, newest: Goal) -> None:
        """An older goal is kept until it is reached, or a partition that never stops growing would reach none."""
        for goal in filter(None, (partition.goal, newest)):
            if partition.next_offset < goal.end:
                partition.goal = goal
                break
            self._merge.catch_up(number, goal.settled_time)
            partition.goal = None
        if partition.silent_seconds > PATIENCE:
            raise ConnectorError(f"the broker did not send the messages of partition {number} in time")

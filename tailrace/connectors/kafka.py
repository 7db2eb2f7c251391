"""kafka://host:port/topic. A source keeps its own offsets, with its rows, and joins no consumer group."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from tailrace.connectors.interface import PATIENCE, Batch, ConnectorError, Piece, Write
from tailrace.connectors.payloads import as_messages, decode_messages
from tailrace.formats.render import render
from tailrace.model.connectors import Job, Position

T = TypeVar("T")
_MESSAGES_PER_PIECE = 20_000
_METADATA_SECONDS = 5.0
_PARTITIONS_EVERY = 30.0
# Errors come through callbacks too, and there they are not repeated each second.
_quiet = logging.getLogger(__name__)
_quiet.setLevel(logging.CRITICAL)


class _Client:
    """librdkafka's calls block, so each client has a thread. It reconnects by itself, and tells `errors` meanwhile."""

    def __init__(self, job: Job, kind: Callable[[dict[str, Any]], Any], settings: dict[str, Any]) -> None:
        self.errors: list[KafkaError] = []
        self._topic = job.url.path
        settings |= {"bootstrap.servers": job.url.address, "client.id": "tailrace"}
        if login := job.url.login:
            settings |= {"sasl.username": login[0], "sasl.password": login[1].reveal()}
            settings |= {"security.protocol": "SASL_SSL", "sasl.mechanism": job.options.get("sasl_mechanism", "PLAIN")}
        if protocol := job.options.get("security_protocol"):
            settings["security.protocol"] = protocol
        self.raw = kind(settings | {"error_cb": self._note, "logger": _quiet})
        self._thread = ThreadPoolExecutor(1, "kafka")

    async def call(self, work: Callable[[], T]) -> T:
        try:
            return await asyncio.wrap_future(self._thread.submit(work))
        except KafkaException as error:
            raise ConnectorError(": ".join(each.str() for each in [error.args[0], *self.errors[:1]])) from None

    async def partitions(self) -> list[int]:
        def ask() -> list[int]:
            try:
                topic = self.raw.list_topics(self._topic, _METADATA_SECONDS).topics[self._topic]
            except KafkaException:
                self.raw.poll(0)
                raise
            if topic.error:
                raise KafkaException(topic.error)
            return list(topic.partitions)

        return await self.call(ask)

    def end(self, last: Callable[[], object]) -> None:
        self._thread.submit(last)
        self._thread.shutdown(wait=False)

    def _note(self, error: KafkaError) -> None:
        self.errors[1:] = [error]


async def read(job: Job, position: Position | None) -> AsyncGenerator[Piece, None]:
    offsets = {int(partition): offset for partition, offset in (position or {}).get("offsets", {}).items()}
    settings = {"group.id": "tailrace", "enable.auto.commit": False, "auto.offset.reset": "error"}
    client, assigned, due = _Client(job, Consumer, settings), set[int](), 0.0

    def piece(payloads: list[bytes], warning: str | None = None) -> Piece:
        shown = ", ".join(f"{partition}:{offset}" for partition, offset in sorted(offsets.items()))
        return Piece(decode_messages(job, payloads), {"offsets": offsets, "shown": shown}, warning)

    def assign(partitions: set[int], from_end: bool) -> str | None:
        warning = None
        for each in partitions:
            if not (ends := client.raw.get_watermark_offsets(TopicPartition(job.url.path, each), _METADATA_SECONDS)):
                raise ConnectorError("the broker did not give the topic's offsets in time")
            if not ends[0] <= offsets.setdefault(each, ends[from_end]) <= ends[1]:
                warning = f"partition {each} no longer has offset {offsets[each]}, so it is read from {ends[0]}"
                offsets[each] = ends[0]
        client.raw.incremental_assign([TopicPartition(job.url.path, each, offsets[each]) for each in partitions])
        return warning

    def consume() -> list[bytes]:
        messages = client.raw.consume(1, 0.2)
        messages += client.raw.consume(_MESSAGES_PER_PIECE, 0.005) if messages else []
        if failed := next(filter(None, (each.error() for each in messages)), None):
            raise KafkaException(failed)
        offsets.update((each.partition(), each.offset() + 1) for each in messages)
        return [each.value() or b"" for each in messages]

    try:
        while True:
            if time.monotonic() >= due or client.errors:
                new, due = set(await client.partitions()) - assigned, time.monotonic() + _PARTITIONS_EVERY
                client.errors.clear()
                from_end = not offsets and job.options.get("start", "").lower() == "latest"
                if new:
                    assigned |= new
                    yield piece([], await client.call(partial(assign, new, from_end)))
            if payloads := await client.call(consume):
                yield piece(payloads)
    finally:
        client.end(client.raw.close)


@asynccontextmanager
async def open_sink(job: Job) -> AsyncIterator[Write]:
    settings = {"enable.idempotence": True, "message.timeout.ms": int(1000 * PATIENCE), "partitioner": "murmur2"}
    client = _Client(job, Producer, settings | {"delivery.report.only.error": True})
    key = next((column for column in job.columns if column.name == job.options.get("key")), None)

    def produce(batch: Batch) -> None:
        failures: list[KafkaError] = []
        keys = render(batch.rows[key.name].combine_chunks(), key.type).to_pylist() if key else [None] * len(batch.rows)
        for value, each in zip(as_messages(job, batch), keys, strict=True):
            client.raw.produce(job.url.path, value, each, on_delivery=lambda error, _: failures.append(error))
        if client.raw.flush(2 * PATIENCE):
            raise ConnectorError("the broker did not take the rows in time")
        if failed := next(filter(None, failures), None):
            raise KafkaException(failed)

    try:
        await client.partitions()
        yield lambda batch: client.call(partial(produce, batch))
    finally:
        client.end(client.raw.purge)

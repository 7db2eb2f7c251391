"""Writing rows to a topic, one message for each. The changes of a relation with a key go by that, with tombstones."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

import pyarrow.compute as pc
from confluent_kafka import KafkaError, KafkaException, Message, Producer

from tailrace.connectors.interface import PATIENCE, Batch, ConnectorError, RefusedRowsError, Write
from tailrace.connectors.kafka.client import Clients, topic_metadata
from tailrace.connectors.keyed import key_lines, key_places, last_of_each_key
from tailrace.connectors.payloads import as_messages
from tailrace.formats.values.render import render
from tailrace.model.connectors import Job

_SETTINGS = {
    "enable.idempotence": True,
    "message.timeout.ms": int(1000 * PATIENCE),
    "partitioner": "murmur2",
    "delivery.report.only.error": True,
}
# A message with no key on a compacted topic is an invalid record. A broker refuses a whole batch of messages for the
# sake of one, so the others fail with it.
_ABOUT_A_MESSAGE = {
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE,
    KafkaError.INVALID_RECORD,
    KafkaError._INVALID_DIFFERENT_RECORD,
}
_Message = tuple[int, bytes | None, str | None]
"""Its row's index in the batch, its value and its key."""


@asynccontextmanager
async def open_sink(job: Job) -> AsyncIterator[Write]:
    clients = Clients(job)
    producer = clients.make(Producer, _SETTINGS)
    try:
        await clients.call(topic_metadata, producer, job.url.path)
        yield partial(clients.call, _write, job, producer)
    finally:
        clients.close(producer.purge)


def _write(job: Job, producer: Producer, batch: Batch) -> None:
    failures: dict[int, KafkaError] = {}

    def note_failure(index: int, error: KafkaError | None, _: Message) -> None:
        if error is not None:
            failures[index] = error

    topic = job.url.path
    for index, value, key in _appended(job, batch) if job.key is None else _by_key(job, batch):
        try:
            producer.produce(topic, value, key, on_delivery=partial(note_failure, index))
        except KafkaException as error:
            failures[index] = error.args[0]
    if producer.flush(2 * PATIENCE):
        raise ConnectorError("the broker did not take the rows in time")
    for failure in failures.values():
        if failure.code() not in _ABOUT_A_MESSAGE:
            raise KafkaException(failure)
    if undelivered := sorted(failures):
        cause = job.without_secrets(failures[undelivered[0]].str())
        raise RefusedRowsError(cause, undelivered if len(undelivered) < len(batch.rows) else None)


def _appended(job: Job, batch: Batch) -> Iterator[_Message]:
    return zip(range(len(batch.rows)), as_messages(job, batch.rows), _keys(job, batch), strict=True)


def _by_key(job: Job, batch: Batch) -> Iterator[_Message]:
    """A key gets only its last change, so that a message which is sent again cannot undo a later one."""
    rows = batch.rows.take(indexes := last_of_each_key(job, batch.rows))
    values = as_messages(replace(job, columns=job.columns[1:]), rows.remove_column(0))
    keys = pc.utf8_rtrim(key_lines(job, rows), "\n")
    if len(places := key_places(job)) == 1:
        keys = pc.coalesce(render(rows[places[0]].combine_chunks(), job.columns[places[0]].type), keys)
    kept = (value if sign > 0 else None for value, sign in zip(values, rows[0].to_pylist(), strict=True))
    return zip(indexes.tolist(), kept, keys.to_pylist(), strict=True)


def _keys(job: Job, batch: Batch) -> list[str | None]:
    column = next((each for each in job.columns if each.name == job.options.get("key")), None)
    if column is None:
        return [None] * len(batch.rows)
    keys: list[str | None] = render(batch.rows[column.name].combine_chunks(), column.type).to_pylist()
    return keys

"""Writing rows to a topic, one message for each."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from tailrace.connectors.interface import PATIENCE, Batch, ConnectorError, RefusedRowsError, Write
from tailrace.connectors.kafka.client import Clients, topic_metadata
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
    for index, (value, key) in enumerate(zip(as_messages(job, batch.rows), _keys(job, batch), strict=True)):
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


def _keys(job: Job, batch: Batch) -> list[str | None]:
    column = next((each for each in job.columns if each.name == job.options.get("key")), None)
    if column is None:
        return [None] * len(batch.rows)
    keys: list[str | None] = render(batch.rows[column.name].combine_chunks(), column.type).to_pylist()
    return keys

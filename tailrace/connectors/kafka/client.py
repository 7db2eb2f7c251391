"""What a Kafka source and sink share: librdkafka's settings, its blocking calls and its errors."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException, Message

from tailrace.connectors.interface import PATIENCE, ConnectorError
from tailrace.model.connectors import Job

T = TypeVar("T")
REQUEST_SECONDS = 5.0
"""For the broker to answer a question about the topic."""
CONSUMER_SETTINGS = {
    # librdkafka requires a group, even of a consumer that joins none and commits nothing.
    "group.id": "tailrace",
    "enable.auto.commit": False,
    "auto.offset.reset": "error",
    "enable.partition.eof": True,
    # By default it rests for a second whenever its queue is full.
    "fetch.queue.backoff.ms": 10,
}
_LONGEST_CALL = 4 * PATIENCE
# Errors come through callbacks too, and there they are not repeated each second.
_quiet = logging.getLogger(__name__)
_quiet.setLevel(logging.CRITICAL)


class MissingTopicError(ConnectorError):
    """The broker knows no such topic."""


class Clients:
    """One connector's clients. Their calls block, so they have a thread. They reconnect by themselves."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._errors: list[KafkaError] = []
        """The first and the last that the clients have reported since a call last succeeded."""
        self._thread = ThreadPoolExecutor(1, "kafka")

    def make(self, kind: Callable[[dict[str, Any]], T], settings: dict[str, Any]) -> T:
        url, options = self._job.url, self._job.options
        settings = settings | {"bootstrap.servers": url.address, "client.id": "tailrace"}
        if login := url.login:
            settings |= {"sasl.username": login[0], "sasl.password": login[1].reveal()}
            settings |= {"security.protocol": "SASL_SSL", "sasl.mechanism": options.get("sasl_mechanism", "PLAIN")}
        if protocol := options.get("security_protocol"):
            settings["security.protocol"] = protocol
        try:
            return kind(settings | {"error_cb": self._note, "logger": _quiet})
        except KafkaException as error:
            raise self._explained(error) from None

    async def call(self, work: Callable[..., T], *arguments: object) -> T:
        """Some of librdkafka's calls have no timeout of their own, so all have this one."""
        try:
            async with asyncio.timeout(_LONGEST_CALL):
                result = await asyncio.wrap_future(self._thread.submit(work, *arguments))
        except KafkaException as error:
            raise self._explained(error) from None
        self._errors.clear()
        return result

    def close(self, *last_calls: Callable[[], object]) -> None:
        for each in last_calls:
            self._thread.submit(each)
        self._thread.shutdown(wait=False)

    def _note(self, error: KafkaError) -> None:
        self._errors[1:] = [error]

    def _explained(self, error: KafkaException) -> ConnectorError:
        text = ": ".join(each.str() for each in [error.args[0], *self._errors[:1]])
        is_missing = error.args[0].code() == KafkaError.UNKNOWN_TOPIC_OR_PART
        return (MissingTopicError if is_missing else ConnectorError)(self._job.without_secrets(text))


def topic_metadata(client: Any, topic: str) -> Any:
    try:
        metadata = client.list_topics(topic, REQUEST_SECONDS)
    except KafkaException:
        # The cause, such as a refused login, comes through the error callback, which only a poll runs.
        client.poll(0)
        raise
    if error := metadata.topics[topic].error:
        raise KafkaException(error)
    return metadata


def is_about_group(event: Message) -> bool:
    """librdkafka looks up its group's coordinator unasked, and reports a refusal. It fetches all the same."""
    error = event.error()
    return error is not None and (
        error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED or error.str().startswith("FindCoordinator")
    )
